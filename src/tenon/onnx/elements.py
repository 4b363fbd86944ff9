"""ONNX's element types. One that Tenon lacks is carried in a wider one, where that is exact."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tenon.core import dtypes
from tenon.core.arrays import Array, tensor_from
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.ops.sorting import searchsorted

_OWN = {dtype.name: dtype for dtype in dtypes.DTYPES}
_SMALL_FLOATS = "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float4e2m1"
# A uint64 keeps its bits, so that the largest ones look negative.
CARRIERS = {
    "uint16": dtypes.int32,
    **dict.fromkeys(["uint32", "uint64"], dtypes.int64),
    **dict.fromkeys(["uint2", "uint4"], dtypes.uint8),
    **dict.fromkeys(["int2", "int4"], dtypes.int8),
    **dict.fromkeys(_SMALL_FLOATS.split(), dtypes.float32),
}
DTYPES = _OWN | CARRIERS
HALF_TYPES = ("float16", "bfloat16")

# The ops that are right on any carried type, since they only move its elements or know of it.
_ON_ANY = """
    Identity Constant ConstantOfShape Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand
    Tile Concat Split Slice Pad Gather GatherElements GatherND Compress Where If Loop Scan
    Cast CastLike QuantizeLinear DequantizeLinear BitShift Equal
"""
# Those that are right on unsigned integers if the result wraps, and those that need their order.
_MODULAR = "Add Sub Mul BitwiseAnd BitwiseOr BitwiseXor BitwiseNot ReduceSum CumSum MatMul"
_ORDERED = """
    Less LessOrEqual Greater GreaterOrEqual Max Min Clip ReduceMax ReduceMin ArgMax ArgMin TopK
"""
# The ops that take half types as they are, since they only move or convert one input's elements.
_KEEP_HALF = """
    Identity Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Split Slice Gather
    GatherElements GatherND Compress Cast CastLike QuantizeLinear DequantizeLinear
"""
_SIGN = -(2**63)


def element_name(code: int) -> str:
    """Tenon's name for one of ONNX's types, or else ONNX's."""
    names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
    name = names.get(code, f"type {code}")
    return {"float": "float32", "double": "float64"}.get(name, name)


def numpy_dtype(element: str) -> np.dtype[Any]:
    name = {"float32": "float", "float64": "double"}.get(element, element).upper()
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))


def dtype_of(code: int) -> DType:
    return DTYPES[element_name(code)]


def tensor_of(array: Array, element: str) -> Tensor:
    dtype = DTYPES[element]
    return tensor_from(array.astype(dtype.numpy) if element in CARRIERS else array, dtype)


def integer_limits(element: str) -> tuple[int, int]:
    count = 1 << int(element.removeprefix("u").removeprefix("int"))
    return (0, count - 1) if element.startswith("u") else (-count // 2, count // 2 - 1)


def takes(op: str, element: str) -> bool:
    """Whether an op is right on this type, once `adapted`."""
    if element not in CARRIERS:
        return element in _OWN
    unsigned = f"{_MODULAR} {_ORDERED}" + " Div Mod Pow Abs Sign" * (element != "uint64")
    return op in _ON_ANY.split() or (element.startswith("uint") and op in unsigned.split())


def computes_in_float32(op: str) -> bool:
    """Whether an op's float16 and bfloat16 inputs are widened, so that its results are float32."""
    return op not in _KEEP_HALF.split()


def adapted(
    function: Callable[..., Any], op: str, inputs: Sequence[str], outputs: Sequence[str]
) -> Callable[..., Any]:
    """`function`, on operands and with results of the given types."""
    if op in _ON_ANY.split() or CARRIERS.keys().isdisjoint([*inputs, *outputs]):
        return function

    def flipped(values: Sequence[Any], elements: Sequence[str]) -> list[Any]:
        """Flipping the top bit gives uint64 the order of int64."""
        flips = [op in _ORDERED.split() and element == "uint64" for element in elements]
        return [x ^ _SIGN if flip else x for x, flip in zip(values, flips, strict=False)]

    def run(*operands: Any, **attributes: Any) -> tuple[Tensor, ...]:
        results = function(*flipped(operands, inputs), **attributes)
        results = flipped(results if isinstance(results, tuple) else [results], outputs)
        return tuple(map(wrapped, results, outputs))

    return run


def wrapped(x: Tensor, element: str) -> Tensor:
    """Integers modulo the range of a carried type."""
    if element not in CARRIERS or element == "uint64":
        return x
    low, high = integer_limits(element)
    return (((x.long() - low) & (high - low)) + low).to(CARRIERS[element])


@functools.cache
def _magnitudes(element: str) -> Array:
    """A small float's finite values from 0 up, and the one that would come next."""
    codes = np.arange(8 if element.startswith("float4") else 128, dtype=np.uint8)
    values = codes.view(numpy_dtype(element)).astype(np.float64)
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def _rounded(x: Tensor, element: str, saturate: bool) -> Tensor:
    """`x` at the nearest value of a small float, and on a tie at the even one."""
    values, x = _magnitudes(element), x.double()
    middles = tensor_from((values[1:] + values[:-1]) / 2, dtypes.float64)
    below, above = (searchsorted(middles, x.abs(), right=right) for right in (False, True))
    has_nan = element.startswith("float8")
    beyond = math.inf if element == "float8e5m2" else math.nan
    last = values[-2] if saturate or not has_nan else beyond
    table = tensor_from(np.append(values[:-1], last), dtypes.float32)
    size = table.take(below.where(below % 2 == 0, above))
    signed = (-size).where((x < 0) | (1 / x < 0), size)
    return signed.masked_fill(x.isnan(), math.nan if has_nan else 0)


def cast(x: Tensor, source: str, target: str, saturate: bool = True) -> Tensor:
    dtype = DTYPES[target]
    if source == target and target in HALF_TYPES:
        return x
    if source == "uint64" and dtype.is_floating_point:
        x = ((x >> 32) & 0xFFFFFFFF).double() * 2.0**32 + (x & 0xFFFFFFFF).double()
    if target not in CARRIERS or source == target:
        return x.to(dtype)
    if dtype.is_floating_point:
        return _rounded(x, target, saturate)
    if dtype.itemsize == 1 and x.is_floating_point():
        # ONNX leaves a float that is out of range undefined. Its tests expect 0.
        low, high = integer_limits(target)
        x = x.where((x > low - 1) & (x < high + 1), 0)
    if target == "uint64" and x.is_floating_point():
        x = x.double()
        x = x.where(x < 2.0**63, x - 2.0**64)
    return wrapped(x.long(), target)
