"""Reads and writes DeePMD-kit's model files.

Reading needs neither TensorFlow nor PyTorch, and runs no code from the file.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.importers.formats import FileFormat, detect_format
from tenon.md.config import PotentialConfig
from tenon.md.formats import containers
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.frozen_graph import read_frozen_graph
from tenon.md.formats.serialize import serialize
from tenon.md.formats.torchscript import read_torchscript

__all__ = ["is_deepmd", "read", "write"]

_READERS: dict[FileFormat, Callable[[bytes], PotentialConfig]] = {
    FileFormat.HDF5: lambda data: deserialize(containers.load_hdf5(data)),
    FileFormat.DEEPMD_YAML: lambda data: deserialize(containers.load_yaml(data)),
    FileFormat.GRAPHDEF: read_frozen_graph,
    FileFormat.GRAPHDEF_TEXT: lambda data: read_frozen_graph(data.decode("utf-8-sig")),
    FileFormat.TORCHSCRIPT: read_torchscript,
    # These two are not frozen models, and the reader explains how to get one from them.
    FileFormat.TORCH_ZIP: read_torchscript,
    FileFormat.TORCH_EXPORT: read_torchscript,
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


def _folder_remedy(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return "It is a SavedModel: convert it to a .dp file with `dp convert-backend`."
    if any(folder.glob("*.ckpt*.pt")):
        return "It holds training checkpoints: run `dp --pt freeze` in it."
    if (folder / "checkpoint").exists():
        return "It holds training checkpoints: run `dp freeze` in it."
    return "Give the path of a .pb, .pth, .dp, .yaml or .tenon file."


def _wrong_format_message(path: Path, file_format: FileFormat) -> str:
    if file_format is FileFormat.UNKNOWN:
        return (
            "the content is in none of DeePMD-kit's model formats. "
            "Give a frozen .pb or .pth file, or a .dp or .yaml file."
        )
    remedy = None
    if file_format is FileFormat.FOLDER:
        remedy = _folder_remedy(path)
    elif file_format is FileFormat.JSON:
        remedy = "It holds no weights. If it is a training input, run `tenon md train` on it."
    return file_format.mismatch("a DeePMD-kit model", remedy)


def is_deepmd(path: str | os.PathLike[str]) -> bool:
    """Returns whether the file starts like one of DeePMD-kit's model formats."""
    return os.path.isfile(path) and detect_format(path) in _READERS


def read(path: str | os.PathLike[str]) -> PotentialConfig:
    """Reads a frozen `.pb` or `.pth`, a `.dp` or a `.yaml` file, recognised by its content."""
    try:
        file_format = detect_format(path)
        reader = _READERS.get(file_format)
        if reader is None:
            raise ModelFileError(_wrong_format_message(Path(path), file_format))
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
