import dataclasses
import math
from typing import Any

from tenon.core.symbols import same
from tenon.dispatch.op import TABLE
from tenon.dispatch.primitive import Primitive
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.ops.creation import zeros
from tenon.passes.rewriter import Rewriter, rewrite

# The op that adds an epilogue to a layer, by the layer's name. A fused op is its own entry.
_FUSED_OPS: dict[str, Primitive[Any]] = {
    layer.name: op
    for op in TABLE.values()
    if isinstance(op, Primitive) and op.epilogue_of
    for layer in (op, op.epilogue_of)
}


def fuse_epilogues(graph: Graph) -> Graph:
    """Let a convolution or a product add its bias and a residual, and apply an activation.

    Before: `relu(conv(x, w) + r)`. After: `fused_conv(x, w, 0, r, activation="relu")`. Both take
    relu and relu6, and a product also tanh and GELU. A product with a constant matrix becomes
    `linear`, whose weights are packed. It must not fire if a value on the way has another use, or
    if the sum broadcasts other than a bias does or has an `alpha`.
    """
    return rewrite(graph, _rule)


def _rule(rewriter: Rewriter, node: Node) -> object:
    name, y = node.op.name, node.output
    if not y.dtype.is_floating_point:
        return False
    if name == "matmul" and rewriter.is_constant(node.inputs[1]):
        return _as_linear(rewriter, node)
    is_unary = node.op.is_pointwise and len(node.inputs) == 1
    if is_unary and (layer := _open_layer(rewriter, node.inputs[0])):
        activation = "gelu_tanh" if node.attributes.get("approximate") == "tanh" else name
        if activation not in _FUSED_OPS[layer.op.name].choices["activation"]:
            return False
        threshold = float(node.attributes.get("threshold", 0))
        return _emit(rewriter, layer, layer.inputs, y, activation=activation, threshold=threshold)
    if name == "add" and node.attributes["alpha"] == 1:
        return any(_add(rewriter, a, b, y) for a, b in (node.inputs, node.inputs[::-1]))
    return False


def _as_linear(rewriter: Rewriter, product: Node) -> object:
    (x, matrix), y = product.inputs, product.output
    if math.prod(matrix.shape[:-2]) != 1:
        return False
    weight = rewriter.derive(f"{y.name}.weight", lambda b: b.reshape(b.shape[-2:]).T, matrix)
    if len(y.shape) == 2:
        return rewriter.emit("linear", [x, weight], y)

    def rows(value: Value, role: str) -> Value:
        shape = math.prod(value.shape[:-1]), value.shape[-1]
        return Value(f"{y.name}.{role}", y.dtype, shape, (0, 1))

    flat = rows(x, "inputs")
    rewriter.emit("reshape", [x], flat, shape=flat.shape)
    result = rewriter.emit("linear", [flat, weight], rows(y, "rows"))
    return rewriter.emit("reshape", [result], y, shape=y.shape)


def _open_layer(rewriter: Rewriter, value: Value) -> Node | None:
    """The layer that makes `value`, or its rows, if that has no activation yet."""
    layer = rewriter.absorbable(value, *_FUSED_OPS)
    if reshape := rewriter.absorbable(value, "reshape"):
        layer = rewriter.absorbable(reshape.inputs[0], "linear", "fused_linear")
        layer = layer if layer and same(layer.output.shape[-1:], value.shape[-1:]) else None
    if not layer or layer.attributes.get("activation", "none") != "none":
        return None
    return None if is_symbolic(layer.inputs[1].shape) or rewriter.is_constant(value) else layer


def _add(rewriter: Rewriter, x: Value, other: Value, y: Value) -> object:
    layer = _open_layer(rewriter, x)
    if (
        not layer
        or len(layer.inputs) > 3
        or other.dtype is not y.dtype
        or not same(x.shape, y.shape)
    ):
        return False
    channels = layer.inputs[1].shape[0]
    vector = (channels, *[1] * (len(layer.output.shape) - 2))
    vector = (*[1] * (len(other.shape) - len(vector)), *vector)
    if len(layer.inputs) == 2 and same(other.shape, vector):
        bias = rewriter.derive(f"{y.name}.bias", lambda b: b.flatten(), other)
        return _emit(rewriter, layer, (*layer.inputs, bias), y)
    if not same(other.shape, y.shape):
        return False
    if not same(other.shape, layer.output.shape):
        rows = dataclasses.replace(layer.output, name=f"{y.name}.residual")
        other = rewriter.emit("reshape", [other], rows, shape=rows.shape)
    return _emit(rewriter, layer, (*_with_bias(rewriter, layer.inputs, y), other), y)


def _with_bias(rewriter: Rewriter, inputs: tuple[Value, ...], y: Value) -> tuple[Value, ...]:
    if len(inputs) > 2:
        return inputs
    size, dtype = inputs[1].shape[0], inputs[1].dtype
    return *inputs, rewriter.derive(f"{y.name}.bias", lambda: zeros(size, dtype=dtype))


def _emit(
    rewriter: Rewriter, layer: Node, inputs: tuple[Value, ...], y: Value, **ending: Any
) -> Value:
    op = _FUSED_OPS[layer.op.name].name
    attributes = {"activation": "none", "threshold": 0.0, **layer.attributes, **ending}
    inputs = _with_bias(rewriter, inputs, y)
    if same(y.shape, layer.output.shape):
        return rewriter.emit(op, inputs, y, **attributes)
    rows = dataclasses.replace(layer.output, name=f"{y.name}.rows")
    return rewriter.emit(
        "reshape", [rewriter.emit(op, inputs, rows, **attributes)], y, shape=y.shape
    )
