"""Cutting images into patches and summing patches into images: im2col and col2im."""

from __future__ import annotations

import math

from tenon.core.dtypes import FLOATS
from tenon.core.errors import ShapeError
from tenon.core.shapes import Shape, expand_per_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _put, _take
from tenon.ops.padding import pad


def _patch_indices(
    padded_size: Shape, kernel_size: Shape, dilation: Shape, stride: Shape
) -> Tensor:
    """Return the index in the flattened image of each element (row) of each patch (column)."""
    axes = zip(
        padded_size,
        expand_per_axis(kernel_size, 2, "kernel_size"),
        expand_per_axis(dilation, 2, "dilation"),
        expand_per_axis(stride, 2, "stride"),
        strict=True,
    )
    coordinates = []
    for size, taps, spacing, step in axes:
        span = spacing * (taps - 1) + 1
        if span > size:
            raise ShapeError(
                f"a patch spans {span} pixels, but the padded image has the size {padded_size}. "
                "Use a smaller kernel or more padding."
            )
        starts = _arange((size - span) // step + 1, 0, step)
        coordinates.append(_arange(taps, 0, spacing).unsqueeze(1) + starts)
    rows, columns = coordinates
    indices = rows[:, None, :, None] * padded_size[1] + columns[None, :, None, :]
    return indices.flatten(2).flatten(0, 1)


@composite(
    name="unfold",
    home="functional",
    dtypes=FLOATS,
    samples=[Sample(data(2, 2, 4, 5), (2, 3), (2, 1), (0, 1), (1, 2))],
)
def unfold_patches(
    x: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Return the sliding patches of (N, C, H, W) images, as (N, C * kernel elements, patches)."""
    if x.ndim not in (3, 4):
        raise ShapeError(
            f"expected 3 or 4 dimensions, got shape {x.shape}. Pass (batch, channels, height, "
            "width), with or without the batch."
        )
    top, left = expand_per_axis(padding, 2, "padding", minimum=0)
    x = pad(x, (left, left, top, top)) if top or left else x
    indices = _patch_indices(x.shape[-2:], kernel_size, dilation, stride)
    patches = _take(x.flatten(-2), indices.flatten(), x.ndim - 2)
    return patches.unflatten(-1, indices.shape).flatten(-3, -2)


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[Sample(data(2, 12, 6), (4, 5), (2, 3), (2, 1), (0, 1), (1, 2))],
)
def fold(
    x: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """Sum patches, laid out as `unfold` gives them, into images of `output_size`."""
    height, width = expand_per_axis(output_size, 2, "output_size")
    top, left = expand_per_axis(padding, 2, "padding", minimum=0)
    padded_size = (height + 2 * top, width + 2 * left)
    indices = _patch_indices(padded_size, kernel_size, dilation, stride)
    elements, patches = indices.shape
    if x.ndim not in (2, 3) or x.shape[-2] % elements or x.shape[-1] != patches:
        raise ShapeError(
            f"expected the shape (batch, channels * {elements}, {patches}), with or without the "
            f"batch, got {x.shape}. Pass the arguments that unfold was given."
        )
    planes = (*x.shape[:-2], x.shape[-2] // elements)
    images = x.new_zeros(*planes, math.prod(padded_size))
    values = x.reshape(*planes, elements * patches)
    images = _put(images, indices.flatten(), values, x.ndim - 1, accumulate=True)
    images = images.unflatten(-1, padded_size)
    return images[..., top : top + height, left : left + width].contiguous()
