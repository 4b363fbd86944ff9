"""A strict stand-in for CuPy 14 that runs on the CPU.

It offers only functions that CuPy has. Its arrays refuse to mix with NumPy arrays, and reading one
of its addresses from the host crashes. Where CuPy's results differ from NumPy's or are undefined,
the stand-in's results differ too.
"""

import ctypes
import math
import operator
import sys
import weakref
from types import SimpleNamespace

import numpy as np

from tests.cuda import emulation

__version__ = "14.2.0"

# Added to every host address to make a device address, which the host cannot read.
_DEVICE_OFFSET = 1 << 62
# Each allocation has a guard zone on both sides, to detect out-of-bounds writes.
_GUARD_BYTES = 256
_GUARD_VALUE = 0xFF
_allocations = weakref.WeakValueDictionary()
# The name and block count of each kernel launch.
launches = []
# The size of each array that was copied to the host.
downloads = []


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.generic) or type(value) in (bool, int, float):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def _unwrap_key(key):
    items = key if isinstance(key, tuple) else (key,)
    return tuple(x if x is ... or isinstance(x, slice) else _unwrap(x) for x in items)


def _wrap(values):
    result = object.__new__(ndarray)
    result._values = values = np.asarray(values)
    assert values.dtype.kind in "biuf", values.dtype
    return result


