"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenon.core.dtypes import FLOATS, bool_, compute_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape, broadcast_shapes
from tenon.core.symbols import SymNumber, statically_equal, sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Operand
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import Sample, data, mask
from tenon.dispatch.tape import needs_grad
from tenon.dispatch.verify import max_abs_finite
from tenon.ops.comparison import where
from tenon.ops.creation import _arange
from tenon.ops.matmul import _matmul
from tenon.ops.random import dropout
from tenon.ops.softmax import _softmax

_QKV = data(2, 4, 3, 8), data(2, 4, 5, 8), data(2, 4, 5, 6)
_GROUPED = data(2, 2, 5, 8), data(2, 2, 5, 6)


def attention_order(queries: Sequence[int]) -> Shape:
    """Return the memory order of attention's result: that of the queries, features innermost."""
    last = len(queries) - 1
    return (*(axis for axis in queries if axis != last), last)


def attention_layout(q: Layout, features: int) -> Layout:
    """Return the layout of a result that has this many features for each query."""
    order = None if q.is_broadcast() else attention_order(q.order())
    return dense_layout(q.dtype, (*q.shape[:-1], features), order).with_nominal_order()


def _attention_rule(q: Layout, k: Layout, v: Layout, *_: Layout, **__: Any) -> Layout:
    return attention_layout(q, v.shape[-1])


@fused(
    _attention_rule,
    dtypes=FLOATS,
    on_empty="zeros",
    on_empty_input="v",
    rowwise_inputs=("q", "mask"),
    streams_inputs=True,
    frozen_defaults={
        "mask_replaces": False,
        "zero_nans": False,
        "is_causal": False,
        "causal_offset": 0,
        "zero_masked_rows": False,
    },
    terms=lambda q, k, v, *_, **__: max_abs_finite(v),
    samples=[
        Sample(data(2, 3, 7, 8), data(2, 3, 9, 8), data(2, 3, 9, 5), scale=0.25),
        Sample(data(2, 1, 19), data(2, 9, 19), data(2, 9, 16), scale=0.25, zero_nans=True),
        Sample(data(70, 8), data(150, 8), data(150, 20), data(70, 150), scale=0.25),
        Sample(data(5, 3), data(4, 3), data(4, 2), data(5, 4), scale=2.0, mask_replaces=True),
        Sample(data(2, 4, 2, 8), *_GROUPED, scale=0.25, is_causal=True, causal_offset=3),
        Sample(data(2, 4, 9, 8), *_GROUPED, data(2, 4, 9, 5), scale=0.25, is_causal=True),
    ],
)
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    mask_replaces: bool = False,
    zero_nans: bool = False,
    is_causal: bool = False,
    causal_offset: int = 0,
    zero_masked_rows: bool = False,
) -> Tensor:
    """Fused attention: `softmax(q @ k.mT * scale + mask) @ v`.

    If `k` and `v` have fewer heads (dimension -3) than `q`, consecutive heads of `q` share each.
    With `mask_replaces`, the mask's nonzero elements replace the scores instead of being added.
    With `zero_nans`, NaN attention weights become 0. With `is_causal`, query i sees only the keys
    up to i + `causal_offset`. With `zero_masked_rows`, a query whose mask is minus infinity for
    every key has weights of 0.
    """
    if q.ndim > 2 and not statically_equal(q.shape[-3], k.shape[-3]):
        k, v = repeat_heads(k, q.shape[-3]), repeat_heads(v, q.shape[-3])
    scores = _matmul(q, k.mT) * scale
    if mask is not None:
        scores = where(mask != 0, mask, scores) if mask_replaces else scores + mask
    if is_causal:
        scores = where(causal_mask(q.shape[-2], k.shape[-2], causal_offset), scores, -math.inf)
    weights = _softmax(scores, q.ndim - 1)
    if zero_masked_rows and mask is not None:
        weights = where((mask == -math.inf).all(-1, keepdim=True), 0, weights)
    return _matmul(where(weights.isnan(), 0, weights) if zero_nans else weights, v)


def causal_mask(queries: int, keys: int, offset: Any = 0) -> Tensor:
    """Return the mask that is true where a key's index is at most its query's plus `offset`."""
    last_keys: Tensor = _arange(queries).unsqueeze(1) + offset
    return _arange(keys) <= last_keys


def _check_mask_shape(attn_mask: Tensor, scores_shape: Shape) -> None:
    if broadcast_shapes(attn_mask.shape, scores_shape) != scores_shape:
        raise ShapeError(
            f"attn_mask has shape {attn_mask.shape}, which does not broadcast to the scores' shape "
            f"{scores_shape}. Pass a mask of shape (..., queries, keys)."
        )


@composite()
def _attention_weights(
    query: Tensor, key: Tensor, attn_mask: Tensor | None, dropout_p: float, scale: Operand
) -> Tensor:
    """Return the softmax of the masked scores: the weight of each key for each query."""
    scores = (query * scale) @ key.transpose(-2, -1)
    if attn_mask is None:
        return dropout(scores.softmax(-1), dropout_p)
    _check_mask_shape(attn_mask, scores.shape)
    # A fully masked row would give NaN, so it is unmasked for the softmax and zeroed afterwards.
    if attn_mask.dtype is bool_:
        has_visible_key = attn_mask.any(-1, keepdim=True)
        scores = where(attn_mask | ~has_visible_key, scores, -math.inf)
    else:
        has_visible_key = (attn_mask != -math.inf).any(-1, keepdim=True)
        scores = scores + where(has_visible_key, attn_mask, 0).to(scores.dtype)
    return dropout(scores.softmax(-1) * has_visible_key, dropout_p)


