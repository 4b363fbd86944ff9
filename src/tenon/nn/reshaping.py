"""Modules without weights that reshape, rearrange or resample their input."""

from collections.abc import Sequence
from typing import Any

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import accepts_numpy_keywords
from tenon.nn.builtin_module import BuiltinModule, SpatialSize


class Identity(BuiltinModule):
    """Returns its input. The constructor ignores its arguments, so it can replace any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(BuiltinModule):
    """Flattens the dimensions from `start_dim` to `end_dim`, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.flatten(input, self.start_dim, self.end_dim)


class Unflatten(BuiltinModule):
    """Splits the dimension `dim` into several, whose sizes are `unflattened_size`."""

    @accepts_numpy_keywords
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return ops.unflatten(input, self.dim, self.unflattened_size)


class PixelShuffle(BuiltinModule):
    """Rearranges (..., C * r * r, H, W) to (..., C, H * r, W * r), where r is `upscale_factor`."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = self._check_count("upscale_factor", upscale_factor, minimum=1)

    def forward(self, input: Tensor) -> Tensor:
        return ops.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(BuiltinModule):
    """Rearranges (..., C, H * r, W * r) to (..., C * r * r, H, W), for `r = downscale_factor`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = self._check_count("downscale_factor", downscale_factor, minimum=1)

    def forward(self, input: Tensor) -> Tensor:
        return ops.pixel_unshuffle(input, self.downscale_factor)


class Unfold(BuiltinModule):
    """Cuts (N, C, H, W) images into sliding patches, as (N, C * kernel elements, patches)."""

    def __init__(
        self,
        kernel_size: SpatialSize,
        dilation: SpatialSize = 1,
        padding: SpatialSize = 0,
        stride: SpatialSize = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        return ops.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(BuiltinModule):
    """Sums patches, laid out as `Unfold` gives them, into images of `output_size`."""

    def __init__(
        self,
        output_size: SpatialSize,
        kernel_size: SpatialSize,
        dilation: SpatialSize = 1,
        padding: SpatialSize = 0,
        stride: SpatialSize = 1,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return ops.fold(input, self.output_size, *window)


class Upsample(BuiltinModule):
    """Resizes the spatial dimensions to `size` or by `scale_factor`, as `interpolate` does."""

    def __init__(
        self,
        size: SpatialSize | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if (size is None) == (scale_factor is None):
            raise self._argument_error(
                f"got size={size} and scale_factor={scale_factor}. "
                "Pass either size or scale_factor."
            )
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return ops.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )


class UpsamplingNearest2d(Upsample):
    """Resizes images to `size` or by `scale_factor`, by taking the nearest pixels."""

    def __init__(
        self, size: SpatialSize | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Resizes images to `size` or by `scale_factor`, bilinearly and with aligned corners."""

    def __init__(
        self, size: SpatialSize | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
