"""Functions that change an image's values and leave its geometry alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon import ops
from tenon.core.conversion import tensor
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import functional as F
from tenon.vision.transforms.geometry import pad
from tenon.vision.transforms.images import (
    Image,
    SizeLike,
    as_float,
    as_pair,
    channel_values,
    check_tensor,
    convert_image_dtype,
    dimensions,
    pil_to_tensor,
    pillow,
    rounded_to,
    to_pil_image,
    white_level,
)


def normalize(
    tensor: Tensor,
    mean: Sequence[float] | Tensor,
    std: Sequence[float] | Tensor,
    inplace: bool = False,
) -> Tensor:
    """Subtract `mean` from each channel of a float tensor, and divide it by `std`."""
    check_tensor("normalize", tensor)
    if not tensor.is_floating_point():
        raise DTypeError(
            f"normalize: expected floats, got {tensor.dtype.name}. Apply ToTensor() or "
            "ConvertImageDtype() first."
        )
    means, deviations = channel_values(mean, tensor), channel_values(std, tensor)
    if not (std.all() if isinstance(std, Tensor) else np.asarray(std).all()):
        raise ArgumentError(f"normalize: std is {std}, which holds a zero. Use nonzero values.")
    for name, values in (("mean", means), ("std", deviations)):
        if values.ndim == 3 and values.shape[0] not in (1, tensor.shape[-3]):
            raise ShapeError(
                f"normalize: {name} has {values.shape[0]} values, and the image has "
                f"{tensor.shape[-3]} channels. Give one value for each channel."
            )
    return (tensor.sub_(means) if inplace else tensor - means).div_(deviations)


def _color_channels(op: str, img: Image) -> int:
    channels = dimensions(op, img)[0]
    if isinstance(img, Tensor) and (img.ndim < 3 or channels not in (1, 3)):
        raise ShapeError(f"{op}: expected shape (..., 1 or 3, height, width), got {img.shape}.")
    return channels


def rgb_to_grayscale(img: Image, num_output_channels: int = 1) -> Image:
    """Return the luma of an image, in one channel or repeated in three."""
    channels = _color_channels("rgb_to_grayscale", img)
    if num_output_channels not in (1, 3):
        raise ArgumentError(
            f"rgb_to_grayscale: num_output_channels is {num_output_channels}. Use 1 or 3."
        )
    if not isinstance(img, Tensor):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    gray = img
    if channels == 3:
        red, green, blue = img.split(1, -3)
        gray = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return ops.cat([gray] * num_output_channels, -3)


def _check_factor(op: str, img: Image, factor: float) -> None:
    _color_channels(op, img)
    if factor < 0:
        raise ArgumentError(f"{op}: the factor is {factor}. Use 0 or more, where 1 is no change.")


def _blend(img: Tensor, other: Any, factor: float) -> Tensor:
    blended: Tensor = float(factor) * img + (1.0 - factor) * other
    return blended.clamp(0, white_level(img.dtype)).to(img.dtype)


def adjust_brightness(img: Image, brightness_factor: float) -> Image:
    """Scale the brightness. A factor of 0 gives black, and 1 changes nothing."""
    _check_factor("adjust_brightness", img, brightness_factor)
    if isinstance(img, Tensor):
        return _blend(img, 0, brightness_factor)
    return pillow("ImageEnhance").Brightness(img).enhance(brightness_factor)


def adjust_contrast(img: Image, contrast_factor: float) -> Image:
    """Scale the contrast. A factor of 0 gives a uniform grey, and 1 changes nothing."""
    _check_factor("adjust_contrast", img, contrast_factor)
    if isinstance(img, Tensor):
        mean = as_float(rgb_to_grayscale(img)).mean((-3, -2, -1), keepdim=True)
        return _blend(img, mean, contrast_factor)
    return pillow("ImageEnhance").Contrast(img).enhance(contrast_factor)


def adjust_saturation(img: Image, saturation_factor: float) -> Image:
    """Scale the saturation. A factor of 0 gives greyscale, and 1 changes nothing."""
    _check_factor("adjust_saturation", img, saturation_factor)
    if not isinstance(img, Tensor):
        return pillow("ImageEnhance").Color(img).enhance(saturation_factor)
    return img if img.shape[-3] == 1 else _blend(img, rgb_to_grayscale(img), saturation_factor)


def adjust_hue(img: Image, hue_factor: float) -> Image:
    """Turn the hue by a fraction of the colour wheel, from -0.5 to 0.5."""
    channels = _color_channels("adjust_hue", img)
    if not -0.5 <= hue_factor <= 0.5:
        raise ArgumentError(f"adjust_hue: hue_factor is {hue_factor}. Use -0.5 to 0.5.")
    if isinstance(img, Tensor):
        if channels == 1:
            return img
        return convert_image_dtype(_turn_hue(convert_image_dtype(img), hue_factor), img.dtype)
    if img.mode in ("L", "1", "I", "F"):
        return img
    hue, *others = img.convert("HSV").split()
    turned = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    return pillow().merge("HSV", (turned, *others)).convert(img.mode)


def _turn_hue(img: Tensor, turns: float) -> Tensor:
    """Convert RGB to hue, chroma and value, and back. The hue is in sixths of the wheel."""
    red, green, blue = img.split(1, -3)
    value = img.amax(-3, keepdim=True)
    chroma = value - img.amin(-3, keepdim=True)
    scaled_hue = ops.where(
        value == red,
        green - blue,
        ops.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    hue = scaled_hue / ops.where(chroma == 0, 1.0, chroma) + 6 * turns
    phase = (hue + channel_values([5, 3, 1], img)) % 6
    return value - chroma * ops.minimum(phase, 4 - phase).clamp(0, 1)


def gaussian_blur(
    img: Image, kernel_size: SizeLike, sigma: float | Sequence[float] | None = None
) -> Image:
    """Blur with a Gaussian. `kernel_size` and `sigma` are one number, or (horizontal, vertical)."""
    dimensions("gaussian_blur", img)
    if not isinstance(img, Tensor):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = as_pair("gaussian_blur", "kernel_size", kernel_size)
    default_sigmas = [0.15 * size + 0.35 for size in sizes]
    sigmas = as_pair("gaussian_blur", "sigma", default_sigmas if sigma is None else sigma)
    if any(size < 1 or size % 2 == 0 for size in sizes) or min(sigmas) <= 0:
        raise ArgumentError(
            f"gaussian_blur: kernel_size is {kernel_size} and sigma is {sigma}. Use odd, positive "
            "sizes and a positive sigma."
        )
    padded = pad(as_float(img), [size // 2 for size in sizes], padding_mode="reflect")
    x = padded.reshape(-1, 1, *padded.shape[-2:])
    for size, deviation, shape in zip(sizes, sigmas, [(1, 1, 1, -1), (1, 1, -1, 1)], strict=True):
        weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / deviation) ** 2)
        x = F.conv2d(x, tensor((weights / weights.sum()).reshape(shape), x.dtype, device=x.device))
    return rounded_to(x.reshape(img.shape), img.dtype)
