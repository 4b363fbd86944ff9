"""Convolution and pooling whose padding may differ between the two ends of an axis."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from tenon import ops
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import Shape, expand_per_axis
from tenon.core.symbols import statically_equal, sym_max, sym_min
from tenon.core.tensor import Tensor
from tenon.dispatch.tape import needs_grad
from tenon.importers.lowering.shapes import align_to_axis, pad_constant
from tenon.importers.values import widen_half
from tenon.ops.convolution import _check_conv_shapes, _conv, _conv_transpose
from tenon.ops.creation import _arange
from tenon.ops.pooling import _avg_pool, _max_pool
from tenon.ops.views import _slice


class WindowAttributes(TypedDict, total=False):
    """The attributes of a sliding window. `pads` lists all leading amounts, then all trailing."""

    auto_pad: Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
    dilations: list[int]
    kernel_shape: list[int]
    pads: list[int]
    strides: list[int]


class WindowAxis(NamedTuple):
    """How a window slides along one spatial axis of `size` elements."""

    size: Any
    kernel: int
    stride: int
    dilation: int
    pad_before: Any
    pad_after: Any

    @property
    def span(self) -> int:
        """The length of the dilated kernel."""
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, ceil_mode: int = 0) -> Any:
        slack = self.size + self.pad_before + self.pad_after - self.span
        if ceil_mode:
            # The last window must start before the trailing padding.
            max_count = (self.size + self.pad_before - 1) // self.stride + 1
            count = sym_min((slack + self.stride - 1) // self.stride + 1, max_count)
        else:
            count = slack // self.stride + 1
        if count < 1:
            raise ShapeError(
                f"a window of {self.span} does not fit an axis of {self.size}. Give a larger input."
            )
        return count

    def with_total_padding(self, total: Any, auto_pad: str) -> WindowAxis:
        """Split padding between the ends. `SAME_UPPER` puts an odd element at the end."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(pad_before=before, pad_after=total - before)


def window_axes(
    sizes: Sequence[int], kernel: Sequence[int], window: WindowAttributes, max_rank: int = 3
) -> list[WindowAxis]:
    rank = len(sizes)
    if not 1 <= rank <= max_rank or len(kernel) != rank:
        raise ShapeError(
            f"expected a kernel and an image with the same 1 to {max_rank} spatial axes, got a "
            f"kernel of {kernel} and an image of {sizes}. Check the rank of the input."
        )
    auto_pad = window.get("auto_pad", "")
    pads = expand_per_axis(
        0 if auto_pad == "VALID" else window.get("pads", 0), 2 * rank, "pads", minimum=0
    )
    strides = expand_per_axis(window.get("strides", 1), rank, "strides")
    dilations = expand_per_axis(window.get("dilations", 1), rank, "dilations")
    kernel = expand_per_axis(kernel, rank, "the kernel")
    axes = list(map(WindowAxis, sizes, kernel, strides, dilations, pads[:rank], pads[rank:]))
    if not auto_pad.startswith("SAME"):
        return axes
    return [
        axis.with_total_padding(sym_max(axis.span - 1 - (axis.size - 1) % axis.stride, 0), auto_pad)
        for axis in axes
    ]


