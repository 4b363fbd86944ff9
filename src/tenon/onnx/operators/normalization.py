"""The normalisation layers."""

from __future__ import annotations

from typing import Any

from tenon import ops
from tenon.core.shapes import normalize_axis
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.importers.lowering.shapes import pad_constant
from tenon.importers.op_table import ImportedNode
from tenon.onnx.element_types import dtype_from_code
from tenon.onnx.op_table import operator


def _is_inference(node: ImportedNode) -> bool:
    return len(node.outputs) == 1


# Before opset 14, a node with more than one output is in training mode.
@operator("BatchNormalization", when=_is_inference)
@operator("BatchNormalization", since=14, max_outputs=3)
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
    batch_mean = x.mean(axes)
    batch_variance = x.var(axes, unbiased=False)
    running_mean = mean * momentum + batch_mean * (1 - momentum)
    running_variance = variance * momentum + batch_variance * (1 - momentum)
    y = ops.batch_norm(x, batch_mean, batch_variance, scale, bias, eps=epsilon)
    return y, running_mean.to(mean.dtype), running_variance.to(variance.dtype)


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
    # Before opset 21, the scale and the bias have an element for each group, not each channel.
    scale, bias = (v.repeat_interleave(x.shape[1] // v.shape[0]) for v in (scale, bias))
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization", max_outputs=3)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: ImportedNode,
) -> Any:
    shape = x.shape[normalize_axis(axis, x.ndim) :]
    if statically_equal(scale.shape, shape) and (
        bias is None or statically_equal(bias.shape, shape)
    ):
        y = ops.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = ops.layer_norm(x, shape, eps=epsilon) * scale
        y = y if bias is None else y + bias
    if len(node.outputs) == 1:
        return y
    axes = range(-len(shape), 0)
    mean = x.mean(axes, keepdim=True)
    inverse_std = (x.var(axes, unbiased=False, keepdim=True) + epsilon).rsqrt()
    statistics_dtype = dtype_from_code(stash_type)
    return y, mean.to(statistics_dtype), inverse_std.to(statistics_dtype)


# ONNX Runtime's optimiser writes the second name, in the default domain.
@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[normalize_axis(axis, x.ndim) :]
    if x.dtype is scale.dtype and scale.shape == shape:
        return ops.rms_norm(x, shape, scale, epsilon)
    return ops.rms_norm(x, shape, eps=epsilon).to(scale.dtype) * scale


@operator("LRN")
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = pad_constant(x.square(), 1, (size - 1) // 2, size // 2)
    first, *others = (squares.narrow(1, start, x.shape[1]) for start in range(size))
    window_sums = sum(others, first)
    return x * (bias + window_sums * (alpha / size)) ** -beta
