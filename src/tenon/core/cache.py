"""Tenon's cache on disk, which any number of processes may use at once.

It holds folders, which are built once and stay, and entries, which have a checksum and are evicted.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tenon import _runtime
from tenon.core.errors import TenonError
from tenon.core.files import replace_atomically

_CHECKSUM_BYTES = 32


def key_digest(key: object) -> str:
    """Returns a file name for `key`. Keys are compared by their `repr`."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


@functools.cache
def build_identity() -> str:
    """Returns a text that changes with any of Tenon's modules, and with its runtime."""
    paths = [_runtime.__file__]
    for folder, subfolders, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        paths += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    statuses = ((path, os.stat(path)) for path in sorted(paths))
    return key_digest([(path, status.st_size, status.st_mtime_ns) for path, status in statuses])


def cached_folder(prefix: str, key: object, build: Callable[[Path], object]) -> Path:
    """Returns the cache folder for `key`, calling `build` to fill it if it does not exist yet."""
    name = f"{prefix}-{key_digest(key)}"
    folder = _user_folder()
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


def read_entries(group: str, prefix: str, limit: int) -> Iterator[tuple[str, bytes]]:
    """Yields up to `limit` undamaged entries whose names start with `prefix`, the newest first."""
    folders = [_user_folder() / group]
    if not _is_writable(folders[0]):
        with contextlib.suppress(OSError, TenonError):
            folders.append(_temporary_folder() / group)
    files = sorted(
        (file for folder in folders for file in _list_files(folder, prefix)), reverse=True
    )
    for _, _, path in files[:limit]:
        try:
            data = path.read_bytes()
        except OSError:
            continue
        content, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
        if checksum == _checksum(path.name, content):
            yield path.name, content


def write_entry(group: str, name: str, content: bytes, max_bytes: int) -> None:
    """Writes an entry. The least recently used ones are evicted to keep within `max_bytes`."""
    total = len(content) + _CHECKSUM_BYTES
    if total > max_bytes:
        return
    folder = _writable_folder(group)
    with replace_atomically(folder / name) as file:
        file.writelines([content, _checksum(name, content)])
    # This also evicts the temporary files that killed processes have left.
    for _, size, path in sorted(_list_files(folder, ""), reverse=True):
        if path.name != name:
            total += size
            if total > max_bytes:
                path.unlink(missing_ok=True)


def mark_used(group: str, name: str) -> None:
    """Makes an entry the last to be evicted."""
    with contextlib.suppress(OSError, TenonError):
        os.utime(_writable_folder(group) / name)


def _checksum(name: str, content: bytes) -> bytes:
    checksum = hashlib.sha256(os.fsencode(name))
    checksum.update(content)
    return checksum.digest()


def _list_files(folder: Path, prefix: str) -> Iterator[tuple[int, int, Path]]:
    """Yields the time of last use, the size and the path of each file with this prefix."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            # Another process may evict the file at any time.
            with contextlib.suppress(FileNotFoundError):
                if entry.name.startswith(prefix) and entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    yield status.st_mtime_ns, status.st_size, Path(entry.path)


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tenon")


def _writable_folder(group: str) -> Path:
    folder = _user_folder() / group
    if not _is_writable(folder):
        folder = _temporary_folder() / group
        folder.mkdir(exist_ok=True)
    return folder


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
