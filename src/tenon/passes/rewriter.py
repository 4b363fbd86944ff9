"""The machinery that passes share: a walk over a graph that builds its replacement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tenon.autograd.grad_mode import no_grad
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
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
        self._producers: dict[Value, Node] = {}
        # The constants, and the values that are computed from them alone.
        self._constant_values = set(graph.constants)
        self._use_counts = Counter(graph.results)
        self._use_counts.update(value for node in graph.nodes for value in node.inputs)

    def producer(self, value: Value, *ops: str) -> Node | None:
        """The node that produces `value`, if its op is one of `ops`."""
        node = self._producers.get(value)
        return node if node and node.op.name in ops else None

    def any_producer(self, value: Value) -> Node | None:
        """The node that produces `value`, or None for an input or a constant."""
        return self._producers.get(value)

    def single_use_producer(self, value: Value, *ops: str) -> Node | None:
        """Like `producer`, but None if `value` has several uses and so cannot be fused away."""
        return self.producer(value, *ops) if self._use_counts[value] <= 1 else None

    def use_count(self, value: Value) -> int:
        """How often `value` is the input of a node, or a result of the graph."""
        return self._use_counts[value]

    def is_constant(self, value: Value) -> bool:
        """Whether `value` depends neither on the graph's inputs nor on their sizes."""
        return value in self._constant_values

    def add(self, node: Node) -> Value:
        """Append a node to the new graph, and return its first output."""
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))
        if self._constant_values.issuperset(node.inputs) and node.is_foldable:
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
        self.constants |= tracer.literals
        self._constant_values.update(tracer.literals)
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
