"""Reading and writing elements at the places that an index tensor names.

Where an index repeats, the last write wins, and it alone has a gradient.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, bool_, int64
from tenon.core.errors import ArgumentError, IndexingError, ShapeError
from tenon.core.layout import Layout, dense
from tenon.core.shapes import broadcast_shapes, replaced, wrap_axis
from tenon.core.symbols import Symbol, most
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Indices, Operand, as_operand, as_tensor
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE, Sample, data, indices
from tenon.ops.comparison import _where
from tenon.ops.creation import _arange, zeros
from tenon.ops.rules import largest_operand, like_first, with_memory_format_of
from tenon.ops.sorting import searchsorted
from tenon.ops.views import _slice, zeros_of


def _checked(index: Array, size: int, dim: int, wrap: bool = False) -> Array:
    lowest = -size if wrap else 0
    if (stray := index[(index < lowest) | (index >= size)]).size:
        raise IndexingError(
            f"index {stray[0]} is out of range for dimension {dim} of size {size}. "
            f"Use an index from {lowest} to {size - 1}."
        )
    return index


def _written(x: Array, places: tuple[Any, ...], source: Array, accumulate: bool) -> Array:
    result = x.copy()
    if accumulate:
        np.add.at(result, places, source)
    else:
        result[places] = source
    return result


def _take_rule(x: Layout, index: Layout, dim: int, wrap: bool) -> Layout:
    return with_memory_format_of(x.compact(shape=replaced(x.shape, dim, index.numel)), x)


def _write_terms(x: Array, index: Array, source: Array, **_: Any) -> float:
    return largest_operand(x, source)


@primitive(
    _take_rule,
    on_empty="index_error",
    samples=[
        Sample(data(*LARGE), indices(9, below=7), 1),
        Sample(data(2, 5), indices(7, below=5), 1),
    ],
)
def _take(x: Array, index: Indices, dim: int, wrap: bool = False) -> Array:
    """Whole slices along `dim`. With `wrap`, a negative index counts from the end."""
    return x.take(_checked(index, x.shape[dim], dim, wrap), dim)


@primitive(
    like_first,
    overwrites="first",
    on_empty="first_input",
    terms=_write_terms,
    samples=[
        Sample(data(n, *rest), indices(9, below=n), data(9, *rest), 0, accumulate=accumulate)
        for n, *rest in [LARGE, (4, 2)]
        for accumulate in (False, True)
    ],
)
def _put(
    x: Array, index: Indices, source: Array, dim: int, wrap: bool = False, accumulate: bool = False
) -> Array:
    places = (slice(None),) * dim + (_checked(index, x.shape[dim], dim, wrap),)
    return _written(x, places, source, accumulate)


@_take.gradient
def _(grad: Tensor, index: Tensor, call: Call, dim: int, wrap: bool) -> Tensor:
    return _put(zeros_of(call.inputs[0], grad), index, grad, dim, wrap, accumulate=True)


def _along(vector: Tensor, dim: int, rank: int) -> Tensor:
    return vector.reshape(replaced([1] * rank, dim, vector.shape[0]))


def _put_source_gradient(
    grad: Tensor, index: Tensor, dim: int, wrap: bool, accumulate: bool
) -> Tensor:
    taken = _take(grad, index, dim, wrap)
    if accumulate:
        return taken
    turns = _arange(index.shape[0])
    last = _put(turns.new_zeros(grad.shape[dim]), index, turns, 0, wrap)
    return _where(_along(_take(last, index, 0, wrap) == turns, dim, grad.ndim), taken, 0)


_put.gradient(
    lambda grad, index, call, accumulate: (
        grad if accumulate else _put(grad, index, zeros_of(call.inputs[2], grad), **call.attributes)
    ),
    None,
    _put_source_gradient,
)


def _check_index(x: Layout, index: Layout, dim: int) -> None:
    fits = zip(replaced(index.shape, dim), replaced(x.shape, dim), strict=False)
    if index.rank != x.rank or any(used > size for used, size in fits):
        raise ShapeError(
            f"an index of shape {index.shape} does not suit a tensor of shape {x.shape}. "
            f"Give it as many axes, none of them longer except axis {dim}."
        )


def _places(x: Array, index: Array, dim: int) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(index.shape, sparse=True))
    grid[dim] = _checked(index, x.shape[dim], dim)
    return tuple(grid)


@primitive(
    lambda x, index, dim: dense(x.dtype, index.shape),
    on_empty="index_error",
    samples=[Sample(data(*LARGE), indices(3, 9, 57, 50, below=7), 1)],
)
def _gather(x: Array, index: Indices, dim: int) -> Array:
    return x[_places(x, index, dim)]


@primitive(
    like_first,
    overwrites="first",
    on_empty="first_input",
    terms=_write_terms,
    samples=[
        Sample(data(*shape), indices(*used, below=shape[1]), data(*used), 1, accumulate)
        for shape, used in [(LARGE, (3, 9, 57, 50)), ((3, 2), (2, 5))]
        for accumulate in (False, True)
    ],
)
def _scatter(x: Array, index: Indices, source: Array, dim: int, accumulate: bool = False) -> Array:
    return _written(x, _places(x, index, dim), source, accumulate)


_gather.gradient(
    lambda grad, index, call, dim: _scatter(zeros_of(call.inputs[0], grad), index, grad, dim, True)
)


def _scatter_source_gradient(grad: Tensor, index: Tensor, dim: int, accumulate: bool) -> Tensor:
    gathered = _gather(grad, index, dim)
    if accumulate:
        return gathered
    turns = _along(_arange(index.shape[dim]), dim, index.ndim).expand(index.shape)
    last = _scatter(zeros_of(grad._layout, turns), index, turns, dim)
    return _where(_gather(last, index, dim) == turns, gathered, 0)


_scatter.gradient(
    lambda grad, index, call, dim, accumulate: (
        grad if accumulate else _scatter(grad, index, zeros_of(call.inputs[2], grad), dim)
    ),
    None,
    _scatter_source_gradient,
)


@composite(
    samples=[Sample(data(3, 4), 1, indices(2, 6, below=4)), Sample(data(), 0, indices(below=1))]
)
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, the element of `x` at that place along `dim`."""
    dim = wrap_axis(dim, x.ndim)
    if x.ndim == 0 or index.ndim == 0:
        return gather(x.flatten(0, 0), dim, index.flatten(0, 0)).reshape(index.shape)
    _check_index(x._layout, index._layout, dim)
    return _gather(x, index, dim)


