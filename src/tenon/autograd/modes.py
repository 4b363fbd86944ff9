"""Whether this thread's ops are recorded for gradients."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from tenon import _runtime

F = TypeVar("F", bound=Callable[..., Any])


class _Outer(threading.local):
    """The modes to go back to as blocks end."""

    def __init__(self) -> None:
        self.modes: list[bool] = []


_outer = _Outer()


class GradMode:
    """A context manager and a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        _outer.modes.append(_runtime.set_grad_enabled(self._enabled))

    def __exit__(self, *_: object) -> None:
        _runtime.set_grad_enabled(_outer.modes.pop())

    def __call__(self, function: F) -> F:
        mode = GradMode(self._enabled)

        def call(*args: Any, **kwargs: Any) -> Any:
            with mode:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode must not reach the caller while the generator waits.
            generator, sent = function(*args, **kwargs), None
            try:
                while True:
                    with mode:
                        item = generator.send(sent)
                    sent = yield item
            except StopIteration as end:
                return end.value
            finally:
                with mode:
                    generator.close()

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))


@overload
def no_grad() -> GradMode: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: Any = None, /) -> Any:
    """Within a block, or a decorated function, record nothing for gradients."""
    return GradMode(False) if function is None else GradMode(False)(function)


def enable_grad() -> GradMode:
    """Record for gradients again, inside `no_grad`."""
    return GradMode(True)


def inference_mode(mode: bool = True) -> GradMode:
    """The same as `no_grad`, if `mode` holds."""
    return GradMode(not mode)


class set_grad_enabled(GradMode):
    """Switch recording on or off from now on, or to the end of a `with` block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        self._previous = _runtime.set_grad_enabled(self._enabled)

    def __enter__(self) -> None:
        _runtime.set_grad_enabled(self._previous)
        super().__enter__()

    def __call__(self, function: F) -> F:
        _runtime.set_grad_enabled(self._previous)
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread's ops are recorded for gradients."""
    return _runtime.is_grad_enabled()
