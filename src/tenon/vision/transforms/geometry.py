"""Functions that resize, crop, pad, flip and warp an image."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon import ops
from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.nn import functional as F
from tenon.vision.transforms.images import (
    Fill,
    Image,
    Interpolation,
    InterpolationMode,
    SizeLike,
    as_float,
    as_interpolation,
    as_pair,
    channel_values,
    check_tensor,
    dimensions,
    fill_values,
    pillow,
    pillow_color,
    pillow_filter,
    rounded_to,
)

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def resize(
    img: Image,
    size: SizeLike,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Image:
    """Resize to `size`, which is (height, width), or the length of the shorter side.

    `max_size` limits the longer side. Pillow images are always antialiased.
    """
    _, height, width = dimensions("resize", img)
    mode = as_interpolation("resize", interpolation)
    new_height, new_width = _resized_size(height, width, size, max_size)
    if (new_height, new_width) == (height, width):
        return img
    if not isinstance(img, Tensor):
        return img.resize((new_width, new_height), pillow_filter(mode))
    _check_tensor_mode("resize", mode, "nearest", "nearest-exact", "bilinear", "bicubic")
    x = as_float(img)
    if antialias and mode in ("bilinear", "bicubic"):
        rows = tensor(_antialias_weights(height, new_height, mode), x.dtype, device=x.device)
        columns = tensor(_antialias_weights(width, new_width, mode).T, x.dtype, device=x.device)
        return rounded_to(rows @ (x @ columns), img.dtype)
    resized = F.interpolate(x.reshape(1, -1, height, width), (new_height, new_width), mode=mode)
    return rounded_to(resized.reshape(*img.shape[:-2], new_height, new_width), img.dtype)


def _resized_size(height: int, width: int, size: Any, max_size: int | None) -> tuple[int, int]:
    first, second = as_pair("resize", "size", size)
    if not all(isinstance(side, numbers.Integral) and int(side) > 0 for side in (first, second)):
        raise ArgumentError(f"resize: size is {size!r}. Use positive integers.")
    is_exact = not isinstance(size, numbers.Integral) and len(size) == 2
    if max_size is not None and (is_exact or max_size <= first):
        raise ArgumentError(
            f"resize: max_size is {max_size} and size is {size}. max_size limits the longer side, "
            "so size must be one smaller number."
        )
    if is_exact:
        return first, second
    short, long = first, int(first * max(height, width) / min(height, width))
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


@functools.lru_cache(maxsize=16)
def _antialias_weights(old: int, new: int, mode: str) -> Array:
    """The (new, old) matrix of Pillow's filter, which is widened by the factor of shrinking."""
    scale = old / new
    centers = (np.arange(new) + 0.5) * scale
    t = np.abs(np.arange(old) + 0.5 - centers[:, None]) / max(scale, 1)
    if mode == "bilinear":
        weights = np.maximum(1 - t, 0)
    else:
        # Keys' cubic with a = -0.5.
        weights = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (t - 1) * (t - 2) ** 2)
        weights[t >= 2] = 0
    return weights / weights.sum(1, keepdims=True)


def _check_tensor_mode(op: str, mode: str, *supported: str) -> None:
    if mode not in supported:
        raise ArgumentError(
            f"{op}: a tensor cannot be resampled with {mode}. Use one of {supported}, or "
            "transform the Pillow image."
        )


