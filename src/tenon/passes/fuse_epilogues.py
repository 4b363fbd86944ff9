"""Fuses a bias, a residual and an activation into the convolution or matmul before them."""

import dataclasses
import math
from typing import Any

from tenon.core.dtypes import HALF_DTYPES
from tenon.core.symbols import statically_equal
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import Primitive
from tenon.graph.ir import Graph, Node, Value, find_primitive, is_symbolic
from tenon.ops.creation import zeros
from tenon.passes.activations import (
    Activation,
    match_gated,
    match_leaky_relu,
    match_scalar_affine,
    match_unary_op,
)
from tenon.passes.channel_affine import fold_channel_affine
from tenon.passes.layers import (
    LINEAR_LAYERS,
    QUANTIZED_BIAS,
    epilogue_attributes,
    has_activation,
    has_residual,
)
from tenon.passes.rewriter import Rewriter, rewrite

# The op that adds an epilogue to a layer, by the layer's name. A fused or quantised op is its own.
_FUSED_OPS: dict[str, Primitive[Any]] = {
    layer.name: op
    for op in OP_TABLE.values()
    if isinstance(op, Primitive) and op.epilogue_of
    for layer in (op, op.epilogue_of)
} | {name: op for name in QUANTIZED_BIAS if (op := find_primitive(name))}


