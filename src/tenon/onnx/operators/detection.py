"""The ops of object detectors."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.example_run import size_from_tensor
from tenon.importers.lowering.detection import select_boxes
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if max_boxes_per_class is None or not scores.numel():
        return _arange(0).reshape(0, 3)
    first, second = boxes.unsqueeze(1).chunk(2, -1)
    if center_point_box:
        centres, extents = first, second
        first, second = centres - extents / 2, centres + extents / 2
    low, high = first.minimum(second), first.maximum(second)
    areas = (high - low).prod(-1)

    def overlaps(best: Tensor) -> Tensor:
        best_low, best_high = (x.take_along_dim(best.unsqueeze(-1), 2) for x in (low, high))
        intersection = (high.minimum(best_high) - low.maximum(best_low)).clamp(min=0).prod(-1)
        iou = intersection / (areas + areas.take_along_dim(best, 2) - intersection)
        return iou > (0 if iou_threshold is None else iou_threshold.reshape(()))

    if score_threshold is None:
        candidates = ~scores.isnan()
    else:
        candidates = scores > score_threshold.reshape(())
    selections = select_boxes(scores, candidates, max_boxes_per_class.reshape(()), overlaps)
    # Each row is an image, a class and an iteration.
    found = (selections >= 0).nonzero()
    box_indices = selections[found[:, 0], found[:, 1], found[:, 2]]
    return ops.cat([found[:, :2], box_indices.unsqueeze(1)], 1)


class _BilinearTaps(NamedTuple):
    """The pixels that the bins read along one axis. The first three are (regions, bins, taps)."""

    pixels: Tensor
    weights: Tensor
    # False for the taps that only pad a region to the largest number of samples.
    is_used: Tensor
    sample_counts: Tensor


def _bilinear_taps(
    start: Tensor, extent: Tensor, bins: int, sampling_ratio: int, size: Any
) -> _BilinearTaps:
    """Two taps for each sample. A `sampling_ratio` of 0 takes about one sample for each pixel."""
    bin_size = extent / bins
    if sampling_ratio > 0:
        counts = ops.full_like(extent, sampling_ratio)
        samples = _arange(sampling_ratio)
    else:
        counts = bin_size.ceil().clamp(min=0)
        # The padding gives the maximum a value when there is no region.
        samples = _arange(size_from_tensor(ops.pad(counts, (0, 1), value=1).amax()))
    start, bin_size, counts = (x.reshape(-1, 1, 1) for x in (start, bin_size, counts))
    bin_starts = start + _arange(bins).unsqueeze(1) * bin_size
    coordinates = bin_starts + (samples + 0.5) * bin_size / counts.clamp(min=1)
    is_used = samples < counts
    is_in_image = is_used & (coordinates >= -1) & (coordinates <= size)
    clamped = coordinates.clamp(0, size - 1)
    below = clamped.floor()
    fraction = clamped - below
    pixels = ops.stack([below, (below + 1).clamp(max=size - 1)], -1).long()
    weights = ops.stack([1 - fraction, fraction], -1) * is_in_image.unsqueeze(-1)
    parts = pixels, weights, is_used.unsqueeze(-1).expand(pixels.shape), counts.clamp(min=1)
    return _BilinearTaps(*(x.flatten(2) for x in parts))


def _pool_regions(
    x: Tensor, batch_indices: Tensor, rows: _BilinearTaps, columns: _BilinearTaps, mode: str
) -> Tensor:
    # Both broadcast to (regions, rows of bins, their taps, columns of bins, their taps).
    rows = _BilinearTaps(*(part.reshape(*part.shape, 1, 1) for part in rows))
    columns = _BilinearTaps(*(p.reshape(p.shape[0], 1, 1, *p.shape[1:]) for p in columns))
    images = batch_indices.reshape(-1, 1, 1, 1, 1)
    values = x.permute(0, 2, 3, 1)[images, rows.pixels, columns.pixels]
    terms = values * (rows.weights * columns.weights).unsqueeze(-1)
    if mode == "avg":
        counts = (rows.sample_counts * columns.sample_counts).unsqueeze(-1)
        y = (terms.sum((2, 4), True) / counts).squeeze((2, 4))
    else:
        y = terms.where((rows.is_used & columns.is_used).unsqueeze(-1), -math.inf).amax((2, 4))
        y = y.where(y != -math.inf, 0)
    pooled: Tensor = y.permute(0, 3, 1, 2)
    return pooled.to(x.dtype)


def _declare_roi_align(since: int, default_transform: str) -> None:
    @operator("RoiAlign", since=since)
    def roi_align(
        x: Tensor,
        rois: Tensor,
        batch_indices: Tensor,
        *,
        mode: Literal["avg", "max"] = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    ) -> Tensor:
        is_half_pixel = (coordinate_transformation_mode or default_transform) == "half_pixel"
        # A region is x1, y1, x2, y2.
        corners = rois * spatial_scale - (0.5 if is_half_pixel else 0.0)
        extents = corners[:, 2:] - corners[:, :2]
        if not is_half_pixel:
            extents = extents.clamp(min=1)
        height, width = x.shape[2:]
        rows = _bilinear_taps(corners[:, 1], extents[:, 1], output_height, sampling_ratio, height)
        columns = _bilinear_taps(corners[:, 0], extents[:, 0], output_width, sampling_ratio, width)
        return _pool_regions(x, batch_indices, rows, columns, mode)


_declare_roi_align(1, "output_half_pixel")
_declare_roi_align(16, "half_pixel")
