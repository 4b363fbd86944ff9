import dataclasses

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_attention(graph: Graph) -> Graph:
    """Compute attention a few queries at a time, so that its scores never leave the cache.

    Before: `softmax(q @ k * scale + mask) @ v`, where the scale and the mask are optional. After:
    `attention(q, k.mT, v, mask)`. It must not fire if the scores or the weights have another use,
    if the softmax is not along the keys, or if `q`, `k` and `v` broadcast.
    """
    return rewrite(graph, lambda rewriter, node: _rule(graph, rewriter, node))


def _scaled_product(graph: Graph, rewriter: Rewriter, scores: Value) -> tuple[Node, float] | None:
    scale = 1.0
    if step := rewriter.absorbable(scores, "mul", "div"):
        scores, factor = step.inputs
        if step.op.name == "mul" and scores.is_literal:
            scores, factor = factor, scores
        if not factor.is_literal or factor.shape or not graph.constants[factor].item():
            return None
        scale = graph.constants[factor].item() ** (1 if step.op.name == "mul" else -1)
    product = rewriter.absorbable(scores, "matmul")
    return (product, scale) if product else None


def _rule(graph: Graph, rewriter: Rewriter, node: Node) -> object:
    y = node.output
    softmax = node.op.name == "matmul" and rewriter.absorbable(node.inputs[0], "softmax")
    if (
        not softmax
        or softmax.attributes["dim"] != len(y.shape) - 1
        or y.dtype not in (float32, float64)
    ):
        return False
    (scores,), v = softmax.inputs, node.inputs[1]
    options: list[tuple[Value, ...]] = [(scores,)]
    if (add := rewriter.absorbable(scores, "add")) and add.attributes["alpha"] == 1:
        options = [add.inputs, add.inputs[::-1]]
    for unmasked, *masks in options:
        if not (found := _scaled_product(graph, rewriter, unmasked)):
            continue
        q, keys = found[0].inputs
        if not all(same(x.shape[:-2], y.shape[:-2]) for x in (q, keys, v)):
            continue
        if not same(found[0].output.shape, scores.shape):
            continue
        axes = (*range(len(y.shape) - 2), len(y.shape) - 1, len(y.shape) - 2)
        k = Value(f"{y.name}.keys", y.dtype, tuple(keys.shape[axis] for axis in axes), axes)
        operands = [q, rewriter.emit("permute", [keys], k, dims=axes), v]
        for mask in masks:
            spread = dataclasses.replace(scores, name=f"{y.name}.mask")
            operands.append(rewriter.emit("expand", [mask], spread, shape=spread.shape))
        return rewriter.emit("attention", operands, y, scale=found[1])
    return False
