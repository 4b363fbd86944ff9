"""Turning a photo into the input that a network was trained on."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tenon.core.conversion import tensor
from tenon.core.errors import ArgumentError
from tenon.core.extras import require
from tenon.core.tensor import Tensor
from tenon.vision.photos import as_seen, read_photo

if TYPE_CHECKING:
    from PIL.Image import Image

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
CROP_MODES = ("center", "squash")


@dataclass(frozen=True)
class Preprocessing:
    """Resize so that the crop is `crop_pct` of the photo, crop its centre, and normalise."""

    # Channels (1 or 3), height and width.
    input_size: tuple[int, int, int]
    crop_pct: float
    # "center" keeps the photo's proportions, and "squash" gives it the crop's.
    crop_mode: str
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, photo: str | os.PathLike[str] | Image) -> Tensor:
        """A float32 tensor of shape `input_size`, from a file or a Pillow image."""
        require("PIL.Image", "vision", "reading a photo")
        from PIL import Image

        if isinstance(photo, Image.Image):
            image = as_seen(photo)
        elif isinstance(photo, str | os.PathLike):
            image = read_photo(photo)
        else:
            raise ArgumentError(
                f"preprocess: got a {type(photo).__name__}. Give a path or a Pillow image."
            )
        channels, height, width = self.input_size
        method = Image.Resampling[self.interpolation.upper()]
        # Resizing only the crop keeps a long, thin image from filling the memory.
        image = image.resize((width, height), method, self._crop(*image.size))
        pixels = np.atleast_3d(np.asarray(image.convert("L") if channels == 1 else image))
        values = (pixels / 255 - self.mean) / self.std
        return tensor(np.ascontiguousarray(values.transpose(2, 0, 1), np.float32))

    def _crop(self, photo_width: int, photo_height: int) -> tuple[float, float, float, float]:
        """The crop's left, top, right and bottom, in pixels of the original photo."""
        _, height, width = self.input_size
        resized_width, resized_height = self._resized_size(photo_width, photo_height)
        left = round((resized_width - width) / 2)
        top = round((resized_height - height) / 2)
        return (
            left * photo_width / resized_width,
            top * photo_height / resized_height,
            (left + width) * photo_width / resized_width,
            (top + height) * photo_height / resized_height,
        )

    def _resized_size(self, photo_width: int, photo_height: int) -> tuple[int, int]:
        """The width and height to which timm would resize the whole photo before cropping it."""
        _, height, width = self.input_size
        min_width, min_height = int(width / self.crop_pct), int(height / self.crop_pct)
        if self.crop_mode == "squash":
            return min_width, min_height
        # timm rounds down for a square target, and to the nearest pixel for any other.
        if min_width == min_height:
            short_side = min(photo_width, photo_height)
            return min_width * photo_width // short_side, min_height * photo_height // short_side
        shrink_factor = min(photo_width / min_width, photo_height / min_height)
        return round(photo_width / shrink_factor), round(photo_height / shrink_factor)
