"""Concatenating, splitting, repeating and rearranging tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import promote_types
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout
from tenon.core.shapes import as_integers, normalize_axes, normalize_axis, replace_axis
from tenon.core.symbols import sym_min
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data
from tenon.ops.copying import independent_copy
from tenon.ops.layout_rules import with_memory_format_of
from tenon.ops.views import _reshape, _slice


def _concat_rule(first: Layout, *others: Layout, dim: int) -> Layout:
    for x in others:
        if x.rank != first.rank or replace_axis(x.shape, dim) != replace_axis(first.shape, dim):
            raise ShapeError(
                f"shapes {first.shape} and {x.shape} cannot be joined along dimension {dim}. Pass "
                "tensors whose sizes are equal in all other dimensions."
            )
    total = sum(x.shape[dim] for x in (first, *others))
    return with_memory_format_of(
        first.dense_like(shape=replace_axis(first.shape, dim, total)), first
    )


@primitive(
    _concat_rule, on_empty="skip", samples=[Sample(data(*LARGE_SHAPE), data(3, 2, 57, 59), dim=1)]
)
def _concat(*tensors: Array, dim: int) -> Array:
    return np.concatenate(tensors, dim)


@_concat.joint_gradient
def _(grad: Tensor, call: ResolvedCall, dim: int) -> Sequence[Tensor]:
    return split(grad, [x.shape[dim] for x in call.inputs], dim)


@composite(
    home="function",
    aliases=["concat", "concatenate"],
    samples=[Sample([data(2, 3), data(2, 0), data(2, 1)], -1), Sample([data(0), data(2, 3)])],
)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Concatenate tensors along `dim`, promoting their dtypes.

    Their sizes must be equal in all other dimensions, except that a tensor of shape (0,) is
    accepted with any shape.
    """
    dtype = functools.reduce(promote_types, (x.dtype for x in tensors))
    first = next((x for x in tensors if x.shape != (0,)), tensors[0])
    if first.ndim == 0:
        raise ShapeError("0-dimensional tensors cannot be concatenated. Use stack().")
    dim = normalize_axis(dim, first.ndim)
    # A tensor of shape (0,) is compatible with any shape, so that a loop can start from one.
    tensors = [
        x.reshape(replace_axis(first.shape, dim, 0)) if x.shape == (0,) else x for x in tensors
    ]
    _concat_rule(*(x._layout for x in tensors), dim=dim)
    operands = [x for x in tensors if x.shape[dim] or x.requires_grad] or tensors
    return _concat(*(x.to(dtype) for x in operands), dim=dim)


@composite(home="function", samples=[Sample([data(2, 3)] * 3, 1), Sample([data(), data()])])
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Stack tensors of the same shape along a new dimension `dim`."""
    if any(x.shape != tensors[0].shape for x in tensors):
        shapes = " and ".join(dict.fromkeys(str(x.shape) for x in tensors))
        raise ShapeError(
            f"expected tensors of the same shape, got {shapes}. Pad them to one shape, or use "
            "cat()."
        )
    return cat([x.unsqueeze(dim) for x in tensors], dim)


@composite(home="function", samples=[Sample([data(2, 3), data(2, 1)]), Sample([data(), data(2)])])
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors along dimension 1, or along dimension 0 if they are 1-D."""
    return cat([x if x.ndim else x.flatten() for x in tensors], int(tensors[0].ndim > 1))


