"""Reads and writes DeePMD-kit's model files.

Reading needs neither TensorFlow nor PyTorch, and runs no code from the file.
"""

from __future__ import annotations

import codecs
import os
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.md.config import PotentialConfig
from tenon.md.formats import containers
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.frozen_graph import read_frozen_graph
from tenon.md.formats.serialize import serialize
from tenon.md.formats.torchscript import read_torchscript

__all__ = ["is_deepmd", "read", "write"]

_HEAD_BYTES = 4096
_SPACE_OR_COMMENTS = rb"(?:\s|#[^\n]*+|---)*+"
_YAML_KEYS = rb"[\"']?(?:@variables|backend|model|model_def_script|software)[\"']?:\s"
# Maps a pattern for the start of a file to the reader of that format. A binary GraphDef starts with
# a node, and a node starts with its name and its op.
_READERS: dict[bytes, Callable[[bytes], PotentialConfig]] = {
    rb"\x89HDF\r\n\x1a\n": lambda data: deserialize(containers.load_hdf5(data)),
    rb"PK\x03\x04.{26}[^/\0]+/": read_torchscript,
    _SPACE_OR_COMMENTS + rb"node:?\s*\{": lambda data: read_frozen_graph(data.decode("utf-8-sig")),
    _SPACE_OR_COMMENTS + _YAML_KEYS: lambda data: deserialize(containers.load_yaml(data)),
    rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\x01-\x7f][ -~]+\x12": read_frozen_graph,
}
# Maps the start of a file that is not a model to its error message. The last entry matches any
# file.
_WRONG_FILE_MESSAGES = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the model. Run `git lfs pull`.",
    b"<": "expected a model, got a web page. Download the raw file instead.",
    b"\x1f\x8b": "expected a model, got a gzip archive. Unpack it with gunzip.",
    b"{": "expected a model, got JSON, which holds no weights. "
    "If it is a training input, run `tenon md train` on it.",
    b"": "the content is in none of DeePMD-kit's model formats. "
    "Give a frozen .pb or .pth file, or a .dp or .yaml file.",
}
# The readers raise these when a file does not follow its format.
_PARSE_ERRORS = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    LookupError,
    NotImplementedError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


def _read_head(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


def _find_reader(head: bytes) -> Callable[[bytes], PotentialConfig] | None:
    for pattern, reader in _READERS.items():
        if re.match(pattern, head, re.S):
            return reader
    return None


def _folder_remedy(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return "It is a SavedModel: convert it to a .dp file with `dp convert-backend`."
    if any(folder.glob("*.ckpt*.pt")):
        return "It holds training checkpoints: run `dp --pt freeze` in it."
    if (folder / "checkpoint").exists():
        return "It holds training checkpoints: run `dp freeze` in it."
    return "Give the path of a .pb, .pth, .dp, .yaml or .tenon file."


def is_deepmd(path: str | os.PathLike[str]) -> bool:
    """Returns whether the file starts like one of DeePMD-kit's model formats."""
    return os.path.isfile(path) and _find_reader(_read_head(path)) is not None


def read(path: str | os.PathLike[str]) -> PotentialConfig:
    """Reads a frozen `.pb` or `.pth`, a `.dp` or a `.yaml` file, recognised by its content."""
    try:
        if os.path.isdir(path):
            remedy = _folder_remedy(Path(path))
            raise ModelFileError(f"expected a model file, got a folder. {remedy}")
        head = _read_head(path)
        reader = _find_reader(head)
        if reader is None:
            prefix = next(filter(head.startswith, _WRONG_FILE_MESSAGES))
            raise ModelFileError(_WRONG_FILE_MESSAGES[prefix])
        with np.errstate(all="ignore"):
            return reader(Path(path).read_bytes())
    except (ModelFileError, ArgumentError) as error:
        message = str(error)
    except _PARSE_ERRORS as error:
        cause = f"the entry {error} is missing" if isinstance(error, KeyError) else str(error)
        message = f"the file is damaged: {cause[:300]}. Download, copy or export it again."
    raise ModelFileError(f"{os.fspath(path)}: {message}")


def write(config: PotentialConfig, path: str | os.PathLike[str]) -> None:
    """Writes a `.dp` or a `.yaml` file that DeePMD-kit loads. The suffix selects the format."""
    suffix = Path(path).suffix.lower()
    try:
        if suffix not in (".dp", ".yaml", ".yml"):
            raise ModelFileError(
                f"expected the suffix .dp or .yaml for a DeePMD-kit model, got {suffix!r}. Write "
                "a .dp file, and convert that with `dp convert-backend`."
            )
        dump = containers.dump_hdf5 if suffix == ".dp" else containers.dump_yaml
        data = dump(serialize(config))
    except ModelFileError as error:
        raise ModelFileError(f"{os.fspath(path)}: {error}") from None
    with replace_atomically(path) as file:
        file.write(data)
