"""Things that are made once, however many ranks or jobs ask for them at the same time."""

import contextlib
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from tenon.core.errors import TenonError


def cached(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled for this `key`, which is known by its `repr`."""
    name = f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tenon")
    if not os.path.isdir(folder / name) and not _is_writable(folder):
        folder = _temporary_folder()
    entry = (folder / name).absolute()
    if entry.is_dir():
        return entry
    with (folder / f".{name}.lock").open("a") as lock:
        # Some cluster file systems have no locks. There the work is repeated, and the first counts.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.is_dir():
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
                draft = Path(scratch, name)
                draft.mkdir()
                make(draft)
                try:
                    draft.rename(entry)
                except OSError:
                    if not entry.is_dir():
                        raise
    return entry


def _is_writable(folder: Path) -> bool:
    # With no home, `~` is left as it is.
    if folder.parts[0] == "~":
        return False
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK)


def _temporary_folder() -> Path:
    """Code is loaded from it, so nobody else may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"tenon-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    facts = folder.lstat()
    if facts.st_uid != os.getuid() or not stat.S_ISDIR(facts.st_mode) or facts.st_mode & 0o022:
        raise TenonError(
            f"the cache cannot be written, and {folder} is open to another user. "
            "Set XDG_CACHE_HOME to a folder of your own."
        )
    return folder
