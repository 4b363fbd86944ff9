"""Attention with several heads, and its projections."""

import math

from tenon import ops
from tenon.core.dtypes import DType, bool_
from tenon.core.errors import DTypeError, ShapeError
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.layer import AnyDevice, Layer
from tenon.nn.linear import Linear
from tenon.nn.parameter import Parameter
from tenon.ops.attention import _attention_weights


class MultiheadAttention(Layer):
    """Attends over (length, batch, features), or (batch, length, features) if `batch_first`."""

    # One of the two is there: the three projections stacked, or each alone if their widths differ.
    in_proj_weight: Parameter | None
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = self._count("embed_dim", embed_dim, least=1)
        self.num_heads = self._count("num_heads", num_heads, least=1)
        self._check_divides("num_heads", "embed_dim")
        self.head_dim = width // num_heads
        self.kdim = width if kdim is None else self._count("kdim", kdim)
        self.vdim = width if vdim is None else self._count("vdim", vdim)
        self.dropout = self._probability("dropout", dropout)
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first

        is_stacked = self.kdim == self.vdim == width
        shapes = {
            "in_proj_weight": (3 * width, width) if is_stacked else None,
            "q_proj_weight": None if is_stacked else (width, width),
            "k_proj_weight": None if is_stacked else (width, self.kdim),
            "v_proj_weight": None if is_stacked else (width, self.vdim),
            "in_proj_bias": (3 * width,) if bias else None,
            "bias_k": (1, 1, width) if add_bias_kv else None,
            "bias_v": (1, 1, width) if add_bias_kv else None,
        }
        for name, shape in shapes.items():
            self._add_parameter(name, shape, device, dtype)
        self.out_proj = Linear(width, width, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights of attention if they are needed.

        A boolean mask hides the keys where it is True, and a floating one is added to the scores.
        `is_causal` hides later keys, unless there is an `attn_mask`, which is trusted to do so.
        A query whose keys are all hidden attends to nothing.
        """
        self._check_inputs(query, key, value)
        is_batch = query.ndim == 3
        q, k, v = (self._split_heads(x) for x in self._project(query, key, value))
        batch, heads, queries, keys = *q.shape[:3], k.shape[2]

        mask = None
        if attn_mask is None and is_causal:
            attn_mask = q.new_ones(queries, keys, dtype=bool_).triu(1)
        if attn_mask is not None:
            shapes = (queries, keys), (batch * heads, queries, keys)
            mask = _additive("attn_mask", attn_mask, q.dtype, *shapes)
            mask = mask.unflatten(0, (batch, heads)) if mask.ndim == 3 else mask
        if key_padding_mask is not None:
            shape = (batch, keys) if is_batch else (keys,)
            padding = _additive("key_padding_mask", key_padding_mask, q.dtype, shape)
            padding = padding.reshape(batch, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if mask is not None and k.shape[2] > keys:
            mask = ops.pad(mask, (0, k.shape[2] - keys))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = _attention_weights(q, k, mask, dropout, self.head_dim**-0.5)
            output = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batch else weights[0]
        else:
            output = ops.scaled_dot_product_attention(q, k, v, mask, dropout)
        return self.out_proj(self._join_heads(output, is_batch)), weights

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_axis = 0 if self.batch_first else 1
        if not (
            query.ndim in (2, 3)
            and query.ndim == key.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or query.shape[batch_axis] == key.shape[batch_axis])
            and [x.shape[-1] for x in (query, key, value)] == [self.embed_dim, self.kdim, self.vdim]
        ):
            form = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            raise ShapeError(
                f"MultiheadAttention: query, key and value have shapes {query.shape}, {key.shape} "
                f"and {value.shape}. Give {form.format('queries', self.embed_dim)}, "
                f"{form.format('keys', self.kdim)} and {form.format('keys', self.vdim)}."
            )

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        stacked, bias = self.in_proj_weight, self.in_proj_bias
        if stacked is not None and inputs[0] is inputs[1] is inputs[2]:
            return list(ops.linear(inputs[0], stacked, bias).chunk(3, -1))
        apart = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = apart if stacked is None else stacked.chunk(3)
        biases = (None, None, None) if bias is None else bias.chunk(3)
        return list(map(ops.linear, inputs, weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """`x` as (batch, heads, length, features of a head)."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        if x.ndim == 3:
            return x.transpose(0, 1)[None]
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _join_heads(self, x: Tensor, is_batch: bool) -> Tensor:
        if not is_batch:
            return x[0].transpose(0, 1).flatten(-2)
        return (x.transpose(1, 2) if self.batch_first else x.permute(2, 0, 1, 3)).flatten(-2)

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, followed by the learned one and the one of zeros, where these exist."""
        if learned is not None:
            x = ops.cat(
                [x, self._split_heads(learned).to(x.dtype).expand(x.shape[0], -1, -1, -1)], 2
            )
        return ops.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _additive(name: str, mask: Tensor, dtype: DType, *shapes: Shape) -> Tensor:
    if mask.shape not in shapes:
        raise ShapeError(
            f"MultiheadAttention: {name} has shape {mask.shape}. "
            f"Give it the shape {' or '.join(map(str, shapes))}."
        )
    if mask.dtype is bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise DTypeError(
            f"MultiheadAttention: {name} is {mask.dtype.name}. Convert it with bool()."
        )
    return mask.to(dtype)
