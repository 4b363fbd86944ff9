"""Runs a pass within branches and loops."""

from collections.abc import Callable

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
    steady_nodes: list[Node] = []

    def is_steady(node: Node) -> bool:
        return steady.issuperset(node.inputs) and not node.is_symbolic

    def add(node: Node) -> None:
        nodes.append(node)
        if is_steady(node):
            steady_nodes.append(node)
            steady.update(node.outputs)

    def passed(inner: Graph) -> Graph:
        inputs: list[Value] = [*inner.inputs, *(v for v in inner.captures if v not in steady)]
        alone = inner.replace(
            inputs=inputs, constants=constants, nodes=[*steady_nodes, *inner.nodes]
        )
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
