"""Batch, layer, group, instance and RMS normalisation.

Variances are computed by subtracting the mean before squaring, which avoids cancellation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, compute_dtype, finfo
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints, Statistic
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data, positive
from tenon.dispatch.verify import max_abs_finite
from tenon.ops.layout_rules import (
    functional,
    like_first_nominally_contiguous,
    like_first_with_memory_format,
)
from tenon.ops.padding import pad
from tenon.ops.views import _reshape


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """Reshape a vector so that it broadcasts along the channel dimension of `x`."""
    return vector.reshape(vector.shape[0], *[1] * (x.ndim - 2))


def _non_channel_axes(x: Tensor) -> Shape:
    return (0, *range(2, x.ndim))


def _standardize(x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    return (x - _per_channel(mean, x)) * _per_channel((variance + eps).rsqrt(), x)


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x * _per_channel(weight, x) + _per_channel(bias, x)


@fused(
    like_first_with_memory_format,
    dtypes=FLOATS,
    terms=lambda x, mean, variance, weight, bias, eps: max_abs_finite(bias),
    samples=[Sample(data(*LARGE_SHAPE), data(7), positive(7), data(7), data(7), 1e-5)],
)
def _batch_norm(
    x: Tensor, mean: Statistic, variance: Statistic, weight: Statistic, bias: Statistic, eps: float
) -> Tensor:
    return _affine(_standardize(x, mean, variance, eps), weight, bias)


def _weight_gradient(grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    return (grad * _standardize(x, mean, variance, eps)).sum(_non_channel_axes(x))


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum(_non_channel_axes(grad), dtype=compute_dtype(grad.dtype))


_batch_norm.gradient(
    lambda grad, variance, weight, eps: (
        grad * _per_channel(weight * (variance + eps).rsqrt(), grad)
    ),
    lambda grad, variance, weight, eps: -_bias_gradient(grad) * weight * (variance + eps).rsqrt(),
    lambda grad, x, mean, variance, weight, eps: (
        _weight_gradient(grad, x, mean, variance, eps) * weight / (-2 * (variance + eps))
    ),
    _weight_gradient,
    _bias_gradient,
)


def _tensor_and_two_vectors(
    x: Layout, vector: Layout, *_: Layout, eps: float
) -> tuple[Layout, ...]:
    """The layout rule of an op that returns a tensor like `x` and two vectors like `vector`."""
    return like_first_with_memory_format(x), *[dense_layout(vector.dtype, vector.shape)] * 2


def _backward_rule(grad: Layout, x: Layout, *vectors: Layout, eps: float) -> tuple[Layout, ...]:
    return _tensor_and_two_vectors(x, *vectors, eps=eps)


@fused(
    _tensor_and_two_vectors,
    dtypes=FLOATS,
    on_empty="nan",
    terms=lambda x, weight, bias, eps: (max_abs_finite(bias), max_abs_finite(x), 0.0),
    samples=[Sample(data(*LARGE_SHAPE), data(7), data(7), 1e-5)],
)
def _batch_norm_training(
    x: Tensor, weight: Statistic, bias: Statistic, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the normalised tensor, and each channel's mean and biased variance."""
    mean, variance = x.mean(_non_channel_axes(x)), x.var(_non_channel_axes(x), unbiased=False)
    return _batch_norm(x, mean, variance, weight, bias, eps), mean, variance


def _backward_terms(grad: Array, weight: Array, variance: Array, eps: float) -> tuple[float, ...]:
    """Return the largest term that is summed into the gradients of the input, weight and bias."""
    max_grad = max_abs_finite(grad)
    return (
        max_grad * max_abs_finite(weight) * max_abs_finite((variance + eps) ** -0.5),
        max_grad,
        max_grad,
    )


