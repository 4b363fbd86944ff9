"""Converts a photo to the input tensor that a pretrained network expects."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tenon.core.conversion import tensor
from tenon.core.errors import ArgumentError
from tenon.core.extras import require
from tenon.core.tensor import Tensor
from tenon.vision.photos import read_photo, to_upright_rgb

if TYPE_CHECKING:
    from PIL.Image import Image

# The index of each filter is its constant in Pillow, which transformers stores as `resample`.
PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
CROP_MODES = ("center", "squash")


@dataclass(frozen=True)
class Preprocessing:
    """The evaluation transform of a model: resize, crop the centre and normalise.

    The photo is resized so that the crop covers the fraction `crop_pct` of it.
    """

    # Channels (1 or 3), height and width.
    input_size: tuple[int, int, int]
    crop_pct: float
    # "center" keeps the photo's aspect ratio, and "squash" stretches it to the crop's.
    crop_mode: str
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, photo: str | os.PathLike[str] | Image) -> Tensor:
        """Convert a photo file or a Pillow image to a float32 tensor of shape `input_size`."""
        require("PIL.Image", "vision", "reading a photo")
        from PIL import Image

        if isinstance(photo, Image.Image):
            image = to_upright_rgb(photo)
        elif isinstance(photo, str | os.PathLike):
            image = read_photo(photo)
        else:
            raise ArgumentError(
                f"preprocess: expected a path or a Pillow image, got {type(photo).__name__}."
            )
        channels, height, width = self.input_size
        resample = Image.Resampling[self.interpolation.upper()]
        # Only the crop is resized, because a long, thin image could otherwise exhaust memory.
        image = image.resize((width, height), resample, self._crop_box(*image.size))
        pixels = np.atleast_3d(np.asarray(image.convert("L") if channels == 1 else image))
        normalized = (pixels / 255 - self.mean) / self.std
        return tensor(np.ascontiguousarray(normalized.transpose(2, 0, 1), np.float32))

    def _crop_box(self, photo_width: int, photo_height: int) -> tuple[float, float, float, float]:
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
