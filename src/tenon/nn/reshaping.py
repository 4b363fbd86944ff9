"""Layers that rearrange or resample their input, and have no weights."""

from collections.abc import Sequence
from typing import Any

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import takes_axis
from tenon.nn.layer import Layer, Sizes


class Identity(Layer):
    """Returns its input. It ignores its arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Layer):
    """Joins a range of axes: by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.flatten(input, self.start_dim, self.end_dim)


class Unflatten(Layer):
    """Splits the axis `dim` into several."""

    @takes_axis
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return ops.unflatten(input, self.dim, self.unflattened_size)


class PixelShuffle(Layer):
    """Trades channels for height and width."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = self._count("upscale_factor", upscale_factor, least=1)

    def forward(self, input: Tensor) -> Tensor:
        return ops.pixel_shuffle(input, self.upscale_factor)


class Upsample(Layer):
    """Resizes the spatial axes to `size`, or by `scale_factor`, as `interpolate` does."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        if (size is None) == (scale_factor is None):
            raise self._error("the new size must be given one way. Give size or scale_factor.")
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, input: Tensor) -> Tensor:
        return ops.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)
