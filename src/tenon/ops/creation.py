"""New tensors of constants and of evenly spaced numbers."""

from __future__ import annotations

import math
import numbers

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.device import MemoryFormat
from tenon.core.dtypes import NUMBERS, DType, dtype_of_number, get_default_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import dense
from tenon.core.shapes import Shape
from tenon.core.symbols import Symbol
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite, method
from tenon.dispatch.parameters import Data, Ints, Operand
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE, Sample, data
from tenon.ops.copying import PRESERVE, order_of

_SIZES = [Sample(2, 3), Sample((0, 2)), Sample(4, dtype=dtypes.int32)]
_LIKE = [Sample(data(2, 3, 4, 5)), Sample(data(3), dtype=dtypes.float64)]
_NEW = [Sample(data(3), (2, 2))]


@primitive(
    lambda shape, value, dtype, order: dense(dtype, shape, order),
    samples=[Sample(LARGE, 3, dtype) for dtype in dtypes.DTYPES],
)
def _full(shape: Shape, value: float, dtype: DType, order: Shape | None = None) -> Array:
    return np.full(shape, value)


def _storable(value: float, dtype: DType) -> float:
    if dtype in dtypes.INTEGERS and not (dtype is dtypes.int64 and isinstance(value, Symbol)):
        limits = dtypes.iinfo(dtype)
        if not limits.min <= value <= limits.max:
            raise DTypeError(f"{dtype.name} cannot hold {value}. Use a wider or a floating dtype.")
    return value


@composite(home="function", creates=True, samples=[Sample((2, 3), 1.5), Sample((), 7)])
def full(size: Ints, fill_value: float, *, dtype: DType | None = None) -> Tensor:
    """A tensor whose elements are all `fill_value`."""
    dtype = dtype or dtype_of_number(fill_value)
    return _full(size, _storable(fill_value, dtype), dtype)


@composite(home="function", creates=True, aliases=["empty"], samples=_SIZES)
def zeros(*size: Ints, dtype: DType | None = None) -> Tensor:
    """A tensor of zeros."""
    return full(size, 0.0, dtype=dtype)


@composite(home="function", creates=True, samples=_SIZES)
def ones(*size: Ints, dtype: DType | None = None) -> Tensor:
    """A tensor of ones."""
    return full(size, 1.0, dtype=dtype)


@composite(home="function", creates=True, samples=[Sample(data(2, 3, 4, 5), 2)])
def full_like(
    x: Tensor,
    fill_value: float,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """`full`, with the shape, the memory order and by default the dtype of `x`."""
    dtype, order = dtype or x.dtype, order_of(memory_format, x.ndim)
    if order is None and not x._layout.nominal.has_order():
        order = tuple(x._layout.nominal.compact().order())
    return _full(x.shape, _storable(fill_value, dtype), dtype, order)


@composite(home="function", creates=True, aliases=["empty_like"], samples=_LIKE)
def zeros_like(
    x: Tensor, *, dtype: DType | None = None, memory_format: MemoryFormat = PRESERVE
) -> Tensor:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype=dtype, memory_format=memory_format)


@composite(home="function", creates=True, samples=_LIKE)
def ones_like(
    x: Tensor, *, dtype: DType | None = None, memory_format: MemoryFormat = PRESERVE
) -> Tensor:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype=dtype, memory_format=memory_format)


@composite(home="method", creates=True, samples=[Sample(data(3), (2, 2), 1)])
def new_full(x: Tensor, size: Ints, fill_value: float, *, dtype: DType | None = None) -> Tensor:
    """`full`, by default in the dtype of `x`."""
    return full(size, fill_value, dtype=dtype or x.dtype)


@composite(home="method", creates=True, aliases=["new_empty"], samples=_NEW)
def new_zeros(x: Tensor, *size: Ints, dtype: DType | None = None) -> Tensor:
    """`zeros`, by default in the dtype of `x`."""
    return zeros(size, dtype=dtype or x.dtype)


@composite(home="method", creates=True, samples=_NEW)
def new_ones(x: Tensor, *size: Ints, dtype: DType | None = None) -> Tensor:
    """`ones`, by default in the dtype of `x`."""
    return ones(size, dtype=dtype or x.dtype)


@method
def new_tensor(x: Tensor, data: Data, dtype: DType | None = None) -> Tensor:
    """`tensor`, by default in the dtype of `x`."""
    return tensor(data, dtype or x.dtype, device=x.device)


@composite(samples=[Sample(data(2, 3), 1), Sample(data(2, 3), data())])
def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    if isinstance(value, Tensor):
        return x.copy_(value)
    return _full(x.shape, _storable(value, x.dtype), x.dtype, out=x)


@composite(samples=[Sample(data(2, 3))])
def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


@primitive(
    lambda count, start, step, dtype: dense(dtype, (count,)),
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
    """The numbers from `start` up to `end`, which is left out. `arange(end)` starts at 0."""
    if end is None:
        start, end = 0, start
    whole = all(isinstance(number, numbers.Integral) for number in (start, end, step))
    if step == 0 or not (whole or math.isfinite(end - start + step)) or (end - start) * step < 0:
        raise ArgumentError(f"steps of {step} never lead from {start} to {end}. Change the step.")
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    return _arange(count, start, step, dtype or (dtypes.int64 if whole else get_default_dtype()))


@composite(home="function", creates=True, samples=[Sample(-1, 2, 7), Sample(3, 4, 1)])
def linspace(start: float, end: float, steps: int, *, dtype: DType | None = None) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    step = (end - start) / max(steps - 1, 1)
    # Counting the second half back from the end makes both ends exact.
    rising, falling = (
        _arange(steps, a, b, dtypes.float64) for a, b in [(start, step), (end, -step)]
    )
    values = rising.where(_arange(steps) * 2 < steps, falling.flip(0))
    return values.to(dtype or get_default_dtype())


@composite(home="function", creates=True, samples=[Sample(3), Sample(2, 4, dtype=dtypes.int64)])
def eye(n: int, m: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """A matrix with ones on its diagonal."""
    ones = _arange(n).unsqueeze(1) == _arange(n if m is None else m)
    return ones.to(dtype or get_default_dtype())


def _offsets_from_diagonal(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"the shape {x.shape} holds no matrix. Give at least two axes.")
    return _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)


_TRIANGLES = [Sample(data(2, 3, 4)), Sample(data(4, 3), -1)]


@composite(in_place=True, samples=_TRIANGLES)
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """`x` with zeros above a diagonal of its last two axes."""
    return x.where(_offsets_from_diagonal(x) <= diagonal, False)


@composite(in_place=True, samples=_TRIANGLES)
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """`x` with zeros below a diagonal of its last two axes."""
    return x.where(_offsets_from_diagonal(x) >= diagonal, False)
