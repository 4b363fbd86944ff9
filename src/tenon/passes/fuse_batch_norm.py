"""Fuses a training batch norm with the residual and the activation after it."""

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value, find_primitive
from tenon.ops.fusions import _fused_batch_norm_backward, _fused_batch_norm_training
from tenon.passes.rewriter import Rewriter, rewrite

_ACTIVATIONS = _fused_batch_norm_training.choices["activation"]
_ACTIVATION_GRADIENTS = [
    f"{name}_backward" for name in _fused_batch_norm_backward.choices["activation"]
]


def fuse_batch_norm(graph: Graph) -> Graph:
    """Let a training batch norm add a residual and apply relu or relu6, forward and backward.

    Before: `relu(batch_norm_training(x, ...) + r)`. After: `fused_batch_norm_training(x, ..., r)`.
    Likewise, `batch_norm_backward` absorbs the `relu_backward` before it. The pass must not fire if
    an intermediate value has another use, if the sum broadcasts or has an `alpha`, or in float16 or
    bfloat16, where the intermediate values are rounded.
    """
    analysis = Rewriter(graph)
    # The index of the node that produces each value.
    positions: dict[Value, int] = {}
    # The fused node that replaces each batch norm, by the batch norm's output.
    replacements: dict[Value, Node] = {}
    absorbed: set[Value] = set()
    for position, node in enumerate(graph.nodes):
        analysis.add(node)
        positions.update(dict.fromkeys(node.outputs, position))
        is_activation = node.op.name in _ACTIVATIONS and node.output.dtype in (float32, float64)
        if is_activation and (match := _match_batch_norm(analysis, node.inputs[0], positions)):
            norm, residual = match
            outputs = node.output, *norm.outputs[1:]
            replacements[norm.output] = _make_fused(norm, node, (*norm.inputs, *residual), outputs)
            absorbed.update([node.inputs[0], node.output])

    def rewrite_node(rewriter: Rewriter, node: Node) -> object:
        if node.output in replacements:
            return rewriter.add(replacements[node.output])
        if node.op.name == "batch_norm_backward" and node.output.dtype in (float32, float64):
            activation = rewriter.single_use_producer(node.inputs[0], *_ACTIVATION_GRADIENTS)
            if activation and all(_have_same_type(x, node.output) for x in activation.inputs):
                inputs = activation.inputs[0], *node.inputs[1:], activation.inputs[1]
                return rewriter.add(_make_fused(node, activation, inputs, node.outputs))
        return node.output in absorbed

    return rewrite(graph, rewrite_node)


def _have_same_type(a: Value, b: Value) -> bool:
    return a.dtype is b.dtype and statically_equal(a.shape, b.shape)


def _match_batch_norm(
    analysis: Rewriter, x: Value, positions: dict[Value, int]
) -> tuple[Node, list[Value]] | None:
    """The batch norm that produces `x`, and a list with the residual if one is added to it."""
    candidates: list[tuple[Value, ...]] = [(x,)]
    add = analysis.single_use_producer(x, "add")
    if add and add.attributes["alpha"] == 1:
        candidates = [add.inputs, add.inputs[::-1]]
    for y, *residual in candidates:
        norm = analysis.single_use_producer(y, "batch_norm_training")
        if not norm or y is not norm.output:
            continue
        # The fused node runs where the batch norm did, so the residual must exist by then.
        is_ready = all(positions.get(value, -1) < positions[y] for value in residual)
        if is_ready and all(_have_same_type(value, x) for value in (y, *residual)):
            return norm, residual
    return None


def _make_fused(
    norm: Node, activation: Node, inputs: tuple[Value, ...], outputs: tuple[Value, ...]
) -> Node:
    op = find_primitive(f"fused_{norm.op.name}")
    assert op
    attributes = {
        **norm.attributes,
        "activation": activation.op.name.removesuffix("_backward"),
        "threshold": float(activation.attributes.get("threshold", 0)),
    }
    return Node(op, inputs, outputs, attributes)
