"""Convolution, transposed convolution, and the gradient of the weight.

The gradients of each of these three primitives are the other two. Each takes the spatial `size` of
its result, and the `padding` before each spatial dimension; the padding after it follows from
those. `training` rules out the kernels that trade accuracy for speed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape, expand_per_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import OpOptions, composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.primitive import PrimitiveOptions, primitive
from tenon.dispatch.samples import Sample, data
from tenon.dispatch.tape import needs_grad
from tenon.ops.layout_rules import (
    channels_last,
    largest_product,
    named_for_rank,
    with_memory_format_of,
)


class ConvWindow(TypedDict):
    """The attributes that every convolution takes as `**window`."""

    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    training: bool


_CONVOLUTION: PrimitiveOptions = {
    "dtypes": FLOATS,
    "terms": largest_product,
    "var_keywords": ConvWindow,
    "frozen_defaults": {"training": False},
}


class _PaddedImage:
    """A zero-padded image for the references, which convolve with one matmul per kernel tap.

    A tap is one spatial position of the kernel. `positions` is the number of positions that the
    kernel takes along each spatial dimension.
    """

    def __init__(
        self, shape: Shape, kernel: Shape, positions: Shape, window: dict[str, Any]
    ) -> None:
        self.kernel = kernel
        self.groups = window["groups"]
        self.axes = list(zip(positions, window["stride"], window["dilation"], strict=True))
        spans = [slice(pad, pad + n) for pad, n in zip(window["padding"], shape[2:], strict=True)]
        padded_size = [
            max(span.stop, (count - 1) * stride + (taps - 1) * dilation + 1)
            for span, taps, (count, stride, dilation) in zip(spans, kernel, self.axes, strict=True)
        ]
        self.padded: Array = np.zeros((*shape[:2], *padded_size))
        interior: Any = (..., *spans)
        self.unpadded = self.padded[interior]

    def taps(self) -> Iterator[tuple[tuple[Any, ...], Array]]:
        """Yield each tap's index in the weight, and a view of the pixels that it multiplies."""
        for tap in np.ndindex(self.kernel):
            pixels = (
                slice(index * dilation, index * dilation + (count - 1) * stride + 1, stride)
                for index, (count, stride, dilation) in zip(tap, self.axes, strict=True)
            )
            yield (..., *tap), self.padded[(..., *pixels)]

    def split_groups(self, x: Array) -> Array:
        """Reshape images to (batch, groups, channels per group, pixels)."""
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, np.prod(x.shape[2:]))

    def weight_matrices(self, weight: Array) -> Array:
        """Reshape one tap of a weight to (groups, outputs per group, inputs per group)."""
        return weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1])


def _add_bias(result: Array, bias: Array | None) -> Array:
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


def _conv_rule(x: Layout, weight: Layout, *_: Layout, size: Shape, **__: Any) -> Layout:
    result = channels_last(x.dtype, (x.shape[0], weight.shape[0], *size))
    return with_memory_format_of(result, x, weight)


