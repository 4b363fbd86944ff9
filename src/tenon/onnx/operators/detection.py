"""The ops of object detectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.onnx.operators.elementwise import wide
from tenon.onnx.table import operator
from tenon.onnx.values import size_of
from tenon.ops import control
from tenon.ops.creation import _arange


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Every class of every image picks its next box at once."""
    if most is None or not scores.numel():
        return _arange(0).reshape(0, 3)
    first, second = boxes.unsqueeze(1).chunk(2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = first.minimum(second), first.maximum(second)
    areas = (high - low).prod(-1)

    def pick(turn: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        (is_open,) = state
        lowest = ops.full((), -3.4e38)
        best = scores.maximum(lowest).where(is_open, -math.inf).argmax(-1, True)
        own_low, own_high = (x.take_along_dim(best.unsqueeze(-1), 2) for x in (low, high))
        shared = (high.minimum(own_high) - low.maximum(own_low)).clamp(min=0).prod(-1)
        ratio = shared / (areas + areas.take_along_dim(best, 2) - shared)
        is_beaten = ratio > (0 if overlap is None else overlap.reshape(()))
        still_open = is_open & ~is_beaten & (_arange(scores.shape[2]) != best)
        return still_open.any(), [still_open], [best.where(is_open.any(-1, True), -1).squeeze(-1)]

    passes = scores == scores if threshold is None else scores > threshold.reshape(())
    _, (picks,) = control.loop(pick, [passes], most.reshape(()), passes.sum() > 0)
    picks = picks.permute(1, 2, 0)
    places = (picks >= 0).nonzero()
    chosen = picks[places[:, 0], places[:, 1], places[:, 2]]
    return ops.cat([places[:, :2], chosen.unsqueeze(1)], 1)


def _bilinear_taps(start: Tensor, extent: Tensor, bins: int, samples: int, size: Any) -> list[Any]:
    """For one axis of each region: two pixels for each sample of each bin, and their weights."""
    counts = ops.full_like(extent, samples) if samples > 0 else (extent / bins).ceil().clamp(min=0)
    steps = _arange(samples if samples > 0 else size_of(ops.pad(counts, (0, 1), value=1).amax()))
    start, extent, counts = (x.reshape(-1, 1, 1) for x in (start, extent / bins, counts))
    at = start + _arange(bins).unsqueeze(1) * extent + (steps + 0.5) * extent / counts.clamp(min=1)
    is_taken, inside = steps < counts, at.clamp(0, size - 1)
    first, is_live = inside.floor(), is_taken & (at >= -1) & (at <= size)
    pixels = ops.stack([first, (first + 1).clamp(max=size - 1)], -1).long()
    weights = ops.stack([1 - (inside - first), inside - first], -1) * is_live.unsqueeze(-1)
    taken = is_taken.unsqueeze(-1).expand(pixels.shape)
    return [x.flatten(2) for x in (pixels, weights, taken, counts.clamp(min=1))]


def _roi_align(
    x: Tensor, rois: Tensor, images: Tensor, bins: tuple[int, int], offset: float, **options: Any
) -> Tensor:
    corners = wide(rois) * options.get("spatial_scale", 1.0) - offset
    sides, extents = [], corners[:, 2:] - corners[:, :2]
    for column, count, size in zip((1, 0), bins, x.shape[2:], strict=True):
        extent = extents[:, column] if offset else extents[:, column].clamp(min=1)
        sides.append(_bilinear_taps(corners[:, column], extent, count, options["samples"], size))
    # Each is (regions, rows of bins, their taps, columns of bins, their taps).
    down = [part.reshape(*part.shape, 1, 1) for part in sides[0]]
    across = [part.reshape(part.shape[0], 1, 1, *part.shape[1:]) for part in sides[1]]
    met = wide(x).permute(0, 2, 3, 1)[images.reshape(-1, 1, 1, 1, 1), down[0], across[0]]
    terms = met * (down[1] * across[1]).unsqueeze(-1)
    if options["mode"] == "avg":
        y = (terms.sum((2, 4), True) / (down[3] * across[3]).unsqueeze(-1)).squeeze((2, 4))
    else:
        y = terms.where((down[2] & across[2]).unsqueeze(-1), -math.inf).amax((2, 4))
        y = y.where(y != -math.inf, 0)
    pooled: Tensor = y.permute(0, 3, 1, 2)
    return pooled.to(x.dtype)


def _declare_roi_align(since: int, default: str) -> None:
    @operator("RoiAlign", since=since)
    def roi_align(
        x: Tensor,
        rois: Tensor,
        images: Tensor,
        *,
        mode: Literal["avg", "max"] = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    ) -> Tensor:
        offset = 0.5 * ((coordinate_transformation_mode or default) == "half_pixel")
        options = {"mode": mode, "samples": sampling_ratio, "spatial_scale": spatial_scale}
        return _roi_align(x, rois, images, (output_height, output_width), offset, **options)


_declare_roi_align(1, "output_half_pixel")
_declare_roi_align(16, "half_pixel")
