"""Ops that create tensors: constants, ranges, and identity and triangular matrices."""

from __future__ import annotations

import math
import numbers

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.device import Device, MemoryFormat
from tenon.core.dtypes import NUMBERS, DType, dtype_of_number, get_default_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import dense_layout
from tenon.core.shapes import Shape
from tenon.core.symbols import SymInt
from tenon.core.tensor import Tensor, from_data_or_sizes
from tenon.dispatch.op import composite, method
from tenon.dispatch.parameters import Data, Ints, Operand
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data
from tenon.ops.copying import PRESERVE, memory_order

_SIZES = [Sample(2, 3), Sample((0, 2)), Sample(4, dtype=dtypes.int32)]
_LIKE = [Sample(data(2, 3, 4, 5)), Sample(data(3), dtype=dtypes.float64)]
_NEW = [Sample(data(3), (2, 2))]


@primitive(
    lambda shape, value, dtype, order: dense_layout(dtype, shape, order),
    samples=[Sample(LARGE_SHAPE, 3, dtype) for dtype in dtypes.DTYPES],
)
def _full(shape: Shape, value: float, dtype: DType, order: Shape | None = None) -> Array:
    return np.full(shape, value)


def _check_representable(value: float, dtype: DType) -> float:
    """Return `value`, or raise if it is outside the range of an integer `dtype`."""
    if dtype in dtypes.INTEGERS and not (dtype is dtypes.int64 and isinstance(value, SymInt)):
        limits = dtypes.iinfo(dtype)
        if not limits.min <= value <= limits.max:
            raise DTypeError(
                f"{dtype.name} cannot hold {value}, since its range is {limits.min} to "
                f"{limits.max}. Use a wider or a floating dtype."
            )
    return value


@composite(home="function", creates=True, samples=[Sample((2, 3), 1.5), Sample((), 7)])
def full(size: Ints, fill_value: float, *, dtype: DType | None = None) -> Tensor:
    """Return a tensor filled with `fill_value`, whose type determines the default dtype."""
    dtype = dtype or dtype_of_number(fill_value)
    return _full(size, _check_representable(fill_value, dtype), dtype)


@composite(home="function", creates=True, aliases=["empty"], samples=_SIZES)
def zeros(*size: Ints, dtype: DType | None = None) -> Tensor:
    """Return a tensor of the given size, filled with zeros."""
    return full(size, 0.0, dtype=dtype)


@composite(home="function", creates=True, samples=_SIZES)
def ones(*size: Ints, dtype: DType | None = None) -> Tensor:
    """Return a tensor of the given size, filled with ones."""
    return full(size, 1.0, dtype=dtype)


