"""Lookups in a table of embeddings."""

from __future__ import annotations

import numpy as np

from tenon.core.arrays import as_numpy
from tenon.core.dtypes import FLOATS, int64
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.comparison import _where
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _check_bounds, _take
from tenon.ops.scatter_reduce import scatter_reduce
from tenon.ops.sorting import searchsorted

_BAG_REDUCTIONS = {"sum": "sum", "mean": "sum", "max": "amax"}


def _padding_row(weight: Tensor, padding_idx: int) -> int:
    _check_bounds(np.array([padding_idx]), len(weight), 0, wrap=True)
    return padding_idx % len(weight)


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[Sample(indices(2, 3, below=5), data(5, 4)), Sample(indices(below=5), data(5, 4))],
)
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Look up the rows of `weight` at the indices `x`. The row `padding_idx` gets no gradient.

    A selected row whose `norm_type`-norm exceeds `max_norm` is first scaled down, in place.
    `scale_grad_by_freq` divides a row's gradient by the number of times that `x` selects it.
    """
    if weight.ndim != 2:
        raise ShapeError(
            f"expected a 2-D weight, got shape {weight.shape}. Pass one of shape (num_embeddings, "
            "embedding_dim)."
        )
    if sparse:
        raise ArgumentError(
            "sparse is True, but Tenon has no sparse gradients. Omit it, which gives the same "
            "gradient as a dense tensor."
        )
    index = x.flatten()
    if max_norm is not None:
        rows = _take(weight.detach(), index, 0)
        norms = rows.norm(norm_type, 1, keepdim=True)
        scaled = _where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
        weight.detach().index_copy_(0, index, scaled)
    rows = _take(weight, index, 0).reshape(*x.shape, weight.shape[1])
    if scale_grad_by_freq and rows.requires_grad:
        counts = index.new_zeros(weight.shape[0], dtype=int64)
        counts = counts.index_add(0, index, counts.new_ones(index.shape))
        rows = rows.detach() + (rows - rows.detach()) / counts.take(x).unsqueeze(-1)
    if padding_idx is None or not rows.requires_grad:
        return rows
    return _where((x == _padding_row(weight, padding_idx)).unsqueeze(-1), rows.detach(), rows)


def _check_offsets(offsets: Tensor, index_count: int) -> None:
    starts = as_numpy(offsets)
    if starts.size and (starts[0] != 0 or (np.diff(starts, append=index_count) < 0).any()):
        raise ArgumentError(
            f"offsets is {starts}. Give the start of each bag, not its length: 0 first, and then "
            f"in ascending order up to {index_count}."
        )


@composite(home="functional", dtypes=FLOATS, samples=[Sample(indices(2, 3, below=5), data(5, 4))])
def embedding_bag(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the "sum", "mean" or "max" of the embeddings in each bag. An empty bag gives zeros.

    The bags are the rows of a 2-D `x`, or the parts of a 1-D `x` that start at `offsets`. With
    `include_last_offset`, the last offset ends the last bag. Indices equal to `padding_idx` are
    left out, and `per_sample_weights` scales each embedding of a sum.
    """
    if mode not in _BAG_REDUCTIONS or (per_sample_weights is not None and mode != "sum"):
        raise ArgumentError(
            f"mode is {mode!r}. Use 'sum', 'mean' or 'max', and 'sum' with per_sample_weights."
        )
    if x.ndim == 2 and offsets is None:
        bag_count = x.shape[0]
        bags = _arange(bag_count).unsqueeze(1).expand(x.shape).flatten()
    elif x.ndim == 1 and offsets is not None and offsets.ndim == 1:
        if not current.tracer:
            _check_offsets(offsets, x.shape[0])
        bag_count = offsets.shape[0] - include_last_offset
        bags = searchsorted(offsets, _arange(x.shape[0]), right=True) - 1
    else:
        raise ShapeError(
            f"the indices have shape {x.shape}. Pass 1-D indices with 1-D offsets, or 2-D indices "
            "without offsets."
        )
    index = x.flatten()
    rows = embedding(index, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(x.shape).reshape(index.shape[0], 1)
    # The indices that are left out go to one more bag, which is dropped.
    if padding_idx is not None:
        bags = _where(index == _padding_row(weight, padding_idx), bag_count, bags)
    result = rows.new_zeros(bag_count + 1, rows.shape[1])
    targets = bags.unsqueeze(1).expand(rows.shape)
    result = scatter_reduce(result, 0, targets, rows, _BAG_REDUCTIONS[mode], include_self=False)
    if mode == "mean":
        sizes = bags.new_zeros(bag_count + 1).index_add(0, bags, bags.new_ones(bags.shape))
        result = result / sizes.clamp(min=1).unsqueeze(1)
    return result[:bag_count]
