"""Gradient clipping."""

import math
from collections.abc import Iterable

from tenon import ops
from tenon.autograd import no_grad
from tenon.core.dtypes import compute_dtype
from tenon.core.errors import ArgumentError, AutogradError
from tenon.core.tensor import Tensor


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place so that their total norm is at most `max_norm`.

    The norm treats all gradients as one vector. Return its value before clipping. `foreach`
    chooses between two implementations in PyTorch, and has no effect on the result.
    """
    _check_limit("max_norm", max_norm)
    grads = _gradients(parameters)
    order = float(norm_type)
    if not grads:
        return ops.zeros(())
    with no_grad():
        norms = [grad.to(compute_dtype(grad.dtype)).norm(order) for grad in grads]
        total_norm = ops.stack(norms).norm(order)
        if error_if_nonfinite and not math.isfinite(total_norm.item()):
            raise AutogradError(
                f"clip_grad_norm_: the gradients' norm is {total_norm.item()}, so they cannot "
                "be clipped. Skip this step, or lower the learning rate."
            )
        factor = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
        for grad in grads:
            grad.mul_(factor)
    return total_norm


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of the gradients to [-clip_value, clip_value]."""
    _check_limit("clip_value", clip_value)
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    parameters = [parameters] if isinstance(parameters, Tensor) else parameters
    return [x.grad for x in parameters if x.grad is not None and x.numel()]


def _check_limit(name: str, limit: float) -> None:
    if limit < 0:
        raise ArgumentError(f"{name} is {limit}. Use a limit of 0 or more.")
