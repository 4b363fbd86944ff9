"""The layers that ONNX Runtime's optimiser fuses. Tenon's passes fuse their parts again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.lowering.windows import WindowAttributes, conv
from tenon.importers.op_table import ImportedNode
from tenon.onnx.op_table import MAX_OPSET, TABLE, operator
from tenon.onnx.operators.elementwise import swish
from tenon.onnx.operators.linear_algebra import gemm
from tenon.ops.creation import _arange

Activation: TypeAlias = Literal[
    "",
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "Clip",
    "HardSigmoid",
    "HardSwish",
    "Elu",
    "Selu",
    "Softplus",
    "Softsign",
    "ThresholdedRelu",
]


def _activate(x: Tensor, activation: Activation, **attributes: float | None) -> Tensor:
    """Apply the ONNX op of this name."""
    converter = TABLE.find(activation, MAX_OPSET)
    given = {name: value for name, value in attributes.items() if value is not None}
    y: Tensor = converter.function(x, **given) if converter else x
    return y


@operator("com.microsoft.FusedConv")
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    y = conv(x, weight, bias, group=group, **window)
    y = y if residual is None else y + residual
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    parameters = () if activation == "HardSwish" else activation_params
    return _activate(y, activation, **dict(zip(names, parameters, strict=False)))


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(y, activation, **parameters)


def _transpose(x: Tensor, swaps_matrix: int, moves_rows: int) -> Tensor:
    """With `moves_rows`, the first axis holds the rows, and the batch axes follow it."""
    x = x.movedim(0, -2) if moves_rows else x
    return x.mT if swaps_matrix and x.ndim > 1 else x


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = _transpose(a, transA, transBatchA) @ _transpose(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


def _has_no_statistics(node: ImportedNode) -> bool:
    return not node.has_output(1) and not node.has_output(2)


@operator("com.microsoft.SkipLayerNormalization", when=_has_no_statistics, max_outputs=4)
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


@operator("com.microsoft.SkipSimplifiedLayerNormalization", when=_has_no_statistics, max_outputs=4)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    total = (x if bias is None else x + bias) + skip
    return ops.rms_norm(total, gamma.shape, gamma, epsilon), None, None, total


@operator("com.microsoft.EmbedLayerNormalization", max_outputs=3)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    position_ids = _arange(ids.shape[1]) if position_ids is None else position_ids
    total = ops.embedding(ids, word_table) + ops.embedding(position_ids, position_table)
    if segment_ids is not None and segment_table is not None:
        total = total + ops.embedding(segment_ids, segment_table)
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
    return swish(x, alpha=alpha)
