"""The errors that training and testing raise."""

from tenon.core.errors import TenonError


class InputError(TenonError, ValueError):
    """The settings or the data cannot be used as they are."""


class DivergenceError(TenonError, FloatingPointError):
    """The loss or the weights stopped being finite."""
