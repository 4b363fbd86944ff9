"""Fuses a rotary position embedding that is spelled out in slices and arithmetic."""

from tenon.core.dtypes import float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_rotary_embedding(graph: Graph) -> Graph:
    """Recognise a rotary position embedding that is spelled out.

    Before: `x * cos + cat([-b, a], -1) * sin`, where `a` and `b` are the halves of `x`, or the same
    with the even and odd features stacked. After: `rotary_embedding(x, cos, sin)`. The pass must
    not fire if a product or the rotated tensor has another use, if `cos` or `sin` enlarges `x`, or
    in float16 or bfloat16.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    y = node.output
    if node.op.name != "add" or node.attributes["alpha"] != 1 or y.dtype not in (float32, float64):
        return False
    first, second = (rewriter.single_use_producer(value, "mul") for value in node.inputs)
    if not first or not second or not y.shape or is_symbolic(y.shape[-1:]):
        return False
    for plain, turned in ((first, second), (second, first)):
        for rotated, sin in (turned.inputs, turned.inputs[::-1]):
            x, interleaved = _match_rotation(rewriter, rotated) or (None, False)
            if x is None or x not in plain.inputs or not statically_equal(x.shape, y.shape):
                continue
            cos = plain.inputs[plain.inputs[0] is x]
            if all(t.dtype is y.dtype and t.shape[-1:] == y.shape[-1:] for t in (cos, sin)):
                cos = _with_rank_of(rewriter, cos, y, "cos")
                sin = _with_rank_of(rewriter, sin, y, "sin")
                return rewriter.emit("rotary_embedding", [x, cos, sin], y, interleaved=interleaved)
    return False


def _match_rotation(rewriter: Rewriter, rotated: Value) -> tuple[Value, bool] | None:
    """`x` and whether its pairs are adjacent, if `rotated` has (-b, a) for each pair (a, b)."""
    flatten = rewriter.single_use_producer(rotated, "reshape")
    concat = rewriter.single_use_producer(flatten.inputs[0] if flatten else rotated, "concat")
    if not concat or len(concat.inputs) != 2 or not rotated.shape:
        return None
    half, is_odd = divmod(rotated.shape[-1], 2)
    part_shape = (*rotated.shape[:-1], half, *([1] if flatten else []))
    if concat.attributes["dim"] != len(part_shape) - 1 or not statically_equal(is_odd, 0):
        return None
    if not all(statically_equal(part.shape, part_shape) for part in concat.inputs):
        return None
    negated, kept = concat.inputs
    if flatten:
        negated, kept = _skip_unsqueeze(rewriter, negated), _skip_unsqueeze(rewriter, kept)
    neg = rewriter.producer(negated, "neg")
    a = rewriter.producer(kept, "slice")
    b = neg and rewriter.producer(neg.inputs[0], "slice")
    if not a or not b or a.inputs != b.inputs:
        return None
    (x,) = a.inputs
    last = len(x.shape) - 1
    expected = [(last, 0, 2), (last, 1, 2)] if flatten else [(last, 0, 1), (last, half, 1)]
    found = [tuple(part.attributes[key] for key in ("dim", "start", "step")) for part in (a, b)]
    is_match = statically_equal(found, expected) and statically_equal(x.shape, rotated.shape)
    return (x, flatten is not None) if is_match else None


def _skip_unsqueeze(rewriter: Rewriter, value: Value) -> Value:
    reshape = rewriter.producer(value, "reshape")
    is_unsqueeze = reshape and statically_equal((*reshape.inputs[0].shape, 1), tuple(value.shape))
    return reshape.inputs[0] if reshape and is_unsqueeze else value


def _with_rank_of(rewriter: Rewriter, table: Value, y: Value, suffix: str) -> Value:
    missing = len(y.shape) - len(table.shape)
    if not missing:
        return table
    shape = (*[1] * missing, *table.shape)
    reshaped = Value(f"{y.name}.{suffix}", table.dtype, shape, tuple(range(len(shape))))
    return rewriter.emit("reshape", [table], reshaped, shape=shape)
