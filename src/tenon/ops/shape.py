"""Views that change a tensor's shape or the order of its axes."""

from __future__ import annotations

import math
from typing import Any

from tenon import _runtime
from tenon.core.arrays import COPIED_VIEW
from tenon.core.errors import IndexingError, ShapeError
from tenon.core.layout import reshaped
from tenon.core.shapes import Shape, broadcast_shapes, replaced, wrap_axes, wrap_axis
from tenon.core.symbols import least, most
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.op import add_method, composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.dispatch.writes import become
from tenon.ops.copying import independent_copy, linked_copy
from tenon.ops.views import _diagonal, _expand, _permute, _reshape, _slice

_RESHAPES = [Sample(data(2, 3, 4, 5), (6, -1)), Sample(data(1), ()), Sample(data(2, 0), (0, 5))]
_FLATTENS = [Sample(data(2, 3, 4, 5)), Sample(data(2, 3, 4, 5), 1, 2), Sample(data())]
_SQUEEZES = [Sample(data(1, 3, 1)), Sample(data(1, 3, 1), -1), Sample(data(1, 3, 1), (0, 1))]
_UNSQUEEZES = [Sample(data(2, 3), 1), Sample(data(), -1)]


def _completed(shape: Shape, count: int) -> Shape:
    """`shape` with its -1, if it has one, replaced so that it holds `count` elements."""
    known = math.prod(size for size in shape if size != -1)
    result = tuple(count // known if size == -1 and known else size for size in shape)
    if shape.count(-1) > 1 or any(n < 0 for n in result) or math.prod(result) != count:
        raise ShapeError(
            f"{count} elements cannot take the shape {shape}. "
            "Give sizes whose product is that number; one of them may be -1."
        )
    return result


def _view_or_copy(x: Tensor, shape: Shape) -> Tensor:
    """`x` in `shape`. The result aliases `x` exactly if it would in PyTorch."""
    layout = x._layout
    if layout.nominal_strides is None:
        return _reshape(x, shape)
    strides_allow_view = reshaped(layout, shape) is not None
    if reshaped(layout.nominal, shape) is not None:
        return _reshape(x if strides_allow_view else linked_copy(x), shape)
    return independent_copy(_reshape(x, shape)) if strides_allow_view else _reshape(x, shape)


def replay_view(call: Call, x: Tensor, attributes: dict[str, Any]) -> Tensor:
    """Take a traced view again, of a tensor `x` whose strides may differ from the traced ones."""
    if call.links_output:
        order = attributes["order"]
        return x if x._layout.has_order(order) else linked_copy(x, order)
    if call.op is _reshape:
        return _view_or_copy(x, attributes["shape"])
    result: Tensor = call.op(x, **attributes)
    return result


@composite(samples=_RESHAPES)
def reshape(x: Tensor, *shape: Ints) -> Tensor:
    """The elements of `x` in another shape: a view if strides allow, or else a copy."""
    return _view_or_copy(x, _completed(shape, x.numel()))


@composite(home="method", samples=_RESHAPES)
def view(x: Tensor, *shape: Ints) -> Tensor:
    """`reshape`, except that writing to the result is an error where it had to be a copy."""
    shape = _completed(shape, x.numel())
    if reshaped(x._layout, shape) is not None:
        return _reshape(x, shape)
    result = _view_or_copy(x, shape)
    if result._base_id != x._base_id:
        _runtime.set_access(result, COPIED_VIEW)
    return result


@composite(home="method", samples=[Sample(data(2, 3), data(6))])
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return reshape(x, other.shape)


@composite(home="method", samples=[Sample(data(2, 3), data(6))])
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """`view` in the shape of `other`."""
    return view(x, other.shape)


@composite(samples=_FLATTENS)
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`x` with the axes from `start_dim` to `end_dim` merged into one."""
    first, last = wrap_axis(start_dim, x.ndim), wrap_axis(end_dim, x.ndim) + 1
    if first >= last:
        raise ShapeError(f"axis {start_dim} comes after axis {end_dim}. Swap them.")
    return _view_or_copy(x, (*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:]))


@composite(samples=[Sample(data(2, 12), 1, (3, -1))])
def unflatten(x: Tensor, dim: int, sizes: Ints) -> Tensor:
    """`x` with one axis split into several."""
    sizes = _completed(sizes, x.size(dim))
    return _reshape(x, replaced(x.shape, wrap_axis(dim, x.ndim), *sizes))


@composite(samples=_SQUEEZES)
def squeeze(x: Tensor, dim: Ints | None = None) -> Tensor:
    """`x` without its axes of size 1, or without those among `dim`."""
    axes = range(x.ndim) if dim is None else wrap_axes(dim, x.ndim)
    # `n > 1` guards a symbolic size, which `n != 1` would not.
    return _reshape(x, tuple(n for i, n in enumerate(x.shape) if i not in axes or n > 1 or n < 1))


@composite(samples=_UNSQUEEZES)
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """`x` with a new axis of size 1."""
    dim = wrap_axis(dim, x.ndim + 1)
    return _reshape(x, (*x.shape[:dim], 1, *x.shape[dim:]))


@composite(samples=_RESHAPES)
def reshape_(x: Tensor, *shape: Ints) -> Tensor:
    """`reshape`, in place. `x` moves to new memory if strides cannot express the shape."""
    return become(x, lambda old: reshape(old, shape))


@composite(samples=_FLATTENS)
def flatten_(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`flatten`, in place."""
    return become(x, lambda old: flatten(old, start_dim, end_dim))


@composite(samples=_SQUEEZES)
def squeeze_(x: Tensor, dim: Ints | None = None) -> Tensor:
    """`squeeze`, in place."""
    return become(x, lambda old: squeeze(old, dim))


@composite(samples=_UNSQUEEZES)
def unsqueeze_(x: Tensor, dim: int) -> Tensor:
    """`unsqueeze`, in place."""
    return become(x, lambda old: unsqueeze(old, dim))


@composite(samples=[Sample(data(2, 3, 4), (2, 0, -2))])
def permute(x: Tensor, *dims: Ints) -> Tensor:
    """`x` with its axes in the order `dims`."""
    if len(dims) != x.ndim:
        raise ShapeError(f"{dims} does not order the axes of the shape {x.shape}. List each once.")
    return _permute(x, wrap_axes(dims, x.ndim))


@composite(aliases=["swapaxes"], samples=[Sample(data(2, 3, 4), 0, -1), Sample(data(), 0, 0)])
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """`x` with two axes swapped."""
    a, b = wrap_axis(dim0, x.ndim), wrap_axis(dim1, x.ndim)
    return _permute(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


@composite(samples=[Sample(data(2, 3)), Sample(data(3))])
def t(x: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if x.ndim > 2:
        raise ShapeError(f"the shape {x.shape} is not a matrix's. Use transpose() or permute().")
    return transpose(x, 0, -1)


def _reversed_axes(x: Tensor) -> Tensor:
    """This tensor with its axes in reverse order."""
    return _permute(x, tuple(reversed(range(x.ndim))))


def _matrix_transpose(x: Tensor) -> Tensor:
    """This tensor with its last two axes swapped."""
    return transpose(x, -2, -1)


add_method("T", property(_reversed_axes))
add_method("mT", property(_matrix_transpose))


@composite(
    aliases=["moveaxis"],
    samples=[Sample(data(2, 3, 4), 0, -1), Sample(data(2, 3, 4), (0, 1), (2, 0))],
)
def movedim(x: Tensor, source: Ints, destination: Ints) -> Tensor:
    """`x` with the axes `source` moved to the places `destination`."""
    if len(source) != len(destination):
        raise ShapeError(f"the axes {source} cannot go to {destination}. Give as many of each.")
    moved = dict(zip(wrap_axes(destination, x.ndim), wrap_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return _permute(x, tuple(moved[p] if p in moved else next(others) for p in range(x.ndim)))


@composite(home="method", samples=[Sample(data(3, 1), 2, -1, 4)])
def expand(x: Tensor, *size: Ints) -> Tensor:
    """`x` broadcast to `size` with no copy. A size of -1 keeps that of `x`."""
    old = dict(enumerate(x.shape, len(size) - x.ndim))
    return _expand(x, tuple(old.get(axis, n) if n == -1 else n for axis, n in enumerate(size)))


@composite(home="method", samples=[Sample(data(3, 1), data(2, 3, 4))])
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return _expand(x, other.shape)


@composite(samples=[Sample(data(3, 1), (2, 3, 4))])
def broadcast_to(x: Tensor, size: Ints) -> Tensor:
    """The same as `expand`."""
    return expand(x, size)


@composite(home="function", samples=[Sample(data(3, 1), data(4))])
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they all broadcast to."""
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(_expand(x, shape) for x in tensors)


@composite(samples=[Sample(data(3, 7), 1, 2, 4), Sample(data(5, 2), 0, -2, 2)])
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` places along an axis."""
    size = x.size(dim)
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise IndexingError(
            f"{length} places from {start} do not lie within axis {dim} of size {size}. Take fewer."
        )
    return _slice(x, wrap_axis(dim, x.ndim), first, length)


@composite(samples=[Sample(data(3, 7), 1, -2), Sample(data(5), 0, 0)])
def select(x: Tensor, dim: int, index: int) -> Tensor:
    """A view of one place along an axis, without that axis."""
    size, dim = x.size(dim), wrap_axis(dim, x.ndim)
    if not -size <= index < size:
        raise IndexingError(
            f"index {index} is out of range for dimension {dim} of size {size}. "
            f"Use an index from {-size} to {size - 1}."
        )
    return _reshape(_slice(x, dim, index + size if index < 0 else index, 1), replaced(x.shape, dim))


@composite(samples=[Sample(data(3, 4)), Sample(data(4, 2, 3), -1, 0, 2), Sample(data(2, 2), 3)])
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, which becomes the last axis."""
    x = movedim(x, (dim1, dim2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    size = most(least(x.shape[-2] - row, x.shape[-1] - column), 0)
    return _diagonal(_slice(_slice(x, x.ndim - 2, row, size), x.ndim - 1, column, size))


@composite(samples=[Sample(data(3)), Sample(data(2), -1), Sample(data(3, 4), 1)])
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix that has a vector on a diagonal, or a copy of a matrix's diagonal."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"the shape {x.shape} is no vector's or matrix's. Use diagonal().")
    if x.ndim == 2:
        return x.diagonal(diagonal).clone()
    result = x.new_zeros([x.shape[0] + abs(diagonal)] * 2)
    result.diagonal(diagonal).copy_(x)
    return result
