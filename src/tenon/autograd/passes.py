"""`backward` and `grad`: what a backward pass starts from, and what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tenon.autograd.engine import Key, Pass, key_of
from tenon.autograd.modes import GradMode
from tenon.core.errors import ArgumentError, AutogradError, ShapeError
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.dispatch.op import method

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


def _listed(tensors: Tensors, role: str) -> list[Tensor]:
    listed = (
        list(tensors)
        if isinstance(tensors, Iterable) and not isinstance(tensors, Tensor)
        else [tensors]
    )
    if not listed or not all(isinstance(x, Tensor) for x in listed):
        raise ArgumentError(f"the {role}s are not tensors. Give a tensor, or a list of them.")
    for place, x in enumerate(listed):
        if not x.requires_grad:
            raise AutogradError(
                f"{role} {place} does not require a gradient. Call requires_grad_() on the inputs, "
                "and compute outside no_grad()."
            )
    return listed


def _seed(output: Tensor, grad: Any) -> Tensor:
    if grad is None:
        if output.numel() != 1:
            raise AutogradError(
                f"an output of shape {output.shape} is not one number. "
                "Reduce it, with sum() for instance, or give its gradient."
            )
        return output.new_ones(output.shape)
    if not isinstance(grad, Tensor) or grad.shape != output.shape:
        raise ShapeError(
            f"the gradient of an output must be a tensor of its shape, {output.shape}."
        )
    return grad.to(output)


def _run(
    outputs: Tensors,
    seeds: Seeds,
    inputs: list[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
    stores: bool,
) -> dict[Key, Tensor]:
    outputs = _listed(outputs, "output")
    given = (
        seeds if isinstance(seeds, Sequence) else [seeds] * (len(outputs) if seeds is None else 1)
    )
    if len(given) != len(outputs):
        raise ArgumentError(
            f"got {len(given)} gradients for {len(outputs)} outputs. Give one each."
        )
    roots = [x._edge or x for x in outputs]
    with GradMode(create_graph), changed_flags(autocast=None):
        grads: list[Tensor | None] = list(map(_seed, outputs, given))
        walk = Pass(roots, {key_of(x._edge or x) for x in inputs} if inputs else None, stores)
        for root in reversed(roots):
            walk.send(root, grads)
        walk.run(create_graph if retain_graph is None else retain_graph)
    return walk.found


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf, or of `inputs` alone.

    Saved tensors are freed as the pass goes, unless `retain_graph`. With `create_graph` the pass is
    recorded, so that the gradients have gradients.
    """
    chosen = None if inputs is None else _listed(inputs, "input")
    for x in chosen or ():
        x.retain_grad()
    _run(tensors, grad_tensors, chosen, retain_graph, create_graph, stores=True)


def _backward_method(
    x: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Add the gradient of this tensor to the `grad` of every leaf that it depends on."""
    backward(x, gradient, retain_graph, create_graph, inputs)


_backward_method.__name__ = "backward"
method(_backward_method)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `grad` attribute changes.

    An input that the outputs do not depend on is an error. It gets None with `allow_unused`, and
    zeros with `materialize_grads`.

    >>> x = tensor(3.0, requires_grad=True)
    >>> (slope,) = grad(x**3, [x], create_graph=True)
    >>> grad(slope, [x])
    (tensor(18.),)
    """
    inputs = _listed(inputs, "input")
    found = _run(outputs, grad_outputs, inputs, retain_graph, create_graph, stores=False)
    results = []
    for place, x in enumerate(inputs):
        result = found.get(key_of(x._edge or x))
        if result is None and materialize_grads:
            result = x.new_zeros(x.shape)
        if result is None and not allow_unused:
            raise AutogradError(
                f"the outputs do not depend on input {place}. Drop it, or use allow_unused=True."
            )
        results.append(result)
    return tuple(results)
