"""Fuses scaled dot-product attention that is spelled out in matmuls and a softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tenon.core.arrays import as_numpy
from tenon.core.dtypes import bool_, float32, float64
from tenon.core.shapes import Shape
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.attention import attention_order
from tenon.ops.creation import full
from tenon.passes.polynomials import get_scalar_literal
from tenon.passes.rewriter import Rewriter, rewrite


def fuse_attention(graph: Graph) -> Graph:
    """Compute attention a few queries at a time, so that its scores never leave the cache.

    Before: `softmax(q @ k * scale + mask) @ v`. After: `attention(q, k.mT, v, mask)`.

    Scalars may scale `q`, `k` and the scores. The mask is optional, and may be a `where` that fills
    in a scalar. The attention weights may have their NaNs set to zero, or be multiplied by a 0 or a
    1 for each query. The pass must not fire if the scores or the weights have another use, if the
    softmax is not along the keys, or if `q`, `k` and `v` broadcast against each other.

    If `k` and `v` repeat each of their heads, as in grouped-query attention, the kernel reads the
    heads that they repeat.
    """
    graph_results = set(graph.results)

    def rewrite_node(rewriter: Rewriter, node: Node) -> object:
        if node.op.name == "attention":
            inputs = _skip_repeated_heads(rewriter, node.inputs, node.output.name)
            return rewriter.add(replace(node, inputs=tuple(inputs)))
        return _fuse(rewriter, node, node.output in graph_results)

    return rewrite(graph, rewrite_node)


class _Masking(NamedTuple):
    """A candidate split of the softmax input into raw scores and a mask."""

    unmasked: Value
    # The additive mask. If there is a `fill`, it is the condition of a `where` instead.
    mask: Value | None = None
    fill: Value | None = None
    fills_where_true: bool = False


class _ScoresMatch(NamedTuple):
    masking: _Masking
    queries: Value
    keys: Value
    scale: float


def _fuse(rewriter: Rewriter, node: Node, is_graph_result: bool) -> object:
    """Fuse the attention that ends in `node`, which is the matmul with the values."""
    y = node.output
    if node.op.name != "matmul" or y.dtype not in (float32, float64):
        return False
    weights, query_mask = _split_query_mask(rewriter, _skip_batch_reshape(rewriter, node.inputs[0]))
    softmax = _match_nan_safe_softmax(rewriter, weights)
    softmax = softmax or rewriter.single_use_producer(weights, "softmax")
    if not softmax or softmax.attributes["dim"] != len(weights.shape) - 1:
        return False
    if not all(statically_equal(x.shape[:-2], y.shape[:-2]) for x in node.inputs):
        return False
    if query_mask and not statically_equal(weights.shape, node.inputs[0].shape):
        return False
    scores = _skip_batch_reshape(rewriter, softmax.inputs[0])
    match = _match_scores(rewriter, scores)
    if not match:
        return False

    batch = scores.shape[:-2]
    queries = _reshape_batch(rewriter, match.queries, batch, f"{y.name}.queries")
    keys = _reshape_batch(rewriter, match.keys, batch, f"{y.name}.keys")
    values = _reshape_batch(rewriter, node.inputs[1], batch, f"{y.name}.values")
    # The kernel reads keys and values with any strides, so it needs no copy of them.
    inputs = [queries, _skip_copy(rewriter, keys), _skip_copy(rewriter, values)]
    inputs += _emit_mask(rewriter, match.masking, scores, f"{y.name}.mask")

    # The output is in the memory order of the queries, so that joining the heads moves no data.
    order = attention_order(queries.order)
    must_keep_y_order = is_graph_result or len(order) != len(y.order)
    final = y if must_keep_y_order else replace(y, order=order)
    result = Value(f"{y.name}.heads", y.dtype, (*batch, *y.shape[-2:]), order)
    needs_reshape = not statically_equal(result.shape, y.shape)
    # The model replaces NaN weights with 0 if a `where` stands between the softmax and the matmul.
    zero_nans = softmax.output is not weights
    result = rewriter.emit(
        "attention",
        _skip_repeated_heads(rewriter, inputs, y.name),
        result if query_mask or needs_reshape else final,
        scale=match.scale,
        mask_replaces=match.masking.fill is not None,
        zero_nans=zero_nans,
        is_causal=False,
        causal_offset=0,
        zero_masked_rows=False,
    )
    if needs_reshape:
        joined = replace(final, name=f"{y.name}.joined") if query_mask else final
        result = rewriter.emit("reshape", [result], joined, shape=y.shape)
    if query_mask:
        rewriter.emit("mul", [result, query_mask], final)
    if final is not y:
        rewriter.replace_uses(y, final)
    return True


def _skip_batch_reshape(rewriter: Rewriter, value: Value) -> Value:
    """The input of a reshape that changes only the batch dimensions of `value`, or else `value`."""
    reshape = rewriter.single_use_producer(value, "reshape")
    if reshape and statically_equal(reshape.inputs[0].shape[-2:], value.shape[-2:]):
        return reshape.inputs[0]
    return value


def _reshape_batch(rewriter: Rewriter, x: Value, batch: Shape, name: str) -> Value:
    """The matrices of `x` with these batch dimensions. An existing value is reused if one fits."""
    shape = (*batch, *x.shape[-2:])
    reshape = rewriter.producer(x, "reshape")
    for candidate in (x, *(reshape.inputs if reshape else ())):
        if statically_equal(candidate.shape, shape):
            return candidate
    reshaped = Value(name, x.dtype, shape, tuple(range(len(shape))))
    return rewriter.emit("reshape", [x], reshaped, shape=shape)


def _skip_copy(rewriter: Rewriter, x: Value) -> Value:
    copy = rewriter.producer(x, "copy")
    source = copy.inputs[0] if copy else x
    return source if source.dtype is x.dtype and statically_equal(source.shape, x.shape) else x


def _skip_repeated_heads(rewriter: Rewriter, inputs: Sequence[Value], name: str) -> Sequence[Value]:
    """The inputs of `attention`, with each head of the keys and of the values only once."""
    queries, keys, values, *mask = inputs
    unique_keys = _match_repeated_heads(rewriter, keys)
    unique_values = _match_repeated_heads(rewriter, values)
    if not unique_keys or not unique_values:
        return inputs
    if not statically_equal(unique_keys.shape[:-2], unique_values.shape[:-2]):
        return inputs
    batch = unique_keys.shape[: len(keys.shape) - 2]
    keys = _reshape_batch(rewriter, unique_keys, batch, f"{name}.shared_keys")
    values = _reshape_batch(rewriter, unique_values, batch, f"{name}.shared_values")
    return [queries, keys, values, *mask]


def _match_repeated_heads(rewriter: Rewriter, x: Value) -> Value | None:
    """The tensor of shape (..., heads, 1, keys, features) whose heads `x` repeats.

    If `x` repeats a single head, the tensor may have the shape (..., 1, keys, features).
    """
    reshape = rewriter.producer(x, "reshape")
    expand = rewriter.producer(_skip_copy(rewriter, reshape.inputs[0] if reshape else x), "expand")
    if not expand or len(x.shape) < 3:
        return None
    (source,) = expand.inputs
    heads = expand.output.shape[len(x.shape) - 3 : -2]
    if len(heads) not in (1, 2) or not statically_equal(math.prod(heads), x.shape[-3]):
        return None
    expected = (*x.shape[:-3], *heads[:-1], 1, *x.shape[-2:])
    return source if statically_equal(tuple(source.shape), expected) else None


def _split_query_mask(rewriter: Rewriter, weights: Value) -> tuple[Value, Value | None]:
    """Split off a factor that is 0 or 1 for each query, which can multiply the output instead."""
    mul = rewriter.single_use_producer(weights, "mul")
    if not mul:
        return weights, None
    for rest, factor in (mul.inputs, mul.inputs[::-1]):
        if factor.is_literal:
            is_binary = set(as_numpy(rewriter.constants[factor]).flat) <= {0, 1}
        else:
            cast = rewriter.producer(factor, "copy")
            is_binary = cast is not None and cast.inputs[0].dtype is bool_
        if (
            is_binary
            and statically_equal(factor.shape[-1:], (1,))
            and statically_equal(rest.shape, weights.shape)
        ):
            return rest, factor
    return weights, None


def _match_nan_safe_softmax(rewriter: Rewriter, weights: Value) -> Node | None:
    """The softmax that produces `p`, if the weights are `where(p != p, 0, p)`."""
    where = rewriter.single_use_producer(weights, "where")
    if not where or get_scalar_literal(rewriter, where.inputs[1]) != 0:
        return None
    condition, _, p = where.inputs
    is_nan = rewriter.single_use_producer(condition, "ne")
    if not is_nan or is_nan.inputs != (p, p) or not statically_equal(p.shape, weights.shape):
        return None
    # `ne` reads p twice and `where` reads it once. Nothing else may read it.
    return rewriter.producer(p, "softmax") if rewriter.use_count(p) == 3 else None


def _list_maskings(rewriter: Rewriter, scores: Value) -> list[_Masking]:
    """The ways in which `scores` may have been masked."""
    add = rewriter.single_use_producer(scores, "add")
    if add and add.attributes["alpha"] == 1:
        a, b = add.inputs
        return [_Masking(a, b), _Masking(b, a)]
    if where := rewriter.single_use_producer(scores, "where"):
        condition, a, b = where.inputs
        candidates = _Masking(a, condition, b), _Masking(b, condition, a, fills_where_true=True)
        # The fill must be a literal other than 0, since the kernel reads 0 as "not masked".
        return [m for m in candidates if m.fill and get_scalar_literal(rewriter, m.fill)]
    return [_Masking(scores)]


def _split_scale(rewriter: Rewriter, value: Value) -> tuple[Value, float]:
    """Split `value` into another value and the scalar that multiplies it."""
    node = rewriter.single_use_producer(value, "mul", "div")
    if node is None:
        return value, 1.0
    is_mul = node.op.name == "mul"
    for x, other in (node.inputs, node.inputs[::-1]) if is_mul else (node.inputs,):
        factor = get_scalar_literal(rewriter, other)
        if factor and math.isfinite(factor) and statically_equal(x.shape, value.shape):
            x, scale = _split_scale(rewriter, x)
            return x, scale * factor if is_mul else scale / factor
    return value, 1.0


def _match_scores(rewriter: Rewriter, scores: Value) -> _ScoresMatch | None:
    """The mask, the queries, the keys and the scale that `scores` is computed from."""
    for masking in _list_maskings(rewriter, scores):
        raw_scores, scale = _split_scale(rewriter, _skip_batch_reshape(rewriter, masking.unmasked))
        raw_scores = _skip_batch_reshape(rewriter, raw_scores)
        matmul = rewriter.single_use_producer(raw_scores, "matmul")
        if (
            not matmul
            or not statically_equal(masking.unmasked.shape, scores.shape)
            or not all(statically_equal(x.shape[:-2], raw_scores.shape[:-2]) for x in matmul.inputs)
        ):
            continue
        queries, query_scale = _split_scale(rewriter, matmul.inputs[0])
        transposed_keys, transposed_scale = _split_scale(rewriter, matmul.inputs[1])
        keys = _transpose(rewriter, transposed_keys, f"{scores.name}.keys")
        keys, key_scale = _split_scale(rewriter, keys)
        total_scale = scale * query_scale * transposed_scale * key_scale
        return _ScoresMatch(masking, queries, keys, total_scale)
    return None


def _transpose(rewriter: Rewriter, x: Value, name: str) -> Value:
    """`x.mT`. If `x` is itself a transpose, this returns its input."""

    def swap_last_two(value: Value) -> Shape:
        rank = len(value.shape)
        return (*range(rank - 2), rank - 1, rank - 2)

    permute = rewriter.single_use_producer(_skip_batch_reshape(rewriter, x), "permute")
    if permute and tuple(permute.attributes["dims"]) == swap_last_two(permute.output):
        return _skip_batch_reshape(rewriter, permute.inputs[0])
    dims = swap_last_two(x)
    order = tuple(dims[axis] for axis in x.order)
    result = Value(name, x.dtype, tuple(x.shape[axis] for axis in dims), order)
    return rewriter.emit("permute", [x], result, dims=dims)


def _emit_mask(rewriter: Rewriter, masking: _Masking, scores: Value, name: str) -> list[Value]:
    """The mask input of `attention`, or an empty list if there is no mask."""
    mask = masking.mask
    if mask is None:
        return []
    if masking.fill:
        while expand := rewriter.producer(mask, "expand"):
            mask = expand.inputs[0]
        make_scalar = partial(full, (), dtype=scores.dtype)
        fill_value = get_scalar_literal(rewriter, masking.fill)
        fill = rewriter.emit_traced(f"{name}.fill", partial(make_scalar, fill_value))
        zero = rewriter.emit_traced(f"{name}.zero", partial(make_scalar, 0))
        branches = [fill, zero] if masking.fills_where_true else [zero, fill]
        filled = replace(mask, name=f"{name}.filled", dtype=scores.dtype, is_literal=False)
        mask = rewriter.emit("where", [mask, *branches], filled)
    return [rewriter.emit("expand", [mask], replace(scores, name=name), shape=scores.shape)]
