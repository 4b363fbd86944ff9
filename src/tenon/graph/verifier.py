"""Checks that a graph is well formed. The tests run this after every pass."""

from tenon.core.errors import TenonError
from tenon.core.layout import dense_layout
from tenon.core.symbols import hint
from tenon.graph.ir import ControlFlowOp, Graph, Node, Value


def _to_hints(sizes: object) -> object:
    return tuple(map(_to_hints, sizes)) if isinstance(sizes, tuple) else hint(sizes)


def _has_valid_outputs(node: Node) -> bool:
    """Whether the outputs have the dtypes and shapes that the op infers, at the symbols' hints."""
    if isinstance(node.op, ControlFlowOp):
        return all(set(graph.captures) <= set(node.inputs) for graph in node.graphs)
    layouts = [dense_layout(value.dtype, value.shape) for value in node.inputs]
    attributes = {name: _to_hints(value) for name, value in node.attributes.items()}
    inferred = [(x.dtype, x.sizes) for x in node.op.make_call(layouts, attributes).outputs]
    declared = [(value.dtype, _to_hints(value.shape)) for value in node.outputs]
    return inferred == declared


def _require(condition: bool, value: Value, problem: str) -> None:
    if not condition:
        raise TenonError(
            f"the graph is malformed: '{value.name}' {problem}. This is a bug in Tenon; please "
            "report it."
        )


def verify_graph(graph: Graph) -> None:
    """Raise unless each value is defined once, before its uses, with the type its op infers."""
    constants = set(graph.constants)
    defined = {*graph.inputs, *graph.constants}
    for value, x in graph.constants.items():
        matches = (x.dtype, x.shape) == (value.dtype, value.shape)
        _require(matches, value, f"is declared as {value.type}, but its tensor is {x._layout}")
    for node in graph.nodes:
        for value in node.inputs:
            _require(value in defined, value, "is used before it is defined")
        if node.constant:
            is_constant = constants.issuperset(node.inputs)
            _require(is_constant, node.output, "is marked as constant, but depends on an input")
            constants.update(node.outputs)
        _require(defined.isdisjoint(node.outputs), node.output, "is defined twice")
        problem = f"does not have the dtype and shape that {node.op.name} infers"
        _require(_has_valid_outputs(node), node.output, problem)
        for subgraph in node.graphs:
            verify_graph(subgraph.replace(inputs=[*subgraph.inputs, *subgraph.captures]))
        defined.update(node.outputs)
    for value in graph.results:
        _require(value in defined, value, "is a result, but is not defined")
    for old, new in graph.updates.items():
        is_valid = old in graph.inputs and old.dtype is new.dtype
        _require(is_valid, old, "is updated, but is not an input with the dtype of its update")
