"""The files of an imported model: their digests, and the weights that lie in them unchanged."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array, as_numpy
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.importers.model import DataSpan

# The name of the model's main file. Its other files are named by their paths from its folder.
MAIN_FILE = ""
# A span is matched with a tensor by its length and this many bytes, and is then compared in full.
_HEAD_BYTES = 64
_CHUNK_BYTES = 1 << 18


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _bytes_of(x: Tensor, writable: bool = False) -> Array:
    return np.ravel(as_numpy(x, writable)).view(np.uint8)


def _file_matches(file: Any, offset: int, data: Array) -> bool:
    """Whether the file has these bytes at this offset."""
    file.seek(offset)
    chunks = (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))
    return all(file.read(len(chunk)) == chunk.tobytes() for chunk in chunks)


class SourceFiles:
    """Reads a model's files, and raises `ModelFileError` if one changes after its first use."""

    def __init__(self, main: str | bytes) -> None:
        """`main` is the path or the content of the main file."""
        self._main = main if isinstance(main, bytes) else Path(main).absolute()
        self._versions: dict[str, tuple[int, ...]] = {}
        self._digests: dict[str, str] = {}
        self._descriptor: int | None = None

    def _path(self, name: str) -> Path:
        assert isinstance(self._main, Path)
        return self._main.parent / name if name else self._main

    def name_of(self, path: Path | None) -> str:
        if path is None or isinstance(self._main, bytes) or path.absolute() == self._main:
            return MAIN_FILE
        path, folder = path.absolute(), self._main.parent
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _check_version(self, name: str, status: os.stat_result) -> None:
        if self._versions.setdefault(name, _version(status)) != _version(status):
            raise self.changed_error(name)

    def changed_error(self, name: str) -> ModelFileError:
        return ModelFileError(
            f"{self._path(name)}: the file changed or went missing after loading, and this call "
            "needs it. Load the model again."
        )

    def check_unchanged(self) -> None:
        """Raise if any file that has been used has changed since."""
        for name in self._versions:
            self._check_version(name, self._path(name).stat())

    def check_older_than(self, names: Iterable[str], time_ns: int) -> None:
        """Raise unless these files have been as they are since this time."""
        for name in names:
            status = self._path(name).stat()
            if status.st_ctime_ns > time_ns:
                raise self.changed_error(name)
            self._check_version(name, status)

    def _is_main_unchanged(self) -> bool:
        path = self._path(MAIN_FILE)
        return path.is_file() and _version(path.stat()) == self._versions[MAIN_FILE]

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[Any]:
        if isinstance(self._main, bytes):
            yield io.BytesIO(self._main)
            return
        if name == MAIN_FILE and self._descriptor is not None and not self._is_main_unchanged():
            yield io.BytesIO(self.main_content())
            return
        # Opening a pipe would wait for a writer.
        if not self._path(name).is_file():
            raise self.changed_error(name)
        with self._path(name).open("rb") as file:
            self._check_version(name, os.fstat(file.fileno()))
            yield file
            self._check_version(name, os.fstat(file.fileno()))

    def digest(self, name: str) -> str:
        """The SHA-256 digest that a file had when this was first asked."""
        if name not in self._digests:
            with self._open(name) as file:
                self._digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[name]

    def find_changed(self, names: Iterable[str]) -> str | None:
        """The first of these files whose content no longer has its digest."""
        current = SourceFiles(self._main if isinstance(self._main, bytes) else str(self._main))
        for name in names:
            with contextlib.suppress(OSError):
                if current.digest(name) == self.digest(name):
                    continue
            return name
        return None

    def hold_main_file(self) -> None:
        """Keep the main file open, so that `main_content` survives its deletion or replacement."""
        if isinstance(self._main, Path) and self._descriptor is None:
            self._descriptor = os.open(self._main, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)

    def main_content(self) -> bytes:
        """The bytes of the held main file, provided that nothing has overwritten them."""
        assert self._descriptor is not None
        content = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        if hashlib.sha256(content).hexdigest() != self.digest(MAIN_FILE):
            raise self.changed_error(MAIN_FILE)
        return content

    def locate(
        self, tensors: Mapping[str, Tensor], spans: Iterable[DataSpan]
    ) -> dict[str, tuple[str, int]]:
        """The file and the offset of each tensor whose bytes equal those of one of the spans."""
        unlocated: dict[tuple[int, bytes], dict[str, Array]] = defaultdict(dict)
        for key, x in tensors.items():
            data = _bytes_of(x)
            unlocated[len(data), data[:_HEAD_BYTES].tobytes()][key] = data
        spans_by_file = defaultdict(list)
        for span in spans:
            spans_by_file[span.path].append(span)
        locations = {}
        for path, file_spans in spans_by_file.items():
            name = self.name_of(path)
            with self._open(name) as file:
                for _, offset, length in file_spans:
                    file.seek(offset)
                    candidates = unlocated[length, file.read(min(length, _HEAD_BYTES))]
                    for key, data in list(candidates.items()):
                        if _file_matches(file, offset, data):
                            locations[key] = name, offset
                            del candidates[key]
        return locations

    def fill(self, name: str, tensors: Iterable[tuple[int, Tensor]]) -> None:
        """Read each row-major tensor from its offset in a file."""
        with self._open(name) as file:
            for offset, x in tensors:
                file.seek(offset)
                if file.readinto(_bytes_of(x, writable=True)) != x.nbytes:
                    raise self.changed_error(name)
