"""Cumulative sums, products and extrema, and `diff`. Scans accumulate in float64 or int64."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, NUMBERS, DType
from tenon.core.errors import ArgumentError
from tenon.core.shapes import normalize_axis, replace_axis
from tenon.core.symbols import sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import Sample, data
from tenon.ops.concat_split import cat
from tenon.ops.creation import _arange
from tenon.ops.layout_rules import largest_operand, like_first_nominally_contiguous
from tenon.ops.reductions import Selected, gather_selected, to_accumulation_dtype

_ACCUMULATION_DTYPES = (dtypes.int64, *FLOATS)
# Each mode is (exclusive, reverse).
_MODES = [(False, False), (True, False), (False, True), (True, True)]
_SHAPES_AND_DIMS = [
    ((70_001,), 0),
    ((9_001, 7), 1),
    ((301, 217), 0),
    ((70_001, 1), 0),
    ((2, 5, 3), 1),
]
_SAMPLES = [
    Sample(data(2, 5, 3), 1),
    Sample(data(2, 0), 1),
    Sample(data(2, 3)),
    Sample(data(4), 0, dtype=dtypes.float64),
    *(Sample(data(3, 4), -1, exclusive=e, reverse=r) for e, r in _MODES[1:]),
]


def _accumulate(ufunc: np.ufunc, x: Array, dim: int, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(x, dim, 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], ufunc.identity), rows[:-1]])
    return np.moveaxis(ufunc.accumulate(rows)[:: -1 if reverse else 1], 0, dim)


@primitive(
    like_first_nominally_contiguous,
    dtypes=_ACCUMULATION_DTYPES,
    frozen_defaults={"exclusive": False, "reverse": False},
    terms=largest_operand,
    samples=[
        Sample(data(*shape), dim, *mode) for shape, dim in _SHAPES_AND_DIMS for mode in _MODES[::3]
    ],
)
def _cumsum(x: Array, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _accumulate(np.add, x, dim, exclusive, reverse)


_cumsum.gradient(lambda grad, dim, exclusive, reverse: _cumsum(grad, dim, exclusive, not reverse))


@primitive(
    like_first_nominally_contiguous,
    dtypes=_ACCUMULATION_DTYPES,
    frozen_defaults={"exclusive": False, "reverse": False},
    samples=[
        Sample(data(*shape), dim, *mode) for shape, dim in _SHAPES_AND_DIMS[1::3] for mode in _MODES
    ],
)
def _cumprod(x: Array, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _accumulate(np.multiply, x, dim, exclusive, reverse)


@_cumprod.gradient
def _(grad: Tensor, x: Tensor, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    size = x.shape[dim]

    def shift_back(values: Tensor, distance: int) -> Tensor:
        """Give each position the value `distance` further along the scan, or zero past the end."""
        distance = min(distance, size)
        parts = [values.narrow(dim, 0 if reverse else distance, size - distance)]
        parts.insert(not reverse, values.new_zeros(replace_axis(x.shape, dim, distance)))
        return cat(parts, dim)

    # Solve tail[i] = grad[i] + x[i + 1] * tail[i + 1] by doubling. Dividing by x instead would
    # fail at its zeros.
    tail = shift_back(grad, 1) if exclusive else grad
    factor = shift_back(x, 1)
    for level in range(max(size - 1, 0).bit_length()):
        distance = 1 << level
        tail = tail + factor * shift_back(tail, distance)
        factor = factor * shift_back(factor, distance)
    return tail * _cumprod(x, dim, True, reverse)


def _scan(
    kernel: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: DType | None, *mode: bool
) -> Tensor:
    dim = normalize_axis(axis or 0, x.ndim)
    x = x.flatten() if axis is None or x.ndim == 0 else x
    return kernel(to_accumulation_dtype(x, dtype), dim, *mode).to(dtype)


@composite(in_place=True, samples=_SAMPLES)
def cumsum(
    x: Tensor,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Return the cumulative sum along `axis`, or of the flattened `x` if `axis` is None.

    `x` is first cast to `dtype`. Without a dtype, integers and bools give int64. `exclusive` leaves
    each element out of its own sum, and `reverse` starts from the end. A 0-dimensional tensor gives
    a 1-D result.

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
    """Return the cumulative product along `axis`. The arguments are those of `cumsum`."""
    return _scan(_cumprod, x, axis, dtype, exclusive, reverse)


@composite(samples=[Sample(data(2, 5)), Sample(data(4, 2), 2, 0, append=data(1, 2))])
def diff(
    x: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the `n`-th forward difference along `dim`. The first is `x[i + 1] - x[i]`.

    `prepend` and `append` are concatenated to `x` first. For bools the difference is XOR.
    """
    if n < 0:
        raise ArgumentError(f"n is {n}. Use 0 or more.")
    x = cat([part for part in (prepend, x, append) if part is not None] if n else [x], dim)
    for _ in range(n):
        size = sym_max(x.size(dim) - 1, 0)
        later, earlier = x.narrow(dim, x.size(dim) - size, size), x.narrow(dim, 0, size)
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return x


def _running_extremum(x: Tensor, dim: int, beats: Callable[[Tensor, Tensor], Tensor]) -> Selected:
    """Scan by doubling: each step compares a position with the one `distance` before it."""
    dim = x._normalize_dim(dim)
    size = int(x.shape[dim])
    best = x.detach().movedim(dim, -1)
    positions = _arange(size)
    indices = positions.expand(best.shape).clone()
    for level in range(max(size - 1, 0).bit_length()):
        before = (positions - (1 << level)).clamp(min=0)
        earlier = best.index_select(-1, before)
        keeps_later = beats(best, earlier) | best.isnan()
        best = best.where(keeps_later, earlier)
        indices = indices.where(keeps_later, indices.index_select(-1, before))
    return gather_selected(x, dim, indices.movedim(-1, dim).contiguous(), keepdim=True)


@composite(dtypes=NUMBERS, samples=[Sample(data(2, 5), 1)])
def cummax(x: Tensor, dim: int) -> Selected:
    """Return the running maximum along `dim`, as (values, indices). Ties give the last index."""
    return _running_extremum(x, dim, operator.ge)


@composite(dtypes=NUMBERS, samples=[Sample(data(4, 2), 0)])
def cummin(x: Tensor, dim: int) -> Selected:
    """Return the running minimum along `dim`, as (values, indices). Ties give the last index."""
    return _running_extremum(x, dim, operator.le)
