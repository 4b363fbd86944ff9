"""Sampling images between their pixels, at coordinates that a tensor gives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tenon.core.dtypes import FLOATS, compute_dtype, float64
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import replace_axis
from tenon.core.symbols import sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.ops.creation import _arange, full
from tenon.ops.resampling import interpolation_weight

_CUBIC_COEFFICIENT = -0.75
# PyTorch's name of each mode, and the name that `sample_points` has for it.
_MODES = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}
_PADDING_MODES = ("zeros", "border", "reflection")


def _reflect(coordinates: Tensor, low: float, high: float) -> Tensor:
    """Fold coordinates into the range from `low` to `high`, as between two mirrors."""
    span = full((), 0).double() + high - low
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
        (pixel, interpolation_weight((pixel - coordinates).abs(), _CUBIC_COEFFICIENT))
        for pixel in pixels
    ]


def sample_points(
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


def sample_grid(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """Interpolate images of any rank at the points of `grid`. The arguments are not validated."""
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
        if mode != "cubic" and padding_mode != "zeros":
            if padding_mode == "reflection":
                pixels = _reflect(pixels, -margin, size - 1 + margin)
            pixels = pixels.clamp(0, size - 1)
        coordinates.append(pixels)
    samples = sample_points(x, coordinates, mode, padding_mode, margin)
    return samples.unflatten(2, grid.shape[1:-1]).to(x.dtype)


@composite(
    home="functional",
    dtypes=FLOATS,
    autocast="full",
    samples=[Sample(data(1, 2, 3, 3), data(1, 1, 3, 2, low=-1.3, high=1.3))],
)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolate the images `x` at the points of `grid`, whose coordinates run from -1 to 1.

    `x` is (N, C, H, W) and `grid` is (N, H_out, W_out, 2), with the column before the row. Volumes
    have one more dimension. `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is
    "zeros", "border" or "reflection". With `align_corners`, -1 and 1 are the centres of the
    outermost pixels, and otherwise their outer edges.
    """
    if mode not in _MODES or padding_mode not in _PADDING_MODES:
        raise ArgumentError(
            f"mode is {mode!r} and padding_mode is {padding_mode!r}. Use a mode from "
            f"{(*_MODES,)}, and a padding_mode from {_PADDING_MODES}."
        )
    if not x.is_floating_point() or grid.dtype is not x.dtype:
        raise DTypeError(
            f"the input and the grid must have one floating dtype, got {x.dtype.name} and "
            f"{grid.dtype.name}. Convert them with to()."
        )
    if (
        x.ndim not in (4, 5)
        or grid.ndim != x.ndim
        or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2)
        or 0 in x.shape[2:]
    ):
        raise ShapeError(
            f"the input has shape {x.shape} and the grid {grid.shape}. Pass non-empty images "
            "(N, C, H, W) with a grid (N, h, w, 2), or (N, C, D, H, W) with (N, d, h, w, 3)."
        )
    grid = grid.to(compute_dtype(x.dtype))
    return sample_grid(x, grid, _MODES[mode], padding_mode, bool(align_corners))


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[Sample(data(2, 2, 3), (2, 1, 3, 4)), Sample(data(1, 3, 4), (1, 1, 2, 1, 3), True)],
)
def affine_grid(theta: Tensor, size: Ints, align_corners: bool | None = None) -> Tensor:
    """Return the grid with which `grid_sample` applies the affine transforms `theta`.

    `theta` is (N, 2, 3) for an output `size` of (N, C, H, W), or (N, 3, 4) for (N, C, D, H, W).
    """
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ShapeError(
            f"theta has shape {theta.shape} and size is {size}. Pass a theta of shape (N, 2, 3) "
            "with a size (N, C, H, W), or of shape (N, 3, 4) with (N, C, D, H, W)."
        )
    columns = theta.reshape(size[0], *[1] * rank, rank, rank + 1).unbind(-1)
    grid = columns[rank]
    for axis, length in enumerate(size[2:]):
        extent = sym_max(length - 1, 1) if align_corners else length
        centres = _arange(length, 1 - length, 2, float64) / extent
        centres = centres.to(theta.dtype).reshape(replace_axis([1] * (rank + 1), axis, length))
        grid = grid + centres * columns[rank - 1 - axis]
    return grid
