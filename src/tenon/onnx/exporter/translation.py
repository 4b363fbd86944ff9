"""Translates a graph into ONNX nodes, by one rule for each primitive op."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import helper

from tenon.autograd.grad_mode import no_grad
from tenon.core import dtypes
from tenon.core.arrays import as_numpy
from tenon.core.dtypes import DType
from tenon.core.errors import TenonError, TraceError
from tenon.core.symbols import Guard, SymInt
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.dispatch.launch import without_interceptors
from tenon.dispatch.primitive import FusedOp, Primitive
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.graph.tracing.dataflow import use_tracer
from tenon.graph.tracing.tracer import Tracer
from tenon.onnx.exporter.builder import GraphBuilder, ModelState, value_info

# Takes the translator, the node and the names of its inputs, and returns the names of its outputs.
# An output that nothing reads may get an empty name.
# The rule of a fused op may return None, to have the op's decomposition exported instead.
RuleFunction = Callable[..., str | Sequence[str] | None]

# The dtype in which a node computes, for each dtype that runtimes have few kernels for.
ARITHMETIC_DTYPES = {
    **dict.fromkeys([dtypes.bool_, dtypes.uint8, dtypes.int8, dtypes.int16], dtypes.int32),
    **dict.fromkeys(dtypes.HALF_DTYPES, dtypes.float32),
}
# Matmuls and convolutions stay in float16, which is the purpose of that dtype on accelerators.
LAYER_DTYPES = {old: new for old, new in ARITHMETIC_DTYPES.items() if old is not dtypes.float16}
# ONNX Runtime moves elements of any other dtype.
MOVEMENT_DTYPES = {dtypes.bfloat16: dtypes.float32}


class Rule(NamedTuple):
    function: RuleFunction
    widened_dtypes: Mapping[DType, DType]


RULES: dict[str, Rule] = {}
# The ops that cannot be exported, each with the reason and the remedy.
REFUSALS = {
    **dict.fromkeys(
        ["next_draw", "uniform"],
        "it draws random numbers. Call eval() on the model, or pass them as an input.",
    ),
    **dict.fromkeys(
        ["sgd_update", "adam_update"],
        "it is an optimizer's step. Export the model's forward pass alone.",
    ),
    "elementwise_group": "only optimised graphs have it. Export the model again from its source.",
}
_NO_COUNTERPART = "ONNX has no counterpart of it. Write it in Tenon's own ops."
# These only move elements, so on constants they run during the export.
_FOLDED_OPS = ("reshape", "permute", "slice", "concat")


def rule(
    *ops: str, widen: Mapping[DType, DType] = ARITHMETIC_DTYPES
) -> Callable[[RuleFunction], RuleFunction]:
    """Register the rule of these ops. Its node has the dtypes that `widen` maps to."""

    def register(function: RuleFunction) -> RuleFunction:
        RULES.update(dict.fromkeys(ops, Rule(function, widen)))
        return function

    return register


def decomposition(*ops: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function of other Tenon ops, which is exported in place of these ops."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        rule(*ops)(lambda graph, node, *_: graph.decompose(function, node))
        return function

    return register


def find_rule(op: Primitive[Any]) -> Rule:
    if op.name in RULES:
        return RULES[op.name]
    if isinstance(op, FusedOp):
        return Rule(lambda *_: None, ARITHMETIC_DTYPES)
    reason = REFUSALS.get(op.name, _NO_COUNTERPART)
    raise TraceError(f"the op '{op.name}' cannot be exported to ONNX: {reason}")


class Translator(GraphBuilder):
    """Translates one graph or subgraph."""

    def __init__(self, model: ModelState, parent: Translator | None = None) -> None:
        super().__init__(model, parent)
        # The ONNX name of each value.
        self.names: dict[Value, str] = parent.names if parent else {}
        # What the graph's decompositions have assumed about its sizes.
        self.guards: list[Guard] = []
        # The names that the graph gives to the values that its nodes read, and to its results.
        self.used: set[str] = set()

    def add_constants(self, constants: Mapping[Value, Tensor]) -> None:
        for value, x in constants.items():
            if _is_empty(value):
                self.names[value] = self._empty_tensor(value)
            else:
                self.names[value] = self.model.add_constant(value.name, as_numpy(x.detach().cpu()))

    def _empty_tensor(self, value: Value) -> str:
        # OpenVINO would take an empty initializer for a scalar.
        zero = self.scalar(0, dtypes.float32)
        return self.cast(self.emit("Expand", zero, value.shape), value.dtype)

    def translate(self, graph: Graph, guards: Sequence[Guard] = ()) -> list[str]:
        """Add the nodes of a graph whose inputs have names. Returns the names of its outputs."""
        self.used = {value.name for node in graph.nodes for value in node.inputs}
        self.used.update(value.name for value in graph.results)
        for node in graph.nodes:
            self.stem = node.output.name
            find_rule(node.op)
            try:
                self._translate_node(node)
            except TenonError as error:
                if not node.graphs:
                    error.op = node.op.name
                raise
        names = [self.names[value] for value in graph.results]
        return self.guarded(names, [*guards, *graph.guards, *self.guards])

    def subgraph(self, graph: Graph, inputs: Sequence[Value]) -> onnx.GraphProto:
        """A branch or a loop's body. `inputs` may have values that `graph` does not take."""
        inner = Translator(self.model, self)
        for value in inputs:
            self.names[value] = self.model.unique_name(value.name)
            inner.bind_symbols(self.names[value], value)
        # A subgraph's own nodes must produce its outputs, and each output only once.
        outputs = [inner.emit("Identity", name) for name in inner.translate(graph)]
        return helper.make_graph(
            inner.nodes,
            self.model.unique_name(f"{self.stem}/graph"),
            [value_info(self.names[value], value) for value in inputs],
            list(map(value_info, outputs, graph.results)),
        )

    def _translate_node(self, node: Node) -> None:
        names = self._fold(node) or self._apply_rule(node)
        self.names.update(zip(node.outputs, names, strict=True))

    def _fold(self, node: Node) -> list[str] | None:
        """The outputs of a node that only rearranges constants, or whose outputs are empty."""
        if node.op.name not in ("cond", "loop", "size") and all(map(_is_empty, node.outputs)):
            return list(map(self._empty_tensor, node.outputs))
        names = [self.names[value] for value in node.inputs]
        if node.op.name not in _FOLDED_OPS or node.is_symbolic:
            return None
        if not all(name in self.model.constants for name in names):
            return None
        arrays = [self.model.constants[name] for name in names]
        # A folded constant is never larger than the constants that it is made of.
        if math.prod(node.output.shape) > sum(x.size for x in {id(x): x for x in arrays}.values()):
            return None
        (array,) = node.op.evaluate(arrays, dict(node.attributes))
        return [self.model.add_constant(f"{names[0]}/{node.op.name}", array)]

    def _apply_rule(self, node: Node) -> Sequence[str]:
        function, widened_dtypes = find_rule(node.op)

        def widen(value: Value) -> Value:
            dtype = widened_dtypes.get(value.dtype)
            return dataclasses.replace(value, dtype=dtype) if dtype else value

        # A rule sees a mask and the result of a comparison as bool.
        roles = list(getattr(node.op, "roles", {}).values())
        inputs = []
        for index, value in enumerate(node.inputs):
            wide = value if roles[index : index + 1] == ["mask"] else widen(value)
            if wide is not value:
                self.names[wide] = self.cast(self.names[value], wide.dtype)
            inputs.append(wide)
        outputs = tuple(map(widen, node.outputs))
        wide_node = dataclasses.replace(node, inputs=tuple(inputs), outputs=outputs)
        names = function(self, wide_node, *(self.names[value] for value in inputs))
        if names is None:
            names = self.decompose(node.op.function, wide_node)
        names = [names] if isinstance(names, str) else names
        return [
            name if wide is value or not name else self.cast(name, value.dtype)
            for name, wide, value in zip(names, outputs, node.outputs, strict=True)
        ]

    def decompose(self, function: Callable[..., Any], node: Node) -> list[str]:
        """Export `function` of the node's inputs and attributes in place of the node."""
        return self.trace(lambda *inputs: function(*inputs, **node.attributes), *node.inputs)

    def trace(self, function: Callable[..., Any], *inputs: Value) -> list[str]:
        """Export a function of Tenon ops on these values, and return the names of its results."""
        tracer = Tracer(prefix=f"{self.stem}/")
        sizes = [size for value in inputs for size in value.shape if isinstance(size, SymInt)]
        with (
            (sizes[0].scope if sizes else tracer.scope).reopened() as guards,
            use_tracer(tracer),
            contextlib.closing(tracer),
            no_grad(),
            without_interceptors(),
            override_flags(autocast=None),
        ):
            results = function(*map(tracer.placeholder, inputs))
            results = [results] if isinstance(results, Tensor) else results
            outputs = {str(index): tracer.read(x) for index, x in enumerate(results)}
        self.guards += guards.values()
        graph = Graph(inputs, tracer.literals, tracer.nodes, outputs).prune()
        self.add_constants(graph.constants)
        for node in graph.nodes:
            self._translate_node(node)
        return [self.names[value] for value in graph.results]


def _is_empty(value: Value) -> bool:
    return any(not is_symbolic([size]) and size == 0 for size in value.shape)
