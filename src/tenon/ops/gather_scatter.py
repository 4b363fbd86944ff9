"""Gather and scatter: reading and writing the elements that an index tensor selects.

Where an index repeats in a write, the last write wins, and only that one receives a gradient.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import bool_, int64
from tenon.core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import broadcast_shapes, normalize_axis, replace_axis
from tenon.core.symbols import SymInt, sym_max
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Indices, Operand, as_operand, as_tensor
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data, indices, mask
from tenon.ops.comparison import _where
from tenon.ops.concat_split import cat
from tenon.ops.creation import _arange, zeros
from tenon.ops.layout_rules import largest_operand, like_first, with_memory_format_of
from tenon.ops.sorting import searchsorted
from tenon.ops.views import _slice, expanded_zeros


def _check_bounds(index: Array, size: int, dim: int, wrap: bool = False) -> Array:
    """Return `index`, or raise if it is out of range. With `wrap`, negative indices are valid."""
    lowest = -size if wrap else 0
    out_of_range = index[(index < lowest) | (index >= size)]
    if out_of_range.size:
        raise IndexingError(
            f"index {out_of_range[0]} is out of range for dimension {dim} of size {size}. "
            f"Use an index from {lowest} to {size - 1}."
        )
    return index


def _write_at(x: Array, key: tuple[Any, ...], source: Array, accumulate: bool) -> Array:
    result = x.copy()
    if accumulate:
        np.add.at(result, key, source)
    else:
        result[key] = source
    return result


def _take_rule(x: Layout, index: Layout, dim: int, wrap: bool) -> Layout:
    return with_memory_format_of(x.dense_like(shape=replace_axis(x.shape, dim, index.numel)), x)


def _write_terms(x: Array, index: Array, source: Array, **_: Any) -> float:
    return largest_operand(x, source)


@primitive(
    _take_rule,
    on_empty="index_error",
    samples=[
        Sample(data(*LARGE_SHAPE), indices(9, below=7), 1),
        Sample(data(2, 5), indices(7, below=5), 1),
    ],
)
def _take(x: Array, index: Indices, dim: int, wrap: bool = False) -> Array:
    """Select whole slices along `dim`. With `wrap`, a negative index counts from the end."""
    return x.take(_check_bounds(index, x.shape[dim], dim, wrap), dim)


@primitive(
    like_first,
    overwrites="first",
    on_empty="first_input",
    terms=_write_terms,
    samples=[
        Sample(data(n, *rest), indices(9, below=n), data(9, *rest), 0, accumulate=accumulate)
        for n, *rest in [LARGE_SHAPE, (4, 2)]
        for accumulate in (False, True)
    ],
)
def _put(
    x: Array, index: Indices, source: Array, dim: int, wrap: bool = False, accumulate: bool = False
) -> Array:
    """Return `x` with the slices of `source` written, or added, at `index` along `dim`."""
    key = (slice(None),) * dim + (_check_bounds(index, x.shape[dim], dim, wrap),)
    return _write_at(x, key, source, accumulate)


@_take.gradient
def _(grad: Tensor, index: Tensor, call: ResolvedCall, dim: int, wrap: bool) -> Tensor:
    return _put(expanded_zeros(call.inputs[0], grad), index, grad, dim, wrap, accumulate=True)


def _align_to_dim(vector: Tensor, dim: int, rank: int) -> Tensor:
    """Reshape a vector to `rank` dimensions, so that it broadcasts along `dim`."""
    return vector.reshape(replace_axis([1] * rank, dim, vector.shape[0]))


def _put_source_gradient(
    grad: Tensor, index: Tensor, dim: int, wrap: bool, accumulate: bool
) -> Tensor:
    taken = _take(grad, index, dim, wrap)
    if accumulate:
        return taken
    write_order = _arange(index.shape[0])
    last_write = _put(write_order.new_zeros(grad.shape[dim]), index, write_order, 0, wrap)
    is_last_write = _take(last_write, index, 0, wrap) == write_order
    return _where(_align_to_dim(is_last_write, dim, grad.ndim), taken, 0)


_put.gradient(
    lambda grad, index, call, accumulate: (
        grad
        if accumulate
        else _put(grad, index, expanded_zeros(call.inputs[2], grad), **call.attributes)
    ),
    None,
    _put_source_gradient,
)


def _check_index_shape(x: Layout, index: Layout, dim: int) -> None:
    size_pairs = zip(replace_axis(index.shape, dim), replace_axis(x.shape, dim), strict=False)
    if index.rank != x.rank or any(used > size for used, size in size_pairs):
        raise ShapeError(
            f"an index of shape {index.shape} does not match a tensor of shape {x.shape}. Pass an "
            f"index with {x.rank} dimensions that is no larger than the tensor, except in "
            f"dimension {dim}."
        )


def _index_grid(x: Array, index: Array, dim: int) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(index.shape, sparse=True))
    grid[dim] = _check_bounds(index, x.shape[dim], dim)
    return tuple(grid)


@primitive(
    lambda x, index, dim: dense_layout(x.dtype, index.shape),
    on_empty="index_error",
    samples=[Sample(data(*LARGE_SHAPE), indices(3, 9, 57, 50, below=7), 1)],
)
def _gather(x: Array, index: Indices, dim: int) -> Array:
    return x[_index_grid(x, index, dim)]


@primitive(
    like_first,
    overwrites="first",
    on_empty="first_input",
    terms=_write_terms,
    samples=[
        Sample(data(*shape), indices(*used, below=shape[1]), data(*used), 1, accumulate)
        for shape, used in [(LARGE_SHAPE, (3, 9, 57, 50)), ((3, 2), (2, 5))]
        for accumulate in (False, True)
    ],
)
def _scatter(x: Array, index: Indices, source: Array, dim: int, accumulate: bool = False) -> Array:
    return _write_at(x, _index_grid(x, index, dim), source, accumulate)


_gather.gradient(
    lambda grad, index, call, dim: _scatter(
        expanded_zeros(call.inputs[0], grad), index, grad, dim, True
    )
)


def _scatter_source_gradient(grad: Tensor, index: Tensor, dim: int, accumulate: bool) -> Tensor:
    gathered = _gather(grad, index, dim)
    if accumulate:
        return gathered
    write_order = _align_to_dim(_arange(index.shape[dim]), dim, index.ndim).expand(index.shape)
    last_write = _scatter(expanded_zeros(grad._layout, write_order), index, write_order, dim)
    return _where(_gather(last_write, index, dim) == write_order, gathered, 0)


_scatter.gradient(
    lambda grad, index, call, dim, accumulate: (
        grad if accumulate else _scatter(grad, index, expanded_zeros(call.inputs[2], grad), dim)
    ),
    None,
    _scatter_source_gradient,
)


@composite(
    samples=[Sample(data(3, 4), 1, indices(2, 6, below=4)), Sample(data(), 0, indices(below=1))]
)
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Gather elements along `dim`. For `dim=1`, `result[i][j] = x[i][index[i][j]]`.

    The result has the shape of `index`. A negative or out-of-range index raises.
    """
    dim = normalize_axis(dim, x.ndim)
    if x.ndim == 0 or index.ndim == 0:
        return gather(x.flatten(0, 0), dim, index.flatten(0, 0)).reshape(index.shape)
    _check_index_shape(x._layout, index._layout, dim)
    return _gather(x, index, dim)


