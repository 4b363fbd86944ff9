from tenon.core.dtypes import float32, float64
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value, primitive_named
from tenon.ops.fusions import _fused_batch_norm_backward, _fused_batch_norm_training
from tenon.passes.rewriter import Rewriter, rewrite

_ACTIVATIONS = _fused_batch_norm_training.choices["activation"]
_ACTIVATION_GRADIENTS = [
    f"{name}_backward" for name in _fused_batch_norm_backward.choices["activation"]
]


def fuse_batch_norm(graph: Graph) -> Graph:
    """Let a batch norm in training add a residual and apply relu or relu6, and so its gradient.

    Before: `relu(batch_norm_training(x, ...) + r)`. After: `fused_batch_norm_training(x, ..., r)`.
    Likewise `batch_norm_backward` takes in the `relu_backward` before it. It must not fire if a
    value on the way has another use, if the sum broadcasts or has an `alpha`, or in a half type,
    where that value is rounded.
    """
    survey, times = Rewriter(graph), dict[Value, int]()
    # By the output of each batch norm, the node that takes its place.
    fused: dict[Value, Node] = {}
    absorbed: set[Value] = set()
    for time, node in enumerate(graph.nodes):
        survey.add(node)
        times.update(dict.fromkeys(node.outputs, time))
        if node.op.name in _ACTIVATIONS and node.output.dtype in (float32, float64):
            norm, *residual = _norm_under(survey, node.inputs[0], times)
            if norm:
                outputs = node.output, *norm.outputs[1:]
                fused[norm.output] = _fused(norm, node, (*norm.inputs, *residual), outputs)
                absorbed.update([node.inputs[0], node.output])

    def rule(rewriter: Rewriter, node: Node) -> object:
        if node.output in fused:
            return rewriter.add(fused[node.output])
        if node.op.name == "batch_norm_backward" and node.output.dtype in (float32, float64):
            gate = rewriter.absorbable(node.inputs[0], *_ACTIVATION_GRADIENTS)
            if gate and all(_is_like(value, node.output) for value in gate.inputs):
                inputs = gate.inputs[0], *node.inputs[1:], gate.inputs[1]
                return rewriter.add(_fused(node, gate, inputs, node.outputs))
        return node.output in absorbed

    return rewrite(graph, rule)


def _is_like(a: Value, b: Value) -> bool:
    return a.dtype is b.dtype and same(a.shape, b.shape)


def _norm_under(
    survey: Rewriter, x: Value, times: dict[Value, int]
) -> tuple[Node | None, *tuple[Value, ...]]:
    """The batch norm that gives `x`, and any residual. That must be ready when the norm runs."""
    choices: list[tuple[Value, ...]] = [(x,)]
    if (total := survey.absorbable(x, "add")) and total.attributes["alpha"] == 1:
        choices = [total.inputs, total.inputs[::-1]]
    for y, *residual in choices:
        norm = survey.absorbable(y, "batch_norm_training")
        is_ready = norm and all(times.get(value, -1) < times[y] for value in residual)
        if norm and is_ready and y is norm.output and all(_is_like(v, x) for v in (y, *residual)):
            return norm, *residual
    return (None,)


def _fused(norm: Node, ending: Node, inputs: tuple[Value, ...], outputs: tuple[Value, ...]) -> Node:
    op = primitive_named(f"fused_{norm.op.name}")
    assert op
    activation = ending.op.name.removesuffix("_backward")
    threshold = float(ending.attributes.get("threshold", 0))
    attributes = {**norm.attributes, "activation": activation, "threshold": threshold}
    return Node(op, inputs, outputs, attributes)
