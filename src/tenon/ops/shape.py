"""View ops that change a tensor's shape or the order of its dimensions."""

from __future__ import annotations

import math
from typing import Any

from tenon import _runtime
from tenon.core.arrays import COPIED_VIEW
from tenon.core.errors import IndexingError, ShapeError
from tenon.core.layout import try_reshape
from tenon.core.shapes import Shape, broadcast_shapes, normalize_axes, normalize_axis, replace_axis
from tenon.core.symbols import sym_max, sym_min
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.mutation import reshape_in_place
from tenon.dispatch.op import add_method, composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.ops.copying import independent_copy, linked_copy
from tenon.ops.views import _diagonal, _expand, _permute, _reshape, _slice

_RESHAPES = [Sample(data(2, 3, 4, 5), (6, -1)), Sample(data(1), ()), Sample(data(2, 0), (0, 5))]
_FLATTENS = [Sample(data(2, 3, 4, 5)), Sample(data(2, 3, 4, 5), 1, 2), Sample(data())]
_SQUEEZES = [Sample(data(1, 3, 1)), Sample(data(1, 3, 1), -1), Sample(data(1, 3, 1), (0, 1))]
_UNSQUEEZES = [Sample(data(2, 3), 1), Sample(data(), -1)]


def _infer_shape(shape: Shape, count: int) -> Shape:
    """Replace a -1 in `shape` so that it holds `count` elements, and validate the result."""
    known = math.prod(size for size in shape if size != -1)
    result = tuple(count // known if size == -1 and known else size for size in shape)
    if shape.count(-1) > 1 or any(n < 0 for n in result) or math.prod(result) != count:
        raise ShapeError(
            f"{count} elements cannot take the shape {shape}. Pass sizes whose product is {count}; "
            "at most one of them may be -1."
        )
    return result


def _view_or_copy(x: Tensor, shape: Shape) -> Tensor:
    """Reshape `x`, so that the result aliases `x` exactly when it would in PyTorch."""
    layout = x._layout
    if layout.nominal_strides is None:
        return _reshape(x, shape)
    strides_allow_view = try_reshape(layout, shape) is not None
    if try_reshape(layout.nominal, shape) is not None:
        return _reshape(x if strides_allow_view else linked_copy(x), shape)
    return independent_copy(_reshape(x, shape)) if strides_allow_view else _reshape(x, shape)


def replay_view(call: ResolvedCall, x: Tensor, attributes: dict[str, Any]) -> Tensor:
    """Apply a traced view op to a tensor `x` whose strides may differ from the traced ones."""
    if call.links_output:
        order = attributes["order"]
        return x if x._layout.is_dense_in_order(order) else linked_copy(x, order)
    if call.op is _reshape:
        return _view_or_copy(x, attributes["shape"])
    result: Tensor = call.op(x, **attributes)
    return result


@composite(samples=_RESHAPES)
def reshape(x: Tensor, *shape: Ints) -> Tensor:
    """Return `x` with a new shape, as a view if its strides allow and else as a copy.

    One size may be -1, which is inferred from the number of elements.
    """
    return _view_or_copy(x, _infer_shape(shape, x.numel()))


@composite(home="method", samples=_RESHAPES)
def view(x: Tensor, *shape: Ints) -> Tensor:
    """Return `x` with a new shape, like `reshape`.

    Where the strides allow no view and PyTorch would raise, the result is a copy, and writing to
    that copy raises.
    """
    shape = _infer_shape(shape, x.numel())
    if try_reshape(x._layout, shape) is not None:
        return _reshape(x, shape)
    result = _view_or_copy(x, shape)
    if result._base_id != x._base_id:
        _runtime.set_access(result, COPIED_VIEW)
    return result


@composite(home="method", samples=[Sample(data(2, 3), data(6))])
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x.reshape(other.shape)`."""
    return reshape(x, other.shape)


@composite(home="method", samples=[Sample(data(2, 3), data(6))])
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """Return `x.view(other.shape)`."""
    return view(x, other.shape)


@composite(samples=_FLATTENS)
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, inclusive, into one."""
    first, last = normalize_axis(start_dim, x.ndim), normalize_axis(end_dim, x.ndim) + 1
    if first >= last:
        raise ShapeError(
            f"start_dim {start_dim} comes after end_dim {end_dim} in the shape {x.shape}. Swap "
            "them."
        )
    return _view_or_copy(x, (*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:]))


@composite(samples=[Sample(data(2, 12), 1, (3, -1))])
def unflatten(x: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Split the dimension `dim` into several with the given sizes, one of which may be -1."""
    sizes = _infer_shape(sizes, x.size(dim))
    return _reshape(x, replace_axis(x.shape, normalize_axis(dim, x.ndim), *sizes))


@composite(samples=_SQUEEZES)
def squeeze(x: Tensor, dim: Ints | None = None) -> Tensor:
    """Return a view without the dimensions of size 1, or without only those listed in `dim`."""
    axes = range(x.ndim) if dim is None else normalize_axes(dim, x.ndim)
    # In a trace `n > 1` records a guard on a symbolic size, which `n != 1` would not.
    return _reshape(x, tuple(n for i, n in enumerate(x.shape) if i not in axes or n > 1 or n < 1))


@composite(samples=_UNSQUEEZES)
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """Return a view with a new dimension of size 1 at `dim`."""
    dim = normalize_axis(dim, x.ndim + 1)
    return _reshape(x, (*x.shape[:dim], 1, *x.shape[dim:]))


@composite(samples=_RESHAPES)
def reshape_(x: Tensor, *shape: Ints) -> Tensor:
    """Reshape `x` in place. It moves to new memory if its strides cannot express the shape."""
    return reshape_in_place(x, lambda old: reshape(old, shape))


@composite(samples=_FLATTENS)
def flatten_(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Apply `flatten` to `x` in place."""
    return reshape_in_place(x, lambda old: flatten(old, start_dim, end_dim))


@composite(samples=_SQUEEZES)
def squeeze_(x: Tensor, dim: Ints | None = None) -> Tensor:
    """Apply `squeeze` to `x` in place."""
    return reshape_in_place(x, lambda old: squeeze(old, dim))


@composite(samples=_UNSQUEEZES)
def unsqueeze_(x: Tensor, dim: int) -> Tensor:
    """Apply `unsqueeze` to `x` in place."""
    return reshape_in_place(x, lambda old: unsqueeze(old, dim))


@composite(samples=[Sample(data(2, 3, 4), (2, 0, -2))])
def permute(x: Tensor, *dims: Ints) -> Tensor:
    """Return a view with the dimensions in the order `dims`."""
    if len(dims) != x.ndim:
        raise ShapeError(
            f"expected {x.ndim} dimensions for the shape {x.shape}, got {dims}. List each "
            "dimension once."
        )
    return _permute(x, normalize_axes(dims, x.ndim))


@composite(
    aliases=["swapaxes", "swapdims"], samples=[Sample(data(2, 3, 4), 0, -1), Sample(data(), 0, 0)]
)
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """Return a view with the dimensions `dim0` and `dim1` swapped."""
    a, b = normalize_axis(dim0, x.ndim), normalize_axis(dim1, x.ndim)
    return _permute(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


@composite(samples=[Sample(data(2, 3)), Sample(data(3))])
def t(x: Tensor) -> Tensor:
    """Return the transpose of a matrix as a view. A 0-D or 1-D tensor is unchanged."""
    if x.ndim > 2:
        raise ShapeError(
            f"expected at most 2 dimensions, got shape {x.shape}. Use transpose() or permute()."
        )
    return transpose(x, 0, -1)


def _reverse_dims(x: Tensor) -> Tensor:
    """A view of this tensor with its dimensions in reverse order."""
    return _permute(x, tuple(reversed(range(x.ndim))))


def _matrix_transpose(x: Tensor) -> Tensor:
    """A view of this tensor with its last two dimensions swapped."""
    return transpose(x, -2, -1)


add_method("T", property(_reverse_dims))
add_method("mT", property(_matrix_transpose))


@composite(
    aliases=["moveaxis"],
    samples=[Sample(data(2, 3, 4), 0, -1), Sample(data(2, 3, 4), (0, 1), (2, 0))],
)
def movedim(x: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Return a view with the dimensions `source` moved to the positions `destination`."""
    if len(source) != len(destination):
        raise ShapeError(
            f"source {source} and destination {destination} differ in length. Pass one destination "
            "for each source."
        )
    moved = dict(
        zip(normalize_axes(destination, x.ndim), normalize_axes(source, x.ndim), strict=True)
    )
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return _permute(
        x,
        tuple(moved[position] if position in moved else next(others) for position in range(x.ndim)),
    )


@composite(home="method", samples=[Sample(data(3, 1), 2, -1, 4)])
def expand(x: Tensor, *size: Ints) -> Tensor:
    """Broadcast `x` to `size` as a view, without copying. A size of -1 keeps that dimension."""
    old_sizes = dict(enumerate(x.shape, len(size) - x.ndim))
    return _expand(
        x, tuple(old_sizes.get(axis, n) if n == -1 else n for axis, n in enumerate(size))
    )


@composite(home="method", samples=[Sample(data(3, 1), data(2, 3, 4))])
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """Broadcast `x` to the shape of `other`, as a view."""
    return _expand(x, other.shape)


@composite(samples=[Sample(data(3, 1), (2, 3, 4))])
def broadcast_to(x: Tensor, size: Ints) -> Tensor:
    """Broadcast `x` to `size`, as a view. This is the same as `expand`."""
    return expand(x, size)


@composite(home="function", samples=[Sample(data(3, 1), data(4))])
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return views of the tensors, all broadcast to their common shape."""
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(_expand(x, shape) for x in tensors)


@composite(samples=[Sample(data(3, 7), 1, 2, 4), Sample(data(5, 2), 0, -2, 2)])
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return a view of the `length` slices along `dim` that begin at `start`."""
    size = x.size(dim)
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise IndexingError(
            f"start={start} and length={length} do not fit dimension {dim} of size {size}. Choose "
            "a range that lies within it."
        )
    return _slice(x, normalize_axis(dim, x.ndim), first, length)


@composite(samples=[Sample(data(3, 7), 1, -2), Sample(data(5), 0, 0)])
def select(x: Tensor, dim: int, index: int) -> Tensor:
    """Return a view of the slice at `index` along `dim`, with that dimension removed."""
    size, dim = x.size(dim), normalize_axis(dim, x.ndim)
    if not -size <= index < size:
        raise IndexingError(
            f"index {index} is out of range for dimension {dim} of size {size}. "
            f"Use an index from {-size} to {size - 1}."
        )
    return _reshape(
        _slice(x, dim, index + size if index < 0 else index, 1), replace_axis(x.shape, dim)
    )


@composite(samples=[Sample(data(3, 4)), Sample(data(4, 2, 3), -1, 0, 2), Sample(data(2, 2), 3)])
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a view of a diagonal of `dim1` and `dim2`, which becomes the last dimension.

    A positive `offset` selects a diagonal above the main one, and a negative `offset` one below.
    """
    x = movedim(x, (dim1, dim2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    size = sym_max(sym_min(x.shape[-2] - row, x.shape[-1] - column), 0)
    return _diagonal(_slice(_slice(x, x.ndim - 2, row, size), x.ndim - 1, column, size))


@composite(samples=[Sample(data(3)), Sample(data(2), -1), Sample(data(3, 4), 1)])
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """Build a matrix with a 1-D `x` on a diagonal, or copy a diagonal out of a 2-D `x`."""
    if x.ndim not in (1, 2):
        raise ShapeError(
            f"expected a 1-D or 2-D tensor, got shape {x.shape}. Use diagonal() for other ranks."
        )
    if x.ndim == 2:
        return x.diagonal(diagonal).clone()
    result = x.new_zeros([x.shape[0] + abs(diagonal)] * 2)
    result.diagonal(diagonal).copy_(x)
    return result


@composite(samples=[Sample(data(2, 3)), Sample(data(2, 3), -1, 2, 0)])
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Build matrices in `dim1` and `dim2`, with the last dimension of `x` on a diagonal."""
    size = x.size(-1) + abs(offset)
    result = x.new_zeros(*x.shape[:-1], size, size)
    result.diagonal(offset, -2, -1).copy_(x)
    return movedim(result, (-2, -1), (dim1, dim2))


@composite(samples=[Sample(data(2, 3))])
def ravel(x: Tensor) -> Tensor:
    """Return the elements of `x` as a contiguous 1-D tensor, which is a view if `x` allows."""
    return x.contiguous().flatten()


def _declare_atleast(rank: int) -> None:
    def atleast(*tensors: Tensor) -> Any:
        results = tuple(
            x if x.ndim >= rank else x.reshape(*[1] * (rank - x.ndim), *x.shape) for x in tensors
        )
        return results[0] if len(results) == 1 else results

    atleast.__name__ = f"atleast_{rank}d"
    atleast.__doc__ = f"Return each tensor with leading dimensions of size 1, up to rank {rank}."
    composite(home="function", samples=[Sample(data(), data(2), data(2, 3))])(atleast)


_declare_atleast(1)
_declare_atleast(2)
add_method("ndimension", Tensor.dim)
