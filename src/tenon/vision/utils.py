"""Lays a batch of images out in a grid, and saves it."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tenon import ops
from tenon.autograd import no_grad
from tenon.core.dtypes import uint8
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.files import replace_atomically
from tenon.core.tensor import Tensor
from tenon.vision.transforms.images import pillow, to_pil_image

__all__ = ["make_grid", "save_image"]

_MIN_VALUE_RANGE = 1e-5


@no_grad()
def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Arrange a batch or a list of images in rows of `nrow`. Greyscale becomes three channels.

    `normalize` maps `value_range` to [0, 1]. By default that is the range of the whole batch, or
    with `scale_each` the range of each image.
    """
    images = ops.stack(list(tensor)) if isinstance(tensor, list | tuple) else tensor
    if not isinstance(images, Tensor):
        raise ArgumentError(
            f"make_grid: expected a Tenon tensor or a list of them, got {type(tensor).__name__}."
        )
    if not 2 <= images.ndim <= 4 or images.numel() == 0:
        raise ShapeError(
            f"make_grid: expected shape (batch, channels, height, width), got {images.shape}."
        )
    if nrow < 1:
        raise ArgumentError(f"make_grid: nrow is {nrow}. Use 1 or more.")
    images = images[(None,) * (4 - images.ndim)]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        groups = images.split(1) if scale_each else [images]
        images = ops.cat([_to_unit_range(group, value_range) for group in groups])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns = min(nrow, count)
    row_step, column_step = height + padding, width + padding
    size = (
        channels,
        math.ceil(count / columns) * row_step + padding,
        columns * column_step + padding,
    )
    grid = images.new_full(size, pad_value)
    for index, image in enumerate(images):
        top = index // columns * row_step + padding
        left = index % columns * column_step + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def _to_unit_range(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.amin()), float(images.amax()))
    return (images.clamp(low, high) - low) / max(high - low, _MIN_VALUE_RANGE)


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: str | os.PathLike[str] | BinaryIO,
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Save an image with values in [0, 1], or a grid of them. `kwargs` go to `make_grid`.

    `format` is one of Pillow's, and follows the path's suffix by default.
    """
    grid = make_grid(tensor, **kwargs).detach()
    image = to_pil_image((grid * 255 + 0.5).clamp(0, 255).to(uint8))
    if not isinstance(fp, str | os.PathLike):
        image.save(fp, format)
        return
    format = format or pillow().registered_extensions().get(Path(fp).suffix.lower())
    if format is None:
        raise ArgumentError(
            f"save_image: {fp} has no image suffix. End it in .png or .jpg, or pass a format."
        )
    with replace_atomically(fp) as file:
        image.save(file, format)
