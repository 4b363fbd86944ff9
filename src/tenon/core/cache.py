"""A cache of built files. An entry is built once, even if many ranks or jobs ask at once."""

import contextlib
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from tenon.core.errors import TenonError


def cached_folder(prefix: str, key: object, build: Callable[[Path], object]) -> Path:
    """Returns the cache folder for `key`, calling `build` to fill it if it does not exist yet.

    Keys are compared by their `repr`.
    """
    name = f"{prefix}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tenon")
    if not os.path.isdir(folder / name) and not _is_writable(folder):
        folder = _temporary_folder()
    entry = (folder / name).absolute()
    if entry.is_dir():
        return entry
    with (folder / f".{name}.lock").open("a") as lock:
        # Some cluster file systems have no locks. There each process builds, and the first rename
        # wins.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.is_dir():
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
                staging = Path(scratch, name)
                staging.mkdir()
                build(staging)
                try:
                    staging.rename(entry)
                except OSError:
                    if not entry.is_dir():
                        raise
    return entry


def _is_writable(folder: Path) -> bool:
    # `expanduser` leaves `~` unexpanded if the user has no home folder.
    if folder.parts[0] == "~":
        return False
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK)


def _temporary_folder() -> Path:
    """Returns a fallback folder. Code is loaded from it, so only this user may write to it."""
    folder = Path(tempfile.gettempdir(), f"tenon-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o022:
        raise TenonError(
            f"the cache cannot be written, and {folder} is not private to this user. "
            "Set XDG_CACHE_HOME to a folder of your own."
        )
    return folder
