from tenon.core.dtypes import DType, bool_, float32, float64
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.fusions import OPERANDS_PER_STEP, step_parameter
from tenon.passes.rewriter import Rewriter, rewrite

_MOST_STEPS = 16


def group_elementwise(graph: Graph) -> Graph:
    """Run a chain of elementwise ops in one pass over memory.

    Before: `c = a * sigmoid(a + b)`, three passes. After: one `elementwise_group`. A value that is
    needed outside the chain, or that is smaller than its result or constant, stays outside it.
    Integers and half types are left alone, since each of their steps rounds or wraps.
    """
    steady = set(graph.constants)
    for node in graph.nodes:
        steady.update(node.outputs if steady.issuperset(node.inputs) else ())

    # From the end, each node joins the group of its users if they all have the same one.
    groups: dict[Node, list[Node]] = {}
    wanted_by: dict[Value, set[Node | None]] = {value: {None} for value in graph.results}
    for node in reversed(graph.nodes):
        last = None
        if _dtype(node):
            last, *others = wanted_by.get(node.output, {None})
            if others or not last or not _joins(node, groups[last], steady):
                last = node
            groups.setdefault(last, []).insert(0, node)
        for value in node.inputs:
            wanted_by.setdefault(value, set()).add(last)
    chains = {last.output: members for last, members in groups.items() if len(members) > 1}
    return rewrite(graph, lambda r, node: node.output in chains and _emit(r, chains[node.output]))


def _dtype(node: Node) -> DType | None:
    """The dtype in which a node that can be grouped computes."""
    if not node.op.is_groupable:
        return None
    dtype = node.inputs[-1].dtype
    is_uniform = all(value.dtype in (dtype, bool_) for value in (*node.inputs, node.output))
    return dtype if dtype in (float32, float64) and is_uniform else None


def _joins(node: Node, group: list[Node], steady: set[Value]) -> bool:
    y, result = node.output, group[-1].output
    return (
        len(group) < _MOST_STEPS
        and _dtype(node) is _dtype(group[-1])
        and same(y.shape, result.shape)
        and (y in steady) == (result in steady)
    )


def _emit(rewriter: Rewriter, members: list[Node]) -> Value:
    made, y = [node.output for node in members], members[-1].output
    inputs = list(dict.fromkeys(v for node in members for v in node.inputs if v not in made))
    places = {value: place for place, value in enumerate(inputs + made)}
    rows = [[places[v] for v in node.inputs] + [0] * OPERANDS_PER_STEP for node in members]
    return rewriter.emit(
        "elementwise_group",
        inputs,
        y,
        steps=",".join(node.op.name for node in members),
        operands=tuple(place for row in rows for place in row[:OPERANDS_PER_STEP]),
        parameters=tuple(step_parameter(node.op, node.attributes) for node in members),
        results=(places[y],),
        dtype=y.dtype,
    )
