"""Merges linear layers that have the same input into one matmul."""

from collections import defaultdict

from tenon.graph.ir import Graph, Node, Value
from tenon.ops.concat_split import cat
from tenon.passes.rewriter import Rewriter, rewrite


def merge_products(graph: Graph) -> Graph:
    """Run linear layers with the same input as one, such as the query, key and value projections.

    Before: `q = linear(x, a)` and `k = linear(x, b)`. After: two slices of `linear(x, cat(a, b))`.
    The pass must not fire if a layer has a residual or an activation, if a weight or a bias is not
    constant, or if a weight has another use, because it would then be in memory twice.
    """
    analysis = Rewriter(graph)
    # Layers can merge if they have the same input, and either all have a bias or none has.
    siblings: dict[tuple[Value, int], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        analysis.add(node)
        if _is_mergeable(analysis, node):
            siblings[node.inputs[0], len(node.inputs)].append(node)
    groups = {layers[0].output: layers for layers in siblings.values() if len(layers) > 1}
    merged_outputs = {layer.output for layers in groups.values() for layer in layers}
    if not merged_outputs:
        return graph

    def rewrite_node(rewriter: Rewriter, node: Node) -> bool:
        if node.output in groups:
            _emit(rewriter, groups[node.output])
        return node.output in merged_outputs

    # The merged layer replaces the first of its group and needs all weights, so constants go first.
    nodes = sorted(graph.nodes, key=lambda node: not analysis.is_constant(node.output))
    return rewrite(graph.replace(nodes=nodes), rewrite_node)


def _is_mergeable(analysis: Rewriter, node: Node) -> bool:
    if node.op.name not in ("linear", "fused_linear") or len(node.inputs) > 3:
        return False
    x, weight, *_ = node.inputs
    transpose = analysis.producer(weight, "permute")
    weight_values = [weight, *transpose.inputs] if transpose else [weight]
    return (
        node.attributes.get("activation", "none") == "none"
        and not analysis.is_constant(x)
        and all(map(analysis.is_constant, node.inputs[1:]))
        and all(analysis.use_count(value) == 1 for value in weight_values)
    )


def _emit(rewriter: Rewriter, layers: list[Node]) -> None:
    x, y = layers[0].inputs[0], layers[0].output
    # The weights of all layers, and then their biases if they have any.
    parameters = zip(*(layer.inputs[1:] for layer in layers), strict=True)
    merged_parameters = [
        rewriter.emit_traced(f"{y.name}.merged_{role}", lambda *parts: cat(parts), *values)
        for role, values in zip(["weight", "bias"], parameters, strict=False)
    ]
    width = merged_parameters[0].shape[0]
    merged = Value(f"{y.name}.merged", y.dtype, (y.shape[0], width), (0, 1))
    rewriter.emit("linear", [x, *merged_parameters], merged)
    start = 0
    for layer in layers:
        size = layer.output.shape[1]
        rewriter.emit("slice", [merged], layer.output, dim=1, start=start, size=size, step=1)
        start += size
