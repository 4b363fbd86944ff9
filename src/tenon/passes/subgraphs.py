"""Runs a pass within branches and loops."""

from collections.abc import Callable, Sequence

from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value, control_node


def everywhere(function: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """The pass on each subgraph, and then on the graph.

    It sees a subgraph as a graph of its own, with the constants that it uses and the nodes that
    derive them. Afterwards all that is constant moves out, to be folded once with the rest.
    """
    if not any(node.graphs for node in graph.nodes):
        return function(graph)
    constants, steady = dict(graph.constants), set(graph.constants)
    nodes: list[Node] = []
    # For each steady value that a node makes, the place of that node.
    places: dict[Value, int] = {}

    def is_steady(node: Node) -> bool:
        return steady.issuperset(node.inputs) and not node.is_symbolic

    def add(node: Node) -> None:
        if is_steady(node):
            places.update(dict.fromkeys(node.outputs, len(nodes)))
            steady.update(node.outputs)
        nodes.append(node)

    def sources(values: Sequence[Value]) -> tuple[dict[Value, Tensor], list[Node]]:
        """The constants and the nodes from which the steady ones among `values` derive."""
        pending, tensors, found = list(values), {}, set()
        for value in pending:
            if value in constants:
                tensors[value] = constants[value]
            elif value in places and places[value] not in found:
                found.add(places[value])
                pending += nodes[places[value]].inputs
        return tensors, [nodes[place] for place in sorted(found)]

    def passed(inner: Graph) -> Graph:
        inputs: list[Value] = [*inner.inputs, *(v for v in inner.captures if v not in steady)]
        tensors, before = sources(inner.captures)
        alone = inner.replace(inputs=inputs, constants=tensors, nodes=[*before, *inner.nodes])
        result, staying = everywhere(function, alone.pruned()), []
        constants.update(result.constants)
        steady.update(result.constants)
        for node in result.nodes:
            if not is_steady(node):
                staying.append(node)
            elif node.output not in steady:
                add(node)
        return inner.replace(nodes=staying, outputs=result.outputs)

    for node in graph.nodes:
        inner = list(map(passed, node.graphs))
        add(control_node(node.op, node.operands, node.outputs, inner) if inner else node)
    return function(graph.replace(constants=constants, nodes=nodes).pruned())
