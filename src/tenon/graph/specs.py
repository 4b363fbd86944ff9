"""`tenon.Spec` and `tenon.trace`: tracing from descriptions or examples of the inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, ShapeError, TraceError, describe_type
from tenon.core.layout import dense_layout
from tenon.core.symbols import SymInt, symbol_names
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import as_tensor
from tenon.graph.hints import Bounds, candidate_hints
from tenon.graph.ir import Graph
from tenon.graph.tracing.call import Argument, Trace, argument_names, trace_call
from tenon.graph.tracing.dataflow import CompositeHook
from tenon.graph.tracing.tracer import Tracer

# These errors may be due to the hints: a function can assert that a length is below its limit, and
# large hints can exhaust the address space.
_SIZE_ERRORS = (ShapeError, AssertionError, ValueError, IndexError, MemoryError, OSError)


@dataclass(frozen=True)
class Spec:
    """The shape and the dtype of an input. A string in the shape names a dynamic dimension.

    `bounds` gives the lowest and the highest size of a dynamic dimension, as in `{"t": (1, 32)}`.
    The highest may be None. A saved model checks them at each run.
    """

    shape: Sequence[int | str]
    dtype: DType = dtypes.float32
    bounds: Bounds = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or not all(map(_is_valid_size, self.shape)):
            raise ArgumentError(
                f"Spec: the shape is {self.shape!r}. Give a tuple of sizes and of identifiers that "
                "name dynamic dimensions, such as ('batch', 3)."
            )
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", as_dtype(self.dtype))
        object.__setattr__(self, "bounds", _validate_bounds(self.bounds or {}, self.shape))

    def __repr__(self) -> str:
        bounds = f", bounds={self.bounds}" if self.bounds else ""
        return f"Spec(shape={self.shape}, dtype={self.dtype!r}{bounds})"


def _is_valid_size(size: Any) -> bool:
    return size.isidentifier() if isinstance(size, str) else isinstance(size, int) and size >= 0


def _is_valid_range(bound: Any) -> bool:
    match bound:
        case [int(low), None]:
            return low >= 0
        case [int(low), int(high)]:
            return 0 <= low <= high
    return False


def _validate_bounds(bounds: Any, shape: Sequence[int | str]) -> Bounds:
    names = [size for size in shape if isinstance(size, str)]
    if not isinstance(bounds, Mapping) or not all(
        name in names and _is_valid_range(bound) for name, bound in bounds.items()
    ):
        raise ArgumentError(
            f"Spec: expected bounds for some of the dynamic dimensions {names}, got {bounds!r}. "
            "Give each its lowest and its highest size, such as {'length': (1, 512)}."
        )
    return {name: (low, high) for name, (low, high) in bounds.items()}


def _intersect_bounds(specs: Iterable[Spec]) -> Bounds:
    """The bounds of each dimension, which several inputs may share."""
    bounds: dict[str, tuple[int, int | None]] = {}
    for spec in specs:
        for name, (low, high) in spec.bounds.items():
            other_low, other_high = bounds.get(name, (low, high))
            highs = [size for size in (high, other_high) if size is not None]
            bounds[name] = max(low, other_low), min(highs, default=None)
            if not _is_valid_range(bounds[name]):
                raise ArgumentError(
                    f"the inputs give '{name}' bounds that no size meets. Make them overlap."
                )
    return bounds


def _make_arguments(
    tracer: Tracer,
    specs: Mapping[str, Spec],
    hints: Mapping[str, int],
    differentiable: Collection[str],
) -> list[Argument]:
    arguments = []
    for name, spec in specs.items():
        shape = [hints[size] if isinstance(size, str) else size for size in spec.shape]
        x = tracer.allocate(dense_layout(spec.dtype, shape)).requires_grad_(name in differentiable)
        arguments.append(Argument(name, x, spec.shape))
    return arguments


def trace_specs(
    function: Callable[..., Any],
    inputs: Mapping[str, Spec | Tensor],
    known_sizes: Mapping[str, int] = {},
    on_composite: CompositeHook | None = None,
) -> Trace:
    """Trace a function on named inputs. It is an error if a dynamic dimension becomes fixed.

    `known_sizes` may give every dynamic dimension a size that the function is known to accept.
    """
    if isinstance(function, Tensor):
        raise ArgumentError(
            "trace: got a tensor, but this builds the graph of a function. For the trace of a "
            "matrix, use diagonal().sum()."
        )
    if not callable(function):
        raise ArgumentError(
            f"{describe_type(function)} cannot be traced. Give a function or a module."
        )
    for name, x in inputs.items():
        if not isinstance(x, Spec | Tensor | np.ndarray):
            raise ArgumentError(
                f"the input {name!r} is {describe_type(x)}. Give an example tensor, or a shape as "
                "in tenon.Spec(('batch', 3))."
            )
    examples = {name: as_tensor(x) for name, x in inputs.items() if not isinstance(x, Spec)}
    specs = {
        name: x if isinstance(x, Spec) else Spec(examples[name].shape, examples[name].dtype)
        for name, x in inputs.items()
    }
    differentiable = {name for name, x in examples.items() if x.requires_grad}
    bounds = _intersect_bounds(specs.values())
    fixed = {name: low for name, (low, high) in bounds.items() if low == high}
    specs = {
        name: Spec([fixed.get(n, n) if isinstance(n, str) else n for n in spec.shape], spec.dtype)
        for name, spec in specs.items()
    }

    def trace_at(hints: Mapping[str, int]) -> Trace:
        tracer = Tracer()
        tracer.on_composite = on_composite
        tracer.scope.keeps_sizes_dynamic = True
        for name in hints:
            size, (low, high) = tracer.scope.symbol(name, hints[name]), bounds.get(name, (0, None))
            if low:
                tracer.scope.assume(size - low, "nonnegative")
            if high is not None:
                tracer.scope.assume(high - size, "nonnegative")
        arguments = _make_arguments(tracer, specs, hints, differentiable)
        result = trace_call(function, arguments, function, for_python=False, tracer=tracer)
        _check_still_dynamic(result, hints)
        return result

    candidates = candidate_hints([spec.shape for spec in specs.values()], bounds)
    errors = []
    for hints in [*candidates, known_sizes] if known_sizes else candidates:
        try:
            result = trace_at(hints)
        except _SIZE_ERRORS as error:
            errors.append(error)
        else:
            return _generalize(result, hints, trace_at)
    if candidates[0]:
        errors[0].add_note(
            f"This was traced with the example sizes {candidates[0]}. If the function needs other "
            "sizes, give the Spec their bounds, or a fixed number."
        )
    raise errors[0]


def _generalize(
    result: Trace, hints: Mapping[str, int], trace_at: Callable[[Mapping[str, int]], Trace]
) -> Trace:
    """A trace that holds for uneven sizes too, if `result` relies on its round hints.

    A U-Net that pads to the size of a skip connection pads by nothing at a multiple of 32.
    """
    for offset in (-1, 1):
        uneven = {name: size + offset * (size % 4 == 0) for name, size in hints.items()}
        if all(guard.holds(uneven) for guard in result.graph.guards if guard.test == "zero"):
            continue
        with contextlib.suppress(TraceError, *_SIZE_ERRORS):
            other = trace_at(uneven)
            merges_more = other.scope.replacements.keys() > result.scope.replacements.keys()
            guards = other.graph.guards
            if not merges_more and all(g.holds(hints) and g.holds(uneven) for g in guards):
                return other
    return result


def _check_still_dynamic(result: Trace, hints: Mapping[str, int]) -> None:
    scope = result.scope
    causes = {
        name: scope.replacement_causes[name]
        for name, size in scope.replacements.items()
        if not isinstance(size, SymInt)
    }
    # A frozen size such as `height // 2` pins its dimension too, but `height % 2` does not.
    for guard in scope.frozen_sizes:
        for name in sorted(symbol_names(guard.size) & hints.keys()):
            others = (hints[name] * 3, hints[name] + 840, hints[name] // 2)
            if guard.line and not any(guard.holds({**hints, name: size}) for size in others):
                causes.setdefault(name, guard.line)
    for name, line in causes.items():
        raise TraceError(
            f"the dimension '{name}' is dynamic, but {line} needs it as a plain number. Use "
            "x.shape[i] without a loop or a conversion, or give that dimension a fixed size in the "
            "Spec."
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
