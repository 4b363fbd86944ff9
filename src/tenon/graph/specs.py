"""Tracing from descriptions of the inputs, or from examples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, ShapeError, TraceError
from tenon.core.layout import dense
from tenon.core.symbols import Symbol
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import as_tensor
from tenon.graph.ir import Graph
from tenon.graph.traces import Argument, Trace, argument_names, trace_call

# An open size is traced at a multiple of one of these, the first that the function accepts.
# Multiples of 32 suit networks that halve an image and double it again.
_UNITS = (32, 4, 1)


@dataclass(frozen=True)
class Spec:
    """The shape and the dtype of an input. A size that is a name stays open."""

    shape: Sequence[int | str]
    dtype: DType = dtypes.float32

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or not all(
            (isinstance(n, str) and n.isidentifier()) or (isinstance(n, int) and n >= 0)
            for n in self.shape
        ):
            raise ArgumentError(
                f"Spec: the shape is {self.shape!r}. Give a tuple like ('batch', 3)."
            )
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", as_dtype(self.dtype))


def _arguments(specs: Mapping[str, Spec], unit: int, wanted: set[str]) -> list[Argument]:
    hints: dict[str, int] = {}
    for spec in specs.values():
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in hints:
                # Distinct sizes keep two names from being taken for one.
                start, step = (11, 2) if axis == 0 and len(spec.shape) > 2 else (7 * unit, 2 * unit)
                hints[size] = next(
                    n for n in range(start, 1 << 20, step) if n not in hints.values()
                )
    arguments = []
    for name, spec in specs.items():
        shape = [hints[size] if isinstance(size, str) else size for size in spec.shape]
        x = _runtime.allocate(dense(spec.dtype, shape)).requires_grad_(name in wanted)
        arguments.append(Argument(name, x, spec.shape))
    return arguments


def trace_specs(function: Callable[..., Any], inputs: Mapping[str, Spec | Tensor]) -> Trace:
    if isinstance(function, Tensor):
        raise ArgumentError("trace makes a function's graph. For a matrix, use diagonal().sum().")
    if not callable(function):
        raise ArgumentError(f"a {type(function).__name__} cannot be traced. Give a function.")
    examples = {name: as_tensor(x) for name, x in inputs.items() if not isinstance(x, Spec)}
    specs = {
        name: x if isinstance(x, Spec) else Spec(examples[name].shape, examples[name].dtype)
        for name, x in inputs.items()
    }
    wanted = {name for name, x in examples.items() if x.requires_grad}
    is_open = any(isinstance(size, str) for spec in specs.values() for size in spec.shape)
    errors = []
    for unit in _UNITS if is_open else _UNITS[:1]:
        try:
            trace = trace_call(
                function, _arguments(specs, unit, wanted), function, for_python=False
            )
            break
        except ShapeError as error:
            errors.append(error)
    else:
        if is_open:
            errors[0].add_note("If the function needs a fixed size, give the Spec that number.")
        raise errors[0]
    for name, size in trace.scope.known.items():
        if not isinstance(size, Symbol):
            raise TraceError(
                f"the size '{name}' is open, but {trace.scope.causes[name]} needs it as a plain "
                "number. Use x.shape[i] with no loop or conversion, or fix it in the Spec."
            )
    return trace


def trace(function: Callable[..., Any], *inputs: Spec | Tensor) -> Graph:
    """The graph of a function or a module, on example tensors or on `Spec`s. Nothing is computed.

    >>> print(trace(lambda x: x.exp_().sum(), Spec(("n",))))
    graph(x: float32[n]):
      exp_0: float32[n] = exp(x)
      sum_1: float32[1] = sum(exp_0, dims=(0,))
      reshape_2: float32[] = reshape(sum_1, shape=())
      x <- exp_0
      return output_0=reshape_2
    """
    names = argument_names(function, len(inputs))
    return trace_specs(function, dict(zip(names, inputs, strict=True))).graph
