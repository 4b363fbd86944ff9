"""The machinery that passes share: a walk over a graph that builds its replacement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tenon.autograd.grad_mode import no_grad
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.dispatch.launch import without_interceptors
from tenon.graph.interpreter import evaluate_graph
from tenon.graph.ir import ControlFlowOp, Graph, Node, Value, find_primitive, is_symbolic
from tenon.graph.tracing.dataflow import use_tracer
from tenon.graph.tracing.tracer import Tracer

Key = TypeVar("Key")


class Rewriter:
    """Collects the nodes of a new graph, and answers a pass's questions about those so far.

    A value that keeps its name must keep its meaning. `tenon verify` relies on that.
    """

    def __init__(self, graph: Graph) -> None:
        self.constants = dict(graph.constants)
        self.nodes: list[Node] = []
        # The new value for each value whose uses were replaced.
        self.replacements: dict[Value, Value] = {}
        # The index of the node that produces each value.
        self._producer_indices: dict[Value, int] = {}
        # The constants, and the values that are computed from them alone.
        self._constant_values = set(graph.constants)
        self._use_counts = Counter(graph.results)
        self._use_counts.update(value for node in graph.nodes for value in node.inputs)

    def producer(self, value: Value, *ops: str) -> Node | None:
        """The node that produces `value`, if its op is one of `ops`."""
        node = self.any_producer(value)
        return node if node and node.op.name in ops else None

    def any_producer(self, value: Value) -> Node | None:
        """The node that produces `value`, or None for an input or a constant."""
        index = self._producer_indices.get(value)
        return None if index is None else self.nodes[index]

    def single_use_producer(self, value: Value, *ops: str) -> Node | None:
        """Like `producer`, but None if `value` has several uses and so cannot be fused away."""
        return self.producer(value, *ops) if self._use_counts[value] <= 1 else None

    def use_count(self, value: Value) -> int:
        """How often `value` is the input of a node, or a result of the graph."""
        return self._use_counts[value]

    def is_constant(self, value: Value) -> bool:
        """Whether `value` depends neither on the graph's inputs nor on their sizes."""
        return value in self._constant_values

    def is_constant_node(self, node: Node) -> bool:
        """Whether a node, which need not have been added, has the same outputs in every run."""
        return self._constant_values.issuperset(node.inputs) and node.is_foldable

    def constant_sources(self, values: Iterable[Value]) -> tuple[dict[Value, Tensor], list[Node]]:
        """The constants and the nodes that compute the constant values among `values`."""
        constants = {}
        indices: set[int] = set()
        worklist = [value for value in values if self.is_constant(value)]
        for value in worklist:
            if value in self.constants:
                constants[value] = self.constants[value]
            elif (index := self._producer_indices[value]) not in indices:
                indices.add(index)
                worklist += self.nodes[index].inputs
        return constants, [self.nodes[index] for index in sorted(indices)]

    def evaluate(self, value: Value) -> Tensor:
        """The present contents of a constant value. The weights behind it may change later."""
        constants, nodes = self.constant_sources([value])
        with without_interceptors():
            return evaluate_graph(Graph([], constants, nodes, {"value": value}), [])[value]

    def add_constants(self, constants: Mapping[Value, Tensor]) -> None:
        self.constants.update(constants)
        self._constant_values.update(constants)

    def add(self, node: Node) -> Value:
        """Append a node to the new graph, and return its first output."""
        self._producer_indices.update(dict.fromkeys(node.outputs, len(self.nodes)))
        self.nodes.append(node)
        if self.is_constant_node(node):
            self._constant_values.update(node.outputs)
        return node.output

    def emit(self, op: str, inputs: Sequence[Value], output: Value, **attributes: Any) -> Value:
        """Append a node of the op with this name."""
        primitive = find_primitive(op)
        assert primitive
        return self.add(Node(primitive, tuple(inputs), (output,), attributes))

    def emit_traced(self, name: str, function: Callable[..., Tensor], *inputs: Value) -> Value:
        """Trace `function` on values with static shapes, and append its nodes."""
        assert not is_symbolic(value.shape for value in inputs)
        tracer = Tracer(prefix=f"{name}/")
        with use_tracer(tracer), no_grad(), override_flags(autocast=None):
            result = tracer.read(function(*map(tracer.placeholder, inputs)))
        self.add_constants(tracer.literals)
        for node in tracer.nodes:
            self.add(node)
        return result

    def replace_uses(self, old: Value, new: Value) -> Value:
        """Make all later uses of `old` use `new`, and return `new`."""
        self.replacements[old] = new
        self._use_counts[new] += self._use_counts[old]
        return new

    def apply_replacements(self, values: Mapping[Key, Value]) -> dict[Key, Value]:
        return {key: self.replacements.get(value, value) for key, value in values.items()}


def analyze(graph: Graph) -> Rewriter:
    """A rewriter that holds all of a graph's nodes, for a pass that must look ahead."""
    analysis = Rewriter(graph)
    for node in graph.nodes:
        analysis.add(node)
    return analysis


def rewrite(
    graph: Graph,
    rewrite_node: Callable[[Rewriter, Node], object],
    prepare: Callable[[Rewriter], None] | None = None,
) -> Graph:
    """Build a new graph by calling `rewrite_node` on each node, except those of control flow.

    `rewrite_node` either defines the node's outputs and returns a true value, or returns a false
    value to keep the node. Nodes that lose their last use are dropped. `prepare` runs first.
    """
    rewriter = Rewriter(graph)
    if prepare:
        prepare(rewriter)
    for node in graph.nodes:
        node = node.replace_inputs(rewriter.replacements)
        if isinstance(node.op, ControlFlowOp) or not rewrite_node(rewriter, node):
            rewriter.add(node)
    result = graph.replace(
        constants=rewriter.constants,
        nodes=rewriter.nodes,
        outputs=rewriter.apply_replacements(graph.outputs),
        updates=rewriter.apply_replacements(graph.updates),
    )
    # Nodes that were dead before this pass stay. Only `eliminate_dead_code` drops those.
    used = {*graph.results, *(value for node in graph.nodes for value in node.inputs)}
    already_dead = [node.output for node in graph.nodes if used.isdisjoint(node.outputs)]
    return result.prune(kept=already_dead)
