"""The ops of object detectors."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from tenon import ops
from tenon.core.arrays import copy_to_tensor
from tenon.core.symbols import sym_min
from tenon.core.tensor import Tensor
from tenon.importers.lowering.detection import select_boxes
from tenon.ops.creation import _arange
from tenon.paddle.op_table import operator


@operator(
    "multiclass_nms3 = multiclass_nms3 multiclass_nms2: BBoxes Scores -> Out Index NmsRoisNum"
)
def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: Literal[1] = 1,
    background_label: int = 0,
) -> tuple[Tensor, ...]:
    """Suppress overlapping boxes. `scores` is (images, classes, boxes).

    It returns rows of a class, a score and a box, ordered by image, class and score. Then come each
    row's index among the boxes of all images, and the number of rows of each image.
    """
    images, classes, box_count = scores.shape
    count = box_count if nms_top_k < 0 else sym_min(nms_top_k, box_count)
    scores, order = scores.topk(count, 2)
    ranked_boxes = boxes.unsqueeze(1).take_along_dim(order.unsqueeze(-1), 2)
    low, high = ranked_boxes.chunk(2, -1)
    # Coordinates in pixels include both ends.
    margin = 0 if normalized else 1
    areas = (high - low + margin).prod(-1).where((high >= low).all(-1), 0)

    def overlaps(best: Tensor) -> Tensor:
        best_low, best_high = (x.take_along_dim(best.unsqueeze(-1), 2) for x in (low, high))
        extents = high.minimum(best_high) - low.maximum(best_low)
        shared = (extents + margin).prod(-1)
        iou = shared / (areas + areas.take_along_dim(best, 2) - shared)
        return (extents >= 0).all(-1) & ~(iou <= nms_threshold)

    labels = _arange(classes).unsqueeze(1)
    candidates = (scores > score_threshold) & (labels != background_label)
    # No class can keep more boxes than a whole image does.
    selections = select_boxes(scores, candidates, None if keep_top_k < 0 else keep_top_k, overlaps)
    # A selection of -1, which means none, marks an extra first column.
    marks = ops.zeros(images, classes, count + 1, dtype=scores.dtype)
    is_kept = ops.scatter(marks, 2, selections + 1, 1).narrow(2, 1, count) > 0
    if keep_top_k >= 0:
        kept_scores = scores.where(is_kept, -math.inf).flatten(1)
        _, best = kept_scores.topk(sym_min(keep_top_k, classes * count), 1)
        is_kept = is_kept & (ops.scatter(ops.zeros_like(kept_scores), 1, best, 1) > 0).reshape(
            is_kept.shape
        )
    image, label, rank = is_kept.nonzero().unbind(1)
    heads = ops.stack([label.to(scores.dtype), scores[image, label, rank]], 1)
    rows = ops.cat([heads, ranked_boxes[image, label, rank]], 1)
    indices = image * box_count + order[image, label, rank]
    return rows, indices.int().unsqueeze(1), is_kept.sum((1, 2)).int()


@operator("yolo_box: X ImgSize -> Boxes Scores")
def yolo_box(
    x: Tensor,
    image_size: Tensor,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Decode a YOLO head. For each anchor it has a centre, a size, an objectness and classes."""
    anchor_count = len(anchors) // 2
    height, width = x.shape[2:]
    channels = x[:, anchor_count:] if iou_aware else x
    cells = channels.unflatten(1, (anchor_count, 5 + class_num)).movedim(2, -1)
    confidence = cells[..., 4:5].sigmoid()
    if iou_aware:
        iou = x[:, :anchor_count].sigmoid().unsqueeze(-1)
        confidence = confidence ** (1 - iou_aware_factor) * iou**iou_aware_factor
    # Each pair is along the width and then along the height.
    grid = ops.stack(ops.meshgrid(_arange(height), _arange(width))[::-1], -1)
    grid_size = ops.stack([ops.full((), width), ops.full((), height)])
    pixels = image_size.flip(1).reshape(-1, 1, 1, 1, 2).to(x.dtype)
    centres = grid + cells[..., :2].sigmoid() * scale_x_y - (scale_x_y - 1) / 2
    anchor_sizes = copy_to_tensor(np.reshape(anchors, (-1, 1, 1, 2)), x.dtype)
    extents = cells[..., 2:4].exp() * anchor_sizes / downsample_ratio
    low, high = ((centres + side * extents) * pixels / grid_size for side in (-0.5, 0.5))
    if clip_bbox:
        low, high = low.clamp(min=0), high.minimum(pixels - 1)
    is_confident = confidence >= conf_thresh
    boxes = ops.cat([low, high], -1).where(is_confident, 0)
    scores = (confidence * cells[..., 5:].sigmoid()).where(is_confident, 0)
    return boxes.flatten(1, 3), scores.flatten(1, 3)
