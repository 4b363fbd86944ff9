"""Losses. On half data they work in float32, and round once at the end."""

from __future__ import annotations

import math
import warnings
from typing import Any

from tenon.core.dtypes import FLOATS, INTEGERS, DType, widened
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import broadcast_shapes, replaced
from tenon.core.tensor import Tensor
from tenon.dispatch.op import Options, composite
from tenon.dispatch.promotion import result_type
from tenon.dispatch.samples import LARGE, Sample, Values, data, indices, positive
from tenon.dispatch.tape import is_recording
from tenon.ops.activations import logsigmoid
from tenon.ops.comparison import where
from tenon.ops.probabilities import log_softmax

_REDUCTIONS = ("mean", "sum", "none")


def _declared(*samples: Sample) -> Options:
    return {"samples": samples, "dtypes": FLOATS, "home": "functional", "autocast": "full"}


def _each_reduction(*args: Any, **kwargs: Any) -> list[Sample]:
    return [Sample(*args, **kwargs, reduction=reduction) for reduction in _REDUCTIONS]


def _chances(*shape: int) -> Values:
    return data(*shape, low=0.1, high=0.9)


_REGRESSIONS = [*_each_reduction(data(3, 4), data(3, 4)), Sample(data(*LARGE), data(*LARGE))]
_CLASSIFICATIONS = [
    *_each_reduction(data(6, 5), indices(6, below=5)),
    *_each_reduction(data(2, 3, 4, 5), indices(2, 4, 5, below=3), ignore_index=1),
    Sample(data(5), indices(below=5)),
]


def _reduced(losses: Tensor, reduction: str, dtype: DType) -> Tensor:
    if reduction not in _REDUCTIONS:
        raise ArgumentError(f"reduction is {reduction!r}. Use 'mean', 'sum' or 'none'.")
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return losses.to(dtype)


def _widen(*operands: Tensor) -> tuple[DType, list[Tensor]]:
    """The dtype of the result, and the operands in the dtype of the arithmetic."""
    dtype = result_type(*operands)
    if not dtype.is_floating_point:
        raise DTypeError(f"does not take {dtype.name}. Convert with float().")
    return dtype, [x.to(widened(dtype)) for x in operands]


# Regression.


def _errors(x: Tensor, target: Tensor) -> tuple[DType, Tensor]:
    if broadcast_shapes(x.shape, target.shape) != x.shape:
        warnings.warn(
            f"A loss compares an input of shape {x.shape} with a target of shape {target.shape}, "
            "so each prediction meets several targets. Give both one shape.",
            stacklevel=1,
        )
    dtype, (x, target) = _widen(x, target)
    return dtype, x - target


@composite(**_declared(*_REGRESSIONS))
def mse_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared error. `reduction` is "mean", "sum" or "none", as for every loss."""
    dtype, errors = _errors(x, target)
    return _reduced(errors.square(), reduction, dtype)


@composite(**_declared(*_REGRESSIONS))
def l1_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    dtype, errors = _errors(x, target)
    return _reduced(errors.abs(), reduction, dtype)


def _huber(errors: Tensor, delta: float) -> Tensor:
    sizes = errors.abs()
    return where(sizes < delta, errors.square() / 2, (sizes - delta / 2) * delta)


@composite(**_declared(*_REGRESSIONS, Sample(data(3, 4), data(3, 4), delta=2.5)))
def huber_loss(x: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and its tangent beyond."""
    if not delta > 0:
        raise ArgumentError(f"delta is {delta}. Use a positive number.")
    dtype, errors = _errors(x, target)
    return _reduced(_huber(errors, delta), reduction, dtype)


@composite(**_declared(*_REGRESSIONS, *(Sample(data(9), data(9), beta=b) for b in (0.0, 2.5))))
def smooth_l1_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The Huber loss over its threshold `beta`, which at 0 is the absolute error."""
    if not beta >= 0:
        raise ArgumentError(f"beta is {beta}. Use 0 or more.")
    dtype, errors = _errors(x, target)
    return _reduced(_huber(errors, beta) / beta if beta else errors.abs(), reduction, dtype)


# One class among many.


def _class_axis(x: Tensor, weight: Tensor | None) -> int:
    if x.ndim == 0:
        raise ShapeError("the input has no axes. Give (classes,) or (batch, classes, ...).")
    axis = min(x.ndim - 1, 1)
    if weight is not None and weight.shape != (x.shape[axis],):
        raise ShapeError(
            f"the weight has shape {weight.shape}. Give one for each of {x.shape[axis]} classes."
        )
    return axis


def _class_totals(values: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    if weight is not None:
        values = values * weight.to(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
    return values.sum(axis)


def _surprise(
    logs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    dtype: DType,
) -> Tensor:
    """The loss of the class indices `target`, from the logarithms of the probabilities."""
    axis = _class_axis(logs, weight)
    if target.dtype not in INTEGERS:
        raise DTypeError(f"the class indices are {target.dtype.name}. Convert them with long().")
    if target.shape != (shape := replaced(logs.shape, axis)):
        raise ShapeError(
            f"the target has shape {target.shape}, and the input {logs.shape}. "
            f"Give class indices of shape {shape}."
        )
    counts = target != ignore_index
    target = where(counts, target, 0)
    # Gathering refuses a class that is out of range, a negative one too.
    gains = logs.gather(axis, target.unsqueeze(axis)).squeeze(axis)
    if weight is None:
        shares = counts.to(logs.dtype)
    else:
        shares = weight.to(logs.dtype).gather(0, target.flatten()).reshape(shape) * counts
        gains = gains * shares
    if smoothing:
        spread = _class_totals(logs, weight, axis) * (smoothing / logs.shape[axis])
        gains = gains * (1 - smoothing) + spread
    losses = where(counts, -gains, 0)
    if reduction == "mean":
        return (losses.sum() / shares.sum()).to(dtype)
    return _reduced(losses, reduction, dtype)


@composite(**_declared(*_CLASSIFICATIONS))
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` of class indices, for an `x` that has been through `log_softmax`."""
    dtype, (x,) = _widen(x)
    return _surprise(x, target, weight, ignore_index, reduction, 0.0, dtype)


