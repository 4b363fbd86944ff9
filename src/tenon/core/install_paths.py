"""The paths of the C headers, the C library and the CMake package that the build installs.

They are beside the extension module, which in an editable install is not beside the sources.
"""

from pathlib import Path

from tenon import _runtime

_ROOT = Path(_runtime.__file__).resolve().parent

HEADERS = _ROOT / "include"
LIBRARY = _ROOT / "lib" / "libtenon.so"
CMAKE_PACKAGE = _ROOT / "lib" / "cmake" / "tenon"
