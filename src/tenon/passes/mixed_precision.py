"""Converts a float32 graph to mixed precision. This changes results, so it is not in `PASSES`."""

import dataclasses
import math

from tenon.core.dtypes import DType, bfloat16, float32
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.passes.rewriter import Rewriter, analyze, rewrite

_LAYERS = ("conv", "fused_conv", "conv_transpose", "fused_conv_transpose", "linear", "fused_linear")
# A shorter sum gains no time, and is more often arithmetic on coordinates than a trained layer.
_MIN_FAN_IN = 8
# Between two layers, these ops run in bfloat16 so that their operands need no conversion.
_CONNECTING_OPS = (
    *("copy", "reshape", "permute", "slice", "expand", "concat", "max_pool", "avg_pool"),
    *("add", "mul", "relu", "relu6", "sigmoid", "silu", "gelu", "tanh"),
    *("batch_norm", "layer_norm"),
)


def to_bfloat16(graph: Graph) -> Graph:
    """Run the convolutions and the linear layers that have constant weights in bfloat16.

    Before: `softmax(linear(relu(conv(x))))`. After:
    `softmax(linear(relu(conv(x.bfloat16()))).float())`.
    The graph's inputs and outputs keep their dtypes. Other ops stay in float32, unless they only
    connect one layer to the next.
    """
    analysis = analyze(graph)
    layers = {node.output for node in graph.nodes if _is_layer(analysis, node)}
    needs_float32 = _find_float32_values(graph, layers)
    # The bfloat16 form of each float32 value that has one.
    halves: dict[Value, Value] = {}
    computed_in_half: set[Value] = set()

    def as_half(rewriter: Rewriter, x: Value) -> Value:
        if x not in halves:
            halves[x] = _emit_cast(rewriter, x, _half_like(x), bfloat16)
        return halves[x]

    def rewrite_node(rewriter: Rewriter, node: Node) -> object:
        y = node.output
        data = _data_inputs(node)
        connects = (
            node.op.name in _CONNECTING_OPS
            and y not in needs_float32
            and not computed_in_half.isdisjoint(data)
            and all(x.dtype is float32 for x in (*data, y))
        )
        if y not in layers and not connects:
            return False
        inputs = [as_half(rewriter, x) if x in data else x for x in node.inputs]
        attributes = (
            {**node.attributes, "dtype": bfloat16} if node.op.name == "copy" else node.attributes
        )
        halves[y] = rewriter.emit(node.op.name, inputs, _half_like(y), **attributes)
        computed_in_half.add(y)
        # This conversion is dropped again if nothing uses it.
        return _emit_cast(rewriter, halves[y], y, float32)

    return rewrite(graph, rewrite_node)


def _is_layer(analysis: Rewriter, node: Node) -> bool:
    if node.op.name not in _LAYERS or node.output.dtype is not float32:
        return False
    x, weight, *_ = node.inputs
    if analysis.is_constant(x) or not analysis.is_constant(weight) or is_symbolic(weight.shape):
        return False
    inputs = weight.shape[0 if node.op.name.endswith("transpose") else 1]
    return inputs * math.prod(weight.shape[2:]) >= _MIN_FAN_IN


def _data_inputs(node: Node) -> tuple[Value, ...]:
    """The inputs that have the output's dtype. A normalisation's statistics stay in float32."""
    is_normalisation = node.op.name in ("batch_norm", "layer_norm")
    return node.inputs[:1] if is_normalisation else node.inputs


def _find_float32_values(graph: Graph, layers: set[Value]) -> set[Value]:
    """The values that reach a result or a float32 op without passing through a layer."""
    values = set(graph.results)
    for node in reversed(graph.nodes):
        connects = node.op.name in _CONNECTING_OPS and node.output not in values
        if node.output not in layers and not connects:
            values.update(node.inputs)
    return values


def _half_like(value: Value) -> Value:
    return dataclasses.replace(
        value, name=f"{value.name}.bfloat16", dtype=bfloat16, is_literal=False
    )


def _emit_cast(rewriter: Rewriter, x: Value, y: Value, dtype: DType) -> Value:
    return rewriter.emit("copy", [x], y, dtype=dtype, order=None)
