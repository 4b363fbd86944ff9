"""Merges linear layers that have the same input into one matmul."""

from collections import defaultdict
from collections.abc import Hashable

from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.concat_split import cat
from tenon.passes.layers import LINEAR_LAYERS, has_activation, has_residual
from tenon.passes.rewriter import Rewriter, analyze, rewrite


def merge_products(graph: Graph) -> Graph:
    """Run linear layers with the same input as one, such as the query, key and value projections.

    Before: `q = linear(x, a)` and `k = linear(x, b)`. After: two slices of `linear(x, cat(a, b))`.
    The pass must not fire if a layer has a residual or an activation, if a weight or a bias is not
    constant, or if a weight has another use, because it would then be in memory twice. Quantised
    layers merge too, if their dtypes and blocks agree.
    """
    analysis = analyze(graph)
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if _is_mergeable(analysis, node):
            siblings[_merge_key(node)].append(node)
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
    if node.op.name not in LINEAR_LAYERS or has_residual(node):
        return False
    x, weight, *_ = node.inputs
    weight_values = [weight]
    while view := analysis.producer(weight_values[-1], "permute", "reshape"):
        weight_values.append(view.inputs[0])
    parameters = [value for i, value in enumerate(node.inputs) if not _is_shared(node, i)]
    return (
        not has_activation(node)
        and not analysis.is_constant(x)
        and all(map(analysis.is_constant, parameters))
        and all(analysis.use_count(value) == 1 for value in weight_values)
    )


def _is_shared(layer: Node, index: int) -> bool:
    """Whether merged layers must have the same input here. The other inputs are concatenated."""
    if layer.op.name == "quantized_linear":
        return index in (0, 2, 4)
    # One zero point for all blocks would grow to one for each block.
    return index == 0 or (layer.op.name == "linear_4bit" and not layer.inputs[index].shape)


def _merge_key(layer: Node) -> Hashable:
    """Layers can merge if their keys are equal."""
    inputs = tuple(
        value if _is_shared(layer, index) else (value.dtype, value.shape[1:])
        for index, value in enumerate(layer.inputs)
    )
    return inputs, layer.attributes.get("quantize_input")


def _emit(rewriter: Rewriter, layers: list[Node]) -> None:
    first, y = layers[0], layers[0].output
    widths = [layer.output.shape[1] for layer in layers]

    def concatenate(*parts: Tensor) -> Tensor:
        return cat([x if x.ndim else x.expand(n) for x, n in zip(parts, widths, strict=True)])

    inputs = [
        values[0]
        if _is_shared(first, index)
        else rewriter.emit_traced(f"{y.name}.merged_{role}", concatenate, *values)
        for index, (role, *values) in enumerate(
            zip(first.op.roles, *(layer.inputs for layer in layers), strict=False)
        )
    ]
    merged = Value(f"{y.name}.merged", y.dtype, (y.shape[0], sum(widths)), (0, 1))
    if first.op.name == "fused_linear":
        rewriter.emit("linear", inputs, merged)
    else:
        rewriter.emit(first.op.name, inputs, merged, **first.attributes)
    start = 0
    for layer, size in zip(layers, widths, strict=True):
        rewriter.emit("slice", [merged], layer.output, dim=1, start=start, size=size, step=1)
        start += size
