"""Convolutions. Tenon states the size of the output, and ONNX the padding at the end."""

from __future__ import annotations

from typing import Any

from tenon.core.shapes import Shape
from tenon.core.symbols import SymInt, statically_equal, sym_min
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node, is_symbolic
from tenon.onnx.exporter.translation import LAYER_DTYPES, Translator, decomposition, rule
from tenon.ops.convolution import _conv


def window_spans(kernel: Shape, dilation: Shape) -> list[Any]:
    return [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]


def find_end_padding(length: Any, count: Any, span: Any, stride: int, before: Any) -> int | None:
    """The padding after an axis that gives `count` windows for any value of the symbols, if any."""
    if is_symbolic([span, before]):
        return None

    def count_with(after: int) -> Any:
        return (length + before + after - span) // stride + 1

    if statically_equal(count, count_with(before)):
        return int(before)
    if not is_symbolic([length, count]):
        after = max((count - 1) * stride + span - length - before, 0)
        return int(after) if count_with(after) == count else None
    # With `ceil_mode`, pooling also drops a last window that would start in the padding.
    for after in (before + stride - 1, *range(min(before + span + stride, 1024))):
        if statically_equal(count, count_with(after)):
            return int(after)
        if statically_equal(count, sym_min(count_with(after), count_with(span - 1))):
            return int(min(after, span - 1))
    return None


def _onnx_attributes(node: Node) -> dict[str, Any]:
    window, kernel = node.attributes, node.inputs[1].shape[2:]
    return {
        "strides": window["stride"],
        "dilations": window["dilation"],
        "group": int(window["groups"]),
        **({} if is_symbolic(kernel) else {"kernel_shape": kernel}),
    }


def _axes(node: Node) -> list[tuple[Any, ...]]:
    """For each spatial axis: the input size, the output size, the span, the stride, the padding."""
    x, weight, window = node.inputs[0], node.inputs[1], node.attributes
    spans = window_spans(weight.shape[2:], window["dilation"])
    sizes = x.shape[2:], node.output.shape[2:]
    return list(zip(*sizes, spans, window["stride"], window["padding"], strict=True))


def conv_attributes(node: Node) -> dict[str, Any] | None:
    """The attributes of ONNX's `Conv`, or None if the padding depends on the input's size."""
    after = [find_end_padding(*axis) for axis in _axes(node)]
    if None in after:
        return None
    return {"pads": [*node.attributes["padding"], *after], **_onnx_attributes(node)}


@rule("conv", widen=LAYER_DTYPES)
def _convolution(graph: Translator, node: Node, x: str, *parameters: str) -> str:
    if attributes := conv_attributes(node):
        return graph.emit("Conv", x, *parameters, **attributes)
    axes, before = _axes(node), node.attributes["padding"]
    after = [(count - 1) * step + span - length - pad for length, count, span, step, pad in axes]
    padded = graph.emit("Pad", x, pads=(0, 0, *before, 0, 0, *after))
    return graph.emit("Conv", padded, *parameters, **_onnx_attributes(node))


@rule("conv_transpose", widen=LAYER_DTYPES)
def _transposed_convolution(graph: Translator, node: Node, x: str, weight: str, *bias: str) -> str:
    before, strides = node.attributes["padding"], node.attributes["stride"]
    # How much is cropped from the end of each axis. A negative amount extends it.
    crops = [(n - 1) * step + span - pad - size for n, size, span, step, pad in _axes(node)]
    attributes = _onnx_attributes(node)
    if all(
        not isinstance(crop + pad, SymInt) and not isinstance(pad, SymInt) and crop > -step
        for crop, pad, step in zip(crops, before, strides, strict=True)
    ):
        after = [max(crop, 0) for crop in crops]
        attributes |= {"pads": [*before, *after], "output_padding": [max(-n, 0) for n in crops]}
        return graph.emit("ConvTranspose", x, weight, *bias, **attributes)
    full = graph.emit("ConvTranspose", x, weight, **attributes)
    result = graph.emit("Pad", full, pads=tuple(-n for n in (0, 0, *before, 0, 0, *crops)))
    if not bias:
        return result
    return graph.emit("Add", result, graph.emit("Reshape", bias[0], (-1, *[1] * len(crops))))


@decomposition("conv_weight_gradient")
def _weight_gradient(
    x: Tensor, y: Tensor, *, stride: Shape, dilation: Shape, groups: int, **window: Any
) -> Tensor:
    """Convolve the input with the output's gradient, with the batch in the role of the channels."""
    images = x.unflatten(1, (groups, x.shape[1] // groups)).transpose(0, 2).flatten(1, 2)
    window |= {"stride": dilation, "dilation": stride, "groups": groups}
    return _conv(images, y.transpose(0, 1), **window).transpose(0, 1)