def _kernel_options(axes: Sequence[WindowAxis]) -> dict[str, Any]:
    """Tenon's kernels take the leading padding, and infer the trailing from the output size."""
    return {
        "stride": tuple(axis.stride for axis in axes),
        "padding": tuple(axis.pad_before for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
    }


def _apply_padding(
    x: Tensor, axes: Sequence[WindowAxis], value: float
) -> tuple[Tensor, list[WindowAxis]]:
    """Pad the image explicitly. The returned axes describe the padded image."""
    for dim, axis in enumerate(axes, 2):
        x = pad_constant(x, dim, axis.pad_before, axis.pad_after, value)
    return x, [
        axis._replace(size=size, pad_before=0, pad_after=0)
        for axis, size in zip(axes, x.shape[2:], strict=True)
    ]


def conv_geometry(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    group: int,
    window: WindowAttributes,
    pad_value: Tensor | None = None,
) -> tuple[Tensor, dict[str, Any]]:
    """The input and the attributes for a convolution kernel. `pad_value` is a zero point."""
    _check_conv_shapes(x.ndim - 2, x, weight, bias, group, transposed=False)
    axes = window_axes(x.shape[2:], weight.shape[2:], window)
    # The kernels accept only this much more trailing padding than leading padding.
    if any(isinstance(a.pad_after, int) and a.pad_after > a.pad_before + a.kernel for a in axes):
        # Integers wrap around, so the sum undoes the difference.
        x, axes = _apply_padding(x if pad_value is None else x - pad_value, axes, 0)
        x = x if pad_value is None else x + pad_value
    size = tuple(axis.output_size() for axis in axes)
    return x, {"size": size, **_kernel_options(axes), "groups": group}


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    x, geometry = conv_geometry(x, weight, bias, group, window)
    return _conv(x, weight, bias, **geometry, training=needs_grad([x, weight]))


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (0,),
    output_shape: Sequence[int] = (),
    **window: Unpack[WindowAttributes],
) -> Tensor:
    rank = x.ndim - 2
    _check_conv_shapes(rank, x, weight, bias, group, transposed=True)
    auto_pad = window.get("auto_pad", "")
    input_axes = window_axes(x.shape[2:], weight.shape[2:], window)
    extras = expand_per_axis(output_padding, rank, "output_padding", minimum=0)
    uncropped_sizes = tuple((axis.size - 1) * axis.stride + axis.span for axis in input_axes)
    # These describe the output, from which the padding is cropped.
    axes = []
    for index, (axis, uncropped) in enumerate(zip(input_axes, uncropped_sizes, strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[index - rank] if output_shape else axis.size * axis.stride
            axis = axis.with_total_padding(sym_max(uncropped + extras[index] - size, 0), auto_pad)
        else:
            size = uncropped + extras[index] - axis.pad_before - axis.pad_after
        axes.append(axis._replace(size=size, pad_after=uncropped - axis.pad_before - size))
    sizes = tuple(axis.size for axis in axes)
    if any(size < 1 for size in sizes):
        raise ShapeError(
            f"an input of shape {x.shape} would give an output of size {sizes}. Give a larger one."
        )
    options = {**_kernel_options(axes), "groups": group, "training": needs_grad([x, weight])}
    if all(-a.stride < a.pad_after <= a.pad_before + a.kernel for a in axes):
        return _conv_transpose(x, weight, bias, size=sizes, **options)
    y = _conv_transpose(x, weight, size=uncropped_sizes, **options | {"padding": (0,) * rank})
    for dim, axis in enumerate(axes, 2):
        y = pad_constant(y, dim, -axis.pad_before, -axis.pad_after)
    return y if bias is None else y + align_to_axis(bias, 1, y.ndim)


class PoolingWindow:
    """The windows of a pooling op over one input, and the poolings on them."""

    def __init__(self, x: Tensor, ceil_mode: int, window: WindowAttributes) -> None:
        if "kernel_shape" not in window:
            raise ArgumentError("the attribute kernel_shape is missing. Export the model again.")
        self._axes = window_axes(x.shape[2:], window["kernel_shape"], window)
        rounds_up = ceil_mode and not window.get("auto_pad", "").startswith("SAME")
        self._output_size: Shape = tuple(axis.output_size(rounds_up) for axis in self._axes)
        self._kernel = tuple(axis.kernel for axis in self._axes)
        self.kernel_volume = math.prod(self._kernel)
        self._is_dilated = any(axis.dilation > 1 for axis in self._axes)
        self._kernel_can_pad = not self._is_dilated and all(
            statically_equal(axis.pad_before, axis.pad_after)
            and isinstance(axis.pad_before, int)
            and 2 * axis.pad_before <= axis.kernel
            for axis in self._axes
        )
        # With this trailing padding, the last window ends exactly where the padded image does.
        self._fitted_axes = [
            a._replace(pad_after=(count - 1) * a.stride + a.span - a.size - a.pad_before)
            for a, count in zip(self._axes, self._output_size, strict=True)
        ]

    def _run(
        self, op: Any, x: Tensor, axes: Sequence[WindowAxis], include_pad: bool = False
    ) -> Tensor:
        options = {"kernel": self._kernel, **_kernel_options(axes)}
        result: Tensor = op(x, size=self._output_size, **options, count_include_pad=include_pad)
        return result

    def taps(self, x: Tensor, pad_value: float) -> Iterator[Tensor]:
        """For each position in the kernel, the elements that it meets in all windows."""
        padded, axes = _apply_padding(x, self._fitted_axes, pad_value)
        for position in itertools.product(*map(range, self._kernel)):
            tap = padded
            for index, axis in enumerate(axes):
                start = position[index] * axis.dilation
                tap = _slice(tap, 2 + index, start, self._output_size[index], axis.stride)
            yield tap

    def max(self, x: Tensor) -> Tensor:
        if self._kernel_can_pad:
            return self._run(_max_pool, x, self._axes)
        return self._run(_max_pool, *_apply_padding(x, self._fitted_axes, -math.inf))

    def zero_padded_mean(self, x: Tensor) -> Tensor:
        """Each window's sum, divided by the kernel's volume."""
        if self._is_dilated:
            return functools.reduce(ops.add, self.taps(x, 0)) / self.kernel_volume
        return self._run(_avg_pool, *_apply_padding(x, self._fitted_axes, 0))

    def average(self, x: Tensor, count_include_pad: bool) -> Tensor:
        if self._kernel_can_pad:
            return self._run(_avg_pool, x, self._axes, count_include_pad)
        means = self.zero_padded_mean(widen_half(x))
        # The number of elements that count in a window is a product of one factor for each axis.
        for dim, (axis, count) in enumerate(zip(self._axes, self._output_size, strict=True), 2):
            starts = _arange(count, 0, axis.stride).unsqueeze(1)
            positions = starts + _arange(axis.kernel, 0, axis.dilation)
            image_end = axis.pad_before + axis.size
            if count_include_pad:
                is_counted = positions < image_end + axis.pad_after
            else:
                is_counted = (positions >= axis.pad_before) & (positions < image_end)
            correction = axis.kernel / is_counted.sum(1).to(means.dtype)
            means = means * align_to_axis(correction, dim, x.ndim)
        return means.to(x.dtype)
