"""Grad mode: `no_grad` and the other switches that turn autograd on or off for a thread."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from tenon import _runtime

F = TypeVar("F", bound=Callable[..., Any])


class _ModeStack(threading.local):
    """The grad modes to restore as the enclosing `with` blocks end."""

    def __init__(self) -> None:
        self.modes: list[bool] = []


_stack = _ModeStack()


class GradMode:
    """Sets the grad mode, as a context manager or as a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        _stack.modes.append(_runtime.set_grad_enabled(self._enabled))

    def __exit__(self, *_: object) -> None:
        _runtime.set_grad_enabled(_stack.modes.pop())

    def __call__(self, function: F) -> F:
        mode = GradMode(self._enabled)

        def wrap_function(*args: Any, **kwargs: Any) -> Any:
            with mode:
                return function(*args, **kwargs)

        def wrap_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode must not leak to the caller while the generator is suspended.
            generator = function(*args, **kwargs)
            resume, argument = generator.send, None
            try:
                while True:
                    with mode:
                        item = resume(argument)
                    try:
                        resume, argument = generator.send, (yield item)
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, argument = generator.throw, error
            except StopIteration as end:
                return end.value
            finally:
                with mode:
                    generator.close()

        wrapper = wrap_generator if inspect.isgeneratorfunction(function) else wrap_function
        return cast(F, functools.wraps(function)(wrapper))


@overload
def no_grad() -> GradMode: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: Any = None, /) -> Any:
    """Disable gradient recording within a `with` block or a decorated function."""
    return GradMode(False) if function is None else GradMode(False)(function)


@overload
def enable_grad() -> GradMode: ...
@overload
def enable_grad(function: F, /) -> F: ...
def enable_grad(function: Any = None, /) -> Any:
    """Enable gradient recording again, for example inside `no_grad`."""
    return GradMode(True) if function is None else GradMode(True)(function)


@overload
def inference_mode(mode: bool = True) -> GradMode: ...
@overload
def inference_mode(mode: F) -> F: ...
def inference_mode(mode: Any = True) -> Any:
    """The same as `no_grad` if `mode` is true, and as `enable_grad` otherwise."""
    return no_grad(mode) if callable(mode) else GradMode(not mode)


class set_grad_enabled(GradMode):
    """Turn gradient recording on or off, for good or until the end of a `with` block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        # A plain call takes effect at once. `with` and decoration undo this before they start.
        self._previous = _runtime.set_grad_enabled(self._enabled)

    def __enter__(self) -> None:
        _runtime.set_grad_enabled(self._previous)
        super().__enter__()

    def __call__(self, function: F) -> F:
        _runtime.set_grad_enabled(self._previous)
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether autograd records the ops that this thread runs."""
    return _runtime.is_grad_enabled()
