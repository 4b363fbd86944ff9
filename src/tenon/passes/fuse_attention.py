import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tenon.core.arrays import array_of
from tenon.core.dtypes import bool_, float32, float64
from tenon.core.shapes import Shape
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.creation import full
from tenon.ops.fusions import attention_order
from tenon.passes.algebra import number
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_attention(graph: Graph) -> Graph:
    """Compute attention a few queries at a time, so that its scores never leave the cache.

    Before: `softmax(q @ k * scale + mask) @ v`. After: `attention(q, k.mT, v, mask)`. Numbers may
    scale `q`, `k` and the scores. The mask is optional, and may be a `where` that fills in a
    number. The weights may have their NaNs set to zero, or be multiplied by a switch for each
    query. It must not fire if the scores or the weights have another use, if the softmax is not
    along the keys, or if `q`, `k` and `v` broadcast.
    """
    results = set(graph.results)
    return rewrite(graph, lambda rewriter, node: _rule(rewriter, node, node.output in results))


class _Masking(NamedTuple):
    unmasked: Value
    # What is added. Or, with a `fill`, the condition of a `where`.
    mask: Value | None = None
    fill: Value | None = None
    fills_where_true: bool = False


def _rule(rewriter: Rewriter, node: Node, is_result: bool) -> object:
    y = node.output
    if node.op.name != "matmul" or y.dtype not in (float32, float64):
        return False
    weights, switch = _without_switch(rewriter, _ungrouped(rewriter, node.inputs[0]))
    softmax = _guarded_softmax(rewriter, weights) or rewriter.absorbable(weights, "softmax")
    if not softmax or softmax.attributes["dim"] != len(weights.shape) - 1:
        return False
    scores, v = _ungrouped(rewriter, softmax.inputs[0]), node.inputs[1]
    if not all(same(x.shape[:-2], y.shape[:-2]) for x in node.inputs) or (
        switch and not same(weights.shape, node.inputs[0].shape)
    ):
        return False
    found = next(
        filter(None, (_product(rewriter, m, scores) for m in _maskings(rewriter, scores))), None
    )
    if not found:
        return False

    masking, q, k, scale = found
    batch = scores.shape[:-2]
    operands = [
        _regrouped(rewriter, x, batch, f"{y.name}.{role}")
        for role, x in {"queries": q, "keys": k, "values": v}.items()
    ]
    operands[1:] = [_uncopied(rewriter, x) for x in operands[1:]]
    order = attention_order(operands[0].order)
    result = Value(f"{y.name}.heads", y.dtype, (*batch, *y.shape[-2:]), order)
    # The result is in the memory order of the queries, so that joining the heads moves nothing.
    final = y if is_result or len(order) != len(y.order) else replace(y, order=order)
    rewriter.emit(
        "attention",
        operands + _mask(rewriter, masking, scores, f"{y.name}.mask"),
        result := result if switch or not same(result.shape, y.shape) else final,
        scale=scale,
        mask_replaces=masking.fill is not None,
        zero_nans=softmax.output is not weights,
    )
    if not same(result.shape, y.shape):
        joined = replace(final, name=f"{y.name}.joined") if switch else final
        result = rewriter.emit("reshape", [result], joined, shape=y.shape)
    if switch:
        rewriter.emit("mul", [result, switch], final)
    return final is y or rewriter.alias(y, final)


def _ungrouped(rewriter: Rewriter, value: Value) -> Value:
    """The matrices of `value`, before their batch was reshaped."""
    reshape = rewriter.absorbable(value, "reshape")
    is_same = reshape and same(reshape.inputs[0].shape[-2:], value.shape[-2:])
    return reshape.inputs[0] if reshape and is_same else value


def _regrouped(rewriter: Rewriter, x: Value, batch: Shape, name: str) -> Value:
    shape = (*batch, *x.shape[-2:])
    reshape = rewriter.maker(x, "reshape")
    for known in (x, *(reshape.inputs if reshape else ())):
        if same(known.shape, shape):
            return known
    regrouped = Value(name, x.dtype, shape, tuple(range(len(shape))))
    return rewriter.emit("reshape", [x], regrouped, shape=shape)


def _uncopied(rewriter: Rewriter, x: Value) -> Value:
    """The kernel reads keys and values where they lie."""
    copy = rewriter.maker(x, "copy")
    source = copy.inputs[0] if copy else x
    return source if source.dtype is x.dtype and same(source.shape, x.shape) else x