@composite(home="function", samples=[Sample([data(2, 3), data(3)])])
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors along dimension 0, treating a 1-D tensor as a row."""
    return cat([x if x.ndim > 1 else x.flatten().unsqueeze(0) for x in tensors])


@composite(
    aliases=["split_with_sizes"], samples=[Sample(data(7, 2), 3), Sample(data(2, 5), [1, 0, 4], 1)]
)
def split(
    x: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into views.

    An integer gives the size of every piece but the last, which may be smaller. A list gives the
    size of each piece.
    """
    total = x.size(dim)
    sizes = as_integers(split_size_or_sections)
    if not isinstance(split_size_or_sections, list | tuple) and sizes[0] > 0:
        count = int(-(-total // sizes[0]) or 1)
        sizes = (*sizes * (count - 1), total - sizes[0] * (count - 1))
    if sum(sizes) != total or any(size < 0 for size in sizes):
        raise ShapeError(
            f"dimension {dim} of size {total} does not split into {sizes}. Pass non-negative sizes "
            f"that add up to {total}, or one positive size."
        )
    starts = itertools.accumulate(sizes, initial=0)
    dim = normalize_axis(dim, x.ndim)
    return tuple(_slice(x, dim, start, size) for start, size in zip(starts, sizes, strict=False))


@composite(samples=[Sample(data(2, 7), 3, 1)])
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into at most `chunks` views of equal size. The last may be smaller."""
    if chunks < 1:
        raise ArgumentError(f"chunks is {chunks}. Use at least 1.")
    chunk_size = -(-x.size(dim) // chunks)
    return split(x, chunk_size or [0] * chunks, dim)


@composite(samples=[Sample(data(2, 7), 3, 1), Sample(data(5), [1, -1, 9])])
def tensor_split(
    x: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into views: a given number of nearly equal ones, or at some indices."""
    dim = x._normalize_dim(dim)
    cuts = as_integers(indices_or_sections)
    if not isinstance(indices_or_sections, Sequence) and not getattr(
        indices_or_sections, "ndim", 0
    ):
        if cuts[0] < 1:
            raise ArgumentError(f"the number of sections is {cuts[0]}. Use at least 1.")
        size, longer = x.shape[dim] // cuts[0], x.shape[dim] % cuts[0]
        cuts = tuple(index * size + sym_min(index, longer) for index in range(1, cuts[0]))
    leading = (slice(None),) * dim
    return tuple(x[*leading, start:stop] for start, stop in itertools.pairwise((None, *cuts, None)))


@composite(samples=[Sample(data(2, 3), 1)])
def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a view of each slice along `dim`, with that dimension removed."""
    size = int(x.size(dim))
    if size > 4 and x.requires_grad:
        # The gradient of each view is as large as the tensor that it views. Splitting in halves
        # recursively keeps the backward pass from taking time quadratic in `size`.
        return tuple(row for half in chunk(x, 2, dim) for row in unbind(half, dim))
    return tuple(x.select(dim, index) for index in range(size))


@composite(home="method", samples=[Sample(data(2, 3), 2, 1, 3), Sample(data(2), 1)])
def repeat(x: Tensor, *repeats: Ints) -> Tensor:
    """Return a new tensor that tiles `x` the given number of times along each dimension."""
    if len(repeats) < x.ndim or any(count < 0 for count in repeats):
        raise ShapeError(
            f"repeats is {repeats}, but the shape {x.shape} needs at least {x.ndim} counts. Pass a "
            "count of 0 or more for each dimension."
        )
    shape = (1,) * (len(repeats) - x.ndim) + x.shape
    pairs = list(zip(repeats, shape, strict=True))
    # Insert a dimension before each one, broadcast it to the count, and merge the two.
    tiled = x.reshape([n for size in shape for n in (1, size)])
    tiled = tiled.expand([n for pair in pairs for n in pair]).clone()
    return tiled.reshape([count * size for count, size in pairs])


@composite(samples=[Sample(data(2, 3), (2,))])
def tile(x: Tensor, *dims: Ints) -> Tensor:
    """Tile `x` like `repeat`, but treat missing counts for the leading dimensions as 1."""
    return repeat(x, (1,) * (x.ndim - len(dims)) + dims)


@composite(samples=[Sample(data(2, 3, 4), (0, -1))])
def flip(x: Tensor, *dims: Ints) -> Tensor:
    """Return a copy of `x` with the order of its elements reversed along `dims`."""
    for dim in normalize_axes(dims, x.ndim)[: x.ndim]:
        x = _slice(x, dim, x.shape[dim] - 1, x.shape[dim], -1)
    return x.clone()


@composite(samples=[Sample(data(3, 4), 5), Sample(data(3, 4), (1, -1), (0, 1))])
def roll(x: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shift the elements of `x` cyclically along `dims`, or in the flattened `x` by default."""
    if not dims:
        return roll(x.flatten(), shifts, 0).reshape(x.shape)
    if len(shifts) != len(dims):
        raise ArgumentError(
            f"expected as many shifts as dims, got shifts={shifts} and dims={dims}. Pass one shift "
            "for each dimension."
        )
    for shift, dim in zip(shifts, dims, strict=True):
        offset = shift % (x.size(dim) or 1)
        x = cat(split(x, [x.size(dim) - offset, offset], dim)[::-1], dim)
    return x


@composite(
    home="function", samples=[Sample(data(2), data(3), indexing=order) for order in ("ij", "xy")]
)
def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = "ij"
) -> tuple[Tensor, ...]:
    """Return coordinate grids: each 1-D tensor, broadcast along the dimensions of the others.

    With `indexing="xy"`, the first two dimensions are swapped.
    """
    if indexing not in ("ij", "xy", None):
        raise ArgumentError(f"indexing is {indexing!r}. Use 'ij' or 'xy'.")
    vectors = [x for item in tensors for x in ([item] if isinstance(item, Tensor) else item)]
    if any(x.ndim > 1 for x in vectors):
        raise ShapeError(
            f"expected 1-D tensors, got shapes {[x.shape for x in vectors]}. Use flatten()."
        )
    shape = [x.numel() for x in vectors]
    ones = [1] * len(vectors)
    grids = [
        x.reshape(replace_axis(ones, axis, -1)).expand(shape) for axis, x in enumerate(vectors)
    ]
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@composite(home="functional", samples=[Sample(data(2, 8, 2, 3), 2)])
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., C * r * r, H, W) into (..., C, H * r, W * r), for `r = upscale_factor`."""
    r = upscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-3] % r**2:
        raise ShapeError(
            "expected a shape (..., C, H, W) with C divisible by the square of a positive "
            f"upscale_factor, got shape {x.shape} and upscale_factor={r}. Change the factor or the "
            "channels."
        )
    blocks = x.unflatten(-3, (x.shape[-3] // r**2, r, r)).movedim((-4, -3), (-3, -1))
    result = _reshape(blocks, (*blocks.shape[:-4], x.shape[-2] * r, x.shape[-1] * r))
    return independent_copy(result) if result._storage_id == x._storage_id else result


@composite(home="functional", samples=[Sample(data(2, 2, 4, 6), 2)])
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    """Rearrange (..., C, H * r, W * r) into (..., C * r * r, H, W), undoing `pixel_shuffle`."""
    r = downscale_factor
    if x.ndim < 3 or r < 1 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(
            "expected a shape (..., C, H, W) with H and W divisible by a positive "
            f"downscale_factor, got shape {x.shape} and downscale_factor={r}. Pad the image."
        )
    *batch, channels, height, width = x.shape
    blocks = x.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    result = _reshape(blocks, (*batch, channels * r * r, height // r, width // r))
    return independent_copy(result) if result._storage_id == x._storage_id else result


@composite(samples=[Sample(data(2, 3)), Sample(data(2, 3, 4), -2, (2, 0))])
def rot90(x: Tensor, k: int = 1, dims: Ints = (0, 1)) -> Tensor:
    """Rotate `x` by `k` quarter turns, from the first of the two `dims` towards the second."""
    if len(dims) != 2:
        raise ArgumentError(f"dims is {dims}. Pass the two dimensions of the plane to rotate.")
    first, second = normalize_axes(dims, x.ndim)
    flipped = flip(x, [(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped
