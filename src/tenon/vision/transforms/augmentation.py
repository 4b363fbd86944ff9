"""The random transforms. They draw from Tenon's generator, so `manual_seed` repeats them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tenon import ops
from tenon.core.dtypes import float64
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.vision.transforms import functional as F
from tenon.vision.transforms.deterministic import Transform, as_callables
from tenon.vision.transforms.images import (
    Fill,
    Image,
    Interpolation,
    InterpolationMode,
    SizeLike,
    as_pair,
    channel_values,
    check_tensor,
    dimensions,
    fill_values,
)

Range: TypeAlias = Sequence[float]
# The top, left, height and width of a part of an image.
Box: TypeAlias = tuple[int, int, int, int]

_BOX_ATTEMPTS = 10


def _draw() -> float:
    return float(ops.rand((), dtype=float64).item())


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * _draw()


def _randint(count: int) -> int:
    return int(_draw() * count)


def _as_range(
    op: str, name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> tuple[float, float]:
    """Check a pair (low, high). One number `x` stands for (-x, x)."""
    pair = tuple(value) if hasattr(value, "__len__") else (-value, value)
    if len(pair) != 2 or not minimum <= pair[0] <= pair[1] <= maximum:
        raise ArgumentError(
            f"{op}: {name} is {value!r}. Give (low, high), with {minimum} <= low <= high <= "
            f"{maximum}."
        )
    return float(pair[0]), float(pair[1])


def _random_sides(area: int, scale: Range, ratio: Range) -> Iterator[tuple[int, int]]:
    """Candidates for a box's two sides, of which the first over the second is within `ratio`."""
    for _ in range(_BOX_ATTEMPTS):
        box_area = area * _uniform(*scale)
        aspect = math.exp(_uniform(*map(math.log, ratio)))
        yield round(math.sqrt(box_area * aspect)), round(math.sqrt(box_area / aspect))


def _random_box(image_height: int, image_width: int, height: int, width: int) -> Box:
    return _randint(image_height - height + 1), _randint(image_width - width + 1), height, width


class _RandomApplyTransform(Transform):
    """Changes an image with the probability `p`, and otherwise returns it as it is."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ArgumentError(f"{type(self).__name__}: p is {p}. Use a probability from 0 to 1.")
        self.p = p

    def forward(self, img: Image) -> Image:
        return self._change(img) if _draw() < self.p else img

    def _change(self, img: Image) -> Image:
        raise NotImplementedError


class RandomHorizontalFlip(_RandomApplyTransform):
    """Mirrors an image from left to right, with the probability `p`."""

    def _change(self, img: Image) -> Image:
        return F.hflip(img)


class RandomVerticalFlip(_RandomApplyTransform):
    """Mirrors an image from top to bottom, with the probability `p`."""

    def _change(self, img: Image) -> Image:
        return F.vflip(img)


class RandomGrayscale(_RandomApplyTransform):
    """Converts an image to greyscale with the probability `p`. It keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _change(self, img: Image) -> Image:
        return F.rgb_to_grayscale(img, F.get_dimensions(img)[0])


