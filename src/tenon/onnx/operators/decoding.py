"""Rotary position embeddings, and the grouped-query attention of ONNX Runtime's decoders."""

from __future__ import annotations

import math
from typing import Literal

from tenon import ops
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.symbols import statically_equal, sym_max
from tenon.core.tensor import Tensor
from tenon.importers.values import SizeInput
from tenon.onnx.op_table import operator
from tenon.onnx.operators.attention import check_past, merge_heads, split_heads
from tenon.ops.attention import attend, repeat_heads
from tenon.ops.creation import _arange
from tenon.ops.decoding import _kv_cache_update, _rotary_embedding


def _widen_angles(angles: Tensor, interleaved: int) -> Tensor:
    """From (batch, length, pairs) to (batch, 1, length, features)."""
    both = ops.stack([angles, angles], -1).flatten(-2) if interleaved else ops.cat([angles] * 2, -1)
    return both.unsqueeze(1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Rotate the leading features of each head, by an angle for each of their pairs."""
    width = 2 * cos.shape[-1]
    if width > x.shape[3]:
        raise ShapeError(
            f"cos_cache has {cos.shape[-1]} angles, but a head has only {x.shape[3]} features. "
            "Give at most one angle for each two features."
        )
    cos, sin = (_widen_angles(angles.to(x.dtype), interleaved) for angles in (cos, sin))
    if statically_equal(width, x.shape[3]):
        return _rotary_embedding(x, cos, sin, interleaved=bool(interleaved))
    rotated = _rotary_embedding(x[..., :width], cos, sin, interleaved=bool(interleaved))
    return ops.cat([rotated, x[..., width:]], -1)


def _rotate_input(
    x: Tensor, cos: Tensor, sin: Tensor, heads: int, width: int, interleaved: int
) -> Tensor:
    """Rotate `width` features of each head, or all if that is 0. `x` may have its heads merged."""
    if x.ndim == 3 and heads < 1:
        raise ArgumentError("an input with three dimensions needs num_heads. Set that attribute.")
    split = split_heads(x, heads)
    pairs = (width or split.shape[3]) // 2
    if cos.shape[-1] < pairs:
        raise ShapeError(
            f"cos_cache has {cos.shape[-1]} angles for {pairs} pairs of features. Set "
            "rotary_embedding_dim to twice the number of angles."
        )
    y = _rotate(split, cos[..., :pairs], sin[..., :pairs], interleaved)
    return y if x.ndim == 4 else merge_heads(y)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    cos, sin = cos_cache, sin_cache
    if position_ids is not None:
        cos, sin = ops.embedding(position_ids, cos), ops.embedding(position_ids, sin)
    return _rotate_input(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)


@operator("com.microsoft.RotaryEmbedding")
def microsoft_rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
    is_packed_batching: Literal[0] = 0,
) -> Tensor:
    if position_ids.ndim < 2:
        # A single number is the position of the first token.
        position_ids = position_ids.reshape(1, 1) + _arange(x.shape[-2])
    if x.ndim == 3 and not num_heads:
        num_heads = x.shape[2] // (2 * cos_cache.shape[1])
    cos, sin = ops.embedding(position_ids, cos_cache), ops.embedding(position_ids, sin_cache)
    return _rotate_input(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)


def _attend_with_cap_or_sink(
    qkv: tuple[Tensor, Tensor, Tensor],
    bias: Tensor,
    scale: float,
    softcap: float,
    sinks: Tensor | None,
) -> Tensor:
    """Attention whose scores are capped, or whose softmax has one more logit for each head."""
    q, k, v = qkv
    scores = q @ repeat_heads(k, q.shape[1]).mT * scale
    if softcap:
        scores = (scores / softcap).tanh() * softcap
    scores = scores + bias
    if sinks is not None:
        scores = ops.cat([scores, sinks.reshape(-1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    return scores.softmax(-1)[..., : k.shape[2]] @ repeat_heads(v, q.shape[1])


@operator("com.microsoft.GroupQueryAttention", max_outputs=3)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_length: SizeInput,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm_weight: None = None,
    k_norm_weight: None = None,
    query_seqlens: None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: Literal[1] = 1,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    check_past(past_key, past_value)
    if key is None or value is None:
        heads = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split_heads(query, sum(heads)).split(heads, 1)
    else:
        q = split_heads(query, num_heads)
        k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    # Each batch entry has its own length. A first prompt may be padded on the right.
    lengths = seqlens_k.flatten().long() + 1
    starts = (lengths - q.shape[2]).clamp(min=0)
    positions = starts.unsqueeze(1) + _arange(q.shape[2])
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ArgumentError("do_rotary needs cos_cache and sin_cache. Give both inputs.")
        ids = positions if position_ids is None else _rotary_positions(position_ids, total_length)
        cos, sin = ops.embedding(ids, cos_cache), ops.embedding(ids, sin_cache)
        q, k = _rotate(q, cos, sin, rotary_interleaved), _rotate(k, cos, sin, rotary_interleaved)

    if past_key is None or past_value is None:
        past_key, past_value = k[:, :, :0], v[:, :, :0]
    # The past may be a buffer that has room for later tokens.
    size = sym_max(total_length, past_key.shape[2])
    k = _kv_cache_update(past_key, k, starts, size=size)
    v = _kv_cache_update(past_value, v, starts, size=size)

    last_keys = ops.minimum(positions, lengths.unsqueeze(1) - 1)[:, None, :, None]
    is_visible = _arange(size) <= last_keys
    if local_window_size > 0:
        is_visible = is_visible & (_arange(size) > last_keys - local_window_size)
    if attention_bias is None:
        bias = q.new_zeros(())
    else:
        bias = ops.pad(attention_bias, [0, size - attention_bias.shape[3]])
    bias = bias.where(is_visible, -math.inf)

    scale = scale or q.shape[3] ** -0.5
    sinks = q.new_zeros(1) if head_sink is None and smooth_softmax == 1 else head_sink
    if softcap or sinks is not None:
        y = _attend_with_cap_or_sink((q, k, v), bias, scale, softcap, sinks)
    else:
        y = attend(q, k, v, bias, scale, enable_gqa=True)
    return merge_heads(y), k, v


def _rotary_positions(position_ids: Tensor, total_length: int) -> Tensor:
    """In a first prompt, ONNX Runtime counts from the first of the given positions."""
    length = position_ids.shape[1]
    counted = position_ids[:1, :1] + _arange(length)
    is_first_prompt = _arange(1) + total_length == length
    return counted.where(is_first_prompt, position_ids)
