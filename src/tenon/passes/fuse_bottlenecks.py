from tenon.core.dtypes import float32
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, is_symbolic
from tenon.ops.creation import zeros
from tenon.passes.rewriter import Rewriter, rewrite

_CONVOLUTIONS = ("conv", "fused_conv")
_GROUP_WIDTHS = (1, 2, 4, 8, 16, 32, 64)


def fuse_bottlenecks(graph: Graph) -> Graph:
    """Run the three convolutions of a MobileNet or ResNeXt block together, while they are in cache.

    Before: a convolution of one group, a 3 x 3 one of narrow groups, and a pointwise one. After:
    `bottleneck`. It must not fire if a value on the way has another use, as it has in training, if
    one of the first two layers has a residual, or in another dtype than float32.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, last: Node) -> object:
    y = last.output
    if last.op.name not in _CONVOLUTIONS or y.dtype is not float32 or len(y.shape) != 4:
        return False
    grouped = rewriter.absorbable(last.inputs[0], *_CONVOLUTIONS)
    first = grouped and rewriter.absorbable(grouped.inputs[0], *_CONVOLUTIONS)
    if not first or not grouped or rewriter.is_constant(first.output):
        return False
    layers = first, grouped, last
    if not all(map(_is_plain, layers)) or len(first.inputs) > 3 or len(grouped.inputs) > 3:
        return False
    if not (_is_dense(first) and _has_narrow_groups(grouped) and _is_pointwise(last)):
        return False
    inputs = [first.inputs[0]]
    for place, layer in enumerate(layers):
        weight, *others = layer.inputs[1:]
        bias = lambda size=weight.shape[0]: zeros(size, dtype=float32)  # noqa: E731
        inputs += [weight, *(others or [rewriter.derive(f"{y.name}.bias_{place}", bias)])]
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


def _is_plain(layer: Node) -> bool:
    weight, window = layer.inputs[1].shape, layer.attributes
    if is_symbolic([weight, window["stride"], window["padding"], window["dilation"]]):
        return False
    return 0 not in weight and tuple(window["dilation"]) == (1, 1)


def _is_dense(layer: Node) -> bool:
    """Whether it has one group, and as much padding after the image as before."""
    (x, weight, *_), window = layer.inputs, layer.attributes
    axes = zip(x.shape[2:], window["padding"], weight.shape[2:], window["stride"], strict=True)
    size = [(n + 2 * padding - taps) // stride + 1 for n, padding, taps, stride in axes]
    return window["groups"] == 1 and same(tuple(size), layer.output.shape[2:])


def _has_narrow_groups(layer: Node) -> bool:
    (filters, width, *taps), groups = layer.inputs[1].shape, layer.attributes["groups"]
    is_square = groups > 1 and filters == groups * width and width in _GROUP_WIDTHS
    return is_square and taps == [3, 3] and max(layer.attributes["stride"]) <= 2


def _is_pointwise(layer: Node) -> bool:
    window = *layer.inputs[1].shape[2:], *layer.attributes["stride"], *layer.attributes["padding"]
    return window == (1, 1, 1, 1, 0, 0) and _is_dense(layer)