@composite(
    **_declared(
        *_CLASSIFICATIONS,
        *_each_reduction(data(6, 5), indices(6, below=5), ignore_index=2, label_smoothing=0.2),
        *_each_reduction(data(2, 3, 4), _chances(2, 3, 4), positive(3), label_smoothing=0.1),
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
    """The loss of logits, whose classes lie on axis 1, or on their only axis.

    `target` holds class indices, or probabilities in the shape of `x`. With indices, the mean is
    weighted by each target's `weight`, and leaves out the targets that equal `ignore_index`.
    """
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing is {label_smoothing}. Use a number from 0 to 1.")
    axis, (dtype, (x,)) = _class_axis(x, weight), _widen(x)
    logs = log_softmax(x, axis)
    if target.shape != x.shape:
        return _surprise(logs, target, weight, ignore_index, reduction, label_smoothing, dtype)
    if not target.is_floating_point():
        raise DTypeError(
            f"the target has the input's shape, so it holds probabilities, but it is "
            f"{target.dtype.name}. Convert it with float(), or give class indices."
        )
    if ignore_index >= 0:
        raise ArgumentError("ignore_index has no meaning for probabilities. Give class indices.")
    target = target.to(x.dtype)
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    return _reduced(-_class_totals(logs * target, weight, axis), reduction, dtype)


# Yes or no, for each element.


def _check_binary(x: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    if target.shape != x.shape:
        raise ShapeError(
            f"the target has shape {target.shape}, and the input {x.shape}. Give both one shape."
        )
    for weight in weights:
        if weight is not None and broadcast_shapes(weight.shape, x.shape) != x.shape:
            raise ShapeError(
                f"a weight has shape {weight.shape}. Give one that broadcasts to {x.shape}."
            )


_LEAST_LOG = -100.0
# The gradient of the loss is `(x - target) / (x * (1 - x))`. PyTorch keeps the divisor above this.
_MIN_VARIANCE = 1e-12


@composite(
    **_declared(
        *_each_reduction(_chances(3, 4), _chances(3, 4)),
        Sample(_chances(3, 4), _chances(3, 4), positive(4)),
    )
)
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The loss of probabilities, with logarithms cut off at -100. Outside [0, 1] it is NaN."""
    _check_binary(x, target, weight)
    dtype, (x, target) = _widen(x, target)
    saturated_term = None
    if is_recording([x]):
        # Next to 0 and 1 the gradient comes from an extra term, whose value is zero.
        constant = x.detach()
        is_saturated = constant * (1 - constant) < _MIN_VARIANCE
        slope = where(is_saturated, (constant - target) / _MIN_VARIANCE, 0)
        saturated_term = (x - constant) * slope
        x = where(is_saturated, constant, x)
    # The inner choice keeps an infinity out of the gradient of the logarithm.
    yes = where(x == 0, _LEAST_LOG, where(x == 0, 1, x).log().clamp(min=_LEAST_LOG))
    no = where(x == 1, _LEAST_LOG, where(x == 1, 0, -x).log1p())
    losses = (target - 1) * no - target * yes
    if saturated_term is not None:
        losses = losses + saturated_term
    return _reduced(losses if weight is None else losses * weight, reduction, dtype)


@composite(
    **_declared(
        *_each_reduction(data(3, 4), _chances(3, 4)),
        Sample(data(3, 4), _chances(3, 4), positive(3, 1), pos_weight=positive(4)),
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
    """The loss of `sigmoid(x)`, exact for large logits. `pos_weight` scales the positive term."""
    _check_binary(x, target, weight, pos_weight)
    dtype, (x, target) = _widen(x, target)
    logs = logsigmoid(x)
    if pos_weight is not None:
        logs = logs * ((pos_weight.to(x.dtype) - 1) * target + 1)
    losses = (1 - target) * x - logs
    return _reduced(losses if weight is None else losses * weight, reduction, dtype)


# Distances.


@composite(
    **_declared(
        *(
            Sample(data(3, 4), _chances(3, 4), reduction=reduction, log_target=log_target)
            for reduction in ("batchmean", "sum", "none")
            for log_target in (False, True)
        )
    )
)
def kl_div(
    x: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`target * (log(target) - x)`, which is 0 where `target` is.

    The divergence itself is `reduction="batchmean"`: the sum over the size of the first axis.
    """
    dtype, (x, target) = _widen(x, target)
    if log_target:
        losses = target.exp() * (target - x)
    else:
        losses = target * (where(target == 0, 1, target).log() - x)
    if reduction == "batchmean":
        return (losses.sum() / math.prod(x.shape[:1])).to(dtype)
    return _reduced(losses, reduction, dtype)


@composite(**_declared(Sample(data(3, 5), data(3, 5)), Sample(data(2, 1, 5), data(4, 5), dim=-1)))
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A norm counts as at least `eps`."""
    shape = broadcast_shapes(x1.shape, x2.shape)
    dtype, vectors = _widen(x1.expand(shape), x2.expand(shape))
    a, b = (x / x.norm(2, dim, keepdim=True).clamp(min=eps) for x in vectors)
    return (a * b).sum(dim).to(dtype)