@composite(samples=[Sample(data(3, 4), indices(1, 6, below=4), 1)])
def take_along_dim(x: Tensor, indices: Tensor, dim: int) -> Tensor:
    """`gather`, with `x` and `indices` broadcast along the other axes."""
    dim = wrap_axis(dim, x.ndim)
    shape = broadcast_shapes(replaced(x.shape, dim, 1), replaced(indices.shape, dim, 1))
    return gather(x.expand(replaced(shape, dim, -1)), dim, indices.expand(replaced(shape, dim, -1)))


def _scatter_elements(
    x: Tensor, dim: int, index: Tensor, source: Operand, accumulate: bool, out: Tensor | None
) -> Tensor:
    dim = x._axis(dim)
    _check_index(x._layout, index._layout, dim)
    if not isinstance(source, Tensor):
        source = x.new_full((), source).expand(index.shape)
    if source.ndim != index.ndim or any(map(operator.lt, source.shape, index.shape)):
        raise ShapeError(
            f"a source of shape {source.shape} does not cover an index of shape {index.shape}. "
            "Give it as many axes, none of them shorter."
        )
    for axis, size in enumerate(index.shape):
        source = source if source.shape[axis] == size else _slice(source, axis, 0, size)
    return _scatter(x, index, source, dim, accumulate, out=out)


def _vector(index: Tensor) -> Tensor:
    if index.shape not in ((), (index.numel(),), (index.numel(), 1)):
        raise ShapeError(f"the index has shape {index.shape}. Give a vector.")
    return index if index.ndim == 1 else index.flatten()


def _put_slices(
    x: Tensor, dim: int, index: Tensor, source: Tensor, accumulate: bool, out: Tensor | None
) -> Tensor:
    dim = x._axis(dim)
    expected = replaced(x.shape, dim, index.numel())
    if index.ndim == 0 and source.shape == replaced(x.shape, dim):
        source = source.unsqueeze(dim)
    if source.shape != expected:
        raise ShapeError(f"the new values have shape {source.shape}. Give them shape {expected}.")
    return _put(x, _vector(index), source, dim, accumulate=accumulate, out=out)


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
    """`x` with some elements, or some rows, replaced.

    `scatter(x, dim, index, src)` is the inverse of `gather`. `scatter(x, index, updates,
    overwrite=True)` replaces the rows `index`; without `overwrite`, by the sums of their updates.

    >>> scatter(zeros(3), tensor([1, 1, 2]), tensor([10.0, 20.0, 30.0]))
    tensor([ 0., 20., 30.])
    """
    if isinstance(dim, int | np.integer):
        source = as_operand(value if src is None else src)
        return _scatter_elements(x, int(dim), as_tensor(index), source, False, out)
    if dim is not None:
        index, updates = as_tensor(dim), index if updates is None else updates
    if index is None or updates is None:
        raise ArgumentError("lacks an argument. Give (dim, index, src), or (index, updates).")
    if overwrite if src is None else src:
        return _put_slices(x, 0, index, updates, False, out)
    cleared = _put_slices(x, 0, index, zeros_of(updates._layout, x), False, None)
    return _put_slices(cleared, 0, index, updates, True, out)


