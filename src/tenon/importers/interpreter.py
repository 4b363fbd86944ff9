"""Runs the nodes of an imported graph as Tenon's ops: eagerly, with gradients, or in a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tenon.core.arrays import Array, as_numpy, copy_to_tensor
from tenon.core.errors import ModelFileError, TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.importers import example_run
from tenon.importers.op_table import Converter, ImportedNode
from tenon.importers.shape_arithmetic import ShapeRule, try_shape_rule
from tenon.importers.shape_tensors import ShapeTensor
from tenon.importers.values import EdgeValue, widen_half

# Called with the name and the value of each output of each node.
ValueObserver = Callable[[str, EdgeValue], None]


@dataclass(eq=False)
class ImportedConstant:
    name: str
    tensor: Tensor
    # A module trains a parameter and saves a buffer. A trace can read a literal's elements.
    role: Literal["parameter", "buffer", "literal"] = "buffer"
    array: Array = field(init=False)

    def __post_init__(self) -> None:
        self.array = as_numpy(self.tensor)

    def resolve(self, weights: Weights) -> Tensor:
        """The tensor that this constant has in one run."""
        # The passes fuse a scalar, such as a learnt scale, only if they can read it.
        is_fixed_scalar = self.role == "parameter" and self.array.size == 1 and self not in weights
        if (self.role == "literal" or is_fixed_scalar) and current.tracer:
            # Only a tensor that is made during the trace is a literal of the trace.
            return copy_to_tensor(self.array, self.tensor.dtype)
        return weights.get(self, self.tensor)


# The tensors that replace some constants in a run, such as a module's parameters.
Weights = Mapping[ImportedConstant, Tensor]


@dataclass(eq=False)
class BoundNode:
    """A node with the function that computes it."""

    node: ImportedNode
    function: Callable[..., Any]
    input_converters: Sequence[Converter | None]
    # The function gets a keyword that is an `ImportedGraph` as a `BoundSubgraph`.
    keywords: Mapping[str, Any]
    shape_rule: ShapeRule | None = None
    # Whether float16 and bfloat16 inputs become float32 first, so that the outputs are not rounded.
    widens_half: bool = False

    @functools.cached_property
    def subgraphs(self) -> dict[str, ImportedGraph]:
        return {name: x for name, x in self.keywords.items() if isinstance(x, ImportedGraph)}

    @functools.cached_property
    def dependencies(self) -> list[str]:
        """The names of its inputs, and of the values that its subgraphs capture."""
        captured = (name for graph in self.subgraphs.values() for name in graph.captures)
        return [name for name in (*self.node.inputs, *captured) if name]

    def _call(self, inputs: Sequence[EdgeValue], **subgraphs: BoundSubgraph) -> Sequence[EdgeValue]:
        # Inside an op, a trace adds no guard where two sizes differ, so the op must take a path
        # that is right for equal sizes too. A control-flow node is not such an op.
        depth = 0 if subgraphs else 1
        current.depth += depth
        example_run.enter_node(self)
        try:
            if self.widens_half:
                inputs = list(map(widen_half, inputs))
            operands = [
                convert(x) if convert and x is not None else x
                for convert, x in zip(self.input_converters, inputs, strict=True)
            ]
            outputs = self.function(*operands, **{**self.keywords, **subgraphs})
        finally:
            current.depth -= depth
        return outputs if isinstance(outputs, tuple) else [outputs]

    def run(self, scope: Mapping[str, EdgeValue], weights: Weights) -> dict[str, EdgeValue]:
        """The node's outputs by name. An error is made to name the node."""
        node = self.node
        inputs = [scope[name] if name else None for name in node.inputs]
        outputs: Sequence[EdgeValue] | None = None
        try:
            if self.shape_rule and any(isinstance(x, ShapeTensor) for x in inputs):
                outputs = try_shape_rule(self.shape_rule, inputs, self._call)
            if outputs is None:
                subgraphs = {
                    name: BoundSubgraph(graph, scope, weights, self.widens_half)
                    for name, graph in self.subgraphs.items()
                }
                outputs = self._call(inputs, **subgraphs)
            return {name: outputs[index] for index, name in enumerate(node.outputs) if name}
        except TenonError as error:
            names_inner_node = (error.op or "").startswith("the ")
            if not names_inner_node:
                error.op = f"the {node.op} node {node.name!r}"
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"the {node.op} node {node.name!r} cannot run on its inputs ({error}). Check the "
                "shapes of the model's inputs. If they are right, export the model again."
            ) from error


