"""Every error derives from `TenonError` and from the built-in that a Python user would catch."""


class TenonError(RuntimeError):
    """The base of Tenon's errors."""

    # The op that the user called, which leads the message.
    op: str | None = None

    def __str__(self) -> str:
        return f"{self.op}: {super().__str__()}" if self.op else super().__str__()


class ArgumentError(TenonError, TypeError, ValueError):
    """An argument has a type or a value that the function does not take."""


class DeviceError(TenonError, ValueError):
    """A device is not there, or tensors that must be on one device are not."""


class ShapeError(TenonError, ValueError):
    """Shapes do not agree, or do not suit the op."""


class IndexingError(ShapeError, IndexError):
    """An index or an axis is out of range."""


class DTypeError(TenonError, TypeError):
    """The op does not take this dtype."""


class DivisionError(TenonError, ZeroDivisionError):
    """An integer was divided by zero."""


class AutogradError(TenonError):
    """A gradient cannot be computed, or would be wrong."""


class MismatchError(TenonError, AssertionError):
    """A result differs from its reference."""


class TraceError(TenonError, TypeError):
    """A function cannot become a graph as it is written."""


class ModelFileError(TenonError, ValueError, OSError):
    """A model or a checkpoint cannot be read."""


class PluginError(TenonError, ImportError):
    """A plug-in cannot be loaded, or is needed and is not loaded."""


def from_runtime(kind: int, message: str, op: object) -> TenonError:
    """The error for a `tenon::Error` that the runtime threw."""
    of_kernels = (IndexingError, DivisionError, TenonError)
    of_models = (ModelFileError, ShapeError, DTypeError, ArgumentError, PluginError)
    error = (*of_kernels, *of_models)[kind](message)
    error.op = getattr(op, "name", None)
    return error
