"""Running sums and products along an axis, which carry float64 or int64, and differences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, DType
from tenon.core.errors import ArgumentError
from tenon.core.shapes import replaced, wrap_axis
from tenon.core.symbols import most
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import Sample, data
from tenon.ops.joining import cat
from tenon.ops.reductions import summable
from tenon.ops.rules import largest_operand, like_first_nominally_contiguous

_WIDE = (dtypes.int64, *FLOATS)
_MODES = [(False, False), (True, False), (False, True), (True, True)]
_FORMS = [((70_001,), 0), ((9_001, 7), 1), ((301, 217), 0), ((70_001, 1), 0), ((2, 5, 3), 1)]
_SAMPLES = [
    Sample(data(2, 5, 3), 1),
    Sample(data(2, 0), 1),
    Sample(data(2, 3)),
    Sample(data(4), 0, dtype=dtypes.float64),
    *(Sample(data(3, 4), -1, exclusive=e, reverse=r) for e, r in _MODES[1:]),
]


def _running(ufunc: np.ufunc, x: Array, dim: int, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(x, dim, 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], ufunc.identity), rows[:-1]])
    return np.moveaxis(ufunc.accumulate(rows)[:: -1 if reverse else 1], 0, dim)


@primitive(
    like_first_nominally_contiguous,
    dtypes=_WIDE,
    frozen_defaults={"exclusive": False, "reverse": False},
    terms=largest_operand,
    samples=[Sample(data(*shape), dim, *mode) for shape, dim in _FORMS for mode in _MODES[::3]],
)
def _cumsum(x: Array, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _running(np.add, x, dim, exclusive, reverse)


_cumsum.gradient(lambda grad, dim, exclusive, reverse: _cumsum(grad, dim, exclusive, not reverse))


@primitive(
    like_first_nominally_contiguous,
    dtypes=_WIDE,
    frozen_defaults={"exclusive": False, "reverse": False},
    samples=[Sample(data(*shape), dim, *mode) for shape, dim in _FORMS[1::3] for mode in _MODES],
)
def _cumprod(x: Array, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _running(np.multiply, x, dim, exclusive, reverse)


@_cumprod.gradient
def _(grad: Tensor, x: Tensor, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    size = x.shape[dim]

    def ahead(values: Tensor, distance: int) -> Tensor:
        """Each place takes the value `distance` further along the scan, or zero."""
        distance = min(distance, size)
        parts = [values.narrow(dim, 0 if reverse else distance, size - distance)]
        parts.insert(not reverse, values.new_zeros(replaced(x.shape, dim, distance)))
        return cat(parts, dim)

    # Solves tail[i] = grad[i] + x[i + 1] * tail[i + 1] by doubling. Dividing by x instead would
    # fail at its zeros.
    tail, factor = ahead(grad, 1) if exclusive else grad, ahead(x, 1)
    for distance in (1 << level for level in range(max(size - 1, 0).bit_length())):
        tail, factor = tail + factor * ahead(tail, distance), factor * ahead(factor, distance)
    return tail * _cumprod(x, dim, True, reverse)


def _scan(
    kernel: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DType | None, *mode: bool
) -> Tensor:
    dim = wrap_axis(axis or 0, x.ndim)
    x = x.flatten() if axis is None or x.ndim == 0 else x
    return kernel(summable(x, dtype), dim, *mode).to(dtype)


@composite(in_place=True, samples=_SAMPLES)
def cumsum(
    x: Tensor,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Running sums along `axis`, or of `x` as if flat. A tensor with no axes gives a vector.

    `x` is cast to `dtype` first. Without one, integers and booleans give int64. `exclusive` leaves
    each element out of its own sum, and `reverse` starts from the end.

    >>> cumsum(tensor([2, 3, 5]), exclusive=True, reverse=True)
    tensor([8, 5, 0])
    """
    return _scan(_cumsum, x, axis, dtype, exclusive, reverse)


@composite(in_place=True, samples=_SAMPLES)
def cumprod(
    x: Tensor,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Running products, with the arguments of `cumsum`."""
    return _scan(_cumprod, x, axis, dtype, exclusive, reverse)


@composite(samples=[Sample(data(2, 5)), Sample(data(4, 2), 2, 0, append=data(1, 2))])
def diff(
    x: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times."""
    if n < 0:
        raise ArgumentError(f"n is {n}. Use 0 or more.")
    x = cat([part for part in (prepend, x, append) if part is not None] if n else [x], dim)
    for _ in range(n):
        size = most(x.size(dim) - 1, 0)
        later, earlier = x.narrow(dim, x.size(dim) - size, size), x.narrow(dim, 0, size)
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return x