@dataclass(eq=False)
class ImportedGraph:
    """A model's graph, a branch, or the body of a loop or of a function."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, ImportedConstant]
    # These may be in any order. Only the nodes that the outputs depend on are run.
    nodes: Sequence[BoundNode]

    def __post_init__(self) -> None:
        self.schedule = _topological_order(self.nodes, self.outputs)
        defined = {*self.inputs, *self.constants}
        defined.update(name for bound in self.schedule for name in bound.node.outputs)
        last_user = {name: bound for bound in self.schedule for name in bound.dependencies}
        used = list(dict.fromkeys([*last_user, *self.outputs]))
        # The names of the values that it takes from the graphs around it.
        self.captures = [name for name in used if name not in defined]
        self._used_constants = [name for name in used if name in self.constants]
        self._freed_after: dict[BoundNode, list[str]] = {bound: [] for bound in self.schedule}
        for name in last_user.keys() - self.outputs:
            self._freed_after[last_user[name]].append(name)

    def run(
        self, given: Mapping[str, EdgeValue], weights: Weights, observe: ValueObserver | None = None
    ) -> list[EdgeValue]:
        """`given` holds the graph's inputs and captures, and may override a constant."""
        scope = {name: self.constants[name].resolve(weights) for name in self._used_constants}
        scope |= given
        for bound in self.schedule:
            outputs = bound.run(scope, weights)
            scope |= outputs
            if observe:
                for name, value in outputs.items():
                    observe(name, value)
            for name in self._freed_after[bound]:
                del scope[name]
        return [scope[name] for name in self.outputs]


def _topological_order(nodes: Sequence[BoundNode], outputs: Iterable[str]) -> list[BoundNode]:
    """The nodes that the outputs depend on, in the file's order wherever that is valid."""
    producers = {name: bound for bound in nodes for name in bound.node.outputs if name}
    needed: set[BoundNode] = set()
    names = list(outputs)
    while names:
        producer = producers.get(names.pop())
        if producer and producer not in needed:
            needed.add(producer)
            names += producer.dependencies

    ordered: dict[BoundNode, None] = {}
    visited: set[BoundNode] = set()
    stack = [bound for bound in reversed(nodes) if bound in needed]
    while stack:
        bound = stack[-1]
        parents = [producers[name] for name in bound.dependencies if name in producers]
        waiting = [parent for parent in parents if parent not in ordered]
        if waiting and bound in visited:
            raise ModelFileError(
                f"the node {bound.node.name!r} depends on its own output. Export the model again."
            )
        visited.add(bound)
        stack += waiting
        if not waiting:
            ordered[stack.pop()] = None
    return list(ordered)


class BoundSubgraph:
    """A subgraph with its captured values, which an op calls as a function of its inputs."""

    def __init__(
        self,
        graph: ImportedGraph,
        scope: Mapping[str, EdgeValue],
        weights: Weights,
        widens_half: bool,
    ) -> None:
        self.graph = graph
        self._captured = {name: scope[name] for name in graph.captures}
        self._weights = weights
        self._widens_half = widens_half

    def __call__(self, *inputs: EdgeValue) -> list[EdgeValue]:
        given = dict(zip(self.graph.inputs, inputs, strict=True))
        outputs = self.graph.run(self._captured | given, self._weights)
        # Two branches, or two iterations of a loop, must agree on their dtypes.
        return list(map(widen_half, outputs)) if self._widens_half else outputs
