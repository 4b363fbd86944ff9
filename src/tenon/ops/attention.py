"""Attention."""

from __future__ import annotations

import math

from tenon.core.dtypes import FLOATS, bool_, widened
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import broadcast_shapes
from tenon.core.symbols import most
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Operand
from tenon.dispatch.samples import Sample, data, mask
from tenon.ops.comparison import where
from tenon.ops.creation import arange
from tenon.ops.random import dropout

_HEADS = data(2, 4, 3, 8), data(2, 4, 5, 8), data(2, 4, 5, 6)


@composite()
def _attention_weights(
    query: Tensor, key: Tensor, attn_mask: Tensor | None, dropout_p: float, scale: Operand
) -> Tensor:
    """The share of each key in each query's result."""
    scores = (query * scale) @ key.transpose(-2, -1)
    if attn_mask is None:
        return dropout(scores.softmax(-1), dropout_p)
    if broadcast_shapes(attn_mask.shape, scores.shape) != scores.shape:
        raise ShapeError(
            f"attn_mask has shape {attn_mask.shape}. Give one that broadcasts to {scores.shape}."
        )
    # A query that sees no key is shown them all, so that no NaN arises, and is zeroed afterwards.
    if attn_mask.dtype is bool_:
        sees = attn_mask.any(-1, keepdim=True)
        scores = where(attn_mask | ~sees, scores, -math.inf)
    else:
        sees = (attn_mask != -math.inf).any(-1, keepdim=True)
        scores = scores + where(sees, attn_mask, 0).to(scores.dtype)
    return dropout(scores.softmax(-1) * sees, dropout_p)


@composite(
    samples=[
        Sample(data(3, 4), data(5, 4), data(5, 2), scale=0.3),
        Sample(*_HEADS),
        Sample(*_HEADS, is_causal=True),
        Sample(*_HEADS, mask(2, 1, 3, 5)),
        Sample(*_HEADS, data(3, 5)),
        Sample(_HEADS[0], data(2, 2, 5, 8), data(2, 2, 5, 6), enable_gqa=True),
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
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, with `scale = features**-0.5`.

    A boolean mask shows the keys where it is True. A query that is shown none gives zeros.
    With `enable_gqa`, each head of `key` and `value` serves a run of heads of `query`.
    """
    _check(query, key, value, attn_mask, enable_gqa)
    if is_causal:
        if attn_mask is not None:
            raise ArgumentError("is_causal makes a mask of its own. Give it or attn_mask.")
        attn_mask = arange(key.shape[-2]) <= arange(query.shape[-2]).unsqueeze(1)
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    if scale is None:
        scale = most(query.shape[-1], 1) ** -0.5
    q, k, v = (x.to(widened(x.dtype)) for x in (query, key, value))
    return (_attention_weights(q, k, attn_mask, dropout_p, scale) @ v).to(query.dtype)


def _check(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, has_heads: bool
) -> None:
    if not (query.dtype is key.dtype is value.dtype and query.is_floating_point()):
        names = ", ".join(x.dtype.name for x in (query, key, value))
        raise DTypeError(f"query, key and value are {names}. Convert them to one floating dtype.")
    if attn_mask is not None and attn_mask.dtype not in (bool_, *FLOATS):
        raise DTypeError(f"attn_mask is {attn_mask.dtype.name}. Convert it with bool().")
    if (
        min(query.ndim, key.ndim, value.ndim) < 2 + has_heads
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise ShapeError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}. Give "
            "(..., queries, features), (..., keys, features) and (..., keys, outputs)."
        )


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    *batch, given, length, features = x.shape
    if not given or heads % given:
        raise ShapeError(f"{heads} query heads cannot share {given} heads evenly. Use a multiple.")
    return x.unsqueeze(-3).expand(*batch, given, heads // given, length, features).flatten(-4, -3)
