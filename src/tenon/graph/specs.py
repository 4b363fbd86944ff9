"""`tenon.Spec` and `tenon.trace`: tracing from descriptions or examples of the inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, ShapeError, TraceError
from tenon.core.layout import dense_layout
from tenon.core.symbols import SymInt
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import as_tensor
from tenon.graph.ir import Graph
from tenon.graph.tracing.call import Argument, Trace, argument_names, trace_call

# The hint of a dynamic dimension is a multiple of the first of these that the function accepts.
# Multiples of 32 suit networks that downsample an image and upsample it again.
_HINT_MULTIPLES = (32, 4, 1)


@dataclass(frozen=True)
class Spec:
    """The shape and the dtype of an input. A string in the shape names a dynamic dimension."""

    shape: Sequence[int | str]
    dtype: DType = dtypes.float32

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or not all(map(_is_valid_size, self.shape)):
            raise ArgumentError(
                f"Spec: the shape is {self.shape!r}. Give a tuple of sizes and of identifiers that "
                "name dynamic dimensions, such as ('batch', 3)."
            )
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", as_dtype(self.dtype))


def _is_valid_size(size: Any) -> bool:
    return size.isidentifier() if isinstance(size, str) else isinstance(size, int) and size >= 0


def _choose_hints(specs: Mapping[str, Spec], multiple: int) -> dict[str, int]:
    """A hint for each dynamic dimension. They all differ, so that no two are taken to be equal."""
    hints: dict[str, int] = {}
    for spec in specs.values():
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in hints:
                is_batch = axis == 0 and len(spec.shape) > 2
                start, step = (11, 2) if is_batch else (7 * multiple, 2 * multiple)
                hints[size] = next(
                    n for n in itertools.count(start, step) if n not in hints.values()
                )
    return hints


def _make_arguments(
    specs: Mapping[str, Spec], hints: Mapping[str, int], differentiable: Collection[str]
) -> list[Argument]:
    arguments = []
    for name, spec in specs.items():
        shape = [hints[size] if isinstance(size, str) else size for size in spec.shape]
        x = _runtime.allocate(dense_layout(spec.dtype, shape)).requires_grad_(
            name in differentiable
        )
        arguments.append(Argument(name, x, spec.shape))
    return arguments


def trace_specs(function: Callable[..., Any], inputs: Mapping[str, Spec | Tensor]) -> Trace:
    """Trace a function on named inputs. It is an error if a dynamic dimension becomes fixed."""
    if isinstance(function, Tensor):
        raise ArgumentError(
            "trace: got a tensor, but this builds the graph of a function. For the trace of a "
            "matrix, use diagonal().sum()."
        )
    if not callable(function):
        raise ArgumentError(
            f"a {type(function).__name__} cannot be traced. Give a function or a module."
        )
    examples = {name: as_tensor(x) for name, x in inputs.items() if not isinstance(x, Spec)}
    specs = {
        name: x if isinstance(x, Spec) else Spec(examples[name].shape, examples[name].dtype)
        for name, x in inputs.items()
    }
    differentiable = {name for name, x in examples.items() if x.requires_grad}
    is_dynamic = any(isinstance(size, str) for spec in specs.values() for size in spec.shape)
    errors = []
    for multiple in _HINT_MULTIPLES if is_dynamic else _HINT_MULTIPLES[:1]:
        try:
            arguments = _make_arguments(specs, _choose_hints(specs, multiple), differentiable)
            result = trace_call(function, arguments, function, for_python=False)
        except ShapeError as error:
            errors.append(error)
        else:
            _check_still_dynamic(result)
            return result
    if is_dynamic:
        errors[0].add_note("If the function needs a fixed size, give the Spec that number.")
    raise errors[0]


def _check_still_dynamic(result: Trace) -> None:
    for name, size in result.scope.replacements.items():
        if not isinstance(size, SymInt):
            raise TraceError(
                f"the dimension '{name}' is dynamic, but {result.scope.replacement_causes[name]} "
                "needs it as a plain number. Use x.shape[i] without a loop or a conversion, or "
                "give that dimension a fixed size in the Spec."
            )


def trace(function: Callable[..., Any], *inputs: Spec | Tensor) -> Graph:
    """Build the graph of a function or a module from example tensors or `Spec`s. No op runs.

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
