"""Rewrites the layers of a float graph at their chosen precisions."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array, copy_to_tensor
from tenon.core.dtypes import DType, bfloat16, float32, int8, uint8
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value, find_primitive
from tenon.inference.quantization.calibration import ActivationScale
from tenon.inference.quantization.layers import Kind, Layer, Precision
from tenon.inference.quantization.rounding import (
    BLOCK_SIZE,
    ZERO_POINT_4BIT,
    round_to_4bit,
    round_to_int8,
)
from tenon.passes.layers import epilogue_attributes
from tenon.passes.rewriter import Rewriter, rewrite
from tenon.passes.subgraphs import apply_recursively

# The precision of each layer. A layer that is left out stays in float.
Plan = Mapping[Layer, Precision]


def _dense(name: str, dtype: DType, shape: Shape) -> Value:
    return Value(name, dtype, tuple(shape), tuple(range(len(shape))))


class GraphQuantizer:
    """Applies plans. It rounds each weight once, and stores equal tensors once."""

    def __init__(self, scales: Mapping[Value, ActivationScale]) -> None:
        self.scales = scales
        self.tensors: dict[Value, Tensor] = {}
        self._constants: dict[tuple[Any, ...], Value] = {}
        self._weights: dict[tuple[Layer, int, bool], tuple[Value, Value]] = {}

    def apply(self, graph: Graph, plan: Plan) -> Graph:
        return apply_recursively(lambda part: _Emitter(self, plan, part).run(), graph)

    def constant(self, name: str, array: Array, dtype: DType) -> Value:
        """A constant with these elements. Tied weights thereby stay tied."""
        key = dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()
        if key not in self._constants:
            value = dataclasses.replace(_dense(name, dtype, array.shape), is_literal=True)
            self._constants[key] = value
            self.tensors[value] = copy_to_tensor(array, dtype)
        return self._constants[key]

    def weight(self, layer: Layer, position: int, precision: Precision) -> tuple[Value, Value]:
        """The integers and the scales of one of a layer's weights."""
        is_4bit = precision is Precision.BLOCKS_4BIT
        key = layer, position, is_4bit
        if key not in self._weights:
            weight = layer.float32_weight(position)
            if is_4bit:
                rounded, dtypes = round_to_4bit(weight), (uint8, bfloat16)
            else:
                rounded, dtypes = round_to_int8(weight, _output_axis(layer)), (int8, float32)
            name = f"{layer.node.inputs[position].name}.{'4bit' if is_4bit else 'int8'}"
            self._weights[key] = (
                self.constant(name, rounded.integers, dtypes[0]),
                self.constant(f"{name}.scale", rounded.scale, dtypes[1]),
            )
        return self._weights[key]


def _output_axis(layer: Layer) -> int:
    """The axis of the weight that best stands for the layer's output channels."""
    is_transposed = layer.kind is Kind.TRANSPOSED_CONVOLUTION
    return 1 if is_transposed and layer.node.attributes["groups"] == 1 else 0


