"""The dtypes, their limits, and the promotion of two dtypes to one."""

import builtins
import functools
import importlib
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core.errors import DTypeError


class DType:
    """The type of a tensor's elements, such as `tenon.float32`."""

    def __init__(self, name: str, code: int) -> None:
        self.name = name
        self.code = code
        self.itemsize = 2 if name == "bfloat16" else np.dtype(name).itemsize
        self.is_floating_point = "float" in name
        # The order of type promotion: 0 for bool, 1 for integers and 2 for floats.
        self.category = 2 if self.is_floating_point else int(name != "bool")

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            # Importing ml_dtypes registers bfloat16 with NumPy. That can take a second.
            importlib.import_module("ml_dtypes")
        return np.dtype(self.name)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy reads this attribute, and so accepts a Tenon dtype in place of its own."""
        return self.numpy

    def __repr__(self) -> str:
        return f"tenon.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


# The order must match the runtime's `DType` enum.
_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = tuple(DType(name, code) for code, name in enumerate(_NAMES.split()))
bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64 = DTYPES

# The integers and bool.
INTEGRAL = DTYPES[:6]
INTEGERS = DTYPES[1:6]
# Every dtype except bool.
NUMBERS = DTYPES[1:]
FLOATS = DTYPES[6:]
HALF_DTYPES = (float16, bfloat16)

_BY_NAME = {dtype.name: dtype for dtype in DTYPES}
_default = float32


@functools.lru_cache(maxsize=64)
def _numpy_name(dtype: np.dtype[Any]) -> str:
    """NumPy computes a dtype's name in Python, which is slow for a model with many inputs."""
    return dtype.name


def as_dtype(value: Any) -> DType:
    """Convert a Tenon dtype, a NumPy dtype, a Python type or a name to a Tenon dtype."""
    if isinstance(value, DType):
        return value
    try:
        # NumPy would read None as float64, and may not know the name "bfloat16" yet.
        bypass_numpy = value is None or (isinstance(value, str) and value in _BY_NAME)
        return _BY_NAME[value if bypass_numpy else _numpy_name(np.dtype(value))]
    except (KeyError, TypeError, ValueError):
        names = ", ".join(dtype.name for dtype in DTYPES)
        raise DTypeError(f"Tenon has no dtype {value!s}. Convert to one of {names}.") from None


def get_default_dtype() -> DType:
    """The dtype that Python floats and new weights take."""
    return _default


def set_default_dtype(dtype: DType) -> None:
    """Set the dtype that Python floats and new weights take."""
    global _default
    if dtype not in FLOATS:
        raise DTypeError(
            f"set_default_dtype: {dtype} is not a floating dtype. Use one such as tenon.float32."
        )
    _default = dtype
    _runtime.clear_dispatch_cache()


def dtype_of_number(number: float) -> DType:
    """The dtype that a Python number takes when it becomes a tensor."""
    if not isinstance(number, numbers.Integral):
        return _default
    return bool_ if isinstance(number, builtins.bool) else int64


def compute_dtype(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done: float32 for the half types."""
    return float32 if dtype in HALF_DTYPES else dtype


def promote_types(a: DType, b: DType) -> DType:
    """The dtype in which `a` and `b` are combined, by PyTorch's promotion rules."""
    # Neither of uint8 and int8 holds the other, and nor does either of the half types.
    if a is not b and a.category == b.category and a.itemsize == b.itemsize:
        return float32 if a.is_floating_point else int16
    return max(a, b, key=lambda dtype: dtype.code)


def can_cast(source: DType, target: DType) -> builtins.bool:
    """Whether a result of dtype `source` may be written into a tensor of dtype `target`."""
    return source.category <= target.category


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating dtype. `tiny` is its smallest positive normal number."""

    bits: int
    eps: float
    min: float
    max: float
    tiny: float


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    min: int
    max: int


def finfo(dtype: DType | None = None) -> FloatInfo:
    """The limits of a floating dtype."""
    dtype = as_dtype(dtype or _default)
    if dtype not in FLOATS:
        raise DTypeError(f"finfo: {dtype.name} is not a floating dtype. Use iinfo().")
    if dtype is bfloat16:
        largest = 255 * 2.0**120
        return FloatInfo(bits=16, eps=2.0**-7, min=-largest, max=largest, tiny=2.0**-126)
    info = np.finfo(dtype.numpy)
    return FloatInfo(info.bits, *map(float, (info.eps, info.min, info.max, info.tiny)))


def iinfo(dtype: DType) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = as_dtype(dtype)
    if dtype not in INTEGERS:
        raise DTypeError(f"iinfo: {dtype.name} is not an integer dtype. Use finfo() for floats.")
    info = np.iinfo(dtype.numpy)
    return IntegerInfo(info.bits, info.min, info.max)
