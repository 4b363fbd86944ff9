"""Gradient hooks on tensors: `register_hook` and `retain_grad`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from tenon.core.errors import AutogradError
from tenon.core.tensor import Tensor
from tenon.dispatch.op import method
from tenon.dispatch.placement import check_same_device
from tenon.dispatch.tape import GradNode

Hooks = dict[object, Callable[[Tensor], Any]]


class RemovableHandle:
    """Removes a hook, when `remove()` is called or at the end of a `with` block."""

    def __init__(self, hooks: Hooks, hook: Callable[[Tensor], Any]) -> None:
        self._hooks = hooks
        self._key = object()
        hooks[self._key] = hook

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class RetainGradHook:
    """A marker among the hooks of a non-leaf tensor, which tells the engine to store its `grad`."""

    def __init__(self, x: Tensor, node: GradNode, index: int) -> None:
        # The node holds its hooks, so strong references would make cycles.
        self._tensor = weakref.ref(x)
        self._node = weakref.ref(node)
        self._index = index

    def __call__(self, grad: Tensor) -> None:
        """Do nothing. The engine stores the gradient after all the hooks have run."""

    def get_tensor(self) -> Tensor | None:
        """Return the tensor, or None if it was freed or has been changed in place."""
        x = self._tensor()
        return x if x is not None and x._edge == (self._node(), self._index) else None


def _hooks_of(x: Tensor) -> Hooks:
    """Return the hooks of `x`. A leaf keeps them itself, and any other tensor in its `grad_fn`."""
    if not x.requires_grad:
        raise AutogradError("this tensor does not require a gradient. Call requires_grad_() first.")
    if x._edge is None:
        x._hooks = {} if x._hooks is None else x._hooks
        return x._hooks
    node, index = x._edge
    node.hooks = {} if node.hooks is None else node.hooks
    return node.hooks.setdefault(index, {})


@method
def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` on the gradient of `x`. If it returns a tensor, that replaces the gradient."""
    return RemovableHandle(_hooks_of(x), hook)


@method
def retain_grad(x: Tensor) -> None:
    """Make `backward` store `x.grad` even though `x` is not a leaf."""
    hooks = _hooks_of(x)
    if x._edge:
        x._retains_grad = True
        hooks[RetainGradHook, id(x)] = RetainGradHook(x, *x._edge)


def run_hooks(hooks: Hooks, grad: Tensor) -> Tensor:
    """Pass `grad` through each hook in turn, and return the final gradient."""
    for hook in list(hooks.values()):
        replacement = hook(grad)
        if replacement is None:
            continue
        if not isinstance(replacement, Tensor) or (replacement.shape, replacement.dtype) != (
            grad.shape,
            grad.dtype,
        ):
            raise AutogradError(
                f"a hook returned {replacement!r} for a gradient of {grad._layout}. "
                "Return None, or a tensor of that dtype and shape."
            )
        check_same_device(replacement._layout, grad._layout)
        grad = replacement
    return grad
