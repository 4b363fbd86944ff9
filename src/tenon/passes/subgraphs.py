"""Runs a pass inside the branches and loop bodies of a graph."""

from collections.abc import Callable, Sequence

from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value, control_flow_node


def apply_recursively(run_pass: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Run a pass on each subgraph, and then on the graph itself.

    The pass sees a subgraph as a complete graph, together with the constants that the subgraph uses
    and the nodes that compute them. Afterwards, all constant nodes are hoisted into the outer
    graph, where they are folded once.
    """
    if not any(node.graphs for node in graph.nodes):
        return run_pass(graph)
    outer = _OuterGraph(graph)
    for node in graph.nodes:
        if node.graphs:
            subgraphs = [outer.run_on_subgraph(run_pass, subgraph) for subgraph in node.graphs]
            node = control_flow_node(node.op, node.operands, node.outputs, subgraphs)
        outer.add(node)
    return run_pass(graph.replace(constants=outer.constants, nodes=outer.nodes).prune())


class _OuterGraph:
    """The nodes and constants of a graph that is being rebuilt around its optimised subgraphs."""

    def __init__(self, graph: Graph) -> None:
        self.constants = dict(graph.constants)
        self.nodes: list[Node] = []
        # The constants, and the values that are computed from them alone.
        self._constant_values = set(graph.constants)
        # For each of the latter, the index of the node that produces it.
        self._producer_indices: dict[Value, int] = {}

    def add(self, node: Node) -> None:
        if self._is_constant(node):
            self._producer_indices.update(dict.fromkeys(node.outputs, len(self.nodes)))
            self._constant_values.update(node.outputs)
        self.nodes.append(node)

    def run_on_subgraph(self, run_pass: Callable[[Graph], Graph], subgraph: Graph) -> Graph:
        captured_inputs = [v for v in subgraph.captures if v not in self._constant_values]
        constants, constant_nodes = self._find_constant_sources(subgraph.captures)
        standalone = subgraph.replace(
            inputs=[*subgraph.inputs, *captured_inputs],
            constants=constants,
            nodes=[*constant_nodes, *subgraph.nodes],
        )
        result = apply_recursively(run_pass, standalone.prune())
        self.constants.update(result.constants)
        self._constant_values.update(result.constants)
        inner_nodes = []
        for node in result.nodes:
            if not self._is_constant(node):
                inner_nodes.append(node)
            elif node.output not in self._constant_values:
                self.add(node)
        return subgraph.replace(nodes=inner_nodes, outputs=result.outputs)

    def _is_constant(self, node: Node) -> bool:
        return self._constant_values.issuperset(node.inputs) and node.is_foldable

    def _find_constant_sources(
        self, values: Sequence[Value]
    ) -> tuple[dict[Value, Tensor], list[Node]]:
        """The constants and the nodes that compute the constant values among `values`."""
        constants = {}
        indices: set[int] = set()
        worklist = list(values)
        for value in worklist:
            index = self._producer_indices.get(value)
            if value in self.constants:
                constants[value] = self.constants[value]
            elif index is not None and index not in indices:
                indices.add(index)
                worklist += self.nodes[index].inputs
        return constants, [self.nodes[index] for index in sorted(indices)]
