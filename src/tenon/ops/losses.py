"""Loss functions. For float16 and bfloat16 they compute in float32 and round once at the end."""

from __future__ import annotations

import math
import warnings
from typing import Any

from tenon.core.dtypes import FLOATS, INTEGERS, DType, compute_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import broadcast_shapes, replace_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.op import OpOptions, composite
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import LARGE_SHAPE, RandomTensor, Sample, data, indices, positive
from tenon.dispatch.tape import needs_grad
from tenon.ops.activations import logsigmoid
from tenon.ops.comparison import where
from tenon.ops.softmax import log_softmax

_REDUCTIONS = ("mean", "sum", "none")


def _loss_options(*samples: Sample) -> OpOptions:
    return {"samples": samples, "dtypes": FLOATS, "home": "functional", "autocast": "full"}


def _each_reduction(*args: Any, **kwargs: Any) -> list[Sample]:
    return [Sample(*args, **kwargs, reduction=reduction) for reduction in _REDUCTIONS]


def _probabilities(*shape: int) -> RandomTensor:
    return data(*shape, low=0.1, high=0.9)


_REGRESSION_SAMPLES = [
    *_each_reduction(data(3, 4), data(3, 4)),
    Sample(data(*LARGE_SHAPE), data(*LARGE_SHAPE)),
]
_CLASSIFICATION_SAMPLES = [
    *_each_reduction(data(6, 5), indices(6, below=5)),
    *_each_reduction(data(2, 3, 4, 5), indices(2, 4, 5, below=3), ignore_index=1),
    Sample(data(5), indices(below=5)),
]


def _apply_reduction(losses: Tensor, reduction: str, dtype: DType) -> Tensor:
    if reduction not in _REDUCTIONS:
        raise ArgumentError(f"reduction is {reduction!r}. Use 'mean', 'sum' or 'none'.")
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return losses.to(dtype)


def _widen(*operands: Tensor) -> tuple[DType, list[Tensor]]:
    """Return the result's dtype, and the operands converted to the dtype to compute in."""
    dtype = result_type(*operands)
    if not dtype.is_floating_point:
        raise DTypeError(
            f"does not take {dtype.name}, only floating dtypes. Convert the input with float()."
        )
    return dtype, [x.to(compute_dtype(dtype)) for x in operands]


# Regression.


def _differences(x: Tensor, target: Tensor) -> tuple[DType, Tensor]:
    if broadcast_shapes(x.shape, target.shape) != x.shape:
        warnings.warn(
            f"A loss compares an input of shape {x.shape} with a target of shape {target.shape}, "
            "so broadcasting compares each prediction with several targets. "
            "Reshape one to match the other.",
            stacklevel=1,
        )
    dtype, (x, target) = _widen(x, target)
    return dtype, x - target


@composite(**_loss_options(*_REGRESSION_SAMPLES))
def mse_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the squared error `(x - target) ** 2`, reduced by `reduction`.

    As for every loss, `reduction` is "mean", "sum" or "none".
    """
    dtype, differences = _differences(x, target)
    return _apply_reduction(differences.square(), reduction, dtype)


@composite(**_loss_options(*_REGRESSION_SAMPLES))
def l1_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the absolute error `abs(x - target)`, reduced by `reduction`."""
    dtype, differences = _differences(x, target)
    return _apply_reduction(differences.abs(), reduction, dtype)


def _huber(differences: Tensor, delta: float) -> Tensor:
    magnitudes = differences.abs()
    return where(magnitudes < delta, differences.square() / 2, (magnitudes - delta / 2) * delta)


