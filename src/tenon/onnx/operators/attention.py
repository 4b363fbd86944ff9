"""Attention, as ONNX defines it and as ONNX Runtime's optimiser writes it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.importers.lowering.shapes import pad_constant
from tenon.importers.op_table import ImportedNode
from tenon.onnx.op_table import operator
from tenon.ops.attention import attend
from tenon.ops.creation import _arange


def split_heads(x: Tensor, count: int) -> Tensor:
    """From (batch, length, width) to (batch, heads, length, head width), unless it is so."""
    return x if x.ndim == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def check_past(past_key: Tensor | None, past_value: Tensor | None) -> None:
    if (past_key is None) != (past_value is None):
        raise ArgumentError("got only one of past_key and past_value. Give both, or neither.")


def _can_use_fused_attention(node: ImportedNode) -> bool:
    """A node that returns or caps its scores runs as ONNX's function for the op instead."""
    return not node.has_output(3) and not node.attributes.get("softcap")


@operator("Attention", since=23, when=_can_use_fused_attention, max_outputs=3)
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
    check_past(past_key, past_value)
    q = split_heads(query, q_num_heads)
    k = split_heads(key, kv_num_heads)
    v = split_heads(value, kv_num_heads)
    # The position of the first query among the keys.
    offset: Any = 0 if lengths is None else lengths.reshape(-1, 1, 1, 1) - q.shape[2]
    if past_key is not None and past_value is not None:
        k = ops.cat([past_key, k], 2)
        v = ops.cat([past_value, v], 2)
        offset = past_key.shape[2]
    is_grouped = not statically_equal(q.shape[1], k.shape[1])
    if is_causal and mask is None and lengths is None and left_window_size < 0:
        y = attend(q, k, v.to(q.dtype), None, scale, offset, is_grouped)
        return y if query.ndim == 4 else merge_heads(y), k, v
    key_positions = _arange(k.shape[2])
    query_positions = _arange(q.shape[2]).unsqueeze(1) + offset

    # A query sees a key only if all of these masks are true.
    conditions = [] if lengths is None else [key_positions < lengths.reshape(-1, 1, 1, 1)]
    if is_causal or right_window_size >= 0:
        lookahead = 0 if is_causal else right_window_size
        conditions.append(key_positions <= query_positions + lookahead)
    if left_window_size >= 0:
        conditions.append(key_positions >= query_positions - left_window_size)
    hidden = False if mask is None or mask.dtype is dtypes.bool_ else -math.inf
    if mask is not None:
        mask = pad_constant(mask, mask.ndim - 1, 0, k.shape[2] - mask.shape[-1], hidden)
    for is_visible in conditions:
        mask = is_visible if mask is None else mask.where(is_visible, hidden)
    y = ops.scaled_dot_product_attention(
        q, k, v.to(q.dtype), mask, scale=scale, enable_gqa=is_grouped
    )
    return y if query.ndim == 4 else merge_heads(y), k, v


def _visible_keys(mask: Tensor, batch: int, keys: int) -> Tensor:
    """A boolean mask, from a vector of lengths, one of ends and then starts, or ones and zeros."""
    if mask.ndim > 3 or (mask.ndim == 1 and mask.shape[0] not in (batch, 2 * batch)):
        raise ShapeError(
            f"a mask of shape {mask.shape} is not supported. Give one of shape (batch,), "
            "(2 * batch,), (batch, keys) or (batch, queries, keys)."
        )
    if mask.ndim > 1:
        return (mask > 0).reshape(mask.shape[0], 1, -1, mask.shape[-1])
    bounds = mask.reshape(-1, batch, 1, 1, 1)
    is_before_end = _arange(keys) < bounds[0]
    has_starts = bounds.shape[0] > 1
    return is_before_end & (_arange(keys) >= bounds[1]) if has_starts else is_before_end


def _microsoft_attention(
    qkv: list[Tensor],
    offset: int,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    mask_filter_value: float,
    is_causal: int,
) -> Tensor:
    """The heads of `qkv` are split. Its first `offset` keys and values are past ones."""
    q, k, v = qkv
    is_self_attention = statically_equal(offset + q.shape[2], k.shape[2])
    if is_causal and is_self_attention and mask is None and bias is None:
        return merge_heads(attend(q, k, v, None, scale or None, offset))
    if mask is not None:
        is_visible = _visible_keys(mask, q.shape[0], k.shape[2])
        penalty = q.new_zeros(()).where(is_visible, mask_filter_value)
        bias = penalty if bias is None else bias + penalty
    if is_causal:
        # ONNX Runtime defines these ops. It aligns the first query with the first key, and lets
        # the last query see every key, which matters if there are more keys than queries.
        queries = _arange(q.shape[2]).unsqueeze(1)
        is_visible = (_arange(k.shape[2]) <= queries + offset) | (queries == q.shape[2] - 1)
        bias = is_visible if bias is None else bias.where(is_visible, -math.inf)
    return merge_heads(ops.scaled_dot_product_attention(q, k, v, bias, scale=scale or None))


def attend_with_stacked_past(
    qkv: Sequence[Tensor], past: Tensor | None, heads: int, node: ImportedNode, *options: Any
) -> tuple[Tensor, ...]:
    """The outputs of a node whose past and present each hold both the keys and the values."""
    q, k, v = (split_heads(x, heads) for x in qkv)
    if past is None and not node.has_output(1):
        return (_microsoft_attention([q, k, v], 0, *options),)
    present = ops.stack([k, v])
    if past is not None:
        present = ops.cat([past, present], 3)
    offset = 0 if past is None else past.shape[3]
    return _microsoft_attention([q, *present.unbind(0)], offset, *options), present


@operator("com.microsoft.Attention", max_outputs=2)
def packed_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    node: ImportedNode,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Tensor, ...]:
    qkv = ops.linear(x, weight.T, bias).split(qkv_hidden_sizes or weight.shape[1] // 3, -1)
    options = mask, attention_bias, scale, mask_filter_value, unidirectional
    return attend_with_stacked_past(qkv, past, num_heads, node, *options)


@operator("com.microsoft.MultiHeadAttention", max_outputs=3)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: None = None,
    cache_indirection: None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    check_past(past_key, past_value)
    qkv = [query, key, value]
    if bias is not None:
        width = query.shape[2]
        biases = bias.split([width, width, bias.shape[0] - 2 * width])
        # Keys and values that are already split into heads have their bias already.
        qkv = [x + own_bias if x.ndim == 3 else x for x, own_bias in zip(qkv, biases, strict=True)]
    q, k, v = (split_heads(x, num_heads) for x in qkv)
    offset = 0
    if past_key is not None and past_value is not None:
        k, v = ops.cat([past_key, k], 2), ops.cat([past_value, v], 2)
        offset = past_key.shape[2]
    options = mask, attention_bias, scale, mask_filter_value, unidirectional
    return _microsoft_attention([q, k, v], offset, *options), k, v
