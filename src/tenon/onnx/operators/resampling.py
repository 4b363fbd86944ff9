"""Resizing, and sampling an image between its pixels."""

from __future__ import annotations

import math
from typing import Literal, Unpack

from tenon.core.tensor import Tensor
from tenon.importers.lowering.resize import resize
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.lowering.windows import WindowAttributes, window_axes
from tenon.importers.values import EdgeValue
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange
from tenon.ops.grid_sampling import sample_grid, sample_points

operator("Resize", since=11)(resize)


@operator("Upsample", "Resize")
def upsample(
    x: Tensor, scales: EdgeValue, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    return resize(
        x,
        scales=scales,
        mode="nearest" if mode == "nearest" else "linear",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="by_direction",
    )


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: int = 0,
) -> Tensor:
    return sample_grid(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    """Sample each tap of each window at its offset, and multiply those columns by the weight."""
    axes = window_axes(x.shape[2:], weight.shape[2:], window)
    rank, batch, output_size = len(axes), x.shape[0], offset.shape[2:]
    # Each group of channels that shares its offsets is sampled as an image of its own.
    images = batch * offset_group
    offset = offset.reshape(images, *weight.shape[2:], rank, *output_size)
    coordinates = []
    for dim, axis in enumerate(axes):
        taps = align_to_axis(_arange(axis.kernel, 0, axis.dilation), dim, 2 * rank)
        starts = _arange(output_size[dim], -axis.pad_before, axis.stride)
        regular = taps + align_to_axis(starts, rank + dim, 2 * rank)
        coordinates.append((offset.select(1 + rank, dim) + regular).flatten(1))
    samples = sample_points(x.reshape(images, -1, *x.shape[2:]), coordinates)
    if mask is not None:
        samples = samples * mask.reshape(images, 1, -1)
    columns = samples.reshape(batch, group, math.prod(weight.shape[1:]), math.prod(output_size))
    filters = weight.unflatten(0, (group, -1)).flatten(2)
    y = (filters @ columns).reshape(batch, -1, *output_size)
    return (y if bias is None else y + align_to_axis(bias, 1, y.ndim)).to(x.dtype)
