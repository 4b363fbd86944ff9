"""Convolution, pooling and resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from tenon import ops
from tenon.core.dtypes import int64
from tenon.core.tensor import Tensor
from tenon.importers.lowering import windows
from tenon.importers.lowering.resize import resize
from tenon.importers.lowering.windows import PoolingWindow, WindowAttributes
from tenon.importers.shape_tensors import make_shape_tensor
from tenon.paddle.op_table import Ints, Numbers, Sizes, operator

PaddingAlgorithm: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]


def with_channels_first(x: Tensor, data_format: str, run: Callable[[Tensor], Tensor]) -> Tensor:
    """Run a function of (batch, channels, ...) on a tensor whose channels may come last."""
    return run(x.movedim(-1, 1)).movedim(1, -1) if data_format.endswith("C") else run(x)


def _window(
    rank: int, strides: Sequence[int], paddings: Sequence[int], algorithm: PaddingAlgorithm
) -> WindowAttributes:
    """`paddings` has one amount for each axis, or two: before it and after it."""
    paddings = list(paddings if paddings and algorithm == "EXPLICIT" else [0] * rank)
    return {
        "strides": list(strides or [1] * rank),
        "pads": 2 * paddings if len(paddings) == rank else paddings[::2] + paddings[1::2],
        "auto_pad": "SAME_UPPER" if algorithm == "SAME" else "NOTSET",
    }


@operator("conv2d conv3d depthwise_conv2d: Input Filter -> Output")
def conv(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    window = _window(x.ndim - 2, strides, paddings, padding_algorithm)
    # Paddle drops the dilation when it pads to the same size.
    if dilations and padding_algorithm != "SAME":
        window["dilations"] = list(dilations)
    return with_channels_first(
        x, data_format, lambda image: windows.conv(image, weight, group=groups, **window)
    )


@operator(
    "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose: "
    "Input Filter output_size -> Output"
)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    output_size: Sizes = (),
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    window = _window(x.ndim - 2, strides, paddings, padding_algorithm)
    if dilations and padding_algorithm != "SAME":
        window["dilations"] = list(dilations)

    def run(image: Tensor) -> Tensor:
        # "SAME" gives the padding that a convolution of the input would have.
        axes = windows.window_axes(image.shape[2:], weight.shape[2:], window)
        window["auto_pad"] = "NOTSET"
        window["pads"] = [int(a.pad_before) for a in axes] + [int(a.pad_after) for a in axes]
        extras = [
            int(size - (a.size - 1) * a.stride - a.span + a.pad_before + a.pad_after)
            for size, a in zip(output_size, axes, strict=False)
        ]
        return windows.conv_transpose(
            image, weight, group=groups, output_padding=extras or output_padding or (0,), **window
        )

    return with_channels_first(x, data_format, run)


@operator("pool2d pool3d: X ksize")
def pool(
    x: Tensor,
    kernel_size: Ints,
    *,
    pooling_type: Literal["max", "avg"],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    rank = x.ndim - 2

    def run(image: Tensor) -> Tensor:
        if global_pooling or adaptive:
            adaptive_pool = getattr(ops, f"adaptive_{pooling_type}_pool{rank}d")
            pooled: Tensor = adaptive_pool(image, 1 if global_pooling else kernel_size)
            return pooled
        window = _window(rank, strides, paddings, padding_algorithm)
        window["kernel_shape"] = list(kernel_size)
        for index, axis in enumerate(windows.window_axes(image.shape[2:], kernel_size, window)):
            # Paddle crops a window that is longer than its axis by less than a stride.
            padded_size = axis.size + axis.pad_before + axis.pad_after
            if padded_size < axis.kernel and padded_size + axis.stride > axis.kernel:
                window["kernel_shape"][index] = int(padded_size)
        pooling = PoolingWindow(image, ceil_mode, window)
        return (
            pooling.max(image) if pooling_type == "max" else pooling.average(image, not exclusive)
        )

    return with_channels_first(x, data_format, run)


@operator("max_pool2d_with_index max_pool3d_with_index; kernel_size=ksize")
def max_pool_with_index(
    x: Tensor,
    *,
    kernel_size: list[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Tensor:
    return pool(
        x,
        kernel_size,
        pooling_type="max",
        strides=strides,
        paddings=paddings,
        ceil_mode=ceil_mode,
        global_pooling=global_pooling,
        adaptive=adaptive,
    )


_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")
_INTERPOLATIONS = " ".join(f"{method}_interp" for method in _METHODS)
_INTERPOLATIONS_V2 = " ".join(f"{method}_interp_v2" for method in _METHODS)


@operator(
    f"{_INTERPOLATIONS} = {_INTERPOLATIONS} {_INTERPOLATIONS_V2}: "
    "X OutSize SizeTensor Scale; data_format=data_layout"
)
def interpolate(
    x: Tensor,
    out_size: Sizes = (),
    size_tensor: Sizes = (),
    scale_tensor: Numbers | None = None,
    *,
    interp_method: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"],
    scale: Any = (),
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    rank = x.ndim - 2
    is_nearest, is_cubic = interp_method == "nearest", interp_method == "bicubic"
    transform: Any = "pytorch_half_pixel"
    if align_corners:
        transform = "align_corners"
    elif is_nearest or (align_mode == 1 and not is_cubic):
        transform = "asymmetric"

    def run(image: Tensor) -> Tensor:
        sizes, scales = size_tensor or out_size, None
        factors = scale_tensor or scale
        if not sizes and isinstance(factors, float) and factors > 0:
            # The first version of the op has one scale, and uses it only to find the sizes.
            numerator, denominator = factors.as_integer_ratio()
            sizes = [size * numerator // denominator for size in image.shape[2:]]
        elif not sizes and isinstance(factors, list) and factors:
            factors = factors * rank if len(factors) == 1 else factors
            is_from_data = isinstance(factors[0], Tensor)
            scales = ops.stack(factors) if is_from_data else factors
        elif not sizes:
            sizes = [out_d, out_h, out_w][-rank:]
        return resize(
            image,
            scales=scales,
            sizes=make_shape_tensor(sizes, (rank,), int64) if sizes else None,
            axes=list(range(2, image.ndim)),
            mode="nearest" if is_nearest else "cubic" if is_cubic else "linear",
            coordinate_transformation_mode=transform,
            nearest_mode="round_prefer_ceil" if align_corners else "floor",
        )

    return with_channels_first(x, data_format, run)


@operator("grid_sample = grid_sampler: X Grid -> Output")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    return ops.grid_sample(x, grid, mode, padding_mode, align_corners)
