"""Where a loaded model came from, so that another process can load it again."""

from __future__ import annotations

import os
from typing import Any

from tenon.core.errors import ModelFileError


def _file_version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


class ModelSource:
    """A model's path or its bytes. A path is pickled only while its file is unchanged."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        # Python's functions also take a path as bytes.
        is_content = isinstance(model, bytes) and not os.path.exists(model)
        self.model: str | bytes = os.fspath(model) if is_content else os.fsdecode(model)
        self._path = self.model if isinstance(self.model, str) else None
        if self._path and not os.path.isabs(self._path):
            self._path = os.path.join(os.getcwd(), self._path)
        self._version = _file_version(self._path) if self._path else None

    def unchanged_path(self) -> str | None:
        """The absolute path of the file, or None for a model in memory."""
        if self._path and (not self._version or _file_version(self._path) != self._version):
            raise ModelFileError(
                f"{self._path}: the file changed or went missing after loading. Load it again, "
                "and keep it while other processes need it."
            )
        return self._path

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "model": self.unchanged_path() or self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.unchanged_path()
