"""The marks that model code leaves for PyTorch's FX tracer, which Tenon does not have."""

from typing import TypeVar

__all__ = ["Proxy", "wrap"]

T = TypeVar("T")


class Proxy:
    """The class of FX's symbolic values. No value in Tenon is an instance of it."""


def wrap(fn_or_name: T) -> T:
    """Return the function, or its name, as it is."""
    return fn_or_name
