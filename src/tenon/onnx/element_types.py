"""ONNX's element types. A type that Tenon lacks is stored in a wider dtype, where that is exact."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array, copy_to_tensor
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.importers.values import widen_half
from tenon.onnx.protos import TensorProto, import_onnx
from tenon.ops.sorting import searchsorted

_NATIVE_DTYPES = {dtype.name: dtype for dtype in dtypes.DTYPES}
_SMALL_FLOATS = "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1"
# The dtype that stores each emulated type. A uint64 keeps its bits, so large ones look negative.
STORAGE_DTYPES = {
    "uint16": dtypes.int32,
    **dict.fromkeys(["uint32", "uint64"], dtypes.int64),
    **dict.fromkeys(["uint2", "uint4"], dtypes.uint8),
    **dict.fromkeys(["int2", "int4"], dtypes.int8),
    **dict.fromkeys(_SMALL_FLOATS.split(), dtypes.float32),
}
DTYPES = _NATIVE_DTYPES | STORAGE_DTYPES
HALF_TYPES = ("float16", "bfloat16")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These ops are right on every emulated type, since they only move elements or handle the type.
_TYPE_AGNOSTIC_OPS = _names("""
    Identity Constant ConstantOfShape Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand
    Tile Concat Split Slice Pad Gather GatherElements GatherND Compress Where If Loop Scan
    Cast CastLike QuantizeLinear DequantizeLinear BitShift Equal
    com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear com.microsoft.GatherBlockQuantized
""")
# These are right on unsigned integers once their results wrap around.
_MODULAR_OPS = _names("""
    Add Sub Mul BitwiseAnd BitwiseOr BitwiseXor BitwiseNot ReduceSum CumSum MatMul
""")
# These depend only on the order of their elements.
_ORDERING_OPS = _names("""
    Less LessOrEqual Greater GreaterOrEqual Max Min Clip ReduceMax ReduceMin ArgMax ArgMin TopK
""")
# These are right on unsigned integers that their storage holds as nonnegative numbers.
_MAGNITUDE_OPS = _names("Div Mod Pow Abs Sign")
# These take half types as they are, since they only move or convert one input's elements.
_HALF_PRESERVING_OPS = _names("""
    Identity Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Split Slice Gather
    GatherElements GatherND Compress Cast CastLike QuantizeLinear DequantizeLinear
""")
# These take several steps, each of which would round or overflow in a half type.
_MULTI_STEP_OPS = _names("""
    Atanh Selu Celu HardSigmoid Einsum LRN LpPool LpNormalization LogSoftmax ReduceL2
    ReduceSumSquare ReduceLogSum ReduceLogSumExp GridSample DeformConv RoiAlign
""")
_SIGN_BIT = -(2**63)

_TENON_SPELLINGS = {"FLOAT": "float32", "DOUBLE": "float64"}
_TYPE_NAMES = {
    code: _TENON_SPELLINGS.get(name, name.lower()) for name, code in TensorProto.DataType.items()
}
_TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()}


def type_name(code: int) -> str:
    """The name of one of ONNX's type codes. It is the dtype's name if Tenon has that type."""
    return _TYPE_NAMES.get(code, f"type {code}")


def numpy_dtype(element_type: str) -> np.dtype[Any]:
    if is_native(element_type):
        return DTYPES[element_type].numpy
    dtype: np.dtype[Any] = import_onnx().helper.tensor_dtype_to_np_dtype(_TYPE_CODES[element_type])
    return dtype


def dtype_from_code(code: int) -> DType:
    return DTYPES[type_name(code)]


def tensor_from_array(array: Array, element_type: str) -> Tensor:
    dtype = DTYPES[element_type]
    if element_type in STORAGE_DTYPES:
        array = array.astype(dtype.numpy)
    return copy_to_tensor(array, dtype)


def integer_limits(element_type: str) -> tuple[int, int]:
    """The minimum and the maximum of an integer type."""
    bits = int(element_type.removeprefix("u").removeprefix("int"))
    count = 1 << bits
    return (0, count - 1) if element_type.startswith("u") else (-count // 2, count // 2 - 1)


def is_native(element_type: str) -> bool:
    return element_type in _NATIVE_DTYPES


def is_supported(op: str, element_type: str) -> bool:
    """Whether an op is right on this type, once `emulate_types` has wrapped its function."""
    if element_type not in STORAGE_DTYPES:
        return is_native(element_type)
    if op in _TYPE_AGNOSTIC_OPS:
        return True
    if not element_type.startswith("uint"):
        return False
    return op in _MODULAR_OPS | _ORDERING_OPS or (op in _MAGNITUDE_OPS and element_type != "uint64")


def computes_in_float32(op: str) -> bool:
    """Whether an op's float16 and bfloat16 inputs are widened, so that its outputs are float32."""
    return op not in _HALF_PRESERVING_OPS