def pad(img: Image, padding: SizeLike, fill: Fill = 0, padding_mode: str = "constant") -> Image:
    """Pad all sides by one amount, by (horizontal, vertical), or by (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric". A negative amount crops.
    """
    channels, height, width = dimensions("pad", img)
    amounts = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(amounts) not in (1, 2, 4):
        raise ArgumentError(f"pad: padding is {padding!r}. Give one, two or four numbers.")
    if padding_mode not in _PADDING_MODES:
        raise ArgumentError(f"pad: padding_mode is {padding_mode!r}. Use one of {_PADDING_MODES}.")
    left, top, right, bottom = map(int, amounts * (4 // len(amounts)))
    if padding_mode != "constant":
        rows = _padded_indices(height, top, bottom, padding_mode)
        columns = _padded_indices(width, left, right, padding_mode)
        if isinstance(img, Tensor):
            return img[..., tensor(rows)[:, None], tensor(columns)]
        # Resizing gives an image with the same mode and palette, whose pixels are then replaced.
        result = img.resize((len(columns), len(rows)), 0)
        result.frombytes(pillow().fromarray(np.asarray(img)[rows][:, columns]).tobytes())
        return result
    if not isinstance(img, Tensor):
        result = img.crop((-left, -top, width + right, height + bottom))
        result.paste(pillow_color("pad", fill, img), (0, 0, *result.size))
        result.paste(img, (left, top))
        return result
    values = fill_values("pad", fill, channels)
    sides = (left, right, top, bottom)
    if len(set(values)) == 1:
        return F.pad(img, sides, value=values[0])
    planes = zip(img.unbind(-3), values, strict=True)
    return ops.stack([F.pad(plane, sides, value=value) for plane, value in planes], -3)


def _padded_indices(size: int, before: int, after: int, mode: Any) -> Array:
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)


def crop(img: Image, top: int, left: int, height: int, width: int) -> Image:
    """Cut out a box. Any part of it outside the image is black."""
    _, image_height, image_width = dimensions("crop", img)
    bottom, right = top + height, left + width
    if not isinstance(img, Tensor):
        return img.crop((left, top, right, bottom))
    margin = max(-top, -left, bottom - image_height, right - image_width, 0)
    padded = pad(img, margin) if margin else img
    return padded[..., top + margin : bottom + margin, left + margin : right + margin]


def center_crop(img: Image, output_size: SizeLike) -> Image:
    """Cut out the centre. An image that is too small is padded with black."""
    _, image_height, image_width = dimensions("center_crop", img)
    height, width = map(int, as_pair("center_crop", "size", output_size))
    top, left = (
        round(excess / 2) if excess >= 0 else -(-excess // 2)
        for excess in (image_height - height, image_width - width)
    )
    return crop(img, top, left, height, width)


def resized_crop(
    img: Image,
    top: int,
    left: int,
    height: int,
    width: int,
    size: SizeLike,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Image:
    """Cut out a box, and resize it to `size`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Image) -> Image:
    """Mirror an image from left to right."""
    dimensions("hflip", img)
    return img.flip(-1) if isinstance(img, Tensor) else img.transpose(pillow().FLIP_LEFT_RIGHT)


def vflip(img: Image) -> Image:
    """Mirror an image from top to bottom."""
    dimensions("vflip", img)
    return img.flip(-2) if isinstance(img, Tensor) else img.transpose(pillow().FLIP_TOP_BOTTOM)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Set the box of height `h` and width `w` at row `i` and column `j` to `v`."""
    check_tensor("erase", img)
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result


def rotate(
    img: Image,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Image:
    """Rotate anticlockwise by `angle` degrees. With `expand`, the result holds the whole image."""
    _, height, width = dimensions("rotate", img)
    mode = as_interpolation("rotate", interpolation)
    if not isinstance(img, Tensor):
        color = pillow_color("rotate", fill, img)
        return img.rotate(angle, pillow_filter(mode), expand, center, fillcolor=color)
    matrix = _inverse_affine(center or (width / 2, height / 2), -angle, (0, 0), 1, (0, 0))
    size = np.array([width, height])
    if expand:
        corners = np.array([[0, 0, width, width], [0, height, 0, height], [1, 1, 1, 1]])
        # Rounding keeps the error of a right angle's cosine from adding a row.
        moved = (matrix @ corners).round(4)
        expanded = (np.ceil(moved.max(1)) - np.floor(moved.min(1))).astype(int)
        matrix[:, 2] -= matrix[:, :2] @ (expanded - size) / 2
        size = expanded
    return _warp("rotate", img, matrix, size[1], size[0], mode, fill)


def affine(
    img: Image,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Image:
    """Shear, scale and rotate clockwise about `center`, and then translate. Angles are degrees."""
    _, height, width = dimensions("affine", img)
    mode = as_interpolation("affine", interpolation)
    if scale <= 0:
        raise ArgumentError(f"affine: scale is {scale}. Use a positive number.")
    shears = as_pair("affine", "shear", shear) if isinstance(shear, Sequence) else (shear, 0)
    matrix = _inverse_affine(center or (width / 2, height / 2), angle, translate, scale, shears)
    if isinstance(img, Tensor):
        return _warp("affine", img, matrix, height, width, mode, fill)
    color = pillow_color("affine", fill, img)
    coefficients = matrix.ravel().tolist()
    return img.transform(
        img.size, pillow().AFFINE, coefficients, pillow_filter(mode), fillcolor=color
    )


def _inverse_affine(
    center: Sequence[float],
    angle: float,
    translate: Sequence[float],
    scale: float,
    shears: Sequence[float],
) -> Array:
    """The 2 by 3 matrix that takes a point (x, y, 1) of the result to its point in the image."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    slope_x, slope_y = (math.tan(math.radians(shear)) for shear in shears)
    unshear = np.array([[1, slope_x], [0, 1]]) @ np.array([[1, 0], [slope_y, 1]])
    linear = unshear @ np.array([[cos, sin], [-sin, cos]]) / scale
    return np.column_stack([linear, center - linear @ np.add(center, translate)])


def _warp(
    op: str, img: Tensor, matrix: Array, height: int, width: int, mode: str, fill: Fill
) -> Tensor:
    """Sample `img` where `matrix` takes the centre of each pixel of the result."""
    _check_tensor_mode(op, mode, "nearest", "bilinear")
    check_tensor(op, img)
    channels, image_height, image_width = img.shape[-3:]
    rows, columns = np.mgrid[:height, :width] + 0.5
    x, y = np.tensordot(matrix, np.stack([columns, rows, np.ones_like(rows)]), 1) - 0.5
    if mode == "nearest":
        taps = [(np.rint(x), np.rint(y), np.ones_like(x))]
    else:
        corners = [(np.floor(x) + i, np.floor(y) + j) for i in (0, 1) for j in (0, 1)]
        taps = [(i, j, (1 - abs(x - i)) * (1 - abs(y - j))) for i, j in corners]
    pixels = as_float(img).flatten(-2)
    result: Any = 0
    coverage = np.zeros_like(x)
    for column, row, weight in taps:
        is_inside = (column >= 0) & (column < image_width) & (row >= 0) & (row < image_height)
        index = np.where(is_inside, row * image_width + column, 0).astype(np.int64)
        coverage += weight * is_inside
        result = result + pixels[..., tensor(index)] * channel_values(weight * is_inside, pixels)
    if fill is not None:
        background = channel_values(fill_values(op, fill, channels), pixels)
        mask = channel_values(coverage, pixels)
        result = result * mask + background * (1 - mask)
    return rounded_to(result, img.dtype)