class RandomApply(_RandomApplyTransform):
    """Applies all of `transforms` with the probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__(p)
        self.transforms = as_callables("RandomApply", transforms)

    def _change(self, img: Image) -> Image:
        for transform in self.transforms:
            img = transform(img)
        return img


class RandomChoice(Transform):
    """Applies one of `transforms`. `p` holds their weights, which are equal by default."""

    def __init__(
        self, transforms: Sequence[Callable[[Any], Any]], p: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        self.transforms = as_callables("RandomChoice", transforms)
        self.p = [1.0] * len(transforms) if p is None else p
        if len(self.p) != len(transforms) or sum(self.p) <= 0 or min(self.p) < 0:
            raise ArgumentError(
                f"RandomChoice: p is {p} for {len(transforms)} transforms. Give each a weight of "
                "0 or more."
            )

    def forward(self, *args: Any) -> Any:
        totals = list(itertools.accumulate(self.p))
        return self.transforms[bisect.bisect(totals, _draw() * totals[-1])](*args)


class RandomErasing(_RandomApplyTransform):
    """Overwrites a random box of a tensor with `value`, or with normal noise if that is "random".

    `scale` bounds the box's share of the area, and `ratio` its height over its width.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Range = (0.02, 0.33),
        ratio: Range = (0.3, 3.3),
        value: Fill | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ArgumentError(f"RandomErasing: value is {value!r}. Use numbers or 'random'.")
        self.scale = _as_range("RandomErasing", "scale", scale, 0, 1)
        self.ratio = _as_range("RandomErasing", "ratio", ratio, 0)
        self.value = value
        self.inplace = inplace

    def _change(self, img: Tensor) -> Tensor:
        check_tensor("RandomErasing", img)
        channels, image_height, image_width = img.shape[-3:]
        for height, width in _random_sides(image_height * image_width, self.scale, self.ratio):
            if height < image_height and width < image_width:
                box = _random_box(image_height, image_width, height, width)
                if isinstance(self.value, str):
                    values: Any = ops.randn(channels, height, width)
                else:
                    values = fill_values("RandomErasing", self.value, channels)
                return F.erase(img, *box, channel_values(values, img), self.inplace)
        return img


