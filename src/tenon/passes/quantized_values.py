"""Finds the 8-bit integers behind a float value that is computed from a `dequantize` node."""

import dataclasses
import math
from typing import NamedTuple

from tenon.core.dtypes import DType, float32
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node, Value, is_symbolic
from tenon.ops.quantization import BYTES
from tenon.passes.polynomials import get_scalar_literal
from tenon.passes.rewriter import Rewriter

# Ops that only move or select the elements of their inputs, and so commute with quantisation.
# `max_pool` does too, if the scale is positive.
_VIEWS = ("reshape", "permute", "slice", "expand")
_MOVEMENT_OPS = (*_VIEWS, "copy", "concat", "slice_scatter", "max_pool")
# Bounds the search through movement ops. A node's inputs share what is left of it.
SEARCH_BUDGET = 32


class Quantization(NamedTuple):
    """The parameters of `real = (integer - zero_point) * scale`."""

    scale: Value
    zero_point: Value

    @property
    def is_per_tensor(self) -> bool:
        return all(not is_symbolic(x.shape) and math.prod(x.shape) == 1 for x in self)

    def has_positive_scale(self, rewriter: Rewriter) -> bool:
        """Whether the scale is a literal, and no integer times it overflows or underflows."""
        return 1e-30 < (get_scalar_literal(rewriter, self.scale) or 0) < 1e30

    def equals(self, rewriter: Rewriter, other: "Quantization") -> bool:
        def are_equal(a: Value, b: Value) -> bool:
            number = get_scalar_literal(rewriter, a)
            return a is b or (number is not None and number == get_scalar_literal(rewriter, b))

        return self.zero_point.dtype is other.zero_point.dtype and all(map(are_equal, self, other))


class QuantizedValue(NamedTuple):
    integers: Value
    quantization: Quantization

    @property
    def operands(self) -> tuple[Value, Value, Value]:
        """The inputs of the `dequantize` node that gives the float value."""
        return self.integers, *self.quantization


def as_integers(value: Value, name: str, dtype: DType) -> Value:
    """A new value with the shape and the memory order of `value`."""
    return dataclasses.replace(value, name=name, dtype=dtype, is_literal=False)


def match_movement(rewriter: Rewriter, value: Value) -> Node | None:
    node = rewriter.producer(value, *_MOVEMENT_OPS)
    return node if node and all(x.dtype is float32 for x in (*node.inputs, value)) else None


def emit_movement(rewriter: Rewriter, node: Node, inputs: list[Value], output: Value) -> Value:
    """Append the op of a float `node` on 8-bit values."""
    attributes = {**node.attributes, "dtype": None} if node.op.name == "copy" else node.attributes
    return rewriter.add(Node(node.op, tuple(inputs), (output,), attributes))


def match_scalar_parameters(rewriter: Rewriter, node: Node, name: str) -> Quantization | None:
    """The parameters of a `quantize` or `dequantize` node as scalars, if each has one element."""
    quantization = Quantization(*node.inputs[1:])
    if not quantization.is_per_tensor or quantization.zero_point.dtype not in BYTES:
        return None
    return Quantization(
        *(
            rewriter.emit("reshape", [x], Value(f"{name}.{role}", x.dtype, (), ()), shape=())
            if x.shape
            else x
            for role, x in quantization._asdict().items()
        )
    )


def match_activation(
    rewriter: Rewriter, value: Value, name: str, budget: int = SEARCH_BUDGET
) -> QuantizedValue | None:
    """`value` as integers with one scale. Movement ops after the `dequantize` move before it.

    The names of any new values start with `name`.
    """
    if node := rewriter.producer(value, "dequantize"):
        quantization = match_scalar_parameters(rewriter, node, name)
        return QuantizedValue(node.inputs[0], quantization) if quantization else None
    node = match_movement(rewriter, value) if budget else None
    if not node:
        return None
    sources: list[QuantizedValue] = []
    budget = (budget - 1) // len(node.inputs)
    for index, x in enumerate(node.inputs):
        source = match_activation(rewriter, x, f"{name}.part{index}", budget)
        if not source:
            return None
        sources.append(source)
    quantization = sources[0].quantization
    if not all(quantization.equals(rewriter, source.quantization) for source in sources):
        return None
    if node.op.name == "max_pool" and not quantization.has_positive_scale(rewriter):
        return None
    output = as_integers(value, name, quantization.zero_point.dtype)
    inputs = [source.integers for source in sources]
    return QuantizedValue(emit_movement(rewriter, node, inputs, output), quantization)


def match_weight(rewriter: Rewriter, weight: Value, name: str) -> QuantizedValue | None:
    """A layer's weight as integers, whose parameters are scalars or vectors along axis 0."""
    matched = _match_constant(rewriter, weight, name) if rewriter.is_constant(weight) else None
    if not matched:
        return None
    parameters = []
    for role, x in matched.quantization._asdict().items():
        count = math.prod(x.shape)
        if count != 1 and (len(x.shape) != len(weight.shape) or count != x.shape[0]):
            return None
        shape = () if count == 1 else (count,)
        output = Value(f"{name}.{role}_vector", x.dtype, shape, tuple(range(len(shape))))
        parameters.append(rewriter.emit("reshape", [x], output, shape=shape))
    return QuantizedValue(matched.integers, Quantization(*parameters))


def _match_constant(
    rewriter: Rewriter, value: Value, name: str, budget: int = SEARCH_BUDGET
) -> QuantizedValue | None:
    """A constant as integers, with parameters that broadcast against them.

    This sees through what importers and passes do to a weight: a transpose, a reshape, and the
    factor of a folded batch norm.
    """
    node = rewriter.producer(value, "dequantize", "permute", "reshape", "mul", "copy")
    if not node or not budget or value.dtype is not float32:
        return None
    source = node.inputs[0]
    if node.op.name == "dequantize":
        quantization = Quantization(*node.inputs[1:])
        return QuantizedValue(source, quantization) if source.dtype in BYTES else None
    matched = _match_constant(rewriter, source, f"{name}.source", budget - 1)
    if not matched or node.op.name == "copy":
        return matched
    integers, (scale, zero_point) = matched
    if node.op.name == "mul":
        if source.shape != value.shape or node.inputs[1].dtype is not float32:
            return None
        scale = rewriter.emit_traced(f"{name}.scale", Tensor.mul, scale, node.inputs[1])
        return QuantizedValue(integers, Quantization(scale, zero_point))
    regroups = node.op.name == "reshape" and _without_ones(source.shape) != _without_ones(
        value.shape
    )
    if regroups and not matched.quantization.is_per_tensor:
        return None

    def move_parameter(x: Tensor) -> Tensor:
        x = x.reshape((1,) * (len(source.shape) - x.ndim) + tuple(x.shape))
        if node.op.name == "permute":
            return x.permute(node.attributes["dims"])
        sizes = iter(n for n, full in zip(x.shape, source.shape, strict=True) if full != 1)
        return x.reshape([1 if n == 1 else next(sizes) for n in value.shape])

    scale, zero_point = (
        rewriter.emit_traced(f"{name}.{role}", move_parameter, x) if math.prod(x.shape) > 1 else x
        for role, x in matched.quantization._asdict().items()
    )
    integers = emit_movement(rewriter, node, [integers], as_integers(value, name, integers.dtype))
    return QuantizedValue(integers, Quantization(scale, zero_point))


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
