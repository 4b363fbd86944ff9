"""The one place where passes learn what they may touch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from tenon.autograd.modes import no_grad
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.graph.dataflow import traced_by
from tenon.graph.ir import Control, Graph, Node, Value, is_symbolic, primitive_named
from tenon.graph.tracer import Tracer


class Rewriter:
    """Goes through a graph once. A value that keeps its name keeps its meaning."""

    def __init__(self, graph: Graph) -> None:
        self.constants = dict(graph.constants)
        self._nodes: list[Node] = []
        self._makers: dict[Value, Node] = {}
        self._steady = set(graph.constants)
        self._aliases: dict[Value, Value] = {}
        # A result of the graph counts as a use.
        self._uses = Counter([*graph.results, *(v for node in graph.nodes for v in node.inputs)])

    def maker(self, value: Value, *ops: str) -> Node | None:
        """The node that makes `value`, if it is one of `ops`."""
        node = self._makers.get(value)
        return node if node and node.op.name in ops else None

    def absorbable(self, value: Value, *ops: str) -> Node | None:
        """As `maker`, but only if the node that is being rewritten alone needs the value."""
        return self.maker(value, *ops) if self._uses[value] <= 1 else None

    def uses(self, value: Value) -> int:
        """How many operands and results of the graph are `value`."""
        return self._uses[value]

    def is_constant(self, value: Value) -> bool:
        """Whether it depends on no input, and on no size of one."""
        return value in self._steady

    def add(self, node: Node) -> Value:
        self._nodes.append(node)
        self._makers.update(dict.fromkeys(node.outputs, node))
        if self._steady.issuperset(node.inputs) and not node.is_symbolic:
            self._steady.update(node.outputs)
        return node.output

    def emit(self, op: str, inputs: Sequence[Value], output: Value, **attributes: Any) -> Value:
        primitive = primitive_named(op)
        assert primitive
        return self.add(Node(primitive, tuple(inputs), (output,), attributes))

    def derive(self, name: str, function: Callable[..., Tensor], *operands: Value) -> Value:
        """Add the nodes of `function`, which is written in ops, on values of fixed shapes."""
        assert not is_symbolic(value.shape for value in operands)
        tracer = Tracer(prefix=f"{name}/")
        with traced_by(tracer), no_grad(), changed_flags(autocast=None):
            result = tracer.read(function(*map(tracer.placeholder, operands)))
        self.constants |= tracer.literals
        self._steady.update(tracer.literals)
        for node in tracer.nodes:
            self.add(node)
        return result

    def alias(self, old: Value, new: Value) -> bool:
        """Use `new` wherever `old` was."""
        self._aliases[old] = new
        self._uses[new] += self._uses[old]
        return True

    def resolved(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self._aliases.get(value, value) for value in values)


def rewrite(
    graph: Graph,
    rule: Callable[[Rewriter, Node], object],
    start: Callable[[Rewriter], None] | None = None,
) -> Graph:
    """`rule` gets each node in turn, except those of control. It either defines the node's outputs
    and returns something true, or leaves all as it is. What it makes needless is dropped.
    """
    rewriter = Rewriter(graph)
    if start:
        start(rewriter)
    for node in graph.nodes:
        node = node.reading(rewriter._aliases)
        if isinstance(node.op, Control) or not rule(rewriter, node):
            rewriter.add(node)
    result = graph.replace(
        constants=rewriter.constants,
        nodes=rewriter._nodes,
        outputs=dict(zip(graph.outputs, rewriter.resolved([*graph.outputs.values()]), strict=True)),
        updates=dict(zip(graph.updates, rewriter.resolved([*graph.updates.values()]), strict=True)),
    )
    used = {*graph.results, *(value for node in graph.nodes for value in node.inputs)}
    return result.pruned(
        kept=[node.output for node in graph.nodes if used.isdisjoint(node.outputs)]
    )