@composite(**_loss_options(*_REGRESSION_SAMPLES, Sample(data(3, 4), data(3, 4), delta=2.5)))
def huber_loss(x: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Return the Huber loss, which is quadratic for errors below `delta` and linear above.

    For `e = abs(x - target)` it is `e**2 / 2` if `e < delta`, and `delta * (e - delta / 2)`
    otherwise.
    """
    if not delta > 0:
        raise ArgumentError(f"delta is {delta}. Use a positive number.")
    dtype, differences = _differences(x, target)
    return _apply_reduction(_huber(differences, delta), reduction, dtype)


@composite(
    **_loss_options(*_REGRESSION_SAMPLES, *(Sample(data(9), data(9), beta=b) for b in (0.0, 2.5)))
)
def smooth_l1_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """Return the Huber loss with `delta=beta`, divided by `beta`. For `beta=0` it is `l1_loss`."""
    if not beta >= 0:
        raise ArgumentError(f"beta is {beta}. Use 0 or more.")
    dtype, differences = _differences(x, target)
    return _apply_reduction(
        _huber(differences, beta) / beta if beta else differences.abs(), reduction, dtype
    )


# Multi-class classification.


def _class_axis(x: Tensor, weight: Tensor | None) -> int:
    """Return the dimension of `x` that holds the classes, after validating `weight`."""
    if x.ndim == 0:
        raise ShapeError(
            "the input is 0-dimensional. Pass shape (classes,) or (batch, classes, ...)."
        )
    axis = min(x.ndim - 1, 1)
    if weight is not None and weight.shape != (x.shape[axis],):
        raise ShapeError(
            f"expected a weight of shape ({x.shape[axis]},), got {weight.shape}. Pass one weight "
            "for each class."
        )
    return axis


def _weighted_class_sum(values: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    if weight is not None:
        values = values * weight.to(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
    return values.sum(axis)


def _nll(
    log_probs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    dtype: DType,
) -> Tensor:
    """Return the negative log-likelihood of the class indices `target`."""
    axis = _class_axis(log_probs, weight)
    if target.dtype not in INTEGERS:
        raise DTypeError(
            f"the class indices are {target.dtype.name}, but must be integers. Convert them with "
            "long()."
        )
    shape = replace_axis(log_probs.shape, axis)
    if target.shape != shape:
        raise ShapeError(
            f"the target has shape {target.shape}, but an input of shape {log_probs.shape} needs "
            f"class indices of shape {shape}. Reshape the target."
        )
    is_counted = target != ignore_index
    target = where(is_counted, target, 0)
    # `gather` raises for a class index that is out of range or negative.
    target_log_probs = log_probs.gather(axis, target.unsqueeze(axis)).squeeze(axis)
    if weight is None:
        target_weights = is_counted.to(log_probs.dtype)
    else:
        target_weights = (
            weight.to(log_probs.dtype).gather(0, target.flatten()).reshape(shape) * is_counted
        )
        target_log_probs = target_log_probs * target_weights
    if smoothing:
        uniform_term = _weighted_class_sum(log_probs, weight, axis) * (
            smoothing / log_probs.shape[axis]
        )
        target_log_probs = target_log_probs * (1 - smoothing) + uniform_term
    losses = where(is_counted, -target_log_probs, 0)
    if reduction == "mean":
        return (losses.sum() / target_weights.sum()).to(dtype)
    return _apply_reduction(losses, reduction, dtype)


@composite(**_loss_options(*_CLASSIFICATION_SAMPLES))
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood loss of the log-probabilities `x`.

    This is `cross_entropy` with class indices, for an `x` that is the result of `log_softmax`.
    """
    dtype, (x,) = _widen(x)
    return _nll(x, target, weight, ignore_index, reduction, 0.0, dtype)


@composite(
    **_loss_options(
        *_CLASSIFICATION_SAMPLES,
        *_each_reduction(data(6, 5), indices(6, below=5), ignore_index=2, label_smoothing=0.2),
        *_each_reduction(data(2, 3, 4), _probabilities(2, 3, 4), positive(3), label_smoothing=0.1),
    )
)
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy loss between the logits `x` and `target`.

    The classes are in dimension 1, or in dimension 0 of a 1-D input. `target` holds class indices,
    or class probabilities with the shape of `x`. With indices, the mean is weighted by each
    target's `weight`, and leaves out the targets that equal `ignore_index`.
    """
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing is {label_smoothing}. Use a number from 0 to 1.")
    axis = _class_axis(x, weight)
    dtype, (x,) = _widen(x)
    log_probs = log_softmax(x, axis)
    if target.shape != x.shape:
        return _nll(log_probs, target, weight, ignore_index, reduction, label_smoothing, dtype)
    if not target.is_floating_point():
        raise DTypeError(
            f"the target has the input's shape, so it holds probabilities, but it is "
            f"{target.dtype.name}. Convert it with float(), or give class indices."
        )
    if ignore_index >= 0:
        raise ArgumentError(
            f"ignore_index is {ignore_index}, but has no meaning for a target of probabilities. "
            "Omit it, or pass class indices."
        )
    target = target.to(x.dtype)
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    return _apply_reduction(
        -_weighted_class_sum(log_probs * target, weight, axis), reduction, dtype
    )


# Binary classification.


def _check_binary(x: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    if target.shape != x.shape:
        raise ShapeError(
            f"the target has shape {target.shape}, but must have the input's shape {x.shape}. "
            "Reshape one to match the other."
        )
    for weight in weights:
        if weight is not None and broadcast_shapes(weight.shape, x.shape) != x.shape:
            raise ShapeError(
                f"a weight has shape {weight.shape}, which does not broadcast to the input's shape "
                f"{x.shape}. Reshape the weight."
            )


_MIN_LOG = -100.0
# The gradient of the loss is `(x - target) / (x * (1 - x))`. PyTorch keeps the divisor above this.
_MIN_VARIANCE = 1e-12


@composite(
    **_loss_options(
        *_each_reduction(_probabilities(3, 4), _probabilities(3, 4)),
        Sample(_probabilities(3, 4), _probabilities(3, 4), positive(4)),
    )
)
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Return the binary cross-entropy between the probabilities `x` and `target`.

    Each logarithm is clamped to at least -100, so the loss is finite at 0 and 1. An element of `x`
    outside [0, 1] gives NaN.
    """
    _check_binary(x, target, weight)
    dtype, (x, target) = _widen(x, target)
    saturated_term = None
    if needs_grad([x]):
        # Next to 0 and 1 the gradient comes from an extra term, whose value is zero.
        constant = x.detach()
        is_saturated = constant * (1 - constant) < _MIN_VARIANCE
        slope = where(is_saturated, (constant - target) / _MIN_VARIANCE, 0)
        saturated_term = (x - constant) * slope
        x = where(is_saturated, constant, x)
    # The inner `where` keeps an infinity out of the gradient of the logarithm.
    log_x = where(x == 0, _MIN_LOG, where(x == 0, 1, x).log().clamp(min=_MIN_LOG))
    log_complement = where(x == 1, _MIN_LOG, where(x == 1, 0, -x).log1p())
    losses = (target - 1) * log_complement - target * log_x
    if saturated_term is not None:
        losses = losses + saturated_term
    return _apply_reduction(losses if weight is None else losses * weight, reduction, dtype)


@composite(
    **_loss_options(
        *_each_reduction(data(3, 4), _probabilities(3, 4)),
        Sample(data(3, 4), _probabilities(3, 4), positive(3, 1), pos_weight=positive(4)),
    )
)
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the binary cross-entropy of `sigmoid(x)`, computed stably for large logits.

    `pos_weight` scales the loss of the positive class.
    """
    _check_binary(x, target, weight, pos_weight)
    dtype, (x, target) = _widen(x, target)
    log_probs = logsigmoid(x)
    if pos_weight is not None:
        log_probs = log_probs * ((pos_weight.to(x.dtype) - 1) * target + 1)
    losses = (1 - target) * x - log_probs
    return _apply_reduction(losses if weight is None else losses * weight, reduction, dtype)


# Distances.


@composite(
    **_loss_options(
        *(
            Sample(data(3, 4), _probabilities(3, 4), reduction=reduction, log_target=log_target)
            for reduction in ("batchmean", "sum", "none")
            for log_target in (False, True)
        )
    )
)
def kl_div(
    x: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """Return the Kullback-Leibler loss `target * (log(target) - x)` of log-probabilities `x`.

    It is 0 where `target` is 0. The mathematical KL divergence is `reduction="batchmean"`, which
    divides the sum by the size of dimension 0. With `log_target`, `target` holds logarithms too.
    """
    dtype, (x, target) = _widen(x, target)
    if log_target:
        losses = target.exp() * (target - x)
    else:
        losses = target * (where(target == 0, 1, target).log() - x)
    if reduction == "batchmean":
        return (losses.sum() / math.prod(x.shape[:1])).to(dtype)
    return _apply_reduction(losses, reduction, dtype)


@composite(
    **_loss_options(Sample(data(3, 5), data(3, 5)), Sample(data(2, 1, 5), data(4, 5), dim=-1))
)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along `dim`. Norms are clamped to `eps`."""
    shape = broadcast_shapes(x1.shape, x2.shape)
    dtype, vectors = _widen(x1.expand(shape), x2.expand(shape))
    a, b = (x / x.norm(2, dim, keepdim=True).clamp(min=eps) for x in vectors)
    return (a * b).sum(dim).to(dtype)
