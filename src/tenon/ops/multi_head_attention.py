"""Multi-head attention, which `nn.MultiheadAttention` and its functional form share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tenon.core.dtypes import FLOATS, DType, bool_
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.samples import RandomTensor, Sample, data
from tenon.ops.attention import _attention_weights, scaled_dot_product_attention
from tenon.ops.concat_split import cat
from tenon.ops.matmul import linear
from tenon.ops.padding import pad


@dataclass
class Attention:
    """The settings and weights of multi-head attention, up to the output projection."""

    num_heads: int
    batch_first: bool
    dropout: float
    # One matrix that packs the projections of the query, key and value, or one for each.
    weights: Tensor | tuple[Tensor, Tensor, Tensor]
    bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    add_zero_attn: bool

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None,
        need_weights: bool,
        attn_mask: Tensor | None,
        average_attn_weights: bool,
        is_causal: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the concatenated heads, and the attention weights if `need_weights` is set."""
        self._check_inputs(query, key, value)
        is_batched = query.ndim == 3
        q, k, v = (self._split_heads(x) for x in self._project(query, key, value))
        num_keys = k.shape[2]
        mask = _combine_masks(q, num_keys, attn_mask, key_padding_mask, is_causal, is_batched)
        k = self._append_extra_positions(k, self.bias_k)
        v = self._append_extra_positions(v, self.bias_v)
        if mask is not None and k.shape[2] > num_keys:
            mask = pad(mask, (0, k.shape[2] - num_keys))
        if not need_weights:
            output = scaled_dot_product_attention(q, k, v, mask, self.dropout)
            return self._merge_heads(output, is_batched), None
        weights = _attention_weights(q, k, mask, self.dropout, q.shape[3] ** -0.5)
        output = self._merge_heads(weights @ v, is_batched)
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if is_batched else weights[0]

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        matrices = [self.weights] * 3 if isinstance(self.weights, Tensor) else self.weights
        widths = [matrix.shape[-1] for matrix in matrices]
        batch_axis = 0 if self.batch_first else 1
        if not (
            query.ndim in (2, 3)
            and query.ndim == key.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or query.shape[batch_axis] == key.shape[batch_axis])
            and [x.shape[-1] for x in (query, key, value)] == widths
        ):
            template = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            expected = list(map(template.format, ("queries", "keys", "keys"), widths))
            raise ShapeError(
                f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}. "
                f"Expected {expected[0]}, {expected[1]} and {expected[2]}."
            )

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        """Apply the input projections. Self-attention needs only one matmul for all three."""
        if isinstance(self.weights, Tensor) and inputs[0] is inputs[1] is inputs[2]:
            return list(linear(inputs[0], self.weights, self.bias).chunk(3, -1))
        weights = self.weights.chunk(3) if isinstance(self.weights, Tensor) else self.weights
        biases = (None, None, None) if self.bias is None else self.bias.chunk(3)
        return list(map(linear, inputs, weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """Rearrange `x` to the shape (batch, heads, length, head_dim)."""
        x = x.unflatten(-1, (self.num_heads, x.shape[-1] // self.num_heads))
        if x.ndim == 3:
            return x.transpose(0, 1)[None]
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _merge_heads(self, x: Tensor, is_batched: bool) -> Tensor:
        """Undo `_split_heads`."""
        if not is_batched:
            return x[0].transpose(0, 1).flatten(-2)
        return (x.transpose(1, 2) if self.batch_first else x.permute(2, 0, 1, 3)).flatten(-2)

    def _append_extra_positions(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Append to keys or values the positions of `add_bias_kv` and `add_zero_attn`, if set."""
        if learned is not None:
            learned = self._split_heads(learned).to(x.dtype).expand(x.shape[0], -1, -1, -1)
            x = cat([x, learned], 2)
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _combine_masks(
    q: Tensor,
    num_keys: int,
    attn_mask: Tensor | None,
    key_padding_mask: Tensor | None,
    is_causal: bool,
    is_batched: bool,
) -> Tensor | None:
    """Return the values to add to the scores, or None if nothing is masked."""
    batch, heads, num_queries = q.shape[:3]
    mask = None
    if attn_mask is None and is_causal:
        attn_mask = q.new_ones(num_queries, num_keys, dtype=bool_).triu(1)
    if attn_mask is not None:
        shapes = (num_queries, num_keys), (batch * heads, num_queries, num_keys)
        mask = _to_additive_mask("attn_mask", attn_mask, q.dtype, *shapes)
        mask = mask.unflatten(0, (batch, heads)) if mask.ndim == 3 else mask
    if key_padding_mask is not None:
        shape = (batch, num_keys) if is_batched else (num_keys,)
        padding = _to_additive_mask("key_padding_mask", key_padding_mask, q.dtype, shape)
        padding = padding.reshape(batch, 1, 1, num_keys)
        mask = padding if mask is None else mask + padding
    return mask


def _to_additive_mask(name: str, mask: Tensor, dtype: DType, *shapes: Shape) -> Tensor:
    """Check that `mask` has one of `shapes`, and convert it to values to add to the scores."""
    if mask.shape not in shapes:
        raise ShapeError(
            f"{name} has shape {mask.shape}. Expected the shape {' or '.join(map(str, shapes))}."
        )
    if mask.dtype is bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise DTypeError(
            f"{name} is {mask.dtype.name}, but a mask must be boolean or "
            "floating-point. Convert it with bool()."
        )
    return mask.to(dtype)


def _small(*shape: int) -> RandomTensor:
    return data(*shape, low=-1, high=1)


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[
        Sample(
            *(_small(2, 1, 4), _small(3, 1, 4), _small(3, 1, 4), 4, 2, _small(12, 4), None),
            *(None, None, False, 0.0, _small(4, 4), None),
        )
    ],
)
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Compute `nn.MultiheadAttention` with the given weights, on (length, batch, features) inputs.

    `static_k` and `static_v` must be None.
    """
    if static_k is not None or static_v is not None:
        raise ArgumentError(
            "static_k and static_v are not supported. Call scaled_dot_product_attention on the "
            "projected heads."
        )
    if query.shape[-1:] != (embed_dim_to_check,) or num_heads < 1 or embed_dim_to_check % num_heads:
        raise ShapeError(
            f"the query has shape {query.shape}. Expected {embed_dim_to_check} features, which "
            f"must be a multiple of the {num_heads} heads."
        )
    weights: Any = (q_proj_weight, k_proj_weight, v_proj_weight)
    if not use_separate_proj_weight:
        weights = in_proj_weight
    if any(x is None for x in (weights if use_separate_proj_weight else [weights])):
        raise ArgumentError(
            "a projection's weight is None. Pass in_proj_weight, or use_separate_proj_weight=True "
            "with q_proj_weight, k_proj_weight and v_proj_weight."
        )
    attention = Attention(
        num_heads,
        batch_first=False,
        dropout=dropout_p if training else 0.0,
        weights=weights,
        bias=in_proj_bias,
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
    )
    heads, attention_weights = attention(
        query,
        key,
        value,
        key_padding_mask,
        need_weights,
        attn_mask,
        average_attn_weights,
        is_causal,
    )
    return linear(heads, out_proj_weight, out_proj_bias), attention_weights