@composite(samples=[Sample(data(3, 4), indices(1, 6, below=4), 1)])
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Gather elements along `dim`, broadcasting `x` and `indices` in the other dimensions.

    Without `dim`, both are flattened.
    """
    if dim is None:
        return gather(x.flatten(), 0, indices.flatten())
    dim = normalize_axis(dim, x.ndim)
    shape = broadcast_shapes(replace_axis(x.shape, dim, 1), replace_axis(indices.shape, dim, 1))
    return gather(
        x.expand(replace_axis(shape, dim, -1)), dim, indices.expand(replace_axis(shape, dim, -1))
    )


def fit_source(x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    """Validate a scatter's arguments, and return the part of `source` that `index` covers."""
    _check_index_shape(x._layout, index._layout, dim)
    if not isinstance(source, Tensor):
        source = x.new_full((), source).expand(index.shape)
    if source.ndim != index.ndim or any(map(operator.lt, source.shape, index.shape)):
        raise ShapeError(
            f"a source of shape {source.shape} does not cover an index of shape {index.shape}. "
            f"Pass a source with {index.ndim} dimensions, each at least as large as the index's."
        )
    for axis, size in enumerate(index.shape):
        source = source if source.shape[axis] == size else _slice(source, axis, 0, size)
    return source


def _scatter_elements(
    x: Tensor, dim: int, index: Tensor, source: Operand, accumulate: bool, out: Tensor | None
) -> Tensor:
    dim = x._normalize_dim(dim)
    return _scatter(x, index, fit_source(x, dim, index, source), dim, accumulate, out=out)


