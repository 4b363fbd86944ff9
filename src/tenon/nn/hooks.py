"""Functions that run before and after a module's `forward`."""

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
    """The hooks of one module. Each is kept in the form that takes keywords."""

    def __init__(self) -> None:
        self.before: dict[object, Hook] = {}
        self.after: dict[object, Hook] = {}

    def add(self, hook: Hook, is_before: bool, prepend: bool, with_kwargs: bool) -> RemovableHandle:
        if not callable(hook):
            raise ArgumentError(f"the hook is a {type(hook).__name__}. Give a function.")
        hooks, adapter = (self.before, _plain_before) if is_before else (self.after, _plain_after)
        displaced = list(hooks) if prepend else []
        handle = RemovableHandle(hooks, hook if with_kwargs else partial(adapter, hook))
        for key in displaced:
            hooks[key] = hooks.pop(key)
        return handle

    def run(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A hook may remove itself as it runs.
        for hook in list(self.before.values()):
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        output = module.forward(*args, **kwargs)
        for hook in list(self.after.values()):
            if (changed := hook(module, args, kwargs, output)) is not None:
                output = changed
        return output


def _plain_before(hook: Hook, module: Module, args: Any, kwargs: Any) -> Any:
    if (changed := hook(module, args)) is None:
        return None
    return changed if isinstance(changed, tuple) else (changed,), kwargs


def _plain_after(hook: Hook, module: Module, args: Any, kwargs: Any, output: Any) -> Any:
    return hook(module, args, output)