@composite(in_place=True, samples=[Sample(data(2, 3), 1, indices(2, 5, below=3), data(2, 5))])
def scatter_add(
    x: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`scatter`, adding to the elements of `x`."""
    return _scatter_elements(x, dim, index, src, True, out)


@composite(
    samples=[Sample(data(3, 4), 1, indices(6, below=4)), Sample(data(3), 0, indices(0, below=1))]
)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices of `x` at the places `index` along `dim`."""
    return _take(x, _vector(index), x._axis(dim))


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
    """`x` with the slices of `alpha * source` added at the places `index` along `dim`."""
    return _put_slices(x, dim, index, source if alpha == 1 else source * alpha, True, out)


@composite(
    in_place=True, samples=[Sample(data(2, 5), 1, indices(3, below=5, distinct=True), data(2, 3))]
)
def index_copy(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`x` with the slices of `source` at the places `index` along `dim`."""
    return _put_slices(x, dim, index, source, False, out)


@composite(in_place=True, samples=[Sample(data(2, 5), 1, indices(3, below=5), 1)])
def index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`x` with `value` in the slices at the places `index` along `dim`."""
    dim, index = x._axis(dim), _vector(index)
    none, marks = zeros(x.shape[dim], dtype=bool_), index.new_ones(index.shape, dtype=bool_)
    return x.masked_fill(_along(_put(none, index, marks, 0, wrap=True), dim, x.ndim), value)


@composite(samples=[Sample(data(3, 4), indices(2, 3, below=12))])
def take(x: Tensor, index: Tensor) -> Tensor:
    """The elements at the places `index` of `x` as if flat."""
    return _take(x.flatten(), index.flatten(), 0, wrap=True).reshape(index.shape)


@composite(
    samples=[
        Sample(data(2, 3), 2),
        Sample(data(2, 3), 3, 0),
        Sample(data(2, 3), indices(3, below=4), 1),
    ]
)
def repeat_interleave(x: Tensor, repeats: Operand, dim: int | None = None) -> Tensor:
    """Each slice along `dim`, or each element, so many times in a row."""
    x, dim = (x.flatten(), 0) if dim is None else (x, x._axis(dim))
    size = x.shape[dim]
    if isinstance(repeats, int | Symbol) and repeats >= 0:
        return _take(x, _arange(size * repeats) // most(repeats, 1), dim)
    counts = as_tensor(repeats) if isinstance(repeats, Tensor) else None
    if counts is None or counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise ArgumentError(f"repeats must be a count of 0 or more, or {size} of them. Change it.")
    ends = counts.expand(size).cumsum(0)
    return _take(x, searchsorted(ends, _arange(int(ends[-1]) if size else 0), right=True), dim)


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[Sample(indices(2, 3, below=5), data(5, 4)), Sample(indices(below=5), data(5, 4))],
)
def embedding(x: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows `x` of `weight`. The row `padding_idx` gets no gradient."""
    if weight.ndim != 2:
        raise ShapeError(f"the weight has shape {weight.shape}. Give a matrix.")
    rows = _take(weight, x.flatten(), 0).reshape(*x.shape, weight.shape[1])
    if padding_idx is None or not rows.requires_grad:
        return rows
    _checked(np.array([padding_idx]), len(weight), 0, wrap=True)
    return _where((x == padding_idx % len(weight)).unsqueeze(-1), rows.detach(), rows)


@composite(
    home="functional", samples=[Sample(indices(2, 3, below=5), 5), Sample(indices(9, below=3))]
)
def one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    """For each class in `x`, a row with a 1 at that place. By default the greatest is the last."""
    count = int(x.max()) + 1 if num_classes == -1 else num_classes
    return _scatter_elements(
        zeros(*x.shape, count, dtype=int64), -1, x.unsqueeze(-1), 1, False, None
    )
