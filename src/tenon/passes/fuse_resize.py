"""Fuses the gathers and weighted sums that resize an image."""

from typing import NamedTuple

from tenon.core.dtypes import float32, float64
from tenon.core.shapes import replace_axis
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite

# Cubic interpolation has the most taps.
_MAX_TAPS = 4


class _Resampling(NamedTuple):
    """The sum over i of `take(x, indices[i]) * weights[i]`, or one `take` without weights."""

    x: Value
    indices: list[Value]
    weights: list[Value]


def fuse_resize(graph: Graph) -> Graph:
    """Resize the height and the width of an image in one pass over memory.

    Before: `take(take(x, rows, 2), columns, 3)`, or a weighted sum of such gathers along each axis.
    After: `resize(x, rows, columns, ...)`. The pass must not fire if an intermediate value has
    another use, or in float16 or bfloat16, where each step rounds.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    y = node.output
    if node.op.name not in ("take", "add") or len(y.shape) != 4:
        return False
    columns = _match_resampling(rewriter, node, 3) if y.dtype in (float32, float64) else None
    if not columns or rewriter.use_count(columns.x) != len(columns.indices):
        return False
    producer = rewriter.producer(columns.x, "take", "add")
    rows = producer and _match_resampling(rewriter, producer, 2)
    if not rows or len(rows.weights) != len(columns.weights):
        return False
    inputs = [
        rows.x,
        _stack(rewriter, rows.indices, y.shape[2], f"{y.name}.rows"),
        _stack(rewriter, columns.indices, y.shape[3], f"{y.name}.columns"),
    ]
    if rows.weights:
        inputs.append(_stack(rewriter, rows.weights, y.shape[2], f"{y.name}.row_weights"))
        inputs.append(_stack(rewriter, columns.weights, y.shape[3], f"{y.name}.column_weights"))
    return rewriter.emit("resize", inputs, y)


def _match_resampling(rewriter: Rewriter, node: Node, dim: int) -> _Resampling | None:
    y = node.output
    if node.op.name == "take":
        return _Resampling(node.inputs[0], [node.inputs[1]], []) if _is_gather(node, dim) else None
    takes, weights = [], []
    for term in _terms_of_sum(rewriter, node):
        product = rewriter.single_use_producer(term, "mul")
        take = product and rewriter.single_use_producer(product.inputs[0], "take")
        if not product or not take or not _is_gather(take, dim):
            return None
        weight = product.inputs[1]
        weight_shape = (*[1] * (4 - len(weight.shape)), *weight.shape)
        is_along_dim = statically_equal(weight_shape, replace_axis([1] * 4, dim, y.shape[dim]))
        if not is_along_dim or not statically_equal(take.output.shape, y.shape):
            return None
        if weight.dtype is not y.dtype or take.output.dtype is not y.dtype:
            return None
        takes.append(take)
        weights.append(weight)
    if len({take.inputs[0] for take in takes}) != 1:
        return None
    return _Resampling(takes[0].inputs[0], [take.inputs[1] for take in takes], weights)


def _is_gather(take: Node, dim: int) -> bool:
    return bool(take.attributes["dim"] == dim and not take.attributes["wrap"])


def _terms_of_sum(rewriter: Rewriter, last: Node) -> list[Value]:
    """The terms of `(a + b) + c ...`, from left to right."""
    terms = [last.output]
    add: Node | None = last
    while add and add.attributes["alpha"] == 1 and len(terms) < _MAX_TAPS:
        terms[:1] = add.inputs
        add = rewriter.single_use_producer(terms[0], "add")
    return terms


def _stack(rewriter: Rewriter, vectors: list[Value], size: int, name: str) -> Value:
    """A matrix whose rows are these values, each of which has `size` elements."""
    dtype = vectors[0].dtype
    rows = [
        rewriter.emit(
            "reshape", [x], Value(f"{name}.{i}", dtype, (1, size), (0, 1)), shape=(1, size)
        )
        for i, x in enumerate(vectors)
    ]
    if len(rows) == 1:
        return rows[0]
    return rewriter.emit("concat", rows, Value(name, dtype, (len(rows), size), (0, 1)), dim=0)
