"""Forward hooks: functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tenon.autograd.hooks import RemovableHandle
from tenon.core.errors import ArgumentError

if TYPE_CHECKING:
    from tenon.nn.module import Module

Hook = Callable[..., Any]


class Hooks:
    """The hooks of one module. Each is stored with the signature that `with_kwargs=True` has."""

    def __init__(self) -> None:
        self.before: dict[object, Hook] = {}
        self.after: dict[object, Hook] = {}

    def add(self, hook: Hook, is_before: bool, prepend: bool, with_kwargs: bool) -> RemovableHandle:
        if not callable(hook):
            raise ArgumentError(
                f"a hook must be callable, got {type(hook).__name__}. Pass a function."
            )
        hooks, adapter = (self.before, _plain_before) if is_before else (self.after, _plain_after)
        # A dict cannot insert at the front, so to prepend, the earlier hooks move to the back.
        displaced = list(hooks) if prepend else []
        handle = RemovableHandle(hooks, hook if with_kwargs else partial(adapter, hook))
        for key in displaced:
            hooks[key] = hooks.pop(key)
        return handle

    def run(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `module.forward` between its pre-hooks and its forward hooks."""
        # A hook may remove itself as it runs.
        for hook in list(self.before.values()):
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        output = module.forward(*args, **kwargs)
        for hook in list(self.after.values()):
            new_output = hook(module, args, kwargs, output)
            if new_output is not None:
                output = new_output
        return output


def _plain_before(hook: Hook, module: Module, args: Any, kwargs: Any) -> Any:
    """Call a pre-hook that was registered without `with_kwargs`."""
    new_args = hook(module, args)
    if new_args is None:
        return None
    if not isinstance(new_args, tuple):
        new_args = (new_args,)
    return new_args, kwargs


def _plain_after(hook: Hook, module: Module, args: Any, kwargs: Any, output: Any) -> Any:
    """Call a forward hook that was registered without `with_kwargs`."""
    return hook(module, args, output)
