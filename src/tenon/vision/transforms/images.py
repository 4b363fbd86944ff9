"""The two kinds of image that transforms take, and the conversions between them.

An image is a Pillow image, or a tensor of shape (..., channels, height, width).
"""

from __future__ import annotations

import enum
import numbers
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array, as_numpy, copy_to_tensor
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError, qualified_type_name
from tenon.core.extras import require
from tenon.core.tensor import Tensor
from tenon.vision.preprocessing import PILLOW_FILTERS

# A Pillow image or a tensor. A transform returns the kind that it was given.
Image: TypeAlias = Any
Fill: TypeAlias = float | Sequence[float] | None
SizeLike: TypeAlias = int | Sequence[int]

# The Pillow modes for each number of channels, with the default first.
_MODES = {1: ("L",), 2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}
_WIDE_MODES = {"int16": "I;16", "int32": "I", "float32": "F"}


class InterpolationMode(enum.Enum):
    """How a transform resamples an image. Pillow's constants, such as `Image.BICUBIC`, work too."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation: TypeAlias = InterpolationMode | int


def as_interpolation(op: str, interpolation: Interpolation) -> str:
    if isinstance(interpolation, InterpolationMode):
        return interpolation.value
    if isinstance(interpolation, int) and 0 <= interpolation < len(PILLOW_FILTERS):
        return PILLOW_FILTERS[interpolation]
    raise ArgumentError(
        f"{op}: interpolation is {interpolation!r}. Use an InterpolationMode, such as "
        "InterpolationMode.BILINEAR."
    )


def pillow_filter(mode: str) -> int:
    return PILLOW_FILTERS.index(mode.removesuffix("-exact"))


def pillow(module: str = "Image") -> Any:
    name = f"PIL.{module}"
    return sys.modules.get(name) or require(name, "vision", "working with Pillow images")


def is_pillow_image(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def dimensions(op: str, img: Image) -> tuple[int, int, int]:
    """The channels, height and width of an image. Raises if `img` is not an image."""
    if is_pillow_image(img):
        return len(img.getbands()), img.height, img.width
    if not isinstance(img, Tensor):
        raise ArgumentError(
            f"{op}: expected a Pillow image or a Tenon tensor, got {qualified_type_name(img)}. "
            "Convert it with ToPILImage(), ToTensor() or tenon.asarray()."
        )
    if img.ndim < 2:
        raise ShapeError(f"{op}: expected shape (..., channels, height, width), got {img.shape}.")
    return (img.shape[-3] if img.ndim > 2 else 1), img.shape[-2], img.shape[-1]


def check_tensor(op: str, img: object) -> None:
    if not isinstance(img, Tensor):
        raise ArgumentError(
            f"{op}: expected a Tenon tensor, got {qualified_type_name(img)}. "
            "Apply ToTensor() first."
        )
    if img.ndim < 3:
        raise ShapeError(f"{op}: expected shape (..., channels, height, width), got {img.shape}.")


def as_pair(op: str, name: str, value: Any) -> tuple[Any, Any]:
    """Expand one number, or a sequence of one or two, to two numbers."""
    items = [value] if isinstance(value, numbers.Real) else list(value)
    if len(items) not in (1, 2):
        raise ArgumentError(f"{op}: {name} is {value!r}. Give one number or two.")
    return items[0], items[-1]


def fill_values(op: str, fill: Fill, channels: int) -> list[float]:
    """One value of `fill` for each channel."""
    values = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(values) not in (1, channels):
        raise ArgumentError(
            f"{op}: fill has {len(values)} values, and the image has {channels} channels. "
            "Give one value, or one for each channel."
        )
    return values * (channels // len(values))


def pillow_color(op: str, fill: Fill, img: Image) -> Any:
    values = fill_values(op, fill, len(img.getbands()))
    color = tuple(values if img.mode == "F" else map(int, values))
    return color if len(color) > 1 else color[0]


def white_level(dtype: DType) -> int:
    return dtypes.iinfo(dtype).max if dtype in dtypes.INTEGERS else 1


def as_float(img: Tensor) -> Tensor:
    return img if img.dtype in (dtypes.float32, dtypes.float64) else img.float()


def rounded_to(img: Tensor, dtype: DType) -> Tensor:
    """Convert the result of resampling back to the image's dtype."""
    if dtype in dtypes.INTEGERS:
        img = img.round().clamp(dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)
    return img.to(dtype)


def _channels_first(op: str, pixels: Array) -> Array:
    if pixels.ndim not in (2, 3):
        raise ShapeError(f"{op}: expected shape (height, width, channels), got {pixels.shape}.")
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def _from_pixels(pixels: Array) -> Tensor:
    # Tenon has no uint16, which is the dtype of a 16-bit greyscale image.
    name = "int32" if pixels.dtype.name == "uint16" else pixels.dtype.name
    return copy_to_tensor(pixels, as_dtype(name))


