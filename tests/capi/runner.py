"""Calls the C API in libtenon through ctypes."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_void_p

import numpy as np

from tenon.core.dtypes import as_dtype
from tenon.core.install_paths import LIBRARY

ARGUMENT, SHAPE, DTYPE, MODEL_FILE, PLUGIN, RUN, MEMORY = range(1, 8)
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]

    @classmethod
    def on(cls, array: np.ndarray) -> "DLTensor":
        """Describe the memory of `array`, which must stay alive while the result is used."""
        sizes = c_int64 * array.ndim
        strides = sizes(*(step // array.itemsize for step in array.strides))
        dtype = _CODES[array.dtype.name.rstrip("0123456789")], 8 * array.itemsize, 1
        return cls(array.ctypes.data, 1, 0, array.ndim, *dtype, sizes(*array.shape), strides, 0)

    @property
    def dtype(self) -> np.dtype:
        kind = next(kind for kind, code in _CODES.items() if code == self.code)
        return as_dtype(kind if kind == "bool" else f"{kind}{self.bits}").numpy

    def copy(self) -> np.ndarray:
        """Copy the elements, which must be row-major, into a NumPy array."""
        array = np.empty(self.shape[: self.ndim], self.dtype)
        if array.size:
            ctypes.memmove(array.ctypes.data, self.data + self.byte_offset, array.nbytes)
        return array


class CError(RuntimeError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.tenon_last_error.restype = c_char_p
    return loaded


def call(name: str, *arguments: object) -> None:
    """Call `tenon_<name>`, and raise `CError` if it fails. Strings and paths become C strings."""
    given = [os.fsencode(x) if isinstance(x, str | os.PathLike) else x for x in arguments]
    if code := getattr(library(), f"tenon_{name}")(*given):
        raise CError(code, library().tenon_last_error().decode())


@contextlib.contextmanager
def created(name: str, *arguments: object) -> Iterator[c_void_p]:
    """Yield the handle from `config_create`, `model_load` or `session_create`, then free it."""
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    try:
        yield handle
    finally:
        getattr(library(), f"tenon_{name.partition('_')[0]}_free")(handle)


def ports(model: c_void_p, side: str) -> dict[str, DLTensor]:
    """The dtype and shape of each input or output, by name. `side` is "input" or "output"."""
    count, name = c_int(), c_char_p()
    specs = {}
    call(f"model_{side}_count", model, byref(count))
    for index in range(count.value):
        spec = DLTensor()
        call(f"model_{side}", model, index, byref(name), byref(spec))
        specs[name.value.decode()] = spec
    return specs


def output(session: c_void_p, name: str) -> DLTensor:
    value = DLTensor()
    call("session_output", session, name, byref(value))
    return value


def run_from_c(path: str | os.PathLike, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Load a file, run it once on the arrays without copying them, and copy its outputs."""
    arrays = {name: np.asarray(array) for name, array in inputs.items()}
    with created("model_load", path, None) as model, created("session_create", model) as session:
        for name, array in arrays.items():
            call("session_set_input", session, name, byref(DLTensor.on(array)))
        call("session_run", session)
        return {name: output(session, name).copy() for name in ports(model, "output")}