@primitive(_conv_rule, **_CONVOLUTION | {"on_empty": "bias", "label": "conv{}d"})
def _conv(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    image = _PaddedImage(x.shape, weight.shape[2:], size, window)
    image.unpadded[...] = x
    total = sum(
        image.weight_matrices(weight[tap]) @ image.split_groups(pixels)
        for tap, pixels in image.taps()
    )
    return _add_bias(np.reshape(total, (len(x), len(weight), *size)), bias)


def _conv_transpose_rule(
    x: Layout, weight: Layout, *_: Layout, size: Shape, **window: Any
) -> Layout:
    result = channels_last(x.dtype, (x.shape[0], weight.shape[1] * window["groups"], *size))
    return with_memory_format_of(result, x, weight)


@primitive(
    _conv_transpose_rule, **_CONVOLUTION | {"on_empty": "bias", "label": "conv_transpose{}d"}
)
def _conv_transpose(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    shape = (len(x), weight.shape[1] * window["groups"], *size)
    image = _PaddedImage(shape, weight.shape[2:], x.shape[2:], window)
    for tap, pixels in image.taps():
        pixels += (image.weight_matrices(weight[tap]).mT @ image.split_groups(x)).reshape(
            pixels.shape
        )
    return _add_bias(image.unpadded, bias)


def _weight_gradient_rule(x: Layout, grad: Layout, size: Shape, groups: int, **_: Any) -> Layout:
    return dense_layout(x.dtype, (grad.shape[1], x.shape[1] // groups, *size))


@primitive(
    _weight_gradient_rule,
    **_CONVOLUTION | {"on_empty": "zeros", "label": "conv{}d_weight_gradient"},
)
def _conv_weight_gradient(x: Array, y: Array, *, size: Shape, **window: Any) -> Array:
    image = _PaddedImage(x.shape, size, y.shape[2:], window)
    image.unpadded[...] = x
    result = np.zeros((y.shape[1], x.shape[1] // window["groups"], *size))
    for tap, pixels in image.taps():
        per_image = image.split_groups(y) @ image.split_groups(pixels).mT
        result[tap] = per_image.sum(0).reshape(result.shape[:2])
    return result


def _adjoint_attributes(call: ResolvedCall, operand: int) -> dict[str, Any]:
    """Return the attributes of the convolution that computes the gradient of one operand."""
    return call.attributes | {"size": tuple(call.inputs[operand].shape[2:])}


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.ndim)])


_conv.gradient(
    lambda grad, weight, call: _conv_transpose(grad, weight, **_adjoint_attributes(call, 0)),
    lambda grad, x, call: _conv_weight_gradient(x, grad, **_adjoint_attributes(call, 1)),
    _bias_gradient,
)
_conv_transpose.gradient(
    lambda grad, weight, call: _conv(grad, weight, **_adjoint_attributes(call, 0)),
    lambda grad, x, call: _conv_weight_gradient(grad, x, **_adjoint_attributes(call, 1)),
    _bias_gradient,
)
_conv_weight_gradient.gradient(
    lambda grad, y, call: _conv_transpose(y, grad, **_adjoint_attributes(call, 0)),
    lambda grad, x, call: _conv(x, grad, **_adjoint_attributes(call, 1)),
)


def _check_conv_shapes(
    rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    """Validate the shapes and groups of a convolution with `rank` spatial dimensions."""
    if x.ndim != rank + 2 or weight.ndim != rank + 2 or 0 in x.shape[2:] + weight.shape[2:]:
        raise ShapeError(
            f"expected an input and a weight with {rank + 2} dimensions each, got shapes {x.shape} "
            f"and {weight.shape}. Pass (batch, channels, *spatial), with {rank} non-empty spatial "
            "dimensions in both."
        )
    if groups < 1 or len(weight) % groups:
        raise ArgumentError(
            f"groups is {groups}, but must be a positive divisor of {len(weight)}, the weight's "
            "first dimension. Change groups or the weight."
        )
    if transposed:
        in_channels, out_channels = len(weight), weight.shape[1] * groups
    else:
        in_channels, out_channels = weight.shape[1] * groups, len(weight)
    if x.shape[1] != in_channels:
        raise ShapeError(
            f"the input of shape {x.shape} has {x.shape[1]} channels, but a weight of shape "
            f"{weight.shape} with groups={groups} expects {in_channels}. Put the channels in "
            "dimension 1, or use a weight that matches them."
        )
    if bias is not None and bias.shape != (out_channels,):
        raise ShapeError(
            f"expected a bias of shape ({out_channels},), got {bias.shape}. Pass one element per "
            "output channel."
        )


def _resolve_padding(padding: Any, spans: list[int], stride: Shape) -> tuple[Shape, Shape]:
    """Return the padding before each spatial dimension, and the total padding of each."""
    if not isinstance(padding, str):
        before = expand_per_axis(padding, len(spans), "padding", minimum=0)
        return before, tuple(2 * n for n in before)
    if padding not in ("valid", "same") or (padding == "same" and set(stride) != {1}):
        raise ArgumentError(
            f"padding is {padding!r} with stride {stride}, which is not supported. Use integers, "
            "'valid', or 'same' with a stride of 1."
        )
    total = tuple(span - 1 if padding == "same" else 0 for span in spans)
    return tuple(n // 2 for n in total), total


def _dilated_kernel_size(weight: Tensor, dilation: Shape) -> list[int]:
    return [(taps - 1) * step + 1 for taps, step in zip(weight.shape[2:], dilation, strict=True)]


def _check_output_size(size: list[int], x: Tensor, weight: Tensor) -> Shape:
    if any(n < 1 for n in size):
        raise ShapeError(
            f"an input of shape {x.shape} and a kernel of size {weight.shape[2:]} leave no output: "
            f"its size would be {tuple(size)}. Change the padding, or pass a larger input."
        )
    return tuple(size)


def _conv_options(*samples: Sample) -> OpOptions:
    return {"home": "functional", "dtypes": FLOATS, "autocast": "half", "samples": samples}


def _declare_convolution(rank: int) -> None:
    image, kernel, ones = (5, 7, 9)[-rank:], (2, 3, 3)[-rank:], (1,) * rank

    @composite(
        **_conv_options(
            Sample(data(2, 3, *image), data(20, 3, *kernel), data(20), padding=1),
            Sample(data(2, 18, *image), data(35, 18, *kernel), data(35), 2, (0, 2, 1)[-rank:]),
            Sample(data(2, 40, *image), data(24, 40, *ones)),
            Sample(data(1, 16, *image), data(32, 4, *kernel), None, 1, 2, 2, 4),
            Sample(data(2, 19, *image), data(19, 1, *kernel), data(19), 2, 1, groups=19),
            Sample(data(2, 3, *image), data(3, 3, *[2] * rank), padding="same"),
            Sample(data(2, *image), data(6, 1, *kernel), groups=2),
            Sample(data(0, 2, *image), data(3, 2, *kernel), data(3)),
        )
    )
    @named_for_rank(rank)
    def conv(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        """Convolve `x` with `weight`. As in PyTorch, this is a cross-correlation.

        `x` is (batch, in_channels, *spatial), with or without the batch, and `weight` is
        (out_channels, in_channels / groups, *kernel). `padding` may also be "valid", or "same" with
        a stride of 1. The result is channels-last in memory.
        """
        if x.ndim == rank + 1:
            return conv(x.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
        _check_conv_shapes(rank, x, weight, bias, groups, transposed=False)
        stride, dilation = (
            expand_per_axis(stride, rank, "stride"),
            expand_per_axis(dilation, rank, "dilation"),
        )
        spans = _dilated_kernel_size(weight, dilation)
        before, total = _resolve_padding(padding, spans, stride)
        axes = zip(x.shape[2:], total, spans, stride, strict=True)
        sizes = [(n + pad - span) // step + 1 for n, pad, span, step in axes]
        size = _check_output_size(sizes, x, weight)
        return _conv(
            x,
            weight,
            bias,
            size=size,
            stride=stride,
            padding=before,
            dilation=dilation,
            groups=groups,
            training=needs_grad([x, weight]),
        )

    @composite(
        **_conv_options(
            Sample(data(2, 18, *image), data(18, 20, *kernel), data(20), 2, 1, 1),
            Sample(data(1, 16, *image), data(16, 3, *kernel), groups=4, dilation=2),
            Sample(data(9, *image), data(9, 1, *ones), data(9), 3, groups=9),
        )
    )
    @named_for_rank(rank)
    def conv_transpose(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        """Apply a transposed convolution, which is the adjoint of a convolution.

        `weight` is (in_channels, out_channels / groups, *kernel). `output_padding` enlarges the
        output at the end of each spatial dimension.
        """
        if x.ndim == rank + 1:
            options = stride, padding, output_padding, groups, dilation
            return conv_transpose(x.unsqueeze(0), weight, bias, *options).squeeze(0)
        _check_conv_shapes(rank, x, weight, bias, groups, transposed=True)
        stride, dilation = (
            expand_per_axis(stride, rank, "stride"),
            expand_per_axis(dilation, rank, "dilation"),
        )
        padding = expand_per_axis(padding, rank, "padding", minimum=0)
        extra = expand_per_axis(output_padding, rank, "output_padding", minimum=0)
        if any(n >= max(s, d) for n, s, d in zip(extra, stride, dilation, strict=True)):
            raise ArgumentError(
                f"output_padding is {extra}, but must be smaller than the stride {stride} or the "
                f"dilation {dilation}. Reduce it."
            )
        spans = _dilated_kernel_size(weight, dilation)
        axes = zip(x.shape[2:], stride, padding, spans, extra, strict=True)
        sizes = [(n - 1) * step - 2 * pad + span + added for n, step, pad, span, added in axes]
        size = _check_output_size(sizes, x, weight)
        return _conv_transpose(
            x,
            weight,
            bias,
            size=size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
            training=needs_grad([x, weight]),
        )


for _rank in (1, 2, 3):
    _declare_convolution(_rank)
