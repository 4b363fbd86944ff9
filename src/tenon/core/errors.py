"""Tenon's exceptions. Each derives from `TenonError` and from the matching built-in exception."""

import re


class TenonError(RuntimeError):
    """The base class of Tenon's exceptions."""

    # The name of the op that the user called. The message starts with it.
    op: str | None = None

    def __str__(self) -> str:
        return f"{self.op}: {super().__str__()}" if self.op else super().__str__()


class ArgumentError(TenonError, TypeError, ValueError):
    """An argument has a type or a value that the function does not accept."""


class DeviceError(TenonError, ValueError):
    """A device is unavailable, or an op's inputs are on different devices."""


class ShapeError(TenonError, ValueError):
    """The shapes of the inputs do not match each other, or are invalid for the op."""


class IndexingError(ShapeError, IndexError):
    """An index or a dimension is out of range."""


class DTypeError(TenonError, TypeError):
    """The op does not support this dtype."""


class DivisionError(TenonError, ZeroDivisionError):
    """An integer was divided by zero."""


class AutogradError(TenonError):
    """A gradient cannot be computed, or would be wrong."""


class MismatchError(TenonError, AssertionError):
    """A result differs from its reference."""


class TraceError(TenonError, TypeError):
    """A function cannot be traced into a graph as it is written."""


class ModelFileError(TenonError, ValueError, OSError):
    """A model or a checkpoint cannot be read."""


class PluginError(TenonError, ImportError):
    """A plug-in cannot be loaded, or is needed and is not loaded."""


def describe_type(value: object) -> str:
    """The type of `value` with its article, for a message: "a list" or "an OrderedDict"."""
    name = type(value).__name__
    return f"an {name}" if re.match("(?i)[aeio]|u[np]|nd", name) else f"a {name}"


def qualified_type_name(value: object) -> str:
    """The type of `value` with its module, which tells `torch.Tensor` from Tenon's `Tensor`."""
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")


# The order must match the runtime's `Error::Kind` enum.
_RUNTIME_ERROR_TYPES = (
    IndexingError,
    DivisionError,
    TenonError,
    ModelFileError,
    ShapeError,
    DTypeError,
    ArgumentError,
    PluginError,
)


def from_runtime(code: int, message: str, op: object) -> TenonError:
    """Build the Python exception for a `tenon::Error` that the runtime threw while running `op`."""
    error = _RUNTIME_ERROR_TYPES[code](message)
    error.op = getattr(op, "name", None)
    return error
