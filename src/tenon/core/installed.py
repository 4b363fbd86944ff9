"""What the build installs for C programs. In an editable install it is apart from the sources."""

from pathlib import Path

from tenon import _runtime

_ROOT = Path(_runtime.__file__).resolve().parent

HEADERS = _ROOT / "include"
LIBRARY = _ROOT / "lib" / "libtenon.so"
CMAKE_PACKAGE = _ROOT / "lib" / "cmake" / "tenon"
