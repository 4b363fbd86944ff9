"""The front ends, by the file format that each reads or writes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tenon.importers.formats import FileFormat

if TYPE_CHECKING:
    from tenon.graph.ir import Graph
    from tenon.importers.model import ImportedModel

# A reader takes a path. ONNX's also takes the bytes of a file, and Paddle's a path of weights too.
ModelReader = Callable[..., "ImportedModel"]


class ModelWriter(NamedTuple):
    # Takes a function, its inputs and the names of its outputs, as `tenon.export` does.
    trace: Callable[..., Graph]
    # Takes a path, a graph and the metadata to store with it.
    write: Callable[[str | os.PathLike[str], Graph, Mapping[str, str]], None]


class _LazyFrontEnd(NamedTuple):
    suffix: str
    load: Callable[[], object]
    folder_patterns: Sequence[str]


_LAZY_FRONT_ENDS: dict[FileFormat, _LazyFrontEnd] = {}
_READERS: dict[FileFormat, ModelReader] = {}
_MAIN_FILE_FINDERS: dict[FileFormat, Callable[[Path], Path]] = {}
_WRITERS: dict[FileFormat, Callable[[], ModelWriter]] = {}


def declare_front_end(
    file_format: FileFormat,
    suffix: str,
    load: Callable[[], object],
    folder_patterns: Sequence[str] = (),
) -> None:
    """Announce a front end without importing it. `load` imports it when a file first needs it.

    A folder is one of its models if it holds a file that matches one of `folder_patterns`.
    """
    _LAZY_FRONT_ENDS[file_format] = _LazyFrontEnd(suffix, load, folder_patterns)


def register_reader(
    file_format: FileFormat, read: ModelReader, find_main_file: Callable[[Path], Path] = Path
) -> None:
    """A front end calls this when it is imported.

    `find_main_file` gives the file that holds the graph, for a path that is not itself a file.
    """
    _READERS[file_format] = read
    _MAIN_FILE_FINDERS[file_format] = find_main_file


def declare_writer(file_format: FileFormat, load: Callable[[], ModelWriter]) -> None:
    """Announce that a declared front end also writes its format. `load` imports the writer."""
    _WRITERS[file_format] = load


def find_writer(path: str | os.PathLike[str]) -> ModelWriter | None:
    """The writer for a path with this suffix. None means that the path gets Tenon's own format."""
    for file_format, load in _WRITERS.items():
        if os.fsdecode(path).lower().endswith(_LAZY_FRONT_ENDS[file_format].suffix):
            return load()
    return None


def find_front_end(path: str, file_format: FileFormat) -> FileFormat | None:
    """The format of the front end that reads a file of this format, if any. Nothing is imported.

    A file of unknown format goes by its suffix, so that a damaged model is refused by the reader
    that it was meant for.
    """
    if file_format is FileFormat.UNKNOWN:
        suffix = os.path.splitext(path)[1].lower()
        by_suffix = {lazy.suffix: key for key, lazy in _LAZY_FRONT_ENDS.items()}
        file_format = by_suffix.get(suffix, file_format)
    if file_format is FileFormat.FOLDER:
        for key, lazy in _LAZY_FRONT_ENDS.items():
            if any(any(Path(path).glob(pattern)) for pattern in lazy.folder_patterns):
                file_format = key
    return file_format if file_format in _LAZY_FRONT_ENDS else None


def load_reader(front_end: FileFormat) -> ModelReader:
    if front_end not in _READERS:
        _LAZY_FRONT_ENDS[front_end].load()
    return _READERS[front_end]


def find_main_file(front_end: FileFormat, path: str) -> str | None:
    """The regular file that holds the graph of the model at `path`, if there is one."""
    if not os.path.isfile(path):
        load_reader(front_end)
        with contextlib.suppress(OSError, ValueError):
            path = str(_MAIN_FILE_FINDERS[front_end](Path(path)))
    return path if os.path.isfile(path) else None
