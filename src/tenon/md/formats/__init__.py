"""DeePMD-kit's model files, read without TensorFlow or PyTorch and without running their code."""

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
from tenon.md.description import Description
from tenon.md.formats import containers
from tenon.md.formats.export import tree_of
from tenon.md.formats.frozen_graph import read_graph
from tenon.md.formats.serialized import read_tree
from tenon.md.formats.torchscript import read_archive

__all__ = ["is_deepmd", "read", "write"]

_HEAD_BYTES = 4096
_BLANKS = rb"(?:\s|#[^\n]*+|---)*+"
_YAML_KEYS = rb"[\"']?(?:@variables|backend|model|model_def_script|software)[\"']?:\s"
# By how a file starts. A graph starts with a node, and that with its name and its op.
_READERS: dict[bytes, Callable[[bytes], Description]] = {
    rb"\x89HDF\r\n\x1a\n": lambda data: read_tree(containers.load_hdf5(data)),
    rb"PK\x03\x04.{26}[^/\0]+/": read_archive,
    _BLANKS + rb"node:?\s*\{": lambda data: read_graph(data.decode("utf-8-sig")),
    _BLANKS + _YAML_KEYS: lambda data: read_tree(containers.load_yaml(data)),
    rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\x01-\x7f][ -~]+\x12": read_graph,
}
_MISTAKES = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the model. Run `git lfs pull`.",
    b"<": "this is a web page. Download the raw file instead.",
    b"\x1f\x8b": "the file is compressed. Unpack it with gunzip.",
    b"{": "this is JSON, and holds no weights. To train from it, run `tenon md train`.",
    b"": "this is none of DeePMD-kit's model files: a frozen .pb or .pth, a .dp or a .yaml.",
}
# What a reader meets when a file is not laid out as its format says.
_DAMAGE = (
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError),
    *(BadZipFile, EOFError, NotImplementedError, struct.error, zlib.error),
)


def _head(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


def _reader(head: bytes) -> Callable[[bytes], Description] | None:
    return next((each for start, each in _READERS.items() if re.match(start, head, re.S)), None)


def is_deepmd(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as one of DeePMD-kit's models does."""
    return os.path.isfile(path) and _reader(_head(path)) is not None


def read(path: str | os.PathLike[str]) -> Description:
    """The potential in a frozen `.pb` or `.pth`, a `.dp` or a `.yaml`, known by its content."""
    try:
        if os.path.isdir(path):
            raise ModelFileError(
                "this is a folder. Give a model's file, which `dp freeze` makes of a checkpoint, "
                "and `dp convert-backend` of a SavedModel."
            )
        head = _head(path)
        if (reader := _reader(head)) is None:
            raise ModelFileError(next(t for s, t in _MISTAKES.items() if head.startswith(s)))
        with np.errstate(all="ignore"):
            return reader(Path(path).read_bytes())
    except (ModelFileError, ArgumentError) as error:
        fault = str(error)
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        fault = f"the file is damaged: {cause[:300]}. Download, copy or freeze it again."
    raise ModelFileError(f"{os.fspath(path)}: {fault}")


def write(description: Description, path: str | os.PathLike[str]) -> None:
    """Write a `.dp` or a `.yaml` file, by the suffix of `path`, that DeePMD-kit loads."""
    suffix = Path(path).suffix.lower()
    try:
        if suffix not in (".dp", ".yaml", ".yml"):
            raise ModelFileError(
                "for DeePMD-kit, Tenon writes .dp and .yaml. `dp convert-backend` makes the others."
            )
        dump = containers.dump_hdf5 if suffix == ".dp" else containers.dump_yaml
        data = dump(tree_of(description))
    except ModelFileError as error:
        raise ModelFileError(f"{os.fspath(path)}: {error}") from None
    with replace_atomically(path) as file:
        file.write(data)
