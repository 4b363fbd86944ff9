"""Multi-head attention with its input and output projections."""

import math

from tenon import ops
from tenon.core.dtypes import DType, bool_
from tenon.core.errors import DTypeError, ShapeError
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.linear import Linear
from tenon.nn.parameter import Parameter
from tenon.ops.attention import _attention_weights


class MultiheadAttention(BuiltinModule):
    """Computes scaled dot-product attention in `num_heads` heads, with learned projections.

    The inputs have the shape (length, batch, features), or (batch, length, features) if
    `batch_first` is set, or (length, features) without a batch. `kdim` and `vdim` are the feature
    sizes of the keys and values, if they differ from `embed_dim`.
    """

    # The three input projections are packed into `in_proj_weight` if their widths are equal.
    # Otherwise that is None, and each projection has its own weight.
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
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = self._check_count("embed_dim", embed_dim, minimum=1)
        self.num_heads = self._check_count("num_heads", num_heads, minimum=1)
        self._check_divisible("num_heads", "embed_dim")
        self.head_dim = width // num_heads
        self.kdim = width if kdim is None else self._check_count("kdim", kdim)
        self.vdim = width if vdim is None else self._check_count("vdim", vdim)
        self.dropout = self._check_probability("dropout", dropout)
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first

        is_packed = self.kdim == self.vdim == width
        shapes = {
            "in_proj_weight": (3 * width, width) if is_packed else None,
            "q_proj_weight": None if is_packed else (width, width),
            "k_proj_weight": None if is_packed else (width, self.kdim),
            "v_proj_weight": None if is_packed else (width, self.vdim),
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
        """Return the output, and the attention weights if `need_weights` is set, else None.

        A boolean mask hides the keys where it is True, and a floating-point mask is added to the
        scores. `is_causal` hides later keys; if an `attn_mask` is also given, it is trusted to be
        causal. A query whose keys are all hidden attends to nothing.
        """
        self._check_inputs(query, key, value)
        is_batched = query.ndim == 3
        q, k, v = (self._split_heads(x) for x in self._project(query, key, value))
        batch, heads, num_queries = q.shape[:3]
        num_keys = k.shape[2]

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
        k = self._append_extra_positions(k, self.bias_k)
        v = self._append_extra_positions(v, self.bias_v)
        if mask is not None and k.shape[2] > num_keys:
            mask = ops.pad(mask, (0, k.shape[2] - num_keys))

        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            weights = _attention_weights(q, k, mask, dropout, self.head_dim**-0.5)
            output = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batched else weights[0]
        else:
            output = ops.scaled_dot_product_attention(q, k, v, mask, dropout)
        return self.out_proj(self._merge_heads(output, is_batched)), weights

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_axis = 0 if self.batch_first else 1
        if not (
            query.ndim in (2, 3)
            and query.ndim == key.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or query.shape[batch_axis] == key.shape[batch_axis])
            and [x.shape[-1] for x in (query, key, value)] == [self.embed_dim, self.kdim, self.vdim]
        ):
            template = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            raise ShapeError(
                f"MultiheadAttention: query, key and value have shapes {query.shape}, {key.shape} "
                f"and {value.shape}. Expected {template.format('queries', self.embed_dim)}, "
                f"{template.format('keys', self.kdim)} and {template.format('keys', self.vdim)}."
            )

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        """Apply the input projections. Self-attention needs only one matmul for all three."""
        packed = self.in_proj_weight
        bias = self.in_proj_bias
        if packed is not None and inputs[0] is inputs[1] is inputs[2]:
            return list(ops.linear(inputs[0], packed, bias).chunk(3, -1))
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if packed is None else packed.chunk(3)
        biases = (None, None, None) if bias is None else bias.chunk(3)
        return list(map(ops.linear, inputs, weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """Rearrange `x` to the shape (batch, heads, length, head_dim)."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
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
            x = ops.cat([x, learned], 2)
        return ops.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _to_additive_mask(name: str, mask: Tensor, dtype: DType, *shapes: Shape) -> Tensor:
    """Check that `mask` has one of `shapes`, and convert it to values to add to the scores."""
    if mask.shape not in shapes:
        raise ShapeError(
            f"MultiheadAttention: {name} has shape {mask.shape}. "
            f"Expected the shape {' or '.join(map(str, shapes))}."
        )
    if mask.dtype is bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise DTypeError(
            f"MultiheadAttention: {name} is {mask.dtype.name}, but a mask must be boolean or "
            "floating-point. Convert it with bool()."
        )
    return mask.to(dtype)
