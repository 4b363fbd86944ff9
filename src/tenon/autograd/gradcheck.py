"""`gradcheck` and `gradgradcheck`, which compare gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.autograd.backward import grad
from tenon.autograd.grad_mode import enable_grad
from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.dtypes import float64
from tenon.core.errors import ArgumentError, MismatchError
from tenon.core.tensor import Tensor

# An input of up to this many elements is perturbed one element at a time. A larger one is perturbed
# in a few random directions.
_MAX_EXHAUSTIVE_ELEMENTS = 32
_RANDOM_DIRECTIONS = 4


def _floating_outputs(result: Any) -> list[Tensor]:
    outputs = result if isinstance(result, tuple | list) else [result]
    return [x.cpu() for x in outputs if isinstance(x, Tensor) and x.is_floating_point()]


def _choose_directions(x: Tensor, random: np.random.Generator, fast_mode: bool) -> Sequence[Array]:
    if x.numel() <= _MAX_EXHAUSTIVE_ELEMENTS and not fast_mode:
        return list(np.eye(x.numel()).reshape(x.numel(), *x.shape))
    return [random.uniform(-1, 1, x.shape) for _ in range(1 if fast_mode else _RANDOM_DIRECTIONS)]


def _weighted_gradients(
    outputs: list[Tensor], weights: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> tuple[Tensor, ...]:
    """Return the gradient of the weighted sum of `outputs` with respect to each of `inputs`."""
    used = [(y, weight) for y, weight in zip(outputs, weights, strict=True) if y.requires_grad]
    if not used:
        return tuple(x.new_zeros(x.shape) for x in inputs)
    roots, seeds = zip(*used, strict=True)
    return grad(
        roots, inputs, seeds, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )


def _find_differentiable_inputs(inputs: Sequence[Any]) -> list[int]:
    """Return the indices of the inputs that require a gradient, which must all be float64."""
    indices = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]
    if not indices or any(inputs[i].dtype is not float64 for i in indices):
        actual = ", ".join(inputs[i].dtype.name for i in indices) or "none that requires one"
        raise ArgumentError(
            "gradcheck: finite differences need inputs that are float64 and require a gradient, "
            f"got {actual}. Use double() and requires_grad_()."
        )
    return indices


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare the gradient of `func` with central differences, for each input that requires one.

    The outputs are summed with random weights. A difference raises `MismatchError`.

    >>> gradcheck(tanh, randn(3, dtype=float64, requires_grad=True))
    True
    """
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    indices = _find_differentiable_inputs(inputs)
    random = np.random.default_rng(0)
    # A leaf is perturbed itself, because `func` may reach it through a closure, as with parameters.
    for index in indices:
        if not inputs[index].is_leaf:
            inputs[index] = inputs[index].detach().requires_grad_()
    outputs = _floating_outputs(func(*inputs))
    weights = [
        tensor(random.uniform(0.5, 1.5, y.shape) * random.choice([-1, 1], y.shape)) for y in outputs
    ]
    gradients = _weighted_gradients(
        outputs, weights, [inputs[index] for index in indices], create_graph=False
    )

    def run_perturbed(index: int, step: Array) -> list[Array]:
        x = inputs[index]
        original = x.detach()
        x.data = original + tensor(step, float64).to(x)
        try:
            return [y.detach().double().numpy().copy() for y in _floating_outputs(func(*inputs))]
        finally:
            x.data = original

    def central_difference(index: int, direction: Array) -> Any:
        """Estimate the derivative of the weighted sum of the outputs along `direction`."""
        ahead = run_perturbed(index, eps * direction)
        behind = run_perturbed(index, -eps * direction)
        total = 0.0
        for weight, a, b in zip(weights, ahead, behind, strict=True):
            # An infinity or NaN that is the same on both sides counts as no change.
            with np.errstate(invalid="ignore"):
                change = np.where(np.isclose(a, b, rtol=0, atol=0, equal_nan=True), 0, a - b)
            total += np.vdot(weight.numpy(), change)
        return total / (2 * eps)

    for index, gradient in zip(indices, gradients, strict=True):
        for direction in _choose_directions(inputs[index], random, fast_mode):
            numeric = central_difference(index, direction)
            analytic = np.vdot(gradient.cpu().numpy(), direction)
            if abs(analytic - numeric) <= atol + rtol * abs(numeric):
                continue
            if not raise_exception:
                return False
            where = "in a random direction"
            if np.count_nonzero(direction) == 1:
                where = f"at {tuple(np.argwhere(direction)[0].tolist())}"
            raise MismatchError(
                f"gradcheck: for input {index}, {where}, backward gives {analytic:.9g} and finite "
                f"differences give {numeric:.9g}. Correct the gradient, or check at a point "
                "where the function is smooth."
            )
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Tensor | Sequence[Any], **options: Any) -> bool:
    """Check the second derivatives of `func`, by running `gradcheck` on its gradient."""
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    indices = _find_differentiable_inputs(inputs)
    count = len(inputs)
    random = np.random.default_rng(1)
    outputs = _floating_outputs(func(*inputs))
    weights = [tensor(random.uniform(-1, 1, y.shape), float64, requires_grad=True) for y in outputs]

    def gradients(*args: Any) -> tuple[Tensor, ...]:
        results = _floating_outputs(func(*args[:count]))
        differentiable = [args[index] for index in indices]
        return _weighted_gradients(results, args[count:], differentiable, create_graph=True)

    return gradcheck(gradients, [*inputs, *weights], **options)
