"""Fuses the three convolutions of a MobileNet or ResNeXt block."""

from functools import partial

from tenon.core.dtypes import float32
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, is_symbolic
from tenon.ops.creation import zeros
from tenon.passes.rewriter import Rewriter, rewrite

_CONVOLUTIONS = ("conv", "fused_conv")
# The numbers of channels in one group that the kernel supports.
_GROUP_WIDTHS = (1, 2, 4, 8, 16, 32, 64)


def fuse_bottlenecks(graph: Graph) -> Graph:
    """Run a bottleneck block as one op, so that its intermediate values stay in cache.

    Before: an ungrouped convolution, a 3 x 3 convolution with narrow groups, and a pointwise
    convolution. After: `bottleneck`. The pass must not fire if an intermediate value has another
    use, as it does in training, if one of the first two layers has a residual, if an epilogue is
    more than relu or relu6, or in any dtype but float32.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, last: Node) -> object:
    y = last.output
    if last.op.name not in _CONVOLUTIONS or y.dtype is not float32 or len(y.shape) != 4:
        return False
    grouped = rewriter.single_use_producer(last.inputs[0], *_CONVOLUTIONS)
    first = grouped and rewriter.single_use_producer(grouped.inputs[0], *_CONVOLUTIONS)
    if not first or not grouped or rewriter.is_constant(first.output):
        return False
    layers = first, grouped, last
    has_early_residual = len(first.inputs) > 3 or len(grouped.inputs) > 3
    if has_early_residual or not all(map(_is_static_and_undilated, layers)):
        return False
    if not all(map(_only_clamps, layers)):
        return False
    if not (_is_ungrouped(first) and _has_narrow_groups(grouped) and _is_pointwise(last)):
        return False
    inputs = [first.inputs[0]]
    for index, layer in enumerate(layers):
        weight, *bias_and_residual = layer.inputs[1:]
        if not bias_and_residual:
            make_bias = partial(zeros, weight.shape[0], dtype=float32)
            bias_and_residual = [rewriter.emit_traced(f"{y.name}.bias_{index}", make_bias)]
        inputs += [weight, *bias_and_residual]
    return rewriter.emit(
        "bottleneck",
        inputs,
        y,
        size=y.shape[2:],
        stride=(*first.attributes["stride"], *grouped.attributes["stride"]),
        padding=(*first.attributes["padding"], *grouped.attributes["padding"]),
        activation=",".join(layer.attributes.get("activation", "none") for layer in layers),
        parameters=tuple(float(layer.attributes.get("threshold", 0)) for layer in layers),
    )


def _only_clamps(layer: Node) -> bool:
    attributes = layer.attributes
    is_clamp = attributes.get("activation", "none") in ("none", "relu", "relu6")
    return is_clamp and (attributes.get("scale", 1), attributes.get("shift", 0)) == (1, 0)


def _is_static_and_undilated(layer: Node) -> bool:
    weight_shape = layer.inputs[1].shape
    stride, padding, dilation = (layer.attributes[key] for key in ("stride", "padding", "dilation"))
    if is_symbolic([weight_shape, stride, padding, dilation]):
        return False
    return 0 not in weight_shape and tuple(dilation) == (1, 1)


def _is_ungrouped(layer: Node) -> bool:
    """Whether a convolution has one group, and symmetric padding."""
    x, weight, *_ = layer.inputs
    attributes = layer.attributes
    axes = zip(
        x.shape[2:], attributes["padding"], weight.shape[2:], attributes["stride"], strict=True
    )
    symmetric_size = tuple(
        (size + 2 * padding - kernel) // stride + 1 for size, padding, kernel, stride in axes
    )
    return attributes["groups"] == 1 and statically_equal(symmetric_size, layer.output.shape[2:])


def _has_narrow_groups(layer: Node) -> bool:
    out_channels, group_width, *kernel_size = layer.inputs[1].shape
    groups = layer.attributes["groups"]
    return bool(
        groups > 1
        and out_channels == groups * group_width
        and group_width in _GROUP_WIDTHS
        and kernel_size == [3, 3]
        and max(layer.attributes["stride"]) <= 2
    )


def _is_pointwise(layer: Node) -> bool:
    return (
        tuple(layer.inputs[1].shape[2:]) == (1, 1)
        and tuple(layer.attributes["stride"]) == (1, 1)
        and tuple(layer.attributes["padding"]) == (0, 0)
        and _is_ungrouped(layer)
    )