def fuse_epilogues(graph: Graph) -> Graph:
    """Let a convolution or a matmul add its bias and a residual, and apply an activation.

    Before: `relu(conv(x, w) + r)`. After: `fused_conv(x, w, 0, r, activation="relu")`. SiLU,
    hard swish and leaky relu may be spelled out, and a scalar scale and shift may follow any
    activation. A constant scale for each channel is folded into the weight. A matmul with a
    constant matrix becomes `linear`, whose weights are packed. The pass must not fire if an
    intermediate value has another use, if the sum has an `alpha`, or if it broadcasts in any way
    but as a bias. In float16 and bfloat16, where each step rounds, only an activation of one op is
    fused. A quantised layer with a float result takes an epilogue too.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    name, y = node.op.name, node.output
    if not y.dtype.is_floating_point:
        return False
    if name == "matmul" and rewriter.is_constant(node.inputs[1]):
        return _convert_to_linear(rewriter, node)
    if activation := match_unary_op(node):
        return _fuse_activation(rewriter, activation, y)
    if y.dtype not in HALF_DTYPES:
        if activation := match_leaky_relu(rewriter, node) or match_gated(rewriter, node):
            return _fuse_activation(rewriter, activation, y)
        if (affine := match_scalar_affine(rewriter, node)) and _fuse_affine(rewriter, *affine, y):
            return True
    if name in ("add", "mul") and node.attributes.get("alpha", 1) == 1:
        a, b = node.inputs
        return _fuse_operand(rewriter, node, a, b) or _fuse_operand(rewriter, node, b, a)
    return False


def _convert_to_linear(rewriter: Rewriter, matmul: Node) -> object:
    x, matrix = matmul.inputs
    y = matmul.output
    if math.prod(matrix.shape[:-2]) != 1:
        return False
    weight = rewriter.emit_traced(f"{y.name}.weight", lambda m: m.reshape(m.shape[-2:]).T, matrix)
    if len(y.shape) == 2:
        return rewriter.emit("linear", [x, weight], y)

    def flatten_batch(value: Value, suffix: str) -> Value:
        shape = math.prod(value.shape[:-1]), value.shape[-1]
        return Value(f"{y.name}.{suffix}", y.dtype, shape, (0, 1))

    flat_input = flatten_batch(x, "inputs")
    rewriter.emit("reshape", [x], flat_input, shape=flat_input.shape)
    flat_output = rewriter.emit("linear", [flat_input, weight], flatten_batch(y, "rows"))
    return rewriter.emit("reshape", [flat_output], y, shape=y.shape)


def _match_layer(rewriter: Rewriter, value: Value, y: Value, uses: int = 1) -> Node | None:
    """The layer that produces `value`, which must have `y`'s dtype and shape, and `uses` uses.

    A reshape of the batch dimensions may come between a linear layer and `value`.
    """
    if rewriter.use_count(value) > uses or value.dtype is not y.dtype:
        return None
    layer = rewriter.producer(value, *_FUSED_OPS)
    if reshape := rewriter.producer(value, "reshape"):
        layer = rewriter.single_use_producer(reshape.inputs[0], *LINEAR_LAYERS)
        if layer and not statically_equal(layer.output.shape[-1:], value.shape[-1:]):
            return None
    if not layer or not statically_equal(value.shape, y.shape):
        return None
    return None if is_symbolic(layer.inputs[1].shape) or rewriter.is_constant(value) else layer


def _fuse_activation(rewriter: Rewriter, activation: Activation, y: Value) -> object:
    x, name, uses, threshold, scale = activation
    layer = _match_layer(rewriter, x, y, uses)
    if not layer or has_activation(layer):
        return False
    if name not in _FUSED_OPS[layer.op.name].choices["activation"]:
        return False
    return _emit(
        rewriter, layer, layer.inputs, y, activation=name, threshold=threshold, scale=scale
    )


def _fuse_affine(rewriter: Rewriter, x: Value, scale: float, shift: float, y: Value) -> object:
    """Fuse `y = x * scale + shift` into the layer whose activation produces `x`."""
    layer = _match_layer(rewriter, x, y)
    if not layer or not has_activation(layer):
        return False
    shift += layer.attributes.get("shift", 0) * scale
    scale *= layer.attributes.get("scale", 1)
    return _emit(rewriter, layer, layer.inputs, y, scale=float(scale), shift=float(shift))


def _fuse_operand(rewriter: Rewriter, node: Node, x: Value, operand: Value) -> object:
    """Fuse `x + operand` or `x * operand` into the layer that produces `x`."""
    y = node.output
    layer = _match_layer(rewriter, x, y)
    if not layer or has_activation(layer) or operand.dtype is not y.dtype:
        return False
    if inputs := fold_channel_affine(rewriter, layer, node, operand):
        return _emit(rewriter, layer, inputs, y)
    return node.op.name == "add" and _fuse_residual(rewriter, layer, operand, y)


def _fuse_residual(rewriter: Rewriter, layer: Node, addend: Value, y: Value) -> object:
    if has_residual(layer) or not statically_equal(addend.shape, y.shape):
        return False
    if not statically_equal(addend.shape, layer.output.shape):
        residual = dataclasses.replace(layer.output, name=f"{y.name}.residual")
        addend = rewriter.emit("reshape", [addend], residual, shape=residual.shape)
    return _emit(rewriter, layer, (*_ensure_bias(rewriter, layer, layer.inputs, y), addend), y)


def _ensure_bias(
    rewriter: Rewriter, layer: Node, inputs: tuple[Value, ...], y: Value
) -> tuple[Value, ...]:
    """A layer's inputs, with a bias of zeros if it has none. A fused op always takes one."""
    if len(inputs) > 2:
        return inputs
    channels = layer.output.shape[1]
    bias = rewriter.emit_traced(f"{y.name}.bias", lambda: zeros(channels, dtype=y.dtype))
    return *inputs, bias


def _emit(
    rewriter: Rewriter, layer: Node, inputs: tuple[Value, ...], y: Value, **epilogue: Any
) -> Value:
    op = _FUSED_OPS[layer.op.name].name
    attributes = {**layer.attributes, **epilogue_attributes(layer), **epilogue}
    inputs = _ensure_bias(rewriter, layer, inputs, y)
    if statically_equal(y.shape, layer.output.shape):
        return rewriter.emit(op, inputs, y, **attributes)
    flat_output = dataclasses.replace(layer.output, name=f"{y.name}.rows")
    rewriter.emit(op, inputs, flat_output, **attributes)
    return rewriter.emit("reshape", [flat_output], y, shape=y.shape)
