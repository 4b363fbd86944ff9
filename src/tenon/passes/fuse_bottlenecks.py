"""Fuses a depthwise or grouped convolution with the ungrouped ones around it."""

from collections.abc import Callable
from functools import partial

from tenon.core.dtypes import float32
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.ops.creation import zeros
from tenon.passes.layers import epilogue_attributes, has_symmetric_padding
from tenon.passes.rewriter import Rewriter, rewrite

_CONVOLUTIONS = ("conv", "fused_conv")
# The numbers of channels in one group that the kernel supports.
_GROUP_WIDTHS = (1, 2, 4, 8, 16, 32, 64)
# The kernel sizes that it supports if a group is one channel. Wider groups need 3 x 3.
_DEPTHWISE_KERNELS = ([3, 3], [5, 5], [7, 7])
# With more channels, a first layer that is not pointwise is faster alone, by Winograd's method.
_MAX_STEM_CHANNELS = 4


def fuse_bottlenecks(graph: Graph) -> Graph:
    """Run a block of convolutions as one op, so that its intermediate values stay in cache.

    Before: an ungrouped convolution, one with narrow groups, and a pointwise convolution, as in
    MobileNet and ResNeXt. After: `bottleneck`. Where there are not all three, the first two or the
    last two are fused. The pass must not fire if an intermediate value has another use, as it does
    in training, if any layer but the last has a residual, or in any dtype but float32.
    """
    graph = rewrite(graph, partial(_fuse, [_is_first_layer, _has_narrow_groups, _is_pointwise]))
    graph = rewrite(graph, partial(_fuse, [_is_first_layer, _has_narrow_groups]))
    return rewrite(graph, partial(_fuse, [_has_narrow_groups, _is_pointwise]))


def _fuse(pattern: list[Callable[[Node], bool]], rewriter: Rewriter, last: Node) -> object:
    y = last.output
    if last.op.name not in _CONVOLUTIONS or y.dtype is not float32 or len(y.shape) != 4:
        return False
    layers = [last]
    while len(layers) < len(pattern):
        layer = rewriter.single_use_producer(layers[0].inputs[0], *_CONVOLUTIONS)
        if not layer or len(layer.inputs) > 3 or rewriter.is_constant(layer.output):
            return False
        layers.insert(0, layer)
    if not all(map(_is_static_and_undilated, layers)):
        return False
    matches = all(is_match(layer) for is_match, layer in zip(pattern, layers, strict=True))
    return matches and _emit(rewriter, layers, y)


def _emit(rewriter: Rewriter, layers: list[Node], y: Value) -> Value:
    inputs = [layers[0].inputs[0]]
    for index, layer in enumerate(layers):
        weight, *bias_and_residual = layer.inputs[1:]
        if not bias_and_residual:
            make_bias = partial(zeros, weight.shape[0], dtype=float32)
            bias_and_residual = [rewriter.emit_traced(f"{y.name}.bias_{index}", make_bias)]
        inputs += [weight, *bias_and_residual]
    first, second = (layer.attributes for layer in layers[:2])
    epilogues = [epilogue_attributes(layer) for layer in layers]
    return rewriter.emit(
        "bottleneck",
        inputs,
        y,
        size=y.shape[2:],
        stride=(*first["stride"], *second["stride"]),
        padding=(*first["padding"], *second["padding"]),
        activation=",".join(epilogue["activation"] for epilogue in epilogues),
        parameters=tuple(
            float(epilogue[name])
            for name in ("threshold", "scale", "shift")
            for epilogue in epilogues
        ),
    )


def _is_static_and_undilated(layer: Node) -> bool:
    weight_shape = layer.inputs[1].shape
    stride, padding, dilation = (layer.attributes[key] for key in ("stride", "padding", "dilation"))
    if is_symbolic([weight_shape, stride, padding, dilation]):
        return False
    return 0 not in weight_shape and tuple(dilation) == (1, 1)


def _is_first_layer(layer: Node) -> bool:
    _, channels, *kernel_size = layer.inputs[1].shape
    if channels > _MAX_STEM_CHANNELS and kernel_size != [1, 1]:
        return False
    return layer.attributes["groups"] == 1 and has_symmetric_padding(layer)


def _has_narrow_groups(layer: Node) -> bool:
    out_channels, group_width, *kernel_size = layer.inputs[1].shape
    groups = layer.attributes["groups"]
    return bool(
        groups > 1
        and out_channels == groups * group_width
        and group_width in _GROUP_WIDTHS
        and kernel_size in (_DEPTHWISE_KERNELS if group_width == 1 else [[3, 3]])
        and max(layer.attributes["stride"]) <= 2
    )


def _is_pointwise(layer: Node) -> bool:
    return (
        tuple(layer.inputs[1].shape[2:]) == (1, 1)
        and tuple(layer.attributes["stride"]) == (1, 1)
        and tuple(layer.attributes["padding"]) == (0, 0)
        and _is_first_layer(layer)
    )