def _without_switch(rewriter: Rewriter, weights: Value) -> tuple[Value, Value | None]:
    """A factor that is 0 or 1 for each query can as well be applied to the result."""
    step = rewriter.absorbable(weights, "mul")
    for rest, factor in (step.inputs, step.inputs[::-1]) if step else ():
        if factor.is_literal:
            is_switch = set(array_of(rewriter.constants[factor]).flat) <= {0, 1}
        else:
            cast = rewriter.maker(factor, "copy")
            is_switch = cast is not None and cast.inputs[0].dtype is bool_
        if is_switch and same(factor.shape[-1:], (1,)) and same(rest.shape, weights.shape):
            return rest, factor
    return weights, None


def _guarded_softmax(rewriter: Rewriter, weights: Value) -> Node | None:
    """The softmax `p`, if the weights are `where(p != p, 0, p)`."""
    guard = rewriter.absorbable(weights, "where")
    if not guard or number(rewriter, guard.inputs[1]) != 0:
        return None
    test, p = rewriter.absorbable(guard.inputs[0], "ne"), guard.inputs[2]
    is_guard = test and test.inputs == (p, p) and same(p.shape, weights.shape)
    return rewriter.maker(p, "softmax") if is_guard and rewriter.uses(p) == 3 else None


def _maskings(rewriter: Rewriter, scores: Value) -> list[_Masking]:
    """The ways in which `scores` may have been masked."""
    if (add := rewriter.absorbable(scores, "add")) and add.attributes["alpha"] == 1:
        a, b = add.inputs
        return [_Masking(a, b), _Masking(b, a)]
    if choice := rewriter.absorbable(scores, "where"):
        condition, a, b = choice.inputs
        ways = _Masking(a, condition, b), _Masking(b, condition, a, True)
        return [way for way in ways if way.fill and number(rewriter, way.fill)]
    return [_Masking(scores)]


def _unscaled(rewriter: Rewriter, value: Value) -> tuple[Value, float]:
    step = rewriter.absorbable(value, "mul", "div")
    if step is None:
        return value, 1.0
    for x, other in [step.inputs, step.inputs[::-1]][: 2 if step.op.name == "mul" else 1]:
        factor = number(rewriter, other)
        if factor and math.isfinite(factor) and same(x.shape, value.shape):
            x, rest = _unscaled(rewriter, x)
            return x, rest * factor if step.op.name == "mul" else rest / factor
    return value, 1.0


def _product(
    rewriter: Rewriter, masking: _Masking, scores: Value
) -> tuple[_Masking, Value, Value, float] | None:
    """The queries, the keys and the scale behind the unmasked scores."""
    raw, scale = _unscaled(rewriter, _ungrouped(rewriter, masking.unmasked))
    product = rewriter.absorbable(raw := _ungrouped(rewriter, raw), "matmul")
    if (
        not product
        or not same(masking.unmasked.shape, scores.shape)
        or not all(same(x.shape[:-2], raw.shape[:-2]) for x in product.inputs)
    ):
        return None
    (q, of_queries), (columns, of_columns) = (_unscaled(rewriter, x) for x in product.inputs)
    k, of_keys = _unscaled(rewriter, _transposed(rewriter, columns, f"{scores.name}.keys"))
    return masking, q, k, scale * of_queries * of_columns * of_keys


def _transposed(rewriter: Rewriter, x: Value, name: str) -> Value:
    def swap(value: Value) -> Shape:
        rank = len(value.shape)
        return (*range(rank - 2), rank - 1, rank - 2)

    inner = rewriter.absorbable(_ungrouped(rewriter, x), "permute")
    if inner and tuple(inner.attributes["dims"]) == swap(inner.output):
        return _ungrouped(rewriter, inner.inputs[0])
    axes = swap(x)
    order = tuple(axes[axis] for axis in x.order)
    result = Value(name, x.dtype, tuple(x.shape[axis] for axis in axes), order)
    return rewriter.emit("permute", [x], result, dims=axes)


def _mask(rewriter: Rewriter, masking: _Masking, scores: Value, name: str) -> list[Value]:
    """The operand of `attention`, if it needs one."""
    _, mask, fill, fills_where_true = masking
    if mask is None:
        return []
    if fill:
        while spread := rewriter.maker(mask, "expand"):
            mask = spread.inputs[0]
        choices = [
            rewriter.derive(f"{name}.{role}", partial(full, (), x, dtype=scores.dtype))
            for role, x in {"fill": number(rewriter, fill), "zero": 0}.items()
        ]
        filled = replace(mask, name=f"{name}.filled", dtype=scores.dtype, is_literal=False)
        mask = rewriter.emit("where", [mask, *choices[:: 1 if fills_where_true else -1]], filled)
    return [rewriter.emit("expand", [mask], replace(scores, name=name), shape=scores.shape)]
