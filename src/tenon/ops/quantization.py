"""Conversions between float32 and 8-bit integers, where `real = (integer - zero_point) * scale`.

The decompositions round to float32 at each step, as ONNX defines these ops, so a kernel must give
exactly their integers.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenon.core.dtypes import DType, float32, iinfo, int8, int32, uint8
from tenon.core.errors import DTypeError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import AnyTensor
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import LARGE_SHAPE, RandomTensor, Sample, data, floats, full_range
from tenon.ops.concat_split import stack
from tenon.ops.layout_rules import elementwise

BYTES = (uint8, int8)


def check_dtype(name: str, x: Layout, allowed: Sequence[DType]) -> None:
    if x.dtype not in allowed:
        expected = " or ".join(dtype.name for dtype in allowed)
        raise DTypeError(f"expected {name} to be {expected}, got {x.dtype.name}. Use to().")


def check_operand(name: str, x: Layout, dtypes: tuple[DType, ...], *shapes: Shape) -> None:
    check_dtype(name, x, dtypes)
    if x.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ShapeError(f"expected {name} to have the shape {expected}, got {x.shape}.")


def check_scalar_parameters(name: str, scale: Layout, zero_point: Layout, *dtypes: DType) -> None:
    check_operand(f"{name}_scale", scale, (float32,), ())
    check_operand(f"{name}_zero_point", zero_point, dtypes, ())


def sample_scales(*shape: int) -> RandomTensor:
    return floats(*shape, low=0.005, high=0.03)


def round_and_saturate(x: Tensor, zero_point: Tensor | int, dtype: DType) -> Tensor:
    """Round half to even, add `zero_point` and clamp to `dtype`. NaN gives its lowest value."""
    limits = iinfo(dtype)
    shifted = x.round() + zero_point
    return shifted.where(shifted >= limits.min, limits.min).clamp(max=limits.max).to(dtype)


def unpack_bits(packed: Tensor, bits: int) -> Tensor:
    """Split each uint8 along the last axis into numbers of `bits` bits, the lowest first."""
    if bits == 8:
        return packed
    mask = (1 << bits) - 1
    return stack([(packed >> shift) & mask for shift in range(0, 8, bits)], -1).flatten(-2)


def _converted(x: Layout, scale: Layout, zero_point: Layout, dtype: DType) -> Layout:
    check_dtype("scale", scale, [float32])
    if elementwise(x, scale, zero_point).shape != x.shape:
        raise ShapeError(
            f"expected a scale and a zero point that broadcast to {x.shape}, got {scale.shape} "
            f"and {zero_point.shape}. Reshape them."
        )
    return x.dense_like(dtype)


def _quantize_rule(x: Layout, scale: Layout, zero_point: Layout) -> Layout:
    check_dtype("zero_point", zero_point, BYTES)
    return _converted(x, scale, zero_point, zero_point.dtype)


# The shape of a tensor, and that of its scale and zero point.
_SAMPLE_SHAPES = [((), ()), ((5, 37), (5, 1)), ((5, 37), (37,)), (LARGE_SHAPE, ())]


@fused(
    _quantize_rule,
    dtypes=[float32],
    samples=[
        Sample(data(*shape), sample_scales(*each), full_range(*each, dtype=dtype))
        for shape, each in _SAMPLE_SHAPES
        for dtype in BYTES
    ],
)
def _quantize(x: Tensor, scale: AnyTensor, zero_point: AnyTensor) -> Tensor:
    """Return `round(x / scale) + zero_point`, saturated to the dtype of `zero_point`."""
    return round_and_saturate(x.float() / scale.float(), zero_point.float(), zero_point.dtype)


def _dequantize_rule(x: Layout, scale: Layout, zero_point: Layout) -> Layout:
    check_dtype("zero_point", zero_point, [x.dtype])
    return _converted(x, scale, zero_point, float32)


@fused(
    _dequantize_rule,
    dtypes=[*BYTES, int32],
    samples=[
        Sample(full_range(*shape), sample_scales(*each), full_range(*each))
        for shape, each in _SAMPLE_SHAPES
    ],
)
def _dequantize(x: Tensor, scale: AnyTensor, zero_point: AnyTensor) -> Tensor:
    """Return `(x - zero_point) * scale`, in float32."""
    return (x.int() - zero_point.int()).float() * scale.float()


def _dynamic_quantize_rule(x: Layout, per_row: bool) -> tuple[Layout, Layout, Layout]:
    if per_row and x.rank != 2:
        raise ShapeError(f"expected a matrix, got the shape {x.shape}. Flatten the leading axes.")
    shape = x.shape[:1] if per_row else ()
    quantized = dense_layout(uint8, x.shape) if per_row else x.dense_like(uint8)
    return quantized, dense_layout(float32, shape), dense_layout(uint8, shape)


@fused(
    _dynamic_quantize_rule,
    dtypes=[float32],
    on_empty="ones",
    samples=[
        Sample(data(5, 37), per_row=True),
        Sample(data(3, 4, low=1.0), per_row=True),
        Sample(data(7, high=-1.0), per_row=False),
        Sample(data(*LARGE_SHAPE), per_row=False),
    ],
)
def _dynamic_quantize(x: Tensor, *, per_row: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Quantise `x` to uint8 over its own range, and also return the scale and the zero point.

    The range includes zero, and is that of the whole tensor or of each row of a matrix. A NaN
    makes the scale NaN.
    """
    rows = x.float() if per_row else x.float().reshape(1, -1)
    shape = x.shape[:1] if per_row else ()
    if rows.shape[1] == 0:
        return x.to(uint8), rows.new_ones(shape), rows.new_ones(shape, dtype=uint8)
    low = rows.amin(1, keepdim=True).clamp(max=0)
    scale = (rows.amax(1, keepdim=True).clamp(min=0) - low) / 255
    scale = scale.where(scale != 0, 1)
    zero_point = round_and_saturate(-low / scale, 0, uint8)
    quantized = round_and_saturate(rows / scale, zero_point.float(), uint8)
    return quantized.reshape(x.shape), scale.reshape(shape), zero_point.reshape(shape)
