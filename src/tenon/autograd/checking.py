"""Checks gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.autograd.modes import enable_grad
from tenon.autograd.passes import grad
from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.dtypes import float64
from tenon.core.errors import ArgumentError, MismatchError
from tenon.core.tensor import Tensor

# Inputs of up to this many elements are moved one element at a time, and others in a few random
# directions.
_EXHAUSTIVE = 32
_DIRECTIONS = 4


def _floating_outputs(result: Any) -> list[Tensor]:
    outputs = result if isinstance(result, tuple | list) else [result]
    return [x.cpu() for x in outputs if isinstance(x, Tensor) and x.is_floating_point()]


def _directions(x: Tensor, random: np.random.Generator, fast_mode: bool) -> Sequence[Array]:
    if x.numel() <= _EXHAUSTIVE and not fast_mode:
        return list(np.eye(x.numel()).reshape(x.numel(), *x.shape))
    return [random.uniform(-1, 1, x.shape) for _ in range(1 if fast_mode else _DIRECTIONS)]


def _weighted_gradients(
    outputs: list[Tensor], weights: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> tuple[Tensor, ...]:
    used = [(y, weight) for y, weight in zip(outputs, weights, strict=True) if y.requires_grad]
    if not used:
        return tuple(x.new_zeros(x.shape) for x in inputs)
    roots, seeds = zip(*used, strict=True)
    return grad(roots, inputs, seeds, True, create_graph, materialize_grads=True)


def _varied(inputs: Sequence[Any]) -> list[int]:
    places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]
    if not places or any(inputs[i].dtype is not float64 for i in places):
        raise ArgumentError(
            "gradcheck: finite differences need inputs that are float64 and require a gradient. "
            "Use double() and requires_grad_()."
        )
    return places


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
    places, random = _varied(inputs), np.random.default_rng(0)
    for place in places:
        inputs[place] = inputs[place].detach().requires_grad_()
    outputs = _floating_outputs(func(*inputs))
    weights = [
        tensor(random.uniform(0.5, 1.5, y.shape) * random.choice([-1, 1], y.shape)) for y in outputs
    ]
    gradients = _weighted_gradients(outputs, weights, [inputs[place] for place in places], False)

    def moved(place: int, step: Array) -> list[Array]:
        x = (inputs[place].detach() + tensor(step, float64).to(inputs[place])).requires_grad_()
        results = _floating_outputs(func(*inputs[:place], x, *inputs[place + 1 :]))
        return [y.detach().double().numpy().copy() for y in results]

    for place, gradient in zip(places, gradients, strict=True):
        for direction in _directions(inputs[place], random, fast_mode):
            pairs = zip(moved(place, eps * direction), moved(place, -eps * direction), strict=True)
            with np.errstate(invalid="ignore"):
                changes = [np.where(np.isclose(a, b, 0, 0, True), 0, a - b) for a, b in pairs]
            numeric = sum(np.vdot(w.numpy(), c) for w, c in zip(weights, changes, strict=True)) / (
                2 * eps
            )
            analytic = np.vdot(gradient.cpu().numpy(), direction)
            if abs(analytic - numeric) <= atol + rtol * abs(numeric):
                continue
            if not raise_exception:
                return False
            one = np.count_nonzero(direction) == 1
            where = (
                f"at {tuple(np.argwhere(direction)[0].tolist())}"
                if one
                else "in a random direction"
            )
            raise MismatchError(
                f"gradcheck: for input {place}, {where}, backward gives {analytic:.9g} and finite "
                f"differences give {numeric:.9g}. Correct the gradient, or move away from a corner."
            )
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Tensor | Sequence[Any], **options: Any) -> bool:
    """`gradcheck` of the gradient of `func`, with the same options."""
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    places, count, random = _varied(inputs), len(inputs), np.random.default_rng(1)
    outputs = _floating_outputs(func(*inputs))
    weights = [tensor(random.uniform(-1, 1, y.shape), float64, True) for y in outputs]

    def gradients(*args: Any) -> tuple[Tensor, ...]:
        results = _floating_outputs(func(*args[:count]))
        return _weighted_gradients(results, args[count:], [args[place] for place in places], True)

    return gradcheck(gradients, [*inputs, *weights], **options)
