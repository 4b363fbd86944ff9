"""Writing files so that a crash or a full disk leaves the previous file intact."""

import contextlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` only if the `with` block succeeds.

    A device or a pipe, such as /dev/null, must not be replaced, so it gets the bytes instead.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # Writers may seek, which /dev/null only pretends to do.
        with open(path, "wb") as stream, io.BytesIO() as buffer:
            yield buffer
            stream.write(buffer.getvalue())
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        # Report the path that the user gave, not the temporary one.
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
