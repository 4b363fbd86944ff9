"""Scaled dot-product attention."""

from __future__ import annotations

import math

from tenon.core.dtypes import FLOATS, bool_, compute_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import broadcast_shapes
from tenon.core.symbols import sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Operand
from tenon.dispatch.samples import Sample, data, mask
from tenon.ops.comparison import where
from tenon.ops.creation import arange
from tenon.ops.random import dropout

_QKV = data(2, 4, 3, 8), data(2, 4, 5, 8), data(2, 4, 5, 6)


@composite()
def _attention_weights(
    query: Tensor, key: Tensor, attn_mask: Tensor | None, dropout_p: float, scale: Operand
) -> Tensor:
    """Return the softmax of the masked scores: the weight of each key for each query."""
    scores = (query * scale) @ key.transpose(-2, -1)
    if attn_mask is None:
        return dropout(scores.softmax(-1), dropout_p)
    if broadcast_shapes(attn_mask.shape, scores.shape) != scores.shape:
        raise ShapeError(
            f"attn_mask has shape {attn_mask.shape}, which does not broadcast to the scores' shape "
            f"{scores.shape}. Pass a mask of shape (..., queries, keys)."
        )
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
        Sample(_QKV[0], data(2, 2, 5, 8), data(2, 2, 5, 6), enable_gqa=True),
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
    _check_inputs(query, key, value, attn_mask, enable_gqa)
    if is_causal:
        if attn_mask is not None:
            raise ArgumentError(
                "got both is_causal=True and an attn_mask. Pass only one, or add the causal mask "
                "to attn_mask."
            )
        attn_mask = arange(key.shape[-2]) <= arange(query.shape[-2]).unsqueeze(1)
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    if scale is None:
        scale = sym_max(query.shape[-1], 1) ** -0.5
    q, k, v = (x.to(compute_dtype(x.dtype)) for x in (query, key, value))
    return (_attention_weights(q, k, attn_mask, dropout_p, scale) @ v).to(query.dtype)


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


def _repeat_heads(x: Tensor, query_heads: int) -> Tensor:
    """Repeat each head of a key or value tensor, so that it has as many heads as the query."""
    *batch, heads, length, features = x.shape
    if not heads or query_heads % heads:
        raise ShapeError(
            f"{query_heads} query heads cannot share {heads} key or value heads evenly. "
            "Make the number of query heads a multiple of the other."
        )
    repeated = x.unsqueeze(-3).expand(*batch, heads, query_heads // heads, length, features)
    return repeated.flatten(-4, -3)
