"""Checks that a graph is well formed. The tests run this after every pass."""

from tenon.core.errors import TenonError
from tenon.core.layout import dense
from tenon.core.symbols import hint
from tenon.graph.ir import Control, Graph, Node, Value


def _at_hints(sizes: object) -> object:
    return tuple(map(_at_hints, sizes)) if isinstance(sizes, tuple) else hint(sizes)


def _follows_rule(node: Node) -> bool:
    if isinstance(node.op, Control):
        return all(set(graph.captures) <= set(node.inputs) for graph in node.graphs)
    layouts = [dense(value.dtype, value.shape) for value in node.inputs]
    attributes = {name: _at_hints(value) for name, value in node.attributes.items()}
    made = node.op.make_call(layouts, attributes).outputs
    return [(x.dtype, x.sizes) for x in made] == [
        (v.dtype, _at_hints(v.shape)) for v in node.outputs
    ]


def verify_graph(graph: Graph) -> None:
    """Raise unless each value is defined once, before its uses, with the type that its op gives."""

    def require(holds: bool, value: Value, fault: str) -> None:
        if not holds:
            raise TenonError(f"the graph is malformed: '{value.name}' {fault}. Report this.")

    steady, defined = set(graph.constants), {*graph.inputs, *graph.constants}
    for value, x in graph.constants.items():
        require((x.dtype, x.shape) == (value.dtype, value.shape), value, "is unlike its tensor")
    for node in graph.nodes:
        for value in node.inputs:
            require(value in defined, value, "is used before it is defined")
            require(value in steady or not node.constant, node.output, "is no constant")
        require(defined.isdisjoint(node.outputs), node.output, "is defined twice")
        require(_follows_rule(node), node.output, f"is not what {node.op.name} gives")
        for inner in node.graphs:
            verify_graph(inner.replace(inputs=[*inner.inputs, *inner.captures]))
        defined.update(node.outputs)
        steady.update(node.outputs if node.constant else ())
    for value in graph.results:
        require(value in defined, value, "is a result, but is not defined")
    for old, new in graph.updates.items():
        require(old in graph.inputs and old.dtype is new.dtype, old, "cannot take its update")
