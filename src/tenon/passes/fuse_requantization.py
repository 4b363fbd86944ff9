"""Fuses each `quantize` into the op before it, so that activations stay in 8 bits."""

import math
from collections.abc import Callable, Sequence

from tenon.core.dtypes import iinfo
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.creation import arange
from tenon.ops.pool_windows import Windows
from tenon.ops.quantization import BYTES
from tenon.passes.layers import bias_index
from tenon.passes.quantized_values import (
    SEARCH_BUDGET,
    Quantization,
    as_integers,
    emit_movement,
    match_activation,
    match_movement,
    match_scalar_parameters,
)
from tenon.passes.rewriter import Rewriter, rewrite

_REQUANTIZED_OPS = {"quantized_conv": "requantized_conv", "quantized_linear": "requantized_linear"}
_MAX_TABLE_STEPS = 16


def fuse_requantization(graph: Graph) -> Graph:
    """Let the op before a `quantize` write the integers itself.

    Before: `quantize(quantized_conv(...))`. After: `requantized_conv(...)`. Likewise, a sum or an
    average pool of dequantised values becomes `quantized_add` or `quantized_avg_pool`, and any
    elementwise function of one becomes a `table_lookup`. A `quantize` that undoes a `dequantize`
    is removed. To reach such an op, it moves up through views, padding, concatenation and max
    pooling. The pass must not fire if the float value has another use, or if there are several
    scales.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    if node.op.name != "quantize" or rewriter.is_constant(node.inputs[0]):
        return False
    y = node.output
    quantization = match_scalar_parameters(rewriter, node, f"{y.name}.output")
    result = quantization and _Requantizer(rewriter, quantization).fuse(node.inputs[0], y)
    return result and (result is y or rewriter.replace_uses(y, result))


class _Requantizer:
    """Computes quantised values without their floats.

    Each method takes a float value `x`, and the value `y` that is to hold `quantize(x)`. It returns
    `y` after defining it, or an existing value that equals it, or None if it does not apply.
    """

    def __init__(self, rewriter: Rewriter, quantization: Quantization) -> None:
        self._rewriter = rewriter
        self._quantization = quantization

    def fuse(self, x: Value, y: Value, budget: int = SEARCH_BUDGET) -> Value | None:
        if integers := self._cancel_dequantize(x, y):
            return integers
        if self._rewriter.use_count(x) > 1 and not self._rewriter.producer(x, "dequantize"):
            return None
        fusions: list[Callable[[Value, Value], Value | None]]
        fusions = [self._fuse_layer, self._fuse_add, self._fuse_avg_pool, self._tabulate]
        for fusion in fusions:
            if result := fusion(x, y):
                return result
        return self._move_up(x, y, budget) if budget else None

    def _cancel_dequantize(self, x: Value, y: Value) -> Value | None:
        rewriter = self._rewriter
        if not self._quantization.has_positive_scale(rewriter):
            return None
        source = match_activation(rewriter, x, f"{y.name}.unchanged")
        is_same = source and source.quantization.equals(rewriter, self._quantization)
        return source.integers if source and is_same else None

    def _fuse_layer(self, x: Value, y: Value) -> Value | None:
        layer = self._rewriter.single_use_producer(x, *_REQUANTIZED_OPS)
        if not layer:
            return None
        # The output's scale and zero point go between the bias and the residual.
        after_bias = bias_index(layer) + 1
        inputs = [*layer.inputs[:after_bias], *self._quantization, *layer.inputs[after_bias:]]
        return self._rewriter.emit(_REQUANTIZED_OPS[layer.op.name], inputs, y, **layer.attributes)

    def _fuse_add(self, x: Value, y: Value) -> Value | None:
        rewriter = self._rewriter
        clamp = rewriter.producer(x, "relu", "relu6")
        add = rewriter.single_use_producer(clamp.inputs[0] if clamp else x, "add")
        if not add or add.attributes["alpha"] != 1:
            return None
        inputs: list[Value] = []
        for index, term in enumerate(add.inputs):
            source = match_activation(rewriter, term, f"{y.name}.term{index}")
            if not source or not statically_equal(term.shape, y.shape):
                return None
            inputs += source.operands
        epilogue = {
            "activation": clamp.op.name if clamp else "none",
            "threshold": float(clamp.attributes.get("threshold", 0)) if clamp else 0.0,
        }
        return rewriter.emit("quantized_add", [*inputs, *self._quantization], y, **epilogue)

    def _fuse_avg_pool(self, x: Value, y: Value) -> Value | None:
        pool = self._rewriter.producer(x, "avg_pool", "mean")
        if not pool:
            return None
        attributes = pool.attributes
        if pool.op.name == "mean":
            rank = len(x.shape)
            if not 3 <= rank <= 5 or tuple(attributes["dims"]) != tuple(range(2, rank)):
                return None
            attributes = {"size": (1,) * (rank - 2), **Windows()._asdict()}
        source = match_activation(self._rewriter, pool.inputs[0], f"{y.name}.image")
        if not source:
            return None
        inputs = [*source.operands, *self._quantization]
        return self._rewriter.emit("quantized_avg_pool", inputs, y, **attributes)

    def _tabulate(self, x: Value, y: Value) -> Value | None:
        """Apply an elementwise function to all 256 integers once, as constant nodes."""
        rewriter, name = self._rewriter, f"{y.name}.table"
        function = _match_elementwise_function(rewriter, x)
        if not function or not all(map(rewriter.is_constant, self._quantization)):
            return None
        integers, steps = function
        limits = iinfo(integers.dtype)
        every_integer = rewriter.emit_traced(
            name, lambda: arange(limits.min, limits.max + 1).to(integers.dtype)
        )
        tabulated = {integers: every_integer}
        for index, step in enumerate(steps):
            for position, value in enumerate(_elementwise_operands(step)):
                if value not in tabulated and value.shape:
                    scalar = Value(f"{name}.{index}.{position}", value.dtype, (), ())
                    tabulated[value] = rewriter.emit("reshape", [value], scalar, shape=())
            inputs = tuple(tabulated.get(value, value) for value in step.inputs)
            output = Value(f"{name}.{index}", step.output.dtype, (256,), (0,))
            tabulated[step.output] = rewriter.add(Node(step.op, inputs, (output,), step.attributes))
        table = Value(name, y.dtype, (256,), (0,))
        rewriter.emit("quantize", [tabulated[x], *self._quantization], table)
        return rewriter.emit("table_lookup", [integers, table], y)

    def _move_up(self, x: Value, y: Value, budget: int) -> Value | None:
        """Quantise the inputs of a movement op instead of its output, if any of them then fuses."""
        rewriter = self._rewriter
        node = match_movement(rewriter, x)
        if not node:
            return None
        if node.op.name == "max_pool" and not self._quantization.has_positive_scale(rewriter):
            return None
        inputs = []
        has_fused = False
        budget = (budget - 1) // len(node.inputs)
        for index, source in enumerate(node.inputs):
            integers = as_integers(source, f"{y.name}.part{index}", y.dtype)
            fused = None if rewriter.is_constant(source) else self.fuse(source, integers, budget)
            has_fused |= fused is not None
            inputs.append(fused or self._emit_quantize(source, integers))
        return emit_movement(rewriter, node, inputs, y) if has_fused else None

    def _emit_quantize(self, x: Value, y: Value) -> Value:
        """A broadcast, such as the fill of a padding, is quantised before it is expanded."""
        if expand := self._rewriter.producer(x, "expand"):
            (source,) = expand.inputs
            integers = self._emit_quantize(source, as_integers(source, f"{y.name}.fill", y.dtype))
            return emit_movement(self._rewriter, expand, [integers], y)
        return self._rewriter.emit("quantize", [x, *self._quantization], y)


def _elementwise_operands(node: Node) -> Sequence[Value]:
    """The inputs of an elementwise node, without a lookup's table."""
    return node.inputs[:1] if node.op.name == "table_lookup" else node.inputs


def _match_elementwise_function(rewriter: Rewriter, x: Value) -> tuple[Value, list[Node]] | None:
    """The one 8-bit tensor that `x` is an elementwise function of, and that function's nodes.

    They may include lookups, as where a file quantises the sigmoid of a SiLU.
    """
    sources: set[Value] = set()
    steps: list[Node] = []

    def visit(value: Value, depth: int) -> bool:
        if rewriter.is_constant(value):
            return math.prod(value.shape) == 1
        if not depth or not statically_equal(value.shape, x.shape):
            return False
        node = rewriter.any_producer(value)
        if value.dtype in BYTES:
            if (
                not node
                or node.op.name != "table_lookup"
                or not rewriter.is_constant(node.inputs[1])
            ):
                sources.add(value)
                return len(sources) == 1
        elif not node or not (node.op.is_pointwise or node.op.name == "dequantize"):
            return False
        if node not in steps:
            if not all(visit(operand, depth - 1) for operand in _elementwise_operands(node)):
                return False
            steps.append(node)
        return len(steps) <= _MAX_TABLE_STEPS and not node.op.is_random

    return (sources.pop(), steps) if visit(x, _MAX_TABLE_STEPS) and sources else None