@composite(home="function", creates=True, samples=[Sample(data(2, 3, 4, 5), 2)])
def full_like(
    x: Tensor,
    fill_value: float,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """Return a tensor filled with `fill_value`, with the shape and by default the dtype of `x`.

    By default the result also keeps the memory order of `x`.
    """
    dtype = dtype or x.dtype
    order = memory_order(memory_format, x.ndim)
    if order is None and not x._layout.nominal.is_dense_in_order():
        order = tuple(x._layout.nominal.dense_like().order())
    return _full(x.shape, _check_representable(fill_value, dtype), dtype, order)


@composite(home="function", creates=True, aliases=["empty_like"], samples=_LIKE)
def zeros_like(
    x: Tensor, *, dtype: DType | None = None, memory_format: MemoryFormat = PRESERVE
) -> Tensor:
    """Return a tensor of zeros with the shape and by default the dtype of `x`."""
    return full_like(x, 0, dtype=dtype, memory_format=memory_format)


@composite(home="function", creates=True, samples=_LIKE)
def ones_like(
    x: Tensor, *, dtype: DType | None = None, memory_format: MemoryFormat = PRESERVE
) -> Tensor:
    """Return a tensor of ones with the shape and by default the dtype of `x`."""
    return full_like(x, 1, dtype=dtype, memory_format=memory_format)


@composite(home="method", creates=True, samples=[Sample(data(3), (2, 2), 1)])
def new_full(x: Tensor, size: Ints, fill_value: float, *, dtype: DType | None = None) -> Tensor:
    """Return a tensor filled with `fill_value`, by default with the dtype and device of `x`."""
    return full(size, fill_value, dtype=dtype or x.dtype)


@composite(home="method", creates=True, aliases=["new_empty"], samples=_NEW)
def new_zeros(x: Tensor, *size: Ints, dtype: DType | None = None) -> Tensor:
    """Return a tensor of zeros, by default with the dtype and device of `x`."""
    return zeros(size, dtype=dtype or x.dtype)


@composite(home="method", creates=True, samples=_NEW)
def new_ones(x: Tensor, *size: Ints, dtype: DType | None = None) -> Tensor:
    """Return a tensor of ones, by default with the dtype and device of `x`."""
    return ones(size, dtype=dtype or x.dtype)


@method
def new_tensor(
    x: Tensor,
    data: Data,
    dtype: DType | None = None,
    *,
    device: Device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of `data`, by default with the dtype and device of `x`."""
    return tensor(data, dtype or x.dtype, requires_grad, device=device or x.device)


@method
def new(x: Tensor, *data_or_sizes: Data) -> Tensor:
    """Return a tensor of data, or of zeros of the given sizes, with the dtype and device of `x`."""
    if data_or_sizes and all(isinstance(size, int | SymInt) for size in data_or_sizes):
        return new_zeros(x, data_or_sizes)
    return from_data_or_sizes(data_or_sizes, x.dtype, x.device)


@composite(samples=[Sample(data(2, 3), 1), Sample(data(2, 3), data())])
def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element of `x` to `value`, in place."""
    if isinstance(value, Tensor):
        return x.copy_(value)
    return _full(x.shape, _check_representable(value, x.dtype), x.dtype, out=x)


@composite(samples=[Sample(data(2, 3))])
def zero_(x: Tensor) -> Tensor:
    """Set every element of `x` to zero, in place."""
    return fill_(x, 0)


@primitive(
    lambda count, start, step, dtype: dense_layout(dtype, (count,)),
    samples=[*(Sample(30, 2, 3, d) for d in NUMBERS), Sample(70_001, -1.5, 0.1, dtypes.float32)],
)
def _arange(count: int, start: float = 0, step: float = 1, dtype: DType = dtypes.int64) -> Array:
    return start + step * np.arange(count)


@composite(
    home="function",
    creates=True,
    samples=[Sample(5), Sample(7, 1, -2), Sample(0, 1, 0.3), Sample(0)],
)
def arange(
    start: float = 0, end: float | None = None, step: float = 1, *, dtype: DType | None = None
) -> Tensor:
    """Return the numbers in [start, end) that are `step` apart. `arange(end)` starts at 0.

    The default dtype is int64 if all three arguments are integers, and the default float otherwise.
    """
    if end is None:
        start, end = 0, start
    is_integral = all(isinstance(number, numbers.Integral) for number in (start, end, step))
    if (
        step == 0
        or not (is_integral or math.isfinite(end - start + step))
        or (end - start) * step < 0
    ):
        raise ArgumentError(
            f"steps of {step} never lead from {start} to {end}. Use finite bounds, and a nonzero "
            "step with the sign of end - start."
        )
    count = -((start - end) // step) if is_integral else math.ceil((end - start) / step)
    return _arange(
        count, start, step, dtype or (dtypes.int64 if is_integral else get_default_dtype())
    )


@composite(home="function", creates=True, samples=[Sample(-1, 2, 7), Sample(3, 4, 1)])
def linspace(start: float, end: float, steps: int, *, dtype: DType | None = None) -> Tensor:
    """Return `steps` evenly spaced numbers from `start` to `end`, including both."""
    step = (end - start) / max(steps - 1, 1)
    # Counting the second half back from the end makes both ends exact.
    from_start = _arange(steps, start, step, dtypes.float64)
    from_end = _arange(steps, end, -step, dtypes.float64)
    values = from_start.where(_arange(steps) * 2 < steps, from_end.flip(0))
    return values.to(dtype or get_default_dtype())


@composite(home="function", creates=True, samples=[Sample(-1, 2, 4), Sample(0, 3, 3, 2)])
def logspace(
    start: float, end: float, steps: int, base: float = 10.0, *, dtype: DType | None = None
) -> Tensor:
    """Return `base` to the power of `steps` evenly spaced exponents from `start` to `end`."""
    powers = base ** linspace(start, end, steps, dtype=dtypes.float64)
    return powers.to(dtype or get_default_dtype())


@composite(home="function", creates=True, samples=[Sample(6), Sample(5, False), Sample(1)])
def hann_window(window_length: int, periodic: bool = True, *, dtype: DType | None = None) -> Tensor:
    """Return a Hann window. A `periodic` one omits the last point of a symmetric window."""
    if window_length == 1:
        return ones(1, dtype=dtype)
    step = math.pi / max(window_length - (not periodic), 1)
    return (
        _arange(window_length, 0, step, dtypes.float64)
        .sin()
        .square()
        .to(dtype or get_default_dtype())
    )


@composite(home="function", creates=True, samples=[Sample(3), Sample(2, 4, dtype=dtypes.int64)])
def eye(n: int, m: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Return an `n` by `m` matrix with ones on its diagonal. `m` defaults to `n`."""
    is_diagonal = _arange(n).unsqueeze(1) == _arange(n if m is None else m)
    return is_diagonal.to(dtype or get_default_dtype())


def _offsets_from_diagonal(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(
            f"expected at least 2 dimensions, got shape {x.shape}. Add one with unsqueeze()."
        )
    return _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)


_TRIANGLES = [Sample(data(2, 3, 4)), Sample(data(4, 3), -1)]


@composite(in_place=True, samples=_TRIANGLES)
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the lower triangle of the last two dimensions, with zeros above it.

    A positive `diagonal` moves the boundary above the main diagonal, and a negative one below.
    """
    return x.where(_offsets_from_diagonal(x) <= diagonal, False)


@composite(in_place=True, samples=_TRIANGLES)
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Return the upper triangle of the last two dimensions, with zeros below it.

    A positive `diagonal` moves the boundary above the main diagonal, and a negative one below.
    """
    return x.where(_offsets_from_diagonal(x) >= diagonal, False)


@composite(samples=[Sample(data(4, 3), 2)])
def fill_diagonal_(x: Tensor, fill_value: float) -> Tensor:
    """Set the main diagonal of a matrix to `fill_value`, in place."""
    if x.ndim != 2:
        raise ShapeError(f"expected a matrix, got shape {x.shape}. Use diagonal().fill_().")
    x.diagonal().fill_(fill_value)
    return x
