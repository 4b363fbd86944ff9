"""The transforms that draw no random numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenon import nn
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.vision.transforms import functional as F
from tenon.vision.transforms.images import (
    Fill,
    Image,
    Interpolation,
    InterpolationMode,
    SizeLike,
    as_pair,
)


class Transform(nn.Module):
    """A module that keeps its constructor's arguments in attributes, and prints them."""

    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        return ", ".join(f"{name}={vars(self)[name]}" for name in names if name in vars(self))


def as_callables(op: str, transforms: Iterable[Any]) -> Any:
    """Check a list of transforms. The list itself is kept, so that a caller can still edit it."""
    if not hasattr(transforms, "__len__"):
        raise ArgumentError(f"{op}: expected a list of transforms, got {transforms!r}.")
    for each in transforms:
        if not callable(each) or (isinstance(each, type) and issubclass(each, Transform)):
            raise ArgumentError(
                f"{op}: {each!r} is not a transform. Give an instance, such as ToTensor(), or a "
                "function."
            )
    return transforms


class Compose(Transform):
    """Applies `transforms` one after another."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        super().__init__()
        self.transforms = as_callables("Compose", transforms)

    def forward(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class Lambda(Transform):
    """Applies the function `lambd`."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        (self.lambd,) = as_callables("Lambda", [lambd])

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """Converts an 8-bit Pillow image or array to floats in [0, 1], with the channels first."""

    def forward(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """Converts a Pillow image to a tensor with the channels first, without scaling it."""

    def forward(self, pic: Image) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """Converts a tensor with the channels first, or an array with them last, to a Pillow image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Any) -> Image:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """Converts a tensor to `dtype`, and rescales its values so that white stays white."""

    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """Subtracts `mean` from each channel of a float tensor, and divides it by `std`."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean = mean
        self.std = std
        self.inplace = inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    """Resizes to `size`, which is (height, width), or the length of the shorter side."""

    def __init__(
        self,
        size: SizeLike,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = size
        self.interpolation = interpolation
        self.max_size = max_size
        self.antialias = antialias

    def forward(self, img: Image) -> Image:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """Cuts out the centre. An image that is too small is padded with black."""

    def __init__(self, size: SizeLike) -> None:
        super().__init__()
        self.size = as_pair("CenterCrop", "size", size)

    def forward(self, img: Image) -> Image:
        return F.center_crop(img, self.size)


class Pad(Transform):
    """Pads all sides by one amount, by (horizontal, vertical), or by (left, top, right, bottom)."""

    def __init__(self, padding: SizeLike, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding = padding
        self.fill = fill
        self.padding_mode = padding_mode

    def forward(self, img: Image) -> Image:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """Converts to greyscale, in one channel or repeated in three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Image) -> Image:
        return F.rgb_to_grayscale(img, self.num_output_channels)
