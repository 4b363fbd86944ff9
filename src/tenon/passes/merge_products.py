from collections import defaultdict

from tenon.graph.ir import Graph, Node, Value
from tenon.ops.joining import cat
from tenon.passes.rewriter import Rewriter, rewrite


def merge_products(graph: Graph) -> Graph:
    """Run linear layers that read the same rows as one, as those of queries, keys and values.

    Before: `q = linear(x, a)` and `k = linear(x, b)`. After: two slices of `linear(x, cat(a, b))`.
    It must not fire if a weight or a bias is no constant or has another use, since it would then
    be held twice, or if a layer has a residual or an activation.
    """
    survey, siblings = Rewriter(graph), defaultdict(list)
    for node in graph.nodes:
        survey.add(node)
        if _is_plain_layer(survey, node):
            siblings[node.inputs[0], len(node.inputs)].append(node)
    groups = {nodes[0].output: nodes for nodes in siblings.values() if len(nodes) > 1}
    merged = {node.output for nodes in groups.values() for node in nodes}
    if not merged:
        return graph

    def rule(rewriter: Rewriter, node: Node) -> bool:
        if node.output in groups:
            _emit(rewriter, groups[node.output])
        return node.output in merged

    # The first layer of a group needs the weights of them all.
    nodes = sorted(graph.nodes, key=lambda node: not survey.is_constant(node.output))
    return rewrite(graph.replace(nodes=nodes), rule)


def _is_plain_layer(survey: Rewriter, node: Node) -> bool:
    if node.op.name not in ("linear", "fused_linear") or len(node.inputs) > 3:
        return False
    x, weight, *_ = node.inputs
    view = survey.maker(weight, "permute")
    return (
        node.attributes.get("activation", "none") == "none"
        and not survey.is_constant(x)
        and all(map(survey.is_constant, node.inputs[1:]))
        and all(survey.uses(value) == 1 for value in (weight, *(view.inputs if view else ())))
    )


def _emit(rewriter: Rewriter, layers: list[Node]) -> None:
    y, x = layers[0].output, layers[0].inputs[0]
    stacked = [
        rewriter.derive(f"{y.name}.merged_{role}", lambda *parts: cat(parts), *values)
        for role, *values in zip(["weight", "bias"], *(n.inputs[1:] for n in layers), strict=False)
    ]
    whole = Value(f"{y.name}.merged", y.dtype, (y.shape[0], stacked[0].shape[0]), (0, 1))
    rewriter.emit("linear", [x, *stacked], whole)
    start = 0
    for layer in layers:
        size = layer.output.shape[1]
        rewriter.emit("slice", [whole], layer.output, dim=1, start=start, size=size, step=1)
        start += size
