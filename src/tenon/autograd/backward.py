"""`backward` and `grad`: they validate their arguments, seed a backward pass and run it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tenon.autograd.engine import BackwardPass, EdgeKey, edge_key
from tenon.autograd.grad_mode import GradMode
from tenon.core.errors import ArgumentError, AutogradError, ShapeError, describe_type
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.dispatch.op import method

Tensors = Tensor | Iterable[Tensor]
OutputGrads = Tensor | Sequence[Tensor | None] | None


def _as_tensor_list(tensors: Tensors, role: str) -> list[Tensor]:
    """Return `tensors` as a list, after checking that each one requires a gradient."""
    is_collection = isinstance(tensors, Iterable) and not isinstance(tensors, Tensor)
    items: list[Any] = list(tensors) if is_collection else [tensors]
    if not items or not all(isinstance(x, Tensor) for x in items):
        types = [type(x).__name__ for x in items]
        raise ArgumentError(
            f"the {role}s are not tensors: got {types}. Pass a tensor, or a non-empty list of them."
        )
    for index, x in enumerate(items):
        if not x.requires_grad:
            raise AutogradError(
                f"{role} {index} does not require a gradient. Call requires_grad_() on the inputs, "
                "and compute outside no_grad()."
            )
    return items


def _make_seed(output: Tensor, grad: Any) -> Tensor:
    """Return the gradient that the pass starts from at `output`. It is 1 by default."""
    if grad is None:
        if output.numel() != 1:
            raise AutogradError(
                f"an output of shape {output.shape} is not one number. "
                "Reduce it, with sum() for instance, or give its gradient."
            )
        return output.new_ones(output.shape)
    if not isinstance(grad, Tensor) or grad.shape != output.shape:
        actual = f"shape {grad.shape}" if isinstance(grad, Tensor) else describe_type(grad)
        raise ShapeError(
            f"the gradient of an output must be a tensor of its shape, {output.shape}, but got "
            f"{actual}. Reshape or expand the gradient."
        )
    return grad.to(output)


def _run_backward(
    outputs: Tensors,
    seeds: OutputGrads,
    inputs: list[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
    stores: bool,
) -> dict[EdgeKey, Tensor]:
    outputs = _as_tensor_list(outputs, "output")
    if seeds is None:
        seeds = [None] * len(outputs)
    elif not isinstance(seeds, Sequence):
        seeds = [seeds]
    if len(seeds) != len(outputs):
        raise ArgumentError(
            f"got {len(seeds)} gradients for {len(outputs)} outputs. Pass one for each output."
        )
    roots = [x._edge or x for x in outputs]
    with GradMode(create_graph), override_flags(autocast=None):
        grads: list[Tensor | None] = list(map(_make_seed, outputs, seeds))
        targets = {edge_key(x._edge or x) for x in inputs} if inputs else None
        backward_pass = BackwardPass(roots, targets, stores)
        for root in reversed(roots):
            backward_pass.send(root, grads)
        backward_pass.run(create_graph if retain_graph is None else retain_graph)
    return backward_pass.found


def backward(
    tensors: Tensors,
    grad_tensors: OutputGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf, or of `inputs` alone.

    Saved tensors are freed during the pass, unless `retain_graph` is true. With `create_graph` the
    pass is itself recorded, so that the gradients can be differentiated again.
    """
    targets = None if inputs is None else _as_tensor_list(inputs, "input")
    for x in targets or ():
        x.retain_grad()
    _run_backward(tensors, grad_tensors, targets, retain_graph, create_graph, stores=True)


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
    grad_outputs: OutputGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` with respect to each of `inputs`, leaving `grad` alone.

    An input that the outputs do not depend on is an error by default. Its gradient is None with
    `allow_unused`, and zeros with `materialize_grads`.

    >>> x = tensor(3.0, requires_grad=True)
    >>> (slope,) = grad(x**3, [x], create_graph=True)
    >>> grad(slope, [x])
    (tensor(18.),)
    """
    if not only_inputs:
        raise ArgumentError("grad: only_inputs must be True. Use backward() to reach other leaves.")
    inputs = _as_tensor_list(inputs, "input")
    found = _run_backward(outputs, grad_outputs, inputs, retain_graph, create_graph, stores=False)
    results = []
    for index, x in enumerate(inputs):
        result = found.get(edge_key(x._edge or x))
        if result is None and materialize_grads:
            result = x.new_zeros(x.shape)
        if result is None and not allow_unused:
            raise AutogradError(
                f"the outputs do not depend on input {index}. Drop it, or use allow_unused=True."
            )
        results.append(result)
    return tuple(results)
