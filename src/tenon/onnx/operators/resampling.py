"""Resizing, and sampling an image between its pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.lowering.resize import interpolation_weight, resize
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.lowering.windows import WindowAttributes, window_axes
from tenon.importers.values import EdgeValue
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange

_GRID_SAMPLE_CUBIC_COEFFICIENT = -0.75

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


def _reflect(coordinates: Tensor, low: float, high: float) -> Tensor:
    """Fold coordinates into the range from `low` to `high`, as between two mirrors."""
    span = ops.full((), 0).double() + high - low
    phase = (coordinates - low) % (2 * span).clamp(min=1e-30)
    return low + (span - (span - phase).abs()).to(coordinates.dtype)


def _neighbours(coordinates: Tensor, mode: str) -> list[tuple[Tensor, Any]]:
    """The pixels around each coordinate along one axis, with their weights."""
    if mode == "nearest":
        return [(coordinates.round(), 1)]
    below = coordinates.floor()
    if mode != "cubic":
        fraction = coordinates - below
        return [(below, 1 - fraction), (below + 1, fraction)]
    pixels = [below + offset for offset in (-1, 0, 1, 2)]
    return [
        (pixel, interpolation_weight((pixel - coordinates).abs(), _GRID_SAMPLE_CUBIC_COEFFICIENT))
        for pixel in pixels
    ]


def _sample(
    x: Tensor,
    coordinates: Sequence[Tensor],
    mode: str = "linear",
    padding_mode: str = "zeros",
    margin: float = 0,
) -> Tensor:
    """Interpolate images at some points. The result has the shape (images, channels, points).

    `coordinates` has a tensor of shape (images, points) for each spatial axis. Reflection happens
    at `margin` beyond the centres of the outermost pixels.
    """
    taps_by_axis = []
    for axis_coordinates, size in zip(coordinates, x.shape[2:], strict=True):
        taps = []
        for pixel, weight in _neighbours(axis_coordinates, mode):
            if padding_mode == "reflection":
                pixel = _reflect(pixel, -margin, size - 1 + margin).round()
            inside = pixel.nan_to_num(0).clamp(0, size - 1)
            if padding_mode == "zeros":
                weight = weight * (inside == pixel)
            taps.append((inside.long(), weight))
        taps_by_axis.append(taps)
    planes = x.flatten(2)
    terms = []
    for corner in itertools.product(*taps_by_axis):
        flat_index: Any = 0
        corner_weight: Any = 1
        for (pixel, weight), size in zip(corner, x.shape[2:], strict=True):
            flat_index = flat_index * size + pixel
            corner_weight = corner_weight * weight
        values = planes.take_along_dim(flat_index.unsqueeze(1), 2)
        is_weighted = isinstance(corner_weight, Tensor)
        terms.append(values * corner_weight.unsqueeze(1) if is_weighted else values)
    return sum(terms[1:], terms[0])


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: int = 0,
) -> Tensor:
    method = mode.removeprefix("bi")
    margin = 0 if align_corners else 0.5
    coordinates = []
    # The grid lists the axes from the last to the first, each from -1 to 1.
    normalized_by_axis = grid.flatten(1, -2).unbind(-1)[::-1]
    for normalized, size in zip(normalized_by_axis, x.shape[2:], strict=True):
        if align_corners:
            pixels = (normalized + 1) / 2 * (size - 1)
        else:
            pixels = ((normalized + 1) * size - 1) / 2
        # Cubic sampling applies the padding to each tap, and not to the point.
        if method != "cubic" and padding_mode != "zeros":
            if padding_mode == "reflection":
                pixels = _reflect(pixels, -margin, size - 1 + margin)
            pixels = pixels.clamp(0, size - 1)
        coordinates.append(pixels)
    samples = _sample(x, coordinates, method, padding_mode, margin)
    return samples.unflatten(2, grid.shape[1:-1]).to(x.dtype)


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
    samples = _sample(x.reshape(images, -1, *x.shape[2:]), coordinates)
    if mask is not None:
        samples = samples * mask.reshape(images, 1, -1)
    columns = samples.reshape(batch, group, math.prod(weight.shape[1:]), math.prod(output_size))
    filters = weight.unflatten(0, (group, -1)).flatten(2)
    y = (filters @ columns).reshape(batch, -1, *output_size)
    return (y if bias is None else y + align_to_axis(bias, 1, y.ndim)).to(x.dtype)
