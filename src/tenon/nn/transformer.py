"""The encoder and the decoder of "Attention Is All You Need" (Vaswani et al., 2017)."""

import copy
import math
from collections.abc import Callable
from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.attention import MultiheadAttention
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.containers import ModuleList
from tenon.nn.dropout import Dropout
from tenon.nn.linear import Linear
from tenon.nn.module import Module
from tenon.nn.normalization import LayerNorm

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": ops.relu, "gelu": ops.gelu}


class _TransformerLayer(BuiltinModule):
    """Attention sublayers and a feed-forward network, each with a residual and a layer norm."""

    _attention_names: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        for name in self._attention_names:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        branches = range(1, len(self._attention_names) + 2)
        for number in branches:
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            self.add_module(f"norm{number}", norm)
        for number in branches:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        if isinstance(activation, str):
            activation = _ACTIVATIONS[self._check_choice("activation", activation, _ACTIVATIONS)]
        self.activation = activation

    def _residual_branch(
        self, number: int, x: Tensor, function: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Add `function(x)` to `x`, with the norm and the dropout of sublayer `number`."""
        norm = getattr(self, f"norm{number}")
        dropout = getattr(self, f"dropout{number}")
        sublayer_input = norm(x) if self.norm_first else x
        y: Tensor = x + dropout(function(sublayer_input))
        return y if self.norm_first else norm(y)

    def _feed_forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.linear2(self.dropout(self.activation(self.linear1(x))))
        return output


def _bind_attention(
    attention: Module,
    memory: Tensor | None,
    mask: Tensor | None,
    key_padding_mask: Tensor | None,
    is_causal: bool,
) -> Callable[[Tensor], Tensor]:
    """Return a function whose argument attends to `memory`, or to itself if that is None."""

    def attend(x: Tensor) -> Tensor:
        keys = x if memory is None else memory
        output: Tensor = attention(
            x, keys, keys, key_padding_mask, False, mask, is_causal=is_causal
        )[0]
        return output

    return attend


class TransformerEncoderLayer(_TransformerLayer):
    """Applies self-attention and then a two-layer feed-forward network.

    Each of the two has a residual connection and a layer norm. The norm follows the residual sum,
    or precedes the sublayer if `norm_first` is set.
    """

    _attention_names = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Apply the layer. The masks have the same meaning as in `MultiheadAttention`."""
        self_attention = _bind_attention(
            self.self_attn, None, src_mask, src_key_padding_mask, is_causal
        )
        x = self._residual_branch(1, src, self_attention)
        return self._residual_branch(2, x, self._feed_forward)


class TransformerDecoderLayer(_TransformerLayer):
    """Applies self-attention, attention to the encoder's `memory`, and a feed-forward network.

    Each of the three has a residual connection and a layer norm, as in `TransformerEncoderLayer`.
    """

    _attention_names = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        self_attention = _bind_attention(
            self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal
        )
        cross_attention = _bind_attention(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        x = self._residual_branch(1, tgt, self_attention)
        x = self._residual_branch(2, x, cross_attention)
        return self._residual_branch(3, x, self._feed_forward)


class TransformerEncoder(BuiltinModule):
    """Applies `num_layers` copies of `encoder_layer` in order, and then `norm` if there is one.

    Every copy starts with the weights of `encoder_layer`. `enable_nested_tensor` and `mask_check`
    control PyTorch's fast paths, and have no effect here.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.num_layers = self._check_count("num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.norm = norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(
                src,
                src_mask=mask,
                src_key_padding_mask=src_key_padding_mask,
                is_causal=bool(is_causal),
            )
        if self.norm is not None:
            src = self.norm(src)
        return src


class TransformerDecoder(BuiltinModule):
    """Applies `num_layers` copies of `decoder_layer` in order, and then `norm` if there is one.

    Every copy starts with the weights of `decoder_layer`.
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.num_layers = self._check_count("num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.norm = norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        if self.norm is not None:
            tgt = self.norm(tgt)
        return tgt


class Transformer(BuiltinModule):
    """Encodes a source sequence, and decodes a target sequence that attends to the result.

    The encoder and the decoder each end with a layer norm. Embeddings, positional encodings and the
    output projection are not included.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.nhead = nhead
        self.batch_first = batch_first
        options = dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype
        norms = [LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype) for _ in range(2)]
        if custom_encoder is None:
            layer: Module = TransformerEncoderLayer(d_model, nhead, dim_feedforward, *options)
            custom_encoder = TransformerEncoder(layer, num_encoder_layers, norms[0])
        if custom_decoder is None:
            layer = TransformerDecoderLayer(d_model, nhead, dim_feedforward, *options)
            custom_decoder = TransformerDecoder(layer, num_decoder_layers, norms[1])
        self.encoder = custom_encoder
        self.decoder = custom_decoder
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        output: Tensor = self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return output

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike = None, dtype: DType | None = None
    ) -> Tensor:
        """Return a causal mask of shape (sz, sz): minus infinity above the diagonal, else zero."""
        return ops.full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)