@fused(
    _backward_rule,
    dtypes=FLOATS,
    on_empty="zeros",
    terms=lambda grad, x, weight, mean, variance, eps: _backward_terms(grad, weight, variance, eps),
)
def _batch_norm_backward(
    grad: Tensor, x: Tensor, weight: Statistic, mean: Statistic, variance: Statistic, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    grad_weight = _weight_gradient(grad, x, mean, variance, eps)
    grad_bias = _bias_gradient(grad)
    projection = _affine(_standardize(x, mean, variance, eps), grad_weight, grad_bias)
    scale = _per_channel(weight * (variance + eps).rsqrt(), x)
    return (grad - projection / _values_per_channel(x)) * scale, grad_weight, grad_bias


def _values_per_channel(x: Tensor) -> int:
    return x.shape[0] * math.prod(x.shape[2:])


@_batch_norm_training.joint_gradient
def _(
    grads: Sequence[Tensor | None],
    x: Tensor,
    weight: Tensor,
    output_1: Tensor,
    output_2: Tensor,
    eps: float,
) -> tuple[Tensor, ...]:
    grad, grad_mean, grad_variance = grads
    mean, variance = output_1, output_2
    count = _values_per_channel(x)
    grad = x.new_zeros(x.shape) if grad is None else grad
    grad_x, grad_weight, grad_bias = _batch_norm_backward(grad, x, weight, mean, variance, eps)
    # The mean and the variance receive gradients only in a second-order backward pass.
    if grad_mean is not None:
        grad_x = grad_x + _per_channel(grad_mean / count, x)
    if grad_variance is not None:
        grad_x = grad_x + _per_channel(grad_variance * (2 / count), x) * (x - _per_channel(mean, x))
    return grad_x, grad_weight, grad_bias


def _check_vectors(x: Tensor, shape: Shape, **vectors: Tensor | None) -> None:
    for name, vector in vectors.items():
        if vector is not None and vector.shape != shape:
            raise ShapeError(
                f"{name} has shape {vector.shape}, but an input of shape {x.shape} needs shape "
                f"{shape}. Check the size that the layer was created with."
            )


def _check_channels(x: Tensor, **vectors: Tensor | None) -> None:
    if x.ndim < 2:
        raise ShapeError(
            f"expected an input with at least 2 dimensions, got shape {x.shape}. Pass (batch, "
            "channels, ...)."
        )
    _check_vectors(x, x.shape[1:2], **vectors)


def _affine_or_identity(
    x: Tensor, size: int, weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the weight and the bias, with ones for a missing weight and zeros for a bias."""
    if weight is None:
        weight = x.new_ones(size)
    if bias is None:
        bias = x.new_zeros(size)
    return weight, bias


def _update_running_stat(running: Tensor | None, batch: Tensor, momentum: float) -> None:
    if running is not None:
        running.detach().mul_(1 - momentum).add_(batch.detach(), alpha=momentum)


@composite(
    **functional(
        Sample(data(2, 19, 4, 5), data(19), positive(19), data(19), data(19)),
        Sample(data(2, 19, 4, 5), None, None, data(19), data(19), True),
        Sample(data(6, 3), None, None, training=True),
        Sample(data(3, 2, 5), data(2), positive(2)),
        Sample(data(0, 3, 2), None, None, training=True),
    )
)
def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel over the batch and the spatial dimensions, then scale and shift.

    With `training`, the batch's statistics are used, and the running statistics are updated in
    place by `momentum`. Otherwise the running statistics are used.
    """
    _check_channels(x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    weight, bias = _affine_or_identity(x, x.shape[1], weight, bias)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError(
                "the running statistics are missing, but training=False needs them. Pass both "
                "running_mean and running_var, or training=True."
            )
        return _batch_norm(x, running_mean, running_var, weight, bias, eps)
    count = _values_per_channel(x)
    if 0 < count < 2:
        raise ShapeError(
            f"an input of shape {x.shape} has one value for each channel, and so no variance. "
            "Use a larger batch, or call eval()."
        )
    if count == 0:
        return _affine(x, weight, bias).to(x.dtype)
    result, mean, variance = _batch_norm_training(x, weight, bias, eps)
    _update_running_stat(running_mean, mean, momentum)
    _update_running_stat(running_var, variance.detach() * (count / (count - 1)), momentum)
    return result


def _standardize_rows(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Return `x` standardised over its last dimension, and the reciprocal standard deviation."""
    centred = x - x.mean(-1, keepdim=True)
    scale = (centred.square().mean(-1, keepdim=True) + eps).rsqrt()
    return centred * scale, scale


@fused(
    like_first_nominally_contiguous,
    dtypes=FLOATS,
    rowwise_inputs=("x",),
    terms=lambda x, weight, bias, eps: max_abs_finite(bias),
    samples=[Sample(data(*LARGE_SHAPE), data(59), data(59), 1e-5)],
)
def _layer_norm(x: Tensor, weight: Statistic, bias: Statistic, eps: float) -> Tensor:
    """Layer norm over the last dimension."""
    return _standardize_rows(x, eps)[0] * weight + bias


@fused(
    _backward_rule,
    dtypes=FLOATS,
    on_empty="zeros",
    terms=lambda grad, x, weight, eps: _backward_terms(grad, weight, np.var(x, -1), eps),
    samples=[Sample(data(*LARGE_SHAPE), data(*LARGE_SHAPE), data(59), 1e-5)],
)
def _layer_norm_backward(
    grad: Tensor, x: Tensor, weight: Statistic, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    grad = grad.to(weight.dtype)
    rows = (math.prod(x.shape[:-1]), weight.shape[0])
    normalized, scale = _standardize_rows(x.to(weight.dtype), eps)
    weighted = grad * weight
    weighted_mean = weighted.mean(-1, keepdim=True)
    projection = weighted_mean + normalized * (weighted * normalized).mean(-1, keepdim=True)
    return (
        (weighted - projection) * scale,
        _reshape(grad * normalized, rows).sum(0),
        _reshape(grad, rows).sum(0),
    )


_layer_norm.joint_gradient(lambda grad, x, weight, eps: _layer_norm_backward(grad, x, weight, eps))


def _check_trailing(x: Tensor, shape: Shape, **vectors: Tensor | None) -> None:
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(
            f"an input of shape {x.shape} does not end in normalized_shape {shape}. "
            "Set it to the sizes of the input's last dimensions."
        )
    _check_vectors(x, shape, **vectors)


def _flatten_optional(x: Tensor | None) -> Any:
    return x if x is None or x.ndim == 1 else x.flatten()


@composite(
    **functional(
        Sample(data(2, 3, 20), [20], data(20), data(20)),
        Sample(data(2, 3, 4), (3, 4), data(3, 4)),
        Sample(data(5), [5]),
    )
)
def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise over the last dimensions, which have `normalized_shape`, then scale and shift."""
    _check_trailing(x, normalized_shape, weight=weight, bias=bias)
    vectors = _affine_or_identity(
        x, math.prod(normalized_shape), _flatten_optional(weight), _flatten_optional(bias)
    )
    if len(normalized_shape) == 1:
        return _layer_norm(x, *vectors, eps)
    rows = _reshape(x, (*x.shape[: -len(normalized_shape)], math.prod(normalized_shape)))
    return _reshape(_layer_norm(rows, *vectors, eps), x.shape)


@composite(**functional(Sample(data(2, 6, 3, 2), 3, data(6), data(6)), Sample(data(3, 6), 2)))
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Split each sample's channels into groups, normalise each group, then scale and shift."""
    _check_channels(x, weight=weight, bias=bias)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ArgumentError(
            f"num_groups is {num_groups}, but must be a positive divisor of the {x.shape[1]} "
            "channels. Choose one that is."
        )
    size = math.prod(x.shape[1:]) // num_groups
    groups = _reshape(x, (x.shape[0], num_groups, size))
    normalized = _reshape(layer_norm(groups, size, eps=eps), x.shape)
    return _affine(normalized, *_affine_or_identity(x, x.shape[1], weight, bias)).to(x.dtype)


@composite(
    **functional(
        Sample(data(2, 3, 4, 2), weight=data(3), bias=data(3)),
        Sample(data(2, 3, 4), data(3), positive(3), use_input_stats=False),
    )
)
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample over its spatial dimensions, then scale and shift.

    With `use_input_stats=False`, the running statistics are used instead.
    """
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    _check_channels(x, running_mean=running_mean, running_var=running_var)
    if math.prod(x.shape[2:]) == 1:
        raise ShapeError(
            f"expected more than one spatial element per channel, got shape {x.shape}. Pass a "
            "larger input."
        )
    result = group_norm(x, x.shape[1], weight, bias, eps)
    if x.numel() and (running_mean is not None or running_var is not None):
        planes = x.detach().flatten(2)
        _update_running_stat(running_mean, planes.mean((0, 2)), momentum)
        _update_running_stat(running_var, planes.var(2).mean(0), momentum)
    return result


@fused(
    lambda x, weight, eps: dense_layout(x.dtype, x.shape),
    dtypes=FLOATS,
    rowwise_inputs=("x",),
    samples=[Sample(data(*LARGE_SHAPE), data(59), 1e-5)],
)
def _rms_norm(x: Tensor, weight: Statistic, eps: float) -> Tensor:
    """RMS norm over the last dimension."""
    wide = x.to(weight.dtype)
    return wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


@composite(**functional(Sample(data(2, 3, 4), [4], data(4), 1e-3), Sample(data(2, 3, 4), (3, 4))))
def rms_norm(
    x: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last dimensions, then multiply by `weight`.

    `eps` defaults to the machine epsilon of the dtype in which the op computes.
    """
    _check_trailing(x, normalized_shape, weight=weight)
    dtype = compute_dtype(x.dtype)
    size = math.prod(normalized_shape)
    vector = x.new_ones(size, dtype=dtype) if weight is None else weight.flatten().to(dtype)
    eps = finfo(dtype).eps if eps is None else eps
    if len(normalized_shape) == 1:
        return _rms_norm(x, vector, eps)
    rows = _reshape(x, (*x.shape[: -len(normalized_shape)], size))
    return _reshape(_rms_norm(rows, vector, eps), x.shape)


@composite(**functional(Sample(data(3, 4)), Sample(data(3, 4), 1, 0)))
def normalize(x: Tensor, p: float = 2, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide `x` by its `p`-norm along `dim`. The norm is clamped to at least `eps`."""
    wide = x.to(compute_dtype(x.dtype))
    return (wide / wide.norm(p, dim, keepdim=True).clamp(min=eps)).to(x.dtype)


@composite(home="functional", dtypes=FLOATS, samples=[Sample(data(2, 5, 3), 4, 0.5)])
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide `x` by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    if x.ndim < 3 or size < 1:
        raise ShapeError(
            f"expected a shape (batch, channels, ...) and a positive size, got {x.shape} and "
            f"size={size}. Add the missing dimensions with unsqueeze()."
        )
    squares = pad(x.square(), [0, 0] * (x.ndim - 2) + [size // 2, (size - 1) // 2])
    windows = [squares.narrow(1, start, x.shape[1]) for start in range(size)]
    return x / (k + alpha / size * sum(windows[1:], windows[0])) ** beta