def round_once(function: Callable[..., Any], op: str) -> Callable[..., Any]:
    """Wrap an op of several steps, so that it computes in float32 on half-precision inputs.

    A float32 model gets such inputs under autocast, or as a module after `half()`.
    """
    if op not in _MULTI_STEP_OPS:
        return function

    def run(x: Tensor, *others: Any, **attributes: Any) -> Any:
        return function(*widen_half([x, *others]), **attributes).to(x.dtype)

    return run


def emulate_types(
    function: Callable[..., Any], op: str, input_types: Sequence[str], output_types: Sequence[str]
) -> Callable[..., Any]:
    """Wrap an op's function so that it is right on the emulated types among its values."""
    if op in _TYPE_AGNOSTIC_OPS or STORAGE_DTYPES.keys().isdisjoint([*input_types, *output_types]):
        return function

    def flip_sign_bits(values: Sequence[Any], types: Sequence[str]) -> list[Any]:
        """Flipping the top bit gives uint64 the order of int64."""
        return [
            x ^ _SIGN_BIT if op in _ORDERING_OPS and element_type == "uint64" else x
            for x, element_type in zip(values, types, strict=False)
        ]

    def run(*inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
        outputs = function(*flip_sign_bits(inputs, input_types), **attributes)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        return tuple(map(wrap_around, flip_sign_bits(outputs, output_types), output_types))

    return run


def wrap_around(x: Tensor, element_type: str) -> Tensor:
    """Reduce integers modulo the range of an emulated type."""
    if element_type not in STORAGE_DTYPES or element_type == "uint64":
        return x
    low, high = integer_limits(element_type)
    return (((x.long() - low) & (high - low)) + low).to(STORAGE_DTYPES[element_type])


@functools.cache
def _small_float_grid(element_type: str) -> Array:
    """A small float's finite values from 0 up, and the value that would follow the largest."""
    codes = np.arange(8 if element_type.startswith("float4") else 128, dtype=np.uint8)
    values = codes.view(numpy_dtype(element_type)).astype(np.float64)
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def _round_to_small_float(x: Tensor, element_type: str, saturate: bool) -> Tensor:
    """Round to the nearest value of an 8-bit or 4-bit float, with ties to even."""
    x = x.double()
    grid = _small_float_grid(element_type)
    midpoints = copy_to_tensor((grid[1:] + grid[:-1]) / 2, dtypes.float64)
    # The two indices differ only on a tie.
    lower = searchsorted(midpoints, x.abs(), right=False)
    upper = searchsorted(midpoints, x.abs(), right=True)
    has_nan = element_type.startswith("float8")
    if saturate or not has_nan:
        overflow = grid[-2]
    else:
        overflow = math.inf if element_type == "float8e5m2" else math.nan
    table = copy_to_tensor(np.append(grid[:-1], overflow), dtypes.float32)
    magnitude = table.take(lower.where(lower % 2 == 0, upper))
    is_negative = (x < 0) | (1 / x < 0)  # The second test finds -0.0.
    signed = (-magnitude).where(is_negative, magnitude)
    return signed.masked_fill(x.isnan(), math.nan if has_nan else 0)


def cast(x: Tensor, source: str, target: str, saturate: bool = True) -> Tensor:
    """Convert between two of ONNX's types. `source` may be "" if it is the dtype of `x`."""
    dtype = DTYPES[target]
    if source == target and target in HALF_TYPES:
        # The value may be in float32, and a cast that changes no type must not round it.
        return x
    if source == "uint64" and dtype.is_floating_point:
        x = ((x >> 32) & 0xFFFFFFFF).double() * 2.0**32 + (x & 0xFFFFFFFF).double()
    if target not in STORAGE_DTYPES or source == target:
        return x.to(dtype)
    if dtype.is_floating_point:
        return _round_to_small_float(x, target, saturate)
    if dtype.itemsize == 1 and x.is_floating_point():
        # ONNX leaves the result undefined for a float that is out of range. Its tests expect 0.
        low, high = integer_limits(target)
        x = x.where((x > low - 1) & (x < high + 1), 0)
    if target == "uint64" and x.is_floating_point():
        x = x.double()
        x = x.where(x < 2.0**63, x - 2.0**64)
    return wrap_around(x.long(), target)
