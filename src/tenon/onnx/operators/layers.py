"""Products, normalisations and random numbers."""

from __future__ import annotations

from typing import Any

from tenon import ops
from tenon.core import dtypes
from tenon.core.shapes import wrap_axis
from tenon.core.symbols import same
from tenon.core.tensor import Tensor
from tenon.onnx.elements import dtype_of
from tenon.onnx.operators.elementwise import wide
from tenon.onnx.operators.shapes import padded
from tenon.onnx.table import Node, operator
from tenon.onnx.values import Int, Value
from tenon.ops.creation import _arange


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, weight, c = a.mT if transA and a.ndim > 1 else a, b if transB else b.T, c if beta else None
    is_bias = c is None or (beta == 1 and same(c.shape, weight.shape[:1]))
    if a.is_floating_point() and alpha == 1 and is_bias:
        return ops.linear(a, weight, c)
    product = wide(a) @ wide(weight).T
    product = product if alpha == 1 else _scaled(product, alpha)
    if c is not None:
        product = product + (c if beta == 1 else _scaled(c, beta)).expand(product.shape)
    return product.to(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return (wide(x) if x.is_floating_point() else x.double()) * factor


@operator("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *map(wide, tensors)).to(tensors[0].dtype)


@operator("Det")
def det(x: Tensor) -> Tensor:
    """By elimination, with the largest pivot."""
    rest, result = x.double(), x.new_ones(x.shape[:-2], dtype=dtypes.float64)
    for size in range(int(x.shape[-1]), 0, -1):
        best = rest[..., :1].abs().argmax(-2, True)
        row = rest.take_along_dim(best, -2)
        pivot = row[..., :1]
        result = result * (-pivot).where(best != 0, pivot)[..., 0, 0]
        others = rest[..., :1, :].where(_arange(size).unsqueeze(1) == best, rest)[..., 1:, :]
        rest = others[..., 1:] - others[..., :1] / pivot.where(pivot != 0, 1) * row[..., 1:]
    return result.to(x.dtype)


def _is_inference(node: Node) -> bool:
    return len(node.outputs) == 1


# Before opset 14, more outputs meant training.
@operator("BatchNormalization", when=_is_inference)
@operator("BatchNormalization", since=14, results=3)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    if not spatial or x.ndim == 1:
        return ((x - mean) * (variance + epsilon).rsqrt() * scale + bias).to(x.dtype)
    if not training_mode:
        return ops.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    axes = (0, *range(2, x.ndim))
    found = wide(x).mean(axes), wide(x).var(axes, unbiased=False)
    running = zip((mean, variance), found, strict=True)
    followed = ((old * momentum + new * (1 - momentum)).to(old.dtype) for old, new in running)
    return ops.batch_norm(x, *found, scale, bias, eps=epsilon), *followed


@operator("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return ops.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    # Before opset 21 there was a scale for each group, and not for each channel.
    scale, bias = (v.repeat_interleave(x.shape[1] // v.shape[0]) for v in (scale, bias))
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization", results=3)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Any:
    shape = x.shape[wrap_axis(axis, x.ndim) :]
    if same(scale.shape, shape) and (bias is None or same(bias.shape, shape)):
        y = ops.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = ops.layer_norm(x, shape, eps=epsilon) * scale
        y = y if bias is None else y + bias
    if len(node.outputs) == 1:
        return y
    axes, stashed = range(-len(shape), 0), dtype_of(stash_type)
    spread = (wide(x).var(axes, False, True) + epsilon).rsqrt()
    return y, wide(x).mean(axes, True).to(stashed), spread.to(stashed)


# ONNX Runtime's optimiser writes the second name, in the default domain.
@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return ops.rms_norm(x, x.shape[wrap_axis(axis, x.ndim) :], eps=epsilon).to(scale.dtype) * scale


@operator("LRN")
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = padded(wide(x).square(), 1, (size - 1) // 2, size // 2)
    first, *others = (squares.narrow(1, start, x.shape[1]) for start in range(size))
    return (x * (bias + sum(others, first) * (alpha / size)) ** -beta).to(x.dtype)


@operator("Dropout", results=2)
def dropout_7(x: Tensor, *, ratio: float = 0.5, node: Node) -> Any:
    return (x, ops.ones_like(x)) if node.wants(1) else x


# ONNX does not say which numbers a seed gives. These follow `tenon.manual_seed`.
@operator("Dropout", since=10, results=2)
def dropout(
    x: Tensor, ratio: Value = None, training_mode: Int | None = None, *, seed: int = 0, node: Node
) -> Any:
    if not training_mode:
        return (x, ops.ones_like(x, dtype=dtypes.bool_)) if node.wants(1) else x
    ratio = 0.5 if ratio is None else ratio
    kept = ops.rand(x.shape) >= ratio
    return (x / (1 - ratio)).where(kept, 0), kept


@operator("RandomUniform")
def random_uniform(
    *, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.rand(shape, dtype=dtype_of(dtype)) * (high - low) + low


@operator("RandomNormal")
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.randn(shape, dtype=dtype_of(dtype)) * scale + mean


@operator("RandomUniformLike")
def random_uniform_like(
    x: Value, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.rand(x.shape, dtype=dtype_of(dtype) if dtype else x.dtype) * (high - low) + low


@operator("RandomNormalLike")
def random_normal_like(
    x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float = 0
) -> Tensor:
    return ops.randn(x.shape, dtype=dtype_of(dtype) if dtype else x.dtype) * scale + mean


# The function that ONNX gives for this op draws a 1 with the chance of a 0.
@operator("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float = 0) -> Tensor:
    return (ops.rand(x.shape) < x).to(dtype_of(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0) -> Tensor:
    return ops.multinomial(x.softmax(-1), sample_size, replacement=True).to(dtype_of(dtype))
