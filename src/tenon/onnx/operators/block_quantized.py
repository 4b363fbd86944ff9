"""ONNX Runtime's ops on weights of a few bits, which have a scale for each block of elements.

Weights of 2 and 4 bits run on Tenon's 4-bit kernel. Other weights are expanded to floats, which
happens once, when the model loads.
"""

from __future__ import annotations

from typing import Literal

from tenon import ops
from tenon.core import dtypes
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.op_table import ImportedNode
from tenon.onnx.op_table import operator
from tenon.onnx.operators.indexing import gather
from tenon.onnx.operators.quantization import dequantize
from tenon.onnx.operators.quantized_matmul import flatten_to_rows, unflatten_rows
from tenon.ops.creation import _arange
from tenon.ops.quantization import unpack_bits
from tenon.ops.quantized_linear import BLOCK_SIZES, _linear_4bit

# The accuracy level that allows the activations to be rounded to int8.
_INT8_ACCURACY = 4
_FP4_MAGNITUDES = [x / 12 for x in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
# The values of the codes of bitsandbytes, by `quant_type`: 4-bit floats, and QLoRA's NormalFloat.
_BNB4_VALUES = (
    _FP4_MAGNITUDES + [-x for x in _FP4_MAGNITUDES],
    [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
)


def _midpoint(x: Tensor, bits: int) -> Tensor:
    """The zero point of unsigned integers that are symmetric about zero."""
    return x.new_full((), 1 << (bits - 1), dtype=dtypes.uint8)


def _check_matrix(x: Tensor, inputs: int, outputs: int, block_size: int) -> None:
    if min(inputs, outputs) < 1 or block_size < 16 or block_size.bit_count() != 1:
        raise ArgumentError(
            f"expected positive sizes and a block size of 16, 32, 64 and so on, got K={inputs}, "
            f"N={outputs} and block_size={block_size}. Quantise the model again."
        )
    if x.shape[-1:] != (inputs,):
        raise ShapeError(f"expected an input of shape (..., {inputs}), got {x.shape}.")


@operator("com.microsoft.MatMulNBits")
def matmul_nbits(
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    block_indices: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    _check_matrix(x, K, N, block_size)
    blocks = -(-K // block_size)
    weight = weight.reshape(N, blocks, block_size * bits // 8)
    scales = scales.reshape(N, blocks)
    if zero_points is None:
        zero_points = _midpoint(x, bits)
    elif zero_points.is_floating_point():
        zero_points = zero_points.reshape(N, blocks)
    else:
        zero_points = unpack_bits(zero_points.reshape(N, -1), bits)[:, :blocks]

    if bits <= 4 and block_size in BLOCK_SIZES and block_indices is None:
        if bits == 2:
            values = unpack_bits(weight, bits)
            weight = values[..., 0::2] | (values[..., 1::2] << 4)
        bias = scales.new_zeros(N) if bias is None else bias
        operands = flatten_to_rows(x), weight, scales, zero_points, bias
        rows = _linear_4bit(*operands, quantize_input=accuracy_level == _INT8_ACCURACY)
        return unflatten_rows(rows, x)

    block_indices = _arange(K) // block_size if block_indices is None else block_indices[:K]
    if zero_points.ndim:
        zero_points = zero_points.index_select(1, block_indices)
    centred = unpack_bits(weight, bits).flatten(1)[:, :K].float() - zero_points.float()
    return ops.linear(x, centred * scales.index_select(1, block_indices), bias)


@operator("com.microsoft.MatMulBnb4")
def matmul_bnb4(
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: Literal[1] = 1,
    training_mode: int = 0,
) -> Tensor:
    _check_matrix(x, K, N, block_size)
    # The high half of a byte comes first, and a block may span several rows.
    codes = ops.stack([weight >> 4, weight & 15], -1).flatten()[: N * K]
    values = scales.new_tensor(_BNB4_VALUES[quant_type]).take(codes.long())
    return ops.linear(x, dequantize(values, scales, None, 0, block_size).reshape(N, K))


@operator("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
    node: ImportedNode,
) -> Tensor:
    gather_axis = normalize_axis(gather_axis, data.ndim)
    quantize_axis = normalize_axis(quantize_axis, data.ndim)
    # A block size of 0 makes one block of the whole axis.
    block_size = block_size or data.shape[quantize_axis]
    is_packed = (node.input_types[0] if node.input_types else data.dtype.name) == "uint8"
    if is_packed and zero_points is None:
        zero_points = _midpoint(data, bits)
    elif is_packed and zero_points is not None:
        zero_points = unpack_bits(zero_points, bits)[..., : scales.shape[-1]]

    def select(table: Tensor) -> Tensor:
        """The rows of a table, unless one row of it serves them all."""
        if not table.ndim or (table.shape[gather_axis] == 1 != data.shape[gather_axis]):
            return table
        return gather(table, flat_indices, axis=gather_axis)

    flat_indices = indices.flatten()
    values = gather(data, flat_indices, axis=gather_axis)
    values = unpack_bits(values, bits) if is_packed else values
    if gather_axis == quantize_axis:
        # Each selected row takes the parameters of its block.
        flat_indices = flat_indices % data.shape[gather_axis] // block_size
        block_size = 1
    zero_points = None if zero_points is None else select(zero_points)
    y = dequantize(values, select(scales), zero_points, quantize_axis, block_size)
    return y.reshape(*y.shape[:gather_axis], *indices.shape, *y.shape[gather_axis + 1 :])
