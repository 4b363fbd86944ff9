"""Attention, and the ops with which ONNX Runtime's optimiser rewrites an encoder."""

from __future__ import annotations

import math
from typing import Any, Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.errors import ShapeError
from tenon.core.symbols import same
from tenon.core.tensor import Tensor
from tenon.onnx.operators.shapes import padded
from tenon.onnx.table import Node, operator
from tenon.ops.creation import _arange


def _heads(x: Tensor, count: int) -> Tensor:
    return x if x.ndim == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


def _joined(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _is_plain(node: Node) -> bool:
    return not node.wants(3) and not node.attributes.get("softcap")


@operator("Attention", since=23, when=_is_plain, results=3)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> tuple[Tensor, ...]:
    q, k, v = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    offset: Any = 0 if lengths is None else lengths.reshape(-1, 1, 1, 1) - q.shape[2]
    if past_key is not None and past_value is not None:
        k, v, offset = ops.cat([past_key, k], 2), ops.cat([past_value, v], 2), past_key.shape[2]
    keys, places = _arange(k.shape[2]), _arange(q.shape[2]).unsqueeze(1) + offset
    limits = [] if lengths is None else [keys < lengths.reshape(-1, 1, 1, 1)]
    if is_causal or right_window_size >= 0:
        limits.append(keys <= places + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        limits.append(keys >= places - left_window_size)
    if mask is not None:
        hidden = False if mask.dtype is dtypes.bool_ else -math.inf
        mask = padded(mask, mask.ndim - 1, 0, k.shape[2] - mask.shape[-1], hidden)
    for shown in limits:
        mask = shown if mask is None else mask.where(shown, mask.is_floating_point() and -math.inf)
    is_grouped = not same(q.shape[1], k.shape[1])
    y = ops.scaled_dot_product_attention(
        q, k, v.to(q.dtype), mask, scale=scale, enable_gqa=is_grouped
    )
    return y if query.ndim == 4 else _joined(y), k, v


def _shown_keys(mask: Tensor, batch: int, keys: int) -> Tensor:
    """From lengths, from ends and then starts, or from ones and zeros."""
    if mask.ndim > 3 or (mask.ndim == 1 and mask.shape[0] not in (batch, 2 * batch)):
        raise ShapeError(f"Tenon has no mask of shape {mask.shape}. Give one of (batch, keys).")
    if mask.ndim > 1:
        return (mask > 0).reshape(mask.shape[0], 1, -1, mask.shape[-1])
    bounds = mask.reshape(-1, batch, 1, 1, 1)
    shown = _arange(keys) < bounds[0]
    return shown & (_arange(keys) >= bounds[1]) if bounds.shape[0] > 1 else shown


def _attend(
    parts: list[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    heads: int,
    scale: float,
    filler: float,
    is_causal: int,
) -> Tensor:
    q, k, v = (_heads(x, heads) for x in parts)
    if mask is not None:
        added = q.new_zeros(()).where(_shown_keys(mask, q.shape[0], k.shape[2]), filler)
        bias = added if bias is None else bias + added
    if is_causal:
        # ONNX Runtime defines these ops. It aligns the first query with the first key, and lets
        # the last query see every key, which matters if there are more keys than queries.
        queries = _arange(q.shape[2]).unsqueeze(1)
        is_past = (_arange(k.shape[2]) <= queries) | (queries == q.shape[2] - 1)
        bias = is_past if bias is None else bias.where(is_past, -math.inf)
    return _joined(ops.scaled_dot_product_attention(q, k, v, bias, scale=scale or None))


@operator("com.microsoft.Attention")
def packed_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> Tensor:
    parts = ops.linear(x, weight.T, bias).split(qkv_hidden_sizes or weight.shape[1] // 3, -1)
    options = num_heads, scale, mask_filter_value, unidirectional
    return _attend(list(parts), mask, attention_bias, *options)


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> Tensor:
    parts = [query, key, value]
    if bias is not None:
        shares = bias.split([query.shape[2], query.shape[2], bias.shape[0] - 2 * query.shape[2]])
        parts = [x + share if x.ndim == 3 else x for x, share in zip(parts, shares, strict=True)]
    options = num_heads, scale, mask_filter_value, unidirectional
    return _attend(parts, mask, attention_bias, *options)


def _has_no_statistics(node: Node) -> bool:
    return not node.wants(1) and not node.wants(2)


@operator("com.microsoft.SkipLayerNormalization", when=_has_no_statistics, results=4)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    total = (x if bias is None else x + bias) + skip
    return ops.layer_norm(total, gamma.shape, gamma, beta, epsilon), None, None, total


@operator("com.microsoft.SkipSimplifiedLayerNormalization", when=_has_no_statistics, results=4)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    total = (x if bias is None else x + bias) + skip
    return ops.rms_norm(total, gamma.shape, gamma, epsilon), None, None, total


@operator("com.microsoft.EmbedLayerNormalization", results=3)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    position_ids = _arange(ids.shape[1]) if position_ids is None else position_ids
    total = ops.embedding(ids, words) + ops.embedding(position_ids, positions)
    if segment_ids is not None and segments is not None:
        total = total + ops.embedding(segment_ids, segments)
    lengths = ids.new_zeros(ids.shape[0]) if mask is None else (mask == 1).sum(1)
    return ops.layer_norm(total, gamma.shape, gamma, beta, epsilon), lengths.int(), total


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(x if bias is None else x + bias)


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(x if bias is None else x + bias, "tanh")


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * (x * alpha).sigmoid()


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Tensor:
    product = (a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB and b.ndim > 1 else b)
    return product if alpha == 1 else product * alpha
