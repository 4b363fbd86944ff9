"""A dataset of noise, for trying a script without data."""

import operator
from typing import Any

import numpy as np

from tenon.core.errors import IndexingError
from tenon.vision.datasets.base import ImageDataset, OptionalTransform
from tenon.vision.transforms.images import to_pil_image


class FakeData(ImageDataset):
    """Random Pillow images and labels. A sample depends only on its index plus `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: OptionalTransform = None,
        target_transform: OptionalTransform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform, target_transform)
        self.size = size
        self.image_size = image_size
        self.num_classes = num_classes
        self.random_offset = random_offset

    def __len__(self) -> int:
        return self.size

    def _read(self, index: Any) -> tuple[Any, int]:
        if not -self.size <= index < self.size:
            raise IndexingError(
                f"FakeData: index {index} is out of range. Use one below {self.size}."
            )
        rng = np.random.default_rng(
            (operator.index(index) % self.size + self.random_offset) % 2**64
        )
        channels, height, width = self.image_size
        pixels = rng.integers(0, 256, (height, width, channels), np.uint8)
        return to_pil_image(pixels), int(rng.integers(self.num_classes))
