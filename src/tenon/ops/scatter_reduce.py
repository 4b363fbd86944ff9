"""Scatters that reduce the values which meet at one index.

Only sums have a kernel. The other reductions order their writes so that the last one, which wins,
holds the result.
"""

from __future__ import annotations

from tenon.core.dtypes import NUMBERS, int64
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data, indices
from tenon.dispatch.tape import needs_grad
from tenon.ops.comparison import _where
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _align_to_dim, _scatter, fit_source

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _scatter_product(x: Tensor, dim: int, index: Tensor, src: Tensor, include_self: bool) -> Tensor:
    index, order = index.sort(dim)
    products = src.gather(dim, order)
    size = int(index.shape[dim])
    positions = _align_to_dim(_arange(size), dim, index.ndim)
    # A scan by doubling leaves the product of each run of equal indices at the run's end.
    for level in range(max(size - 1, 0).bit_length()):
        distance = 1 << level
        is_same_run = (index.roll(distance, dim) == index) & (positions >= distance)
        products = products * _where(is_same_run, products.roll(distance, dim), 1)
    return _scatter(x, index, products * x.gather(dim, index) if include_self else products, dim)


def _scatter_extremum(
    x: Tensor, dim: int, index: Tensor, src: Tensor, include_self: bool, is_max: bool
) -> Tensor:
    candidates = src.detach()
    if include_self:
        own = x.detach().gather(dim, index)
        candidates = candidates.maximum(own) if is_max else candidates.minimum(own)
    # NaN sorts last, so it wins. Both negations reverse the order, and `~` cannot overflow.
    keys = candidates if is_max else -candidates if x.is_floating_point() else ~candidates
    order = keys.argsort(dim)
    result = _scatter(x.detach(), index.gather(dim, order), candidates.gather(dim, order), dim)
    if not needs_grad([x, src]):
        return result
    # The values that tie for the extremum share its gradient, through terms that are zero.
    own_ties = x == result
    if not include_self:
        own_ties = _scatter(own_ties, index, own_ties.new_zeros(index.shape), dim)
    src_ties = src == result.gather(dim, index)
    tie_counts = _scatter(own_ties.long(), index, src_ties.long(), dim, True)
    terms = _scatter(
        _zero_with_gradient(x, own_ties), index, _zero_with_gradient(src, src_ties), dim, True
    )
    return result + terms / tie_counts.clamp(min=1)


def _zero_with_gradient(x: Tensor, mask: Tensor) -> Tensor:
    """Return zeros whose derivative with respect to the finite elements of `x` is `mask`."""
    return _where(mask & x.isfinite(), x - x.detach(), 0)


@composite(
    in_place=True,
    dtypes=NUMBERS,
    samples=[
        Sample(data(2, 3), 1, indices(2, 4, below=3), data(2, 4), reduce, include_self=included)
        for reduce, included in [("mean", False), ("amax", True)]
    ],
)
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Return a copy of `x` in which the elements of `src` are reduced at `index` along `dim`.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". With `include_self`, the element of `x`
    takes part in the reduction. An element that no index selects keeps its value.
    """
    if reduce not in _REDUCTIONS:
        raise ArgumentError(f"reduce is {reduce!r}. Use one of {_REDUCTIONS}.")
    if src.dtype is not x.dtype:
        raise DTypeError(
            f"expected a source of {x.dtype.name}, got {src.dtype.name}. Convert it with to()."
        )
    dim = x._normalize_dim(dim)
    src = fit_source(x, dim, index, src)
    if reduce == "prod":
        return _scatter_product(x, dim, index, src, include_self)
    if reduce in ("amax", "amin"):
        return _scatter_extremum(x, dim, index, src, include_self, reduce == "amax")
    start = x if include_self else _scatter(x, index, src.new_zeros(index.shape), dim)
    sums = _scatter(start, index, src, dim, True)
    if reduce == "sum":
        return sums
    counts = index.new_full(x.shape, int(include_self), dtype=int64)
    counts = _scatter(counts, index, counts.new_ones(index.shape), dim, True).clamp(min=1)
    return (sums / counts if x.is_floating_point() else sums // counts).to(x.dtype)
