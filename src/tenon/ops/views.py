"""The five primitive views: reshape, permute, expand, slice and diagonal.

Every other view op is composed of these.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import IndexingError, ShapeError
from tenon.core.layout import Layout, strided_layout, try_reshape
from tenon.core.shapes import Shape, replace_axis
from tenon.core.symbols import hint
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.primitive import primitive, view
from tenon.dispatch.samples import Sample, data
from tenon.ops.layout_rules import like_first

LayoutAndOffset = tuple[Layout, int]


def expanded_zeros(layout: Layout, like: Tensor) -> Tensor:
    """Return zeros with the shape of `layout` and the dtype of `like`, without allocating them."""
    return like.new_zeros(()).expand(layout.shape)


def _with_nominal_strides(
    rule: Callable[..., LayoutAndOffset | None],
) -> Callable[..., LayoutAndOffset | None]:
    """Extend a view's layout rule, so that it applies the same view to the nominal strides.

    Those are the strides that the tensor would have in PyTorch.
    """

    @functools.wraps(rule)
    def extended(x: Layout, *args: Any, **attributes: Any) -> LayoutAndOffset | None:
        real = rule(x, *args, **attributes)
        if real is None or x.nominal_strides is None:
            return real
        layout, offset = real
        nominal = rule(x.nominal, *args, **attributes)
        return layout.with_nominal(nominal[0]) if nominal else layout.with_nominal_order(), offset

    return extended


@_with_nominal_strides
def _reshape_rule(x: Layout, shape: Shape) -> LayoutAndOffset | None:
    layout = try_reshape(x, shape)
    return None if layout is None else (layout, 0)


@view(_reshape_rule, samples=[Sample(data(2, 3, 4), (6, 4)), Sample(data(2, 3, 4), (2, 12, 1))])
def _reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


_reshape.gradient(lambda grad, call: _reshape(grad, call.inputs[0].shape))
_reshape.set_scatter_rule(lambda parent, value, shape: _reshape(value, parent.shape))


@_with_nominal_strides
def _permute_rule(x: Layout, dims: Shape) -> LayoutAndOffset:
    return strided_layout(
        x.dtype, tuple(x.shape[d] for d in dims), tuple(x.strides[d] for d in dims)
    ), 0


@view(_permute_rule, samples=[Sample(data(2, 3, 4), (2, 0, 1))])
def _permute(x: Array, dims: Shape) -> Array:
    return x.transpose(dims)


@_permute.gradient
def unpermute(grad: Tensor, dims: Shape) -> Tensor:
    return _permute(grad, tuple(map(dims.index, range(len(dims)))))


_permute.set_scatter_rule(lambda parent, value, dims: unpermute(value, dims))


@_with_nominal_strides
def _expand_rule(x: Layout, shape: Shape) -> LayoutAndOffset:
    added = len(shape) - x.rank
    if added < 0 or any(
        old not in (1, new) for old, new in zip(x.shape, shape[added:], strict=True)
    ):
        raise ShapeError(
            f"the shape {x.shape} does not broadcast to {shape}. Counting from the last dimension, "
            "each size must equal the new size or be 1."
        )
    strides = (step * (size != 1) for size, step in zip(x.sizes, x.strides, strict=True))
    return strided_layout(x.dtype, shape, (*[0] * added, *strides)), 0


@view(_expand_rule, samples=[Sample(data(3, 1), (2, 3, 4))])
def _expand(x: Array, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


# Autograd itself sums a gradient over the dimensions along which its operand was broadcast.
_expand.gradient(lambda grad: grad)
_expand.set_scatter_rule(lambda parent, value, shape: _reshape(value, parent.shape))


def _check_slice_bounds(x: Layout, dim: int, start: int, size: int, step: int) -> None:
    """Refuse a slice that leaves its axis. In a graph, the runtime checks each new size too."""
    count, length = hint(size), x.sizes[dim]
    first = hint(start)
    last = first + (count - 1) * hint(step)
    if count > 0 and not (0 <= first < length and 0 <= last < length):
        raise IndexingError(
            f"the indices {first} to {last} are out of range for dimension {dim} of size {length}. "
            "Use a slice within the tensor."
        )


@_with_nominal_strides
def _slice_rule(x: Layout, dim: int, start: int, size: int, step: int) -> LayoutAndOffset:
    _check_slice_bounds(x, dim, start, size, step)
    strides = replace_axis(x.strides, dim, x.strides[dim] * (hint(step) if hint(size) > 1 else 1))
    offset = start * x.strides[dim]
    return strided_layout(x.dtype, replace_axis(x.shape, dim, size), strides), offset


@view(_slice_rule, samples=[Sample(data(3, 7), 1, 1, 3, 2), Sample(data(5, 2), 0, 4, 4, -1)])
def _slice(x: Array, dim: int, start: int, size: int, step: int = 1) -> Array:
    return x.take(start + step * np.arange(size), dim)


def _slice_scatter_rule(x: Layout, source: Layout, dim: int, start: int, step: int) -> Layout:
    _check_slice_bounds(x, dim, start, source.sizes[dim], step)
    return like_first(x, source)


@primitive(
    _slice_scatter_rule,
    overwrites="first",
    on_empty="first_input",
    samples=[Sample(data(3, 7), data(3, 3), 1, 1, 2), Sample(data(5, 2), data(2, 2), 0, 4, -3)],
)
def _slice_scatter(x: Array, source: Array, dim: int, start: int, step: int = 1) -> Array:
    """Return a copy of `x` with `source` written into a strided slice along `dim`."""
    result = x.copy()
    result[(slice(None),) * dim + (start + step * np.arange(source.shape[dim]),)] = source
    return result


@_slice.gradient
def _(grad: Tensor, call: ResolvedCall, dim: int, start: int, step: int) -> Tensor:
    return _slice_scatter(expanded_zeros(call.inputs[0], grad), grad, dim, start, step)


_slice.set_scatter_rule(
    lambda parent, value, dim, start, size, step: _slice_scatter(parent, value, dim, start, step)
)
_slice_scatter.gradient(
    lambda grad, call: _slice_scatter(
        grad, expanded_zeros(call.inputs[1], grad), **call.attributes
    ),
    lambda grad, call, dim, start, step: _slice(grad, dim, start, call.inputs[1].shape[dim], step),
)


@_with_nominal_strides
def _diagonal_rule(x: Layout) -> LayoutAndOffset:
    return strided_layout(x.dtype, x.shape[:-1], (*x.strides[:-2], sum(x.strides[-2:]))), 0


@view(_diagonal_rule, samples=[Sample(data(2, 3, 3))])
def _diagonal(x: Array) -> Array:
    """Return the diagonal of the last two dimensions, which have equal sizes."""
    return x.diagonal(0, -2, -1)


def _replace_diagonal(parent: Tensor | float, value: Tensor) -> Tensor:
    """Return `parent` with `value` on the diagonal of its last two dimensions."""
    # The positions 1 to n, on the device of `value`.
    positions = value.new_ones(value.shape[-1]).bool().cumsum(0)
    return value.unsqueeze(-1).where(positions.unsqueeze(-1) == positions, parent)


_diagonal.gradient(lambda grad: _replace_diagonal(0, grad))
_diagonal.set_scatter_rule(_replace_diagonal)
