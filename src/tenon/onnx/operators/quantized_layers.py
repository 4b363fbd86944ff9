"""ONNX Runtime's LSTM, attention and embedding layers on 8-bit weights."""

from __future__ import annotations

from typing import Literal, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.op_table import ImportedNode
from tenon.onnx.op_table import operator
from tenon.onnx.operators import recurrent
from tenon.onnx.operators.attention import attend_with_stacked_past
from tenon.onnx.operators.indexing import gather
from tenon.onnx.operators.quantization import dequantize
from tenon.onnx.operators.quantized_matmul import Quantized, quantized_matmul
from tenon.ops.creation import _arange


@operator("com.microsoft.DynamicQuantizeLSTM", when=recurrent.has_known_activations, max_outputs=3)
def dynamic_quantize_lstm(
    x: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    input_scale: Tensor,
    input_zero_point: Tensor,
    recurrent_scale: Tensor,
    recurrent_zero_point: Tensor,
    *,
    input_forget: int = 0,
    **options: Unpack[recurrent.RecurrentAttributes],
) -> tuple[Tensor, ...]:
    """The whole input is quantised at once, and the hidden state at each step."""

    def projection(*weight: Tensor) -> recurrent.Projection:
        def project(x: Tensor, direction: int, bias: Tensor | None) -> Tensor:
            matrix = Quantized(*(part[direction] for part in weight))
            return quantized_matmul(Quantized.from_floats(x), matrix, bias)

        return project

    projections = (
        projection(input_weight, input_scale, input_zero_point),
        projection(recurrent_weight, recurrent_scale, recurrent_zero_point),
    )
    operands = x, input_weight.mT, recurrent_weight.mT, bias, lengths
    state = initial_h, initial_c
    return recurrent.run_lstm(operands, state, peepholes, input_forget, options, projections)


@operator("com.microsoft.QAttention", max_outputs=2)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    node: ImportedNode,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Tensor, ...]:
    matrix = Quantized(weight, weight_scale, weight_zero_point)
    qkv = quantized_matmul(Quantized(x, x_scale, x_zero_point), matrix, bias).chunk(3, -1)
    options = mask, None, scale, mask_filter_value, unidirectional
    return attend_with_stacked_past(qkv, past, num_heads, node, *options)


@operator("com.microsoft.QEmbedLayerNormalization", max_outputs=2)
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero_point: Tensor,
    position_zero_point: Tensor,
    segment_zero_point: Tensor | None,
    gamma_zero_point: Tensor,
    beta_zero_point: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = dequantize(gather(word_table, ids), word_scale, word_zero_point)
    positions = gather(position_table, _arange(ids.shape[1]))
    total = total + dequantize(positions, position_scale, position_zero_point)
    if segment_ids is not None and segment_table is not None and segment_scale is not None:
        segments = gather(segment_table, segment_ids)
        total = total + dequantize(segments, segment_scale, segment_zero_point)
    gamma = dequantize(gamma, gamma_scale, gamma_zero_point)
    beta = dequantize(beta, beta_scale, beta_zero_point)
    lengths = ids.new_zeros(ids.shape[0]) if mask is None else (mask == 1).sum(1)
    return ops.layer_norm(total, gamma.shape, gamma, beta, epsilon), lengths.int()
