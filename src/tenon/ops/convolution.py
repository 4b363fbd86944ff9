"""Convolution, and its two adjoints. The three are each other's gradients.

Each takes the spatial `size` of its result, and `padding` before each axis. What is needed after an
axis follows from those. `training` rules out kernels that trade accuracy for speed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout, dense
from tenon.core.shapes import Shape, per_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.op import Options, composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.primitive import PrimitiveOptions, primitive
from tenon.dispatch.samples import Sample, data
from tenon.dispatch.tape import is_recording
from tenon.ops.rules import channels_last, largest_product, named_for_rank, with_memory_format_of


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


class _Slide:
    """For the references: a padded image, and the part of it that each tap of a kernel meets."""

    def __init__(self, shape: Shape, kernel: Shape, steps: Shape, window: dict[str, Any]) -> None:
        self.kernel, self.groups = kernel, window["groups"]
        self.axes = list(zip(steps, window["stride"], window["dilation"], strict=True))
        spans = list(zip(window["padding"], shape[2:], strict=True))
        reach = [
            (n - 1) * s + (k - 1) * d + 1 for k, (n, s, d) in zip(kernel, self.axes, strict=True)
        ]
        inside: Any = (..., *(slice(before, before + n) for before, n in spans))
        self.padded: Array = np.zeros((*shape[:2], *map(max, reach, map(sum, spans))))
        self.image = self.padded[inside]

    def taps(self) -> Iterator[tuple[tuple[Any, ...], Array]]:
        for tap in np.ndindex(self.kernel):
            parts = zip(tap, self.axes, strict=True)
            met = (slice(k * d, k * d + (n - 1) * s + 1, s) for k, (n, s, d) in parts)
            yield (..., *tap), self.padded[(..., *met)]

    def grouped(self, x: Array) -> Array:
        """Images as (images, groups, channels of a group, pixels)."""
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, np.prod(x.shape[2:]))

    def matrices(self, weight: Array) -> Array:
        """One tap of a weight as (groups, outputs of a group, inputs of a group)."""
        return weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1])


def _with_bias(result: Array, bias: Array | None) -> Array:
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


def _conv_rule(x: Layout, weight: Layout, *_: Layout, size: Shape, **__: Any) -> Layout:
    result = channels_last(x.dtype, (x.shape[0], weight.shape[0], *size))
    return with_memory_format_of(result, x, weight)


@primitive(_conv_rule, on_empty="bias", label="conv{}d", **_CONVOLUTION)
def _conv(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    slide = _Slide(x.shape, weight.shape[2:], size, window)
    slide.image[...] = x
    total = sum(slide.matrices(weight[tap]) @ slide.grouped(met) for tap, met in slide.taps())
    return _with_bias(np.reshape(total, (len(x), len(weight), *size)), bias)


def _transpose_rule(x: Layout, weight: Layout, *_: Layout, size: Shape, **window: Any) -> Layout:
    result = channels_last(x.dtype, (x.shape[0], weight.shape[1] * window["groups"], *size))
    return with_memory_format_of(result, x, weight)


@primitive(_transpose_rule, on_empty="bias", label="conv_transpose{}d", **_CONVOLUTION)
def _conv_transpose(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    shape = (len(x), weight.shape[1] * window["groups"], *size)
    slide = _Slide(shape, weight.shape[2:], x.shape[2:], window)
    for tap, met in slide.taps():
        met += (slide.matrices(weight[tap]).mT @ slide.grouped(x)).reshape(met.shape)
    return _with_bias(slide.image, bias)


def _weight_rule(x: Layout, grad: Layout, size: Shape, groups: int, **_: Any) -> Layout:
    return dense(x.dtype, (grad.shape[1], x.shape[1] // groups, *size))


@primitive(_weight_rule, on_empty="zeros", label="conv{}d_weight_gradient", **_CONVOLUTION)
def _conv_weight_gradient(x: Array, y: Array, *, size: Shape, **window: Any) -> Array:
    slide = _Slide(x.shape, size, y.shape[2:], window)
    slide.image[...] = x
    result = np.zeros((y.shape[1], x.shape[1] // window["groups"], *size))
    for tap, met in slide.taps():
        result[tap] = (slide.grouped(y) @ slide.grouped(met).mT).sum(0).reshape(result.shape[:2])
    return result


def _toward(call: Call, operand: int) -> dict[str, Any]:
    """The attributes of the adjoint that gives the gradient of one operand of `call`."""
    return call.attributes | {"size": tuple(call.inputs[operand].shape[2:])}


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum([0, *range(2, grad.ndim)])


_conv.gradient(
    lambda grad, weight, call: _conv_transpose(grad, weight, **_toward(call, 0)),
    lambda grad, x, call: _conv_weight_gradient(x, grad, **_toward(call, 1)),
    _bias_gradient,
)
_conv_transpose.gradient(
    lambda grad, weight, call: _conv(grad, weight, **_toward(call, 0)),
    lambda grad, x, call: _conv_weight_gradient(grad, x, **_toward(call, 1)),
    _bias_gradient,
)
_conv_weight_gradient.gradient(
    lambda grad, y, call: _conv_transpose(y, grad, **_toward(call, 0)),
    lambda grad, x, call: _conv(x, grad, **_toward(call, 1)),
)


def _check(
    rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    if x.ndim != rank + 2 or weight.ndim != rank + 2 or 0 in x.shape[2:] + weight.shape[2:]:
        raise ShapeError(
            f"got an input of shape {x.shape} and a weight of shape {weight.shape}. "
            f"Give each {rank + 2} axes, the last {rank} of them not empty."
        )
    if groups < 1 or len(weight) % groups:
        raise ArgumentError(
            f"groups is {groups}. Use a divisor of the weight's size {len(weight)}."
        )
    outputs, inputs = (len(weight), weight.shape[1] * groups)[:: -1 if transposed else 1]
    if x.shape[1] != inputs:
        raise ShapeError(
            f"the input of shape {x.shape} has {x.shape[1]} channels, but a weight of shape "
            f"{weight.shape} with groups={groups} takes {inputs}. Put the channels on axis 1."
        )
    if bias is not None and bias.shape != (outputs,):
        raise ShapeError(f"the bias has shape {bias.shape}. Give it shape ({outputs},).")


def _paddings(padding: Any, spans: list[int], stride: Shape) -> tuple[Shape, Shape]:
    """The padding before each axis, and the total."""
    if not isinstance(padding, str):
        before = per_axis(padding, len(spans), "padding", least=0)
        return before, tuple(2 * n for n in before)
    if padding not in ("valid", "same") or (padding == "same" and set(stride) != {1}):
        raise ArgumentError(f"padding is {padding!r}. Use numbers, 'valid', or 'same' at stride 1.")
    total = tuple(span - 1 if padding == "same" else 0 for span in spans)
    return tuple(n // 2 for n in total), total


def _spans(weight: Tensor, dilation: Shape) -> list[int]:
    return [(taps - 1) * step + 1 for taps, step in zip(weight.shape[2:], dilation, strict=True)]


def _checked_size(size: list[int], x: Tensor, weight: Tensor) -> Shape:
    if any(n < 1 for n in size):
        raise ShapeError(
            f"an input of shape {x.shape} and a kernel of size {weight.shape[2:]} leave no output. "
            "Change the padding, or give a larger input."
        )
    return tuple(size)


def _options(*samples: Sample) -> Options:
    return {"home": "functional", "dtypes": FLOATS, "autocast": "half", "samples": samples}


def _declare_convolution(rank: int) -> None:
    image, kernel, ones = (5, 7, 9)[-rank:], (2, 3, 3)[-rank:], (1,) * rank

    @composite(
        **_options(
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
        """Cross-correlate `x` with `weight`. The result has its channels last in memory."""
        if x.ndim == rank + 1:
            return conv(x.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
        _check(rank, x, weight, bias, groups, transposed=False)
        stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        spans = _spans(weight, dilation)
        before, total = _paddings(padding, spans, stride)
        axes = zip(x.shape[2:], total, spans, stride, strict=True)
        size = _checked_size(
            [(n + pad - span) // step + 1 for n, pad, span, step in axes], x, weight
        )
        return _conv(
            x,
            weight,
            bias,
            size=size,
            stride=stride,
            padding=before,
            dilation=dilation,
            groups=groups,
            training=is_recording([x, weight]),
        )

    @composite(
        **_options(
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
        """The adjoint of a convolution. `weight` is (inputs, outputs of a group, *kernel)."""
        if x.ndim == rank + 1:
            options = stride, padding, output_padding, groups, dilation
            return conv_transpose(x.unsqueeze(0), weight, bias, *options).squeeze(0)
        _check(rank, x, weight, bias, groups, transposed=True)
        stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        padding = per_axis(padding, rank, "padding", least=0)
        extra = per_axis(output_padding, rank, "output_padding", least=0)
        if any(n >= max(s, d) for n, s, d in zip(extra, stride, dilation, strict=True)):
            raise ArgumentError(f"output_padding is {extra}. Keep it below the stride or dilation.")
        axes = zip(x.shape[2:], stride, padding, _spans(weight, dilation), extra, strict=True)
        size = _checked_size(
            [(n - 1) * s - 2 * p + span + e for n, s, p, span, e in axes], x, weight
        )
        return _conv_transpose(
            x,
            weight,
            bias,
            size=size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
            training=is_recording([x, weight]),
        )


for _rank in (1, 2, 3):
    _declare_convolution(_rank)
