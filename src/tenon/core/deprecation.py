"""Retiring a public name without breaking the programs that use it."""

import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def deprecated(replacement: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that makes a function warn, on its first call, to use `replacement`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        warned = False

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            nonlocal warned
            if not warned:
                warned = True
                message = f"{function.__qualname__} is deprecated. Use {replacement} instead."
                warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return wrapper

    return decorate