class _Emitter:
    """One rewrite of a graph or of a subgraph."""

    _rewriter: Rewriter
    # The layer that is being rewritten. New values are named after its output.
    _node: Node

    def __init__(self, quantizer: GraphQuantizer, plan: Plan, graph: Graph) -> None:
        self._quantizer = quantizer
        self._graph = graph
        self._plan = {
            layer.node.output: (layer, precision)
            for layer, precision in plan.items()
            if precision is not Precision.FLOAT
        }
        self._int8_convolutions = {
            layer.node.output
            for layer, precision in plan.items()
            if (layer.kind, precision) == (Kind.CONVOLUTION, Precision.INT8)
        }
        # Layers with the same input share its conversion.
        self._rounded_activations: dict[Value, Value] = {}
        self._rounded_rows: dict[Value, tuple[Value, ...]] = {}

    def run(self) -> Graph:
        return rewrite(self._graph, self._rewrite_node)

    def _rewrite_node(self, rewriter: Rewriter, node: Node) -> bool:
        if node.output not in self._plan:
            return False
        self._rewriter, self._node = rewriter, node
        layer, precision = self._plan[node.output]
        if layer.kind is Kind.EMBEDDING:
            self._define_output(self._embedding(layer, precision))
        elif layer.kind is Kind.LINEAR and precision is not Precision.INT8_STORAGE:
            self._define_output(self._linear(layer, precision))
        else:
            self._emit_qdq(layer, precision)
        return True

    def _emit(
        self,
        op: str,
        inputs: Sequence[Value],
        role: str,
        dtype: DType,
        shape: Shape,
        /,
        **attrs: Any,
    ) -> Value:
        output = _dense(f"{self._node.output.name}.{role}", dtype, shape)
        return self._add(op, inputs, [output], **attrs)

    def _add(
        self, op: str, inputs: Sequence[Value], outputs: Sequence[Value], **attrs: Any
    ) -> Value:
        tensors = self._quantizer.tensors
        self._rewriter.constants.update({x: tensors[x] for x in inputs if x in tensors})
        primitive = find_primitive(op)
        assert primitive
        return self._rewriter.add(Node(primitive, tuple(inputs), tuple(outputs), attrs))

    def _scalar(self, role: str, number: float, dtype: DType) -> Value:
        name = f"{self._node.output.name}.{role}"
        return self._quantizer.constant(name, np.array(number, dtype.numpy), dtype)

    def _cast(self, x: Value, role: str, dtype: DType) -> Value:
        if x.dtype is dtype:
            return x
        return self._emit("copy", [x], role, dtype, x.shape, dtype=dtype, order=None)

    def _reshape(self, x: Value, role: str, shape: Shape) -> Value:
        return self._emit("reshape", [x], role, x.dtype, shape, shape=shape)

    def _define_output(self, result: Value) -> None:
        """Make the float32 `result`, which the last node computes, the layer's output."""
        y = self._node.output
        if y.dtype is float32:
            self._rewriter.add(dataclasses.replace(self._rewriter.nodes.pop(), outputs=(y,)))
        else:
            self._add("copy", [result], [y], dtype=y.dtype, order=None)

    def _linear(self, layer: Layer, precision: Precision) -> Value:
        """An integer matmul, whose input is scaled by row or by block when it runs."""
        node, shape = self._node, self._node.output.shape
        x, _, *addends = node.inputs
        addends = [self._cast(v, f"addend_{i}", float32) for i, v in enumerate(addends)]
        if not addends:
            zeros = np.zeros(layer.weight_shape[0], np.float32)
            addends = [self._quantizer.constant(f"{node.output.name}.no_bias", zeros, float32)]
        weight, scale = self._quantizer.weight(layer, 1, precision)
        attributes = epilogue_attributes(node)
        if precision is Precision.BLOCKS_4BIT:
            op = "linear_4bit"
            zero = self._scalar("weight_zero_point", ZERO_POINT_4BIT, uint8)
            scale = self._cast(scale, "weight_scale", float32)
            inputs = [self._cast(x, "input", float32), weight, scale, zero]
            attributes["quantize_input"] = True
        else:
            op = "quantized_linear"
            rows, x_scale, x_zero = self._round_rows(x)
            zero = self._scalar("weight_zero_point", 0, int8)
            scale = self._reshape(scale, "weight_scale", scale.shape[:1])
            inputs = [rows, weight, x_zero, zero, x_scale, scale]
        return self._emit(op, [*inputs, *addends], "product", float32, shape, **attributes)

    def _round_rows(self, x: Value) -> tuple[Value, ...]:
        if x not in self._rounded_rows:
            name = f"{self._node.output.name}.input"
            outputs = (
                _dense(f"{name}_uint8", uint8, x.shape),
                _dense(f"{name}_scale", float32, x.shape[:1]),
                _dense(f"{name}_zero_point", uint8, x.shape[:1]),
            )
            self._add("dynamic_quantize", [self._cast(x, "input", float32)], outputs, per_row=True)
            self._rounded_rows[x] = outputs
        return self._rounded_rows[x]

    def _embedding(self, layer: Layer, precision: Precision) -> Value:
        """A lookup that expands only the selected rows to float."""
        node = self._node
        count, width = node.output.shape

        def take(table: Value, role: str) -> Value:
            inputs, shape = [table, node.inputs[1]], (count, *table.shape[1:])
            return self._emit("take", inputs, role, table.dtype, shape, **node.attributes)

        table, scales = self._quantizer.weight(layer, 0, precision)
        integers, scale = take(table, "integers"), take(scales, "scales")
        if precision is Precision.INT8:
            inputs = [integers, scale, self._scalar("zero_point", 0, int8)]
            return self._emit("dequantize", inputs, "expanded", float32, (count, width))
        blocks = table.shape[1]
        scale = self._cast(scale, "float_scales", float32)
        scale = self._reshape(scale, "block_scales", (count, blocks, 1))
        levels = self._reshape(self._unpack(integers), "levels", (count, blocks, BLOCK_SIZE))
        inputs = [levels, scale, self._scalar("zero_point", ZERO_POINT_4BIT, uint8)]
        y = self._emit("dequantize", inputs, "expanded", float32, levels.shape)
        y = self._reshape(y, "padded", (count, blocks * BLOCK_SIZE))
        if y.shape[1] == width:
            return y
        window = {"dim": 1, "start": 0, "size": width, "step": 1}
        return self._emit("slice", [y], "trimmed", float32, (count, width), **window)

    def _unpack(self, packed: Value) -> Value:
        """Split each byte into its low and its high four bits, along a new last axis."""
        name, shape = self._node.output.name, (*packed.shape, 2)
        shifts = self._quantizer.constant(f"{name}.shifts", np.array([0, 4], np.uint8), uint8)
        x = self._reshape(packed, "bytes", (*packed.shape, 1))
        x = self._emit("bitwise_right_shift", [x, shifts], "shifted", uint8, shape)
        return self._emit(
            "bitwise_and", [x, self._scalar("mask", 15, uint8)], "pairs", uint8, shape
        )

    def _emit_qdq(self, layer: Layer, precision: Precision) -> None:
        """The float op on dequantised operands. The passes fuse it, or fold the weight at load."""
        node = self._node
        inputs = list(node.inputs)
        for position in layer.weights:
            integers, scale = self._quantizer.weight(layer, position, precision)
            operands = [integers, scale, self._scalar("weight_zero_point", 0, int8)]
            role = f"weight_{position}"
            weight = self._emit("dequantize", operands, role, float32, integers.shape)
            inputs[position] = self._cast(weight, f"{role}_cast", inputs[position].dtype)
        if precision is Precision.INT8:
            inputs[0] = self._round_activation(inputs[0], "input")
            # A residual that needs no float32 copy lets its producer write only bytes.
            for residual in inputs[3:]:
                is_in_8_bits = {*self._rounded_activations, *self._int8_convolutions}
                if residual in is_in_8_bits and residual in self._quantizer.scales:
                    inputs[3] = self._round_activation(residual, "residual")
        self._rewriter.add(dataclasses.replace(node, inputs=tuple(inputs)))

    def _round_activation(self, x: Value, role: str) -> Value:
        """`dequantize(quantize(x))`, with the calibrated scale."""
        if x not in self._rounded_activations:
            name = f"{self._node.output.name}.{role}"
            scale, zero_point = self._quantizer.scales[x]
            parameters = [
                self._scalar(f"{role}_scale", scale, float32),
                self._scalar(f"{role}_zero_point", zero_point, uint8),
            ]
            integers = Value(f"{name}_uint8", uint8, x.shape, x.order)
            self._add("quantize", [x, *parameters], [integers])
            rounded = Value(f"{name}_rounded", float32, x.shape, x.order)
            self._rounded_activations[x] = self._add(
                "dequantize", [integers, *parameters], [rounded]
            )
        return self._rounded_activations[x]