@composite(
    samples=[
        Sample(data(3, 4), data(5, 4), data(5, 2), scale=0.3),
        Sample(*_QKV),
        Sample(*_QKV, is_causal=True),
        Sample(*_QKV, mask(2, 1, 3, 5)),
        Sample(*_QKV, data(3, 5)),
        Sample(_QKV[0], *_GROUPED, enable_gqa=True),
    ],
    dtypes=FLOATS,
    home="functional",
    autocast="half",
)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + attn_mask) @ value`.

    `scale` defaults to `query.shape[-1] ** -0.5`. In a boolean mask, True marks the keys that a
    query may attend to. A query whose keys are all masked gives zeros. With `enable_gqa`
    (grouped-query attention), each head of `key` and `value` is shared by consecutive heads of
    `query`.
    """
    if is_causal and attn_mask is not None:
        raise ArgumentError(
            "got both is_causal=True and an attn_mask. Pass only one, or add the causal mask to "
            "attn_mask."
        )
    offset = 0 if is_causal else None
    return attend(query, key, value, attn_mask, scale, offset, enable_gqa, dropout_p)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    scale: Any,
    causal_offset: int | None = None,
    enable_gqa: bool = False,
    dropout_p: float = 0.0,
) -> Tensor:
    """`scaled_dot_product_attention`, in which query i sees the keys up to i + `causal_offset`.

    That offset must not be negative, and must be None if there is a mask.
    """
    _check_inputs(query, key, value, attn_mask, enable_gqa)
    if scale is None:
        scale = sym_max(query.shape[-1], 1) ** -0.5
    q, k, v = (x.to(compute_dtype(x.dtype)) for x in (query, key, value))
    if enable_gqa:
        _check_head_counts(q.shape[-3], k.shape[-3], v.shape[-3])
    inputs = [q, k, v] if attn_mask is None else [q, k, v, attn_mask]
    is_inference = not dropout_p and not needs_grad(inputs)
    if is_inference and not isinstance(scale, SymNumber) and _fits_kernel(q, k, v, enable_gqa):
        return _attend_with_kernel(q, k, v, attn_mask, scale, causal_offset).to(query.dtype)
    if causal_offset is not None:
        attn_mask = causal_mask(q.shape[-2], k.shape[-2], causal_offset)
    if enable_gqa:
        k, v = repeat_heads(k, q.shape[-3]), repeat_heads(v, q.shape[-3])
    return (_attention_weights(q, k, attn_mask, dropout_p, scale) @ v).to(query.dtype)


def _fits_kernel(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> bool:
    """Whether no input is empty, and none is broadcast against another."""
    end = -3 if enable_gqa else -2
    is_empty = 0 in (*q._layout.sizes, *v._layout.sizes)
    return not is_empty and k.shape[:-2] == v.shape[:-2] and q.shape[:end] == k.shape[:end]


def _attend_with_kernel(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None, scale: float, offset: int | None
) -> Tensor:
    if offset is not None:
        return _attention(q, k, v, scale=scale, is_causal=True, causal_offset=offset)
    if attn_mask is None:
        return _attention(q, k, v, scale=scale)
    scores_shape = (*q.shape[:-1], k.shape[-2])
    _check_mask_shape(attn_mask, scores_shape)
    is_bool = attn_mask.dtype is bool_
    bias = where(attn_mask, q.new_zeros(()), -math.inf) if is_bool else attn_mask.to(q.dtype)
    bias = bias.expand(scores_shape)
    return _attention(q, k, v, bias, scale=scale, mask_replaces=is_bool, zero_masked_rows=True)


def _check_inputs(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, has_heads: bool
) -> None:
    if not (query.dtype is key.dtype is value.dtype and query.is_floating_point()):
        names = ", ".join(x.dtype.name for x in (query, key, value))
        raise DTypeError(
            f"query, key and value must have the same floating dtype, got {names}. Convert them "
            "with to()."
        )
    if attn_mask is not None and attn_mask.dtype not in (bool_, *FLOATS):
        raise DTypeError(
            f"attn_mask must be bool or floating, got {attn_mask.dtype.name}. Convert it with "
            "bool()."
        )
    if (
        min(query.ndim, key.ndim, value.ndim) < 2 + has_heads
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise ShapeError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}. Pass "
            "shapes (..., L, E), (..., S, E) and (..., S, Ev), with a dimension of heads before "
            "the last two if enable_gqa is set."
        )


def _check_head_counts(query_heads: int, *shared_heads: int) -> None:
    for heads in shared_heads:
        if not heads or query_heads % heads:
            raise ShapeError(
                f"{query_heads} query heads cannot share {heads} key or value heads evenly. "
                "Make the number of query heads a multiple of the other."
            )


def repeat_heads(x: Tensor, query_heads: int) -> Tensor:
    """Repeat each head of a key or value tensor, so that it has as many heads as the query."""
    *batch, heads, length, features = x.shape
    repeated = x.unsqueeze(-3).expand(*batch, heads, query_heads // heads, length, features)
    return repeated.flatten(-4, -3)