class RandomCrop(Transform):
    """Cuts out a box of `size` at a random position, after any padding."""

    def __init__(
        self,
        size: SizeLike,
        padding: SizeLike | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = tuple(map(int, as_pair("RandomCrop", "size", size)))
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    @staticmethod
    def get_params(img: Image, output_size: Sequence[int]) -> Box:
        """Draw the top, left, height and width of a crop, to apply to an image and to its mask."""
        _, image_height, image_width = dimensions("RandomCrop", img)
        height, width = output_size
        if height > image_height or width > image_width:
            raise ShapeError(
                f"RandomCrop: the crop is {height} by {width}, and the image is only "
                f"{image_height} by {image_width}. Resize it first, or set pad_if_needed."
            )
        return _random_box(image_height, image_width, height, width)

    def forward(self, img: Image) -> Image:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            _, height, width = dimensions("RandomCrop", img)
            missing = max(self.size[1] - width, 0), max(self.size[0] - height, 0)
            img = F.pad(img, missing, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """Cuts out a random box, and resizes it to `size`.

    `scale` bounds the box's share of the area, and `ratio` its width over its height.
    """

    def __init__(
        self,
        size: SizeLike,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = tuple(map(int, as_pair("RandomResizedCrop", "size", size)))
        self.scale = _as_range("RandomResizedCrop", "scale", scale, 0)
        self.ratio = _as_range("RandomResizedCrop", "ratio", ratio, 0)
        self.interpolation = interpolation
        self.antialias = antialias

    @staticmethod
    def get_params(img: Image, scale: Range, ratio: Range) -> Box:
        """Draw the top, left, height and width of a crop, to apply to an image and to its mask."""
        _, image_height, image_width = dimensions("RandomResizedCrop", img)
        for width, height in _random_sides(image_height * image_width, scale, ratio):
            if 0 < height <= image_height and 0 < width <= image_width:
                return _random_box(image_height, image_width, height, width)
        # No candidate fits, so take the largest central box whose shape is allowed.
        height = min(image_height, round(image_width / min(ratio)))
        width = min(image_width, round(image_height * max(ratio)))
        return (image_height - height) // 2, (image_width - width) // 2, height, width

    def forward(self, img: Image) -> Image:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """Rotates by a random angle within `degrees`, which is (low, high) or the largest magnitude."""

    def __init__(
        self,
        degrees: float | Range,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees = _as_range("RandomRotation", "degrees", degrees)
        self.interpolation = interpolation
        self.expand = expand
        self.center = center
        self.fill = fill

    @staticmethod
    def get_params(degrees: Range) -> float:
        """Draw an angle, to apply to an image and to its mask."""
        return _uniform(*degrees)

    def forward(self, img: Image) -> Image:
        angle = self.get_params(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill or 0)


class RandomAffine(Transform):
    """Rotates, translates, scales and shears by random amounts.

    `translate` holds the largest shifts, as fractions of the width and the height. `shear` is a
    range of horizontal angles, which a range of vertical ones may follow.
    """

    def __init__(
        self,
        degrees: float | Range,
        translate: Sequence[float] | None = None,
        scale: Range | None = None,
        shear: float | Range | None = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and (
            len(translate) != 2 or not all(0 <= t <= 1 for t in translate)
        ):
            raise ArgumentError(
                f"RandomAffine: translate is {translate}. Give two fractions from 0 to 1."
            )
        self.degrees = _as_range("RandomAffine", "degrees", degrees)
        self.translate = translate
        self.scale = None if scale is None else _as_range("RandomAffine", "scale", scale, 0)
        if shear is not None and not (isinstance(shear, Sequence) and len(shear) == 4):
            shear = _as_range("RandomAffine", "shear", shear)
        self.shear = shear
        self.interpolation = interpolation
        self.fill = fill
        self.center = center

    def forward(self, img: Image) -> Image:
        _, height, width = dimensions("RandomAffine", img)
        angle = _uniform(*self.degrees)
        shift = [0, 0]
        if self.translate is not None:
            limits = self.translate[0] * width, self.translate[1] * height
            shift = [round(_uniform(-limit, limit)) for limit in limits]
        scale = _uniform(*self.scale) if self.scale else 1.0
        shear_x = _uniform(*self.shear[:2]) if self.shear else 0.0
        shear_y = _uniform(*self.shear[2:]) if self.shear and len(self.shear) == 4 else 0.0
        options = self.interpolation, self.fill or 0, self.center
        return F.affine(img, angle, shift, scale, (shear_x, shear_y), *options)


def _as_jitter(name: str, value: float | Range) -> tuple[float, float] | None:
    """The range of a factor, or None if the factor can only leave the image as it is."""
    neutral, minimum, maximum = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if not isinstance(value, Sequence):
        value = max(neutral - value, minimum), neutral + value
    bounds = _as_range("ColorJitter", f"the range of {name}", value, minimum, maximum)
    return None if bounds == (neutral, neutral) else bounds


class ColorJitter(Transform):
    """Changes the brightness, contrast, saturation and hue by random amounts, in a random order.

    Each argument is the range of the factor, or its largest distance from no change.
    """

    def __init__(
        self,
        brightness: float | Range = 0,
        contrast: float | Range = 0,
        saturation: float | Range = 0,
        hue: float | Range = 0,
    ) -> None:
        super().__init__()
        self.brightness = _as_jitter("brightness", brightness)
        self.contrast = _as_jitter("contrast", contrast)
        self.saturation = _as_jitter("saturation", saturation)
        self.hue = _as_jitter("hue", hue)

    def forward(self, img: Image) -> Image:
        adjustments: list[tuple[Callable[[Image, float], Image], Range | None]] = [
            (F.adjust_brightness, self.brightness),
            (F.adjust_contrast, self.contrast),
            (F.adjust_saturation, self.saturation),
            (F.adjust_hue, self.hue),
        ]
        steps = [(adjust, _uniform(*bounds)) for adjust, bounds in adjustments if bounds]
        for adjust, factor in sorted(steps, key=lambda _: _draw()):
            img = adjust(img, factor)
        return img


class GaussianBlur(Transform):
    """Blurs with a Gaussian whose deviation is `sigma`, or is drawn from that range."""

    def __init__(self, kernel_size: SizeLike, sigma: float | Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = as_pair("GaussianBlur", "kernel_size", kernel_size)
        self.sigma = _as_range("GaussianBlur", "sigma", as_pair("GaussianBlur", "sigma", sigma), 0)

    def forward(self, img: Image) -> Image:
        return F.gaussian_blur(img, self.kernel_size, _uniform(*self.sigma))