def pil_to_tensor(pic: Image) -> Tensor:
    """Copy a Pillow image to a tensor of shape (channels, height, width), without scaling it."""
    if not is_pillow_image(pic):
        raise ArgumentError(
            f"pil_to_tensor: expected a Pillow image, got {qualified_type_name(pic)}."
        )
    return _from_pixels(_channels_first("pil_to_tensor", np.asarray(pic)))


def to_tensor(pic: Image | Array) -> Tensor:
    """Copy a Pillow image or a (height, width, channels) array to a (channels, ...) tensor.

    8-bit values are scaled to floats in [0, 1]. Others keep their values.
    """
    if is_pillow_image(pic):
        pic = np.asarray(pic.convert("L") if pic.mode == "1" else pic)
    elif not isinstance(pic, np.ndarray):
        is_tensor = isinstance(pic, Tensor)
        remedy = "Apply ToTensor() only once" if is_tensor else "Open a file with PIL.Image.open()"
        raise ArgumentError(
            f"to_tensor: expected a Pillow image or a NumPy array, got {qualified_type_name(pic)}. "
            f"{remedy}."
        )
    pixels = _channels_first("to_tensor", pic)
    if pixels.dtype != np.uint8:
        return _from_pixels(pixels)
    dtype = dtypes.get_default_dtype()
    return copy_to_tensor(np.divide(pixels, 255, dtype=dtypes.compute_dtype(dtype).numpy), dtype)


def to_pil_image(pic: Tensor | Array, mode: str | None = None) -> Image:
    """Convert a (channels, height, width) tensor or a (height, width, channels) array to Pillow.

    Floats in [0, 1] are scaled to 8 bits, unless `mode` is "F".
    """
    if isinstance(pic, Tensor):
        pixels = as_numpy(as_float(pic) if pic.is_floating_point() else pic)
        pixels = pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels
    elif isinstance(pic, np.ndarray):
        pixels = pic
    else:
        raise ArgumentError(
            f"to_pil_image: expected a tensor or an array, got {qualified_type_name(pic)}."
        )
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] not in _MODES:
        raise ShapeError(
            f"to_pil_image: expected one image of 1 to 4 channels, got shape {tuple(pic.shape)}."
        )
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels * 255).clip(0, 255).astype(np.uint8)
    height, width, channels = np.atleast_3d(pixels).shape
    modes: tuple[str, ...] = _MODES[channels]
    if pixels.dtype != np.uint8:
        if channels > 1 or pixels.dtype.name not in _WIDE_MODES:
            raise DTypeError(
                f"to_pil_image: Pillow has no mode for {channels} channels of {pixels.dtype}. "
                "Convert the image to uint8, or to floats in [0, 1]."
            )
        modes = (_WIDE_MODES[pixels.dtype.name],)
    if mode not in (None, *modes):
        raise ArgumentError(f"to_pil_image: mode is {mode!r}. For this image use one of {modes}.")
    return pillow().frombytes(mode or modes[0], (width, height), pixels.tobytes())


def convert_image_dtype(image: Tensor, dtype: DType = dtypes.float32) -> Tensor:
    """Convert a tensor to `dtype`, and rescale its values so that white stays white."""
    if not isinstance(image, Tensor):
        check_tensor("convert_image_dtype", image)
    source_white, target_white = white_level(image.dtype), white_level(dtype)
    if dtype.is_floating_point or dtype is image.dtype:
        return image.to(dtype) if source_white == target_white else image.to(dtype) / source_white
    if image.is_floating_point():
        if dtype.itemsize >= max(image.dtype.itemsize, 4):
            raise DTypeError(
                f"convert_image_dtype: {image.dtype.name} has too few digits for {dtype.name}. "
                "Use a narrower integer dtype."
            )
        # Each integer gets an equal share of [0, 1], and 1 itself does not overflow.
        return (image * (target_white + 0.999)).to(dtype)
    if source_white > target_white:
        return (image // ((source_white + 1) // (target_white + 1))).to(dtype)
    return image.to(dtype) * ((target_white + 1) // (source_white + 1))


def get_dimensions(img: Image) -> list[int]:
    """The channels, height and width of an image."""
    return list(dimensions("get_dimensions", img))


def get_image_size(img: Image) -> list[int]:
    """The width and height of an image."""
    _, height, width = dimensions("get_image_size", img)
    return [width, height]


def channel_values(values: Any, like: Tensor) -> Tensor:
    """Numbers for each channel, as a tensor that broadcasts against the image `like`."""
    if not isinstance(values, Tensor):
        values = np.asarray(values, np.float64)
    if values.ndim == 1:
        values = values.reshape(-1, 1, 1)
    if isinstance(values, Tensor):
        return values.to(like.dtype, like.device)
    return copy_to_tensor(values, like.dtype, like.device)
