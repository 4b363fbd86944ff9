"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tenon.core.errors import ArgumentError

if TYPE_CHECKING:
    from tenon.nn.module import Module


class Hook:
    """A registered function. `remove()` takes it off, and so does the end of a `with` block."""

    def __init__(
        self, peers: list[Hook], function: Callable[..., Any], prepend: bool, with_kwargs: bool
    ) -> None:
        if not callable(function):
            raise ArgumentError(f"the hook is a {type(function).__name__}. Give a function.")
        self._peers, self._function, self._with_kwargs = peers, function, with_kwargs
        peers.insert(0 if prepend else len(peers), self)

    def remove(self) -> None:
        if self in self._peers:
            self._peers.remove(self)

    def __enter__(self) -> Hook:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Hooks:
    """The hooks of one module."""

    def __init__(self) -> None:
        self.before: list[Hook] = []
        self.after: list[Hook] = []

    def run(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A hook may remove itself as it runs.
        for hook in tuple(self.before):
            if hook._with_kwargs:
                args, kwargs = hook._function(module, args, kwargs) or (args, kwargs)
            elif (changed := hook._function(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = module.forward(*args, **kwargs)
        for hook in tuple(self.after):
            given = (args, kwargs) if hook._with_kwargs else (args,)
            if (changed := hook._function(module, *given, output)) is not None:
                output = changed
        return output
