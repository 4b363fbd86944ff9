"""Functions that see a tensor's gradient as backward passes it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from tenon.core.errors import AutogradError
from tenon.core.tensor import Tensor
from tenon.dispatch.devices import check_same_device
from tenon.dispatch.op import method

Hooks = dict[object, Callable[[Tensor], Any]]


class RemovableHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: Hooks, hook: Callable[[Tensor], Any]) -> None:
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Retainer:
    """Stands among the hooks of a tensor that keeps its gradient though it is no leaf."""

    def __init__(self, x: Tensor) -> None:
        self._tensor, self._edge = weakref.ref(x), x._edge and (weakref.ref(x._edge[0]), x._edge[1])

    def __call__(self, grad: Tensor) -> None:
        """The engine stores the gradient, once every other hook has seen it."""

    def tensor(self) -> Tensor | None:
        """The tensor, unless it is gone or has been changed in place since."""
        x = self._tensor()
        return (
            x
            if x is not None and self._edge and x._edge == (self._edge[0](), self._edge[1])
            else None
        )


def _hooks_of(x: Tensor) -> Hooks:
    if not x.requires_grad:
        raise AutogradError("this tensor has no gradient to see. Call requires_grad_() first.")
    if x._edge is None:
        x._hooks = {} if x._hooks is None else x._hooks
        return x._hooks
    node, index = x._edge
    node.hooks = {} if node.hooks is None else node.hooks
    return node.hooks.setdefault(index, {})


@method
def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` on the gradient of `x`. A tensor that it returns takes the gradient's place."""
    return RemovableHandle(_hooks_of(x), hook)


@method
def retain_grad(x: Tensor) -> None:
    """Make `backward` fill in `x.grad` though `x` is no leaf."""
    hooks = _hooks_of(x)
    if x._edge:
        x._retains_grad, hooks[Retainer, id(x)] = True, Retainer(x)


def run_hooks(hooks: Hooks, grad: Tensor) -> Tensor:
    for hook in list(hooks.values()):
        new = hook(grad)
        if new is None:
            continue
        if not isinstance(new, Tensor) or (new.shape, new.dtype) != (grad.shape, grad.dtype):
            raise AutogradError(
                f"a hook returned {new!r} for a gradient of {grad._layout}. "
                "Return None, or a tensor of that dtype and shape."
            )
        check_same_device(new._layout, grad._layout)
        grad = new
    return grad