def _cast(values, dtype):
    """Convert as a GPU does: a float that the integer dtype cannot hold saturates."""
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize < 8:
        values = np.clip(values.astype(np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        memory = memptr.mem
        self._owner = memory
        raw = (ctypes.c_char * memory.size).from_address(memory.ptr - _DEVICE_OFFSET)
        raw.owner = memory
        self._values = np.ndarray(shape, dtype, raw, memptr.ptr - memory.ptr, strides)

    shape, dtype, ndim, size, strides = (
        property(operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides")
    )

    @property
    def data(self):
        return MemoryPointer(UnownedMemory(self._values.ctypes.data + _DEVICE_OFFSET, 0, self), 0)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        assert (method, kwargs) == ("__call__", {})
        return _UFUNCS[ufunc.__name__](*inputs)

    def __array_function__(self, func, types, args, kwargs):
        return FUNCTIONS[func.__name__](*args, **kwargs)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __getitem__(self, key):
        return _wrap(self._values[_unwrap_key(key)])

    def __setitem__(self, key, value):
        assert not any(isinstance(x, np.ndarray) for x in _unwrap_key(key)), (
            "which write wins is undefined"
        )
        self._values[_unwrap_key(key)] = _unwrap(value)

    def __iadd__(self, other):
        self._values += _unwrap(other)
        return self

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return SimpleNamespace(array=self)

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        downloads.append(self.size)
        return self._values.copy()

    def astype(self, dtype, order="K"):
        return _wrap(np.asarray(_cast(self._values, dtype), order=order))

    def view(self, dtype):
        assert np.dtype(dtype).itemsize == self.dtype.itemsize
        return _wrap(self._values.view(dtype))

    def take(self, indices, axis=None):
        return _wrap(self._values.take(_unwrap(indices), axis, mode="wrap"))

    def argsort(self, axis=-1):
        return _wrap(self._values.argsort(axis, stable=True))

    def sum(self, axis=None, dtype=None, *, keepdims=False):
        return _wrap(self._values.sum(axis, dtype, keepdims=keepdims))

    def prod(self, axis=None, dtype=None, *, keepdims=False):
        return _wrap(self._values.prod(axis, dtype, keepdims=keepdims))

    def max(self, axis=None, *, keepdims=False):
        return _wrap(self._values.max(axis, keepdims=keepdims))

    def min(self, axis=None, *, keepdims=False):
        return _wrap(self._values.min(axis, keepdims=keepdims))

    def all(self):
        return _wrap(self._values.all())

    def copy(self):
        return _wrap(self._values.copy())

    def ravel(self):
        return _wrap(self._values.ravel())

    def reshape(self, *shape):
        return _wrap(self._values.reshape(*shape))

    def transpose(self, *axes):
        return _wrap(self._values.transpose(*axes))


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *args):
        with np.errstate(all="ignore"):
            return _wrap(self._function(*map(_unwrap, args)))

    def at(self, a, indices, b=None):
        assert self._function in (np.add, np.maximum)
        assert a.dtype.name in ("int32", "int64", "uint32", "uint64", "float32", "float64")
        with np.errstate(all="ignore"):
            self._function.at(_unwrap(a), _unwrap(indices), _unwrap(b))


def _floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else a // b


def _shift(function):
    return lambda a, b: np.where((b < 0) | (b >= 8 * a.itemsize), 77, function(a, b))


def _special(function):
    return ufunc(lambda x: np.vectorize(function, "d")(x).astype(x.dtype))


# CuPy's ufuncs that compute what NumPy's do, whether or not an op uses them.
_SAME_AS_NUMPY = """
    add subtract multiply divide power negative absolute sign floor ceil trunc rint maximum minimum
    sqrt cbrt square exp exp2 expm1 log log2 log10 log1p logaddexp hypot copysign sin cos tan arcsin
    arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh equal not_equal less less_equal
    greater greater_equal bitwise_and bitwise_or bitwise_xor invert matmul
"""
_UFUNCS = {name: ufunc(getattr(np, name)) for name in _SAME_AS_NUMPY.split()} | {
    "floor_divide": ufunc(_floor_divide),
    "remainder": ufunc(lambda a, b: a - _floor_divide(a, b) * b),
    "fmod": ufunc(lambda a, b: np.fmod(np.float64(a), b).astype(np.result_type(a, b))),
    "left_shift": ufunc(_shift(np.left_shift)),
    "right_shift": ufunc(_shift(np.right_shift)),
}
globals().update(_UFUNCS)

_OPERATORS = """
    add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power
    matmul:matmul and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift
    rshift:right_shift eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal
    neg:negative invert:invert
"""
for _index, (_operator, _name) in enumerate(pair.split(":") for pair in _OPERATORS.split()):
    setattr(ndarray, f"__{_operator}__", lambda *x, f=_UFUNCS[_name]: f(*x))
    # The first 13 operators are the binary ones that have a reflected form.
    if _index < 13:
        setattr(ndarray, f"__r{_operator}__", lambda a, b, f=_UFUNCS[_name]: f(b, a))

FUNCTIONS = {}


def _register(function):
    FUNCTIONS[function.__name__] = function
    return function


@_register
def is_available():
    return True


@_register
def asarray(a):
    assert isinstance(a, np.ndarray)
    return _wrap(a.copy())


@_register
def from_dlpack(array):
    return array.__dlpack__().array


@_register
def zeros(shape, dtype=float):
    return _wrap(np.zeros(shape, dtype))


@_register
def empty(shape, dtype=float):
    return _wrap(np.full(shape, np.nan, dtype))


@_register
def full(shape, fill_value, dtype=None):
    return _wrap(np.full(shape, _unwrap(fill_value), dtype))


@_register
def full_like(a, fill_value):
    return full(a.shape, fill_value, a.dtype)


@_register
def arange(start, *, dtype=None):
    return _wrap(np.arange(operator.index(start), dtype=dtype))


@_register
def copyto(dst, src, casting="same_kind"):
    assert np.can_cast(src.dtype, dst.dtype, casting)
    assert not np.shares_memory(_unwrap(dst), _unwrap(src)) or dst.data.ptr == src.data.ptr
    _unwrap(dst)[...] = _cast(_unwrap(src), dst.dtype)


@_register
def where(condition, x, y):
    return _wrap(np.where(condition._values, _unwrap(x), _unwrap(y)))


@_register
def broadcast_to(array, shape):
    return _wrap(np.broadcast_to(_unwrap(array), shape))


@_register
def concatenate(tup, axis=0):
    return _wrap(np.concatenate([_unwrap(x) for x in tup], axis))


@_register
def stack(tup, axis=0):
    return _wrap(np.stack([_unwrap(x) for x in tup], axis))


@_register
def cumsum(a, axis=None):
    return _wrap(np.cumsum(_unwrap(a), axis))


@_register
def flatnonzero(a):
    return _wrap(np.flatnonzero(_unwrap(a)))


@_register
def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert ptr >= _DEVICE_OFFSET, "this is not a device address"
        self.ptr, self.size, self.owner = ptr, size, owner


class MemoryPointer:
    device_id = 0

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


def alloc(size):
    raw = np.full(size + 2 * _GUARD_BYTES, _GUARD_VALUE, np.uint8)
    memory = _allocations[raw.ctypes.data] = UnownedMemory(
        raw.ctypes.data + _GUARD_BYTES + _DEVICE_OFFSET, size, raw
    )
    return MemoryPointer(memory, 0)


class RawKernel:
    def __init__(self, code, name):
        self._code, self._name = code, name

    def __call__(self, grid, block, args):
        assert type(grid) is type(block) is type(args) is tuple
        pointers = [int(x) for x in args if isinstance(x, np.uint64)]
        assert all(x >= _DEVICE_OFFSET for x in pointers), "this is not a device address"
        host_args = [
            np.uint64(int(x) - _DEVICE_OFFSET) if isinstance(x, np.uint64) else x for x in args
        ]
        emulation.launch(self._code, self._name, *grid, *block, host_args)
        launches.append((self._name, *grid))
        for memory in filter(
            None, (_allocations.get(x - _DEVICE_OFFSET - _GUARD_BYTES) for x in pointers)
        ):
            guards = np.concatenate([memory.owner[:_GUARD_BYTES], memory.owner[-_GUARD_BYTES:]])
            assert (guards == _GUARD_VALUE).all(), "the kernel wrote out of bounds"


_H100 = {"MultiProcessorCount": 132}
cuda = SimpleNamespace(
    alloc=alloc,
    UnownedMemory=UnownedMemory,
    MemoryPointer=MemoryPointer,
    Device=lambda device: SimpleNamespace(attributes=_H100),
    runtime=SimpleNamespace(deviceSynchronize=lambda: None),
)
MODULES = {
    "cupy": sys.modules[__name__],
    "cupyx.scipy.special": SimpleNamespace(erf=_special(math.erf), erfc=_special(math.erfc)),
}