def _as_index_vector(index: Tensor) -> Tensor:
    if index.shape not in ((), (index.numel(),), (index.numel(), 1)):
        raise ShapeError(f"expected a 1-D index, got shape {index.shape}. Use flatten().")
    return index if index.ndim == 1 else index.flatten()


def _put_slices(
    x: Tensor, dim: int, index: Tensor, source: Tensor, accumulate: bool, out: Tensor | None
) -> Tensor:
    dim = x._normalize_dim(dim)
    expected = replace_axis(x.shape, dim, index.numel())
    if index.ndim == 0 and source.shape == replace_axis(x.shape, dim):
        source = source.unsqueeze(dim)
    if source.shape != expected:
        raise ShapeError(
            f"expected new values of shape {expected}, got {source.shape}. Pass one slice along "
            f"dimension {dim} for each index."
        )
    return _put(x, _as_index_vector(index), source, dim, accumulate=accumulate, out=out)


@composite(
    in_place=True,
    samples=[
        Sample(data(2, 5), 1, indices(2, 3, below=5, distinct=True), data(3, 4)),
        Sample(data(4, 2), 0, indices(1, 2, below=4), 1),
        Sample(data(4, 2), indices(5, below=4), data(5, 2)),
        Sample(data(4, 2), indices(5, below=4), data(5, 2), overwrite=False),
    ],
)
def scatter(
    x: Tensor,
    dim: int | Tensor | None = None,
    index: Tensor | None = None,
    src: Operand | None = None,
    *,
    value: float | None = None,
    updates: Tensor | None = None,
    overwrite: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """Return a copy of `x` with some elements, or some rows, replaced.

    PyTorch's form, `scatter(x, dim, index, src)`, is the inverse of `gather`: for `dim=1`,
    `result[i][index[i][j]] = src[i][j]`. Paddle's form, `scatter(x, index, updates,
    overwrite=True)`, replaces the rows at `index` with `updates`. With `overwrite=False`, each such
    row becomes the sum of its updates.

    >>> scatter(zeros(3), tensor([1, 1, 2]), tensor([10.0, 20.0, 30.0]))
    tensor([ 0., 20., 30.])
    """
    if isinstance(dim, int | np.integer):
        source = as_operand(value if src is None else src)
        return _scatter_elements(x, int(dim), as_tensor(index), source, False, out)
    if dim is not None:
        # In Paddle's form, `dim`, `index` and `src` hold the index, the updates and `overwrite`.
        updates = index if updates is None else updates
        index = as_tensor(dim)
    if index is None or updates is None:
        raise ArgumentError(
            f"the argument '{'index' if index is None else 'updates'}' is missing. Pass (dim, "
            "index, src) or (index, updates)."
        )
    if overwrite if src is None else src:
        return _put_slices(x, 0, index, updates, False, out)
    cleared = _put_slices(x, 0, index, expanded_zeros(updates._layout, x), False, None)
    return _put_slices(cleared, 0, index, updates, True, out)


@composite(in_place=True, samples=[Sample(data(2, 3), 1, indices(2, 5, below=3), data(2, 5))])
def scatter_add(
    x: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Return a copy of `x` with `src` added at `index` along `dim`. Repeated indices add up."""
    return _scatter_elements(x, dim, index, src, True, out)


@composite(
    samples=[Sample(data(3, 4), 1, indices(6, below=4)), Sample(data(3), 0, indices(0, below=1))]
)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the slices of `x` along `dim` that the 1-D tensor `index` selects."""
    return _take(x, _as_index_vector(index), x._normalize_dim(dim))


@composite(in_place=True, samples=[Sample(data(2, 3), 1, indices(5, below=3), data(2, 5))])
def index_add(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Return a copy of `x` with the slices of `alpha * source` added at `index` along `dim`."""
    return _put_slices(x, dim, index, source if alpha == 1 else source * alpha, True, out)


@composite(
    in_place=True, samples=[Sample(data(2, 5), 1, indices(3, below=5, distinct=True), data(2, 3))]
)
def index_copy(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Return a copy of `x` with the slices of `source` written at `index` along `dim`."""
    return _put_slices(x, dim, index, source, False, out)


@composite(in_place=True, samples=[Sample(data(2, 5), 1, indices(3, below=5), 1)])
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Return a copy of `x` with the slices at `index` along `dim` filled with `value`."""
    dim = x._normalize_dim(dim)
    index = _as_index_vector(index)
    all_false = zeros(x.shape[dim], dtype=bool_)
    is_selected = _put(all_false, index, index.new_ones(index.shape, dtype=bool_), 0, wrap=True)
    return x.masked_fill(_align_to_dim(is_selected, dim, x.ndim), value)


@composite(samples=[Sample(data(3, 4), indices(2, 3, below=12))])
def take(x: Tensor, index: Tensor) -> Tensor:
    """Return the elements of the flattened `x` at `index`, in the shape of `index`."""
    return _take(x.flatten(), index.flatten(), 0, wrap=True).reshape(index.shape)


@composite(in_place=True, samples=[Sample(data(2, 3), mask(3), data(2, 4))])
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `x` that has the elements of `source`, in order, where `mask` is True."""
    if mask.dtype is not bool_ or source.dtype is not x.dtype:
        raise DTypeError(
            f"expected a bool mask and a source of {x.dtype.name}, got {mask.dtype.name} and "
            f"{source.dtype.name}. Convert them with to()."
        )
    mask = mask.expand(broadcast_shapes(x.shape, mask.shape))
    counts = mask.flatten().cumsum(0)
    if not current.tracer and mask.numel() > source.numel() and counts[-1] > source.numel():
        raise ShapeError(
            f"the mask selects {int(counts[-1])} elements, but the source has {source.numel()}. "
            "Pass an element for each True."
        )
    # The positions before the first True have a count of 0, and read the extra element.
    elements = cat([source.new_zeros(1), source.flatten()])
    return _where(mask, _take(elements, counts, 0).reshape(mask.shape), x)


@composite(
    samples=[
        Sample(data(2, 3), 2),
        Sample(data(2, 3), 3, 0),
        Sample(data(2, 3), indices(3, below=4), 1),
    ]
)
def repeat_interleave(
    x: Tensor, repeats: Operand, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice along `dim` consecutively, or each element if `dim` is None.

    `repeats` is one count for all slices, or a tensor with a count for each. `output_size`, if
    given, must be the size of the result along `dim`.
    """
    x, dim = (x.flatten(), 0) if dim is None else (x, x._normalize_dim(dim))
    index = _repeated_indices(x.shape[dim], repeats)
    if output_size is not None and output_size != index.shape[0]:
        raise ShapeError(
            f"output_size is {output_size}, but the repeats add up to {index.shape[0]}. Omit it."
        )
    return _take(x, index, dim)


def _repeated_indices(size: int, repeats: Operand) -> Tensor:
    if isinstance(repeats, int | SymInt) and repeats >= 0:
        divisor: int = sym_max(repeats, 1)
        return _arange(size * repeats) // divisor
    counts = as_tensor(repeats) if isinstance(repeats, Tensor) else None
    if counts is None or counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise ArgumentError(
            f"repeats must be a non-negative integer or a 1-D tensor of {size} of them, got "
            f"{repeats!r}. Pass one count, or one for each slice."
        )
    ends = counts.expand(size).cumsum(0)
    total = int(ends[-1]) if size else 0
    return searchsorted(ends, _arange(total), right=True)


@composite(
    home="functional", samples=[Sample(indices(2, 3, below=5), 5), Sample(indices(9, below=3))]
)
def one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    """Return the int64 one-hot encoding of the class indices `x`, along a new last dimension.

    By default `num_classes` is the largest index plus one.
    """
    count = int(x.max()) + 1 if num_classes == -1 else num_classes
    return _scatter_elements(
        zeros(*x.shape, count, dtype=int64), -1, x.unsqueeze(-1), 1, False, None
    )
