"""`tenon.compile`: a function that runs a cached trace if one is valid, and otherwise traces."""

from __future__ import annotations

import functools
import threading
import types
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core.conversion import asarray
from tenon.core.dtypes import get_default_dtype
from tenon.core.errors import ArgumentError, TraceError, describe_type
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.graph.ir import Graph
from tenon.graph.tracing import pytree
from tenon.inference.traced_call import CallArguments, TracedCall
from tenon.passes import validate_pass_names

_MAX_CACHED_TRACES = 16
# After this many traces in a row that Python state made useless, calls start to run eagerly.
_MAX_WASTED_TRACES = 3
# The longest run of eager calls between two attempts to trace.
_MAX_EAGER_CALLS = 1024
# The values that PyTorch has for these arguments of `compile`.
_BACKENDS = ("inductor", "eager", "aot_eager")
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class _IdentityKey:
    """Compares equal only to a key for the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and other.value is self.value


def _cache_key(leaf: Any) -> Any:
    """The properties of an argument that a trace may depend on, except a tensor's sizes."""
    if isinstance(leaf, Tensor):
        # A trace fixes which reshapes alias their input, and that depends on the memory format.
        layout = leaf._layout
        return layout.dtype, layout.nominal_format, leaf.requires_grad, leaf._edge is None
    if isinstance(leaf, int | float | str | np.generic | None):
        return type(leaf), repr(leaf)
    return _IdentityKey(leaf)


class Compiled:
    """A function, together with its cached traces."""

    def __init__(self, function: Callable[..., Any], disabled_passes: Collection[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._disabled_passes = disabled_passes
        # The newest comes first. Threads read this list without the lock, so it is only replaced.
        self._cache: list[TracedCall] = []
        self._lock = threading.RLock()
        self._cache_misses = 0
        self._wasted_traces = 0
        self._eager_calls_left = 0
        # Why the last trace was needed or cannot be reused, if Python state is the cause.
        self._waste_reason: str | None = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function, self._disabled_passes)

    @property
    def graph(self) -> Graph | None:
        """The most recently traced graph, after the passes."""
        return next((traced.program.graph for traced in self._cache if traced.program), None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current.tracer:
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        structure = pytree.flatten((args, kwargs), leaves)
        leaves = [asarray(x) if isinstance(x, np.ndarray) else x for x in leaves]
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        call = CallArguments(args, kwargs, structure, leaves, tensors)
        modes = _runtime.is_grad_enabled(), _runtime.current_flags().autocast, get_default_dtype()
        key = structure, modes, list(map(_cache_key, leaves))

        if hit := self._look_up(key, tensors):
            self._wasted_traces = self._eager_calls_left = 0
            return self._run(*hit, call)
        with self._lock:
            # Another thread may have traced while this one waited.
            hit = self._look_up(key, tensors)
            traced = None if hit else self._trace_with_backoff(key, call)
        if hit:
            return self._run(*hit, call)
        return self._run_new_trace(traced, call) if traced else self._function(*args, **kwargs)

    def _look_up(self, key: Any, tensors: list[Tensor]) -> tuple[TracedCall, dict[str, int]] | None:
        """A cached trace that is valid for this call, and the values of its symbols."""
        for traced in self._cache:
            sizes = traced.match_sizes(tensors) if traced.key == key else None
            if sizes is not None and not traced.trace.guards.find_change():
                return traced, sizes
        return None

    def _run(self, traced: TracedCall, sizes: dict[str, int], call: CallArguments) -> Any:
        if traced.has_aliased_writes(call.tensors):
            return self._function(*call.args, **call.kwargs)
        return traced.run(call, sizes)

    def _run_new_trace(self, traced: TracedCall, call: CallArguments) -> Any:
        trace = traced.trace
        if trace.side_effect and traced.has_aliased_writes(call.tensors):
            # The usual remedy, an eager call, would repeat the side effect.
            raise TraceError(
                "compile: the function writes to a tensor that shares memory with another one, "
                f"and {trace.side_effect}. Pass a clone of that tensor, or do not compile."
            )
        return self._run(traced, traced.bind_sizes(call.tensors), call)

    def _trace_with_backoff(self, key: Any, call: CallArguments) -> TracedCall | None:
        """Trace the function, or return None if this call should run eagerly.

        A trace costs far more than an eager call. While Python state keeps making traces useless,
        the number of eager calls between them grows exponentially.
        """
        self._cache_misses += 1
        if self._cache_misses == _MAX_CACHED_TRACES:
            self._warn_of_misses()
        if self._eager_calls_left:
            self._eager_calls_left -= 1
            return None
        state_change = self._find_state_change(key, call.tensors)
        traced = TracedCall(self._function, call, key, self._disabled_passes)
        if traced.trace.is_reusable:
            self._cache = [traced, *self._cache][:_MAX_CACHED_TRACES]
        self._waste_reason = traced.trace.side_effect or state_change
        self._wasted_traces = self._wasted_traces + 1 if self._waste_reason else 0
        if self._wasted_traces > _MAX_WASTED_TRACES:
            eager_calls = 4 ** (self._wasted_traces - _MAX_WASTED_TRACES)
            self._eager_calls_left = min(eager_calls, _MAX_EAGER_CALLS)
        return traced

    def _find_state_change(self, key: Any, tensors: list[Tensor]) -> str | None:
        """Why the newest trace for these arguments is not valid, if there is such a trace."""
        for traced in self._cache:
            if traced.key == key and traced.match_sizes(tensors) is not None:
                return f"{traced.trace.guards.find_change()} changes between calls"
        return None

    def _warn_of_misses(self) -> None:
        if self._waste_reason:
            message = (
                f"A compiled function could not reuse a graph in {self._cache_misses} calls, "
                f"because {self._waste_reason}. Its results are right, but no faster than in eager "
                "mode. Pass numbers that change as tensors, and update Python state outside the "
                "function."
            )
        else:
            message = (
                f"A compiled function was traced {self._cache_misses} times, which is slow. Pass "
                "numbers that change as tensors, and return tensors instead of keeping them."
            )
        warnings.warn(message, stacklevel=4)


def _wrap_module(module: Any, compiled: Compiled) -> Any:
    """An instance of a subclass of the module's class, whose calls go to `compiled`.

    It shares the module's `__dict__`, so a change to either of the two is a change to both.
    """
    members = {
        "__call__": staticmethod(compiled),
        "__reduce_ex__": lambda *_: (_compiled, (module, compiled._disabled_passes)),
    }
    if not hasattr(module, "graph"):
        members["graph"] = property(lambda _: compiled.graph)
    subclass = type(type(module).__name__, (type(module),), members)
    wrapper: Any = object.__new__(subclass)
    object.__setattr__(wrapper, "__dict__", vars(module))
    return wrapper


def _compiled(model: Any, disabled_passes: Collection[str]) -> Any:
    """Pickles of compiled modules call this by name, so it must keep its name and its module."""
    compiled = Compiled(model, disabled_passes)
    return _wrap_module(model, compiled) if hasattr(model, "named_modules") else compiled


def compile(
    model: Callable[..., Any] | None = None,
    *,
    disabled_passes: Collection[str] = (),
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "inductor",
    mode: str | None = None,
    disable: bool = False,
) -> Any:
    """A faster form of a module or a function, which may be a whole training step.

    The Python code is traced at the first call, and again when the graph is no longer valid: for
    instance, when Python state that it read has changed. Later changes to the weights are seen.
    Compiling a module gives a module, which shares all its state with the original.

    Without `model`, the result is a decorator. With `disable`, or one of PyTorch's eager backends,
    it is `model` itself. `fullgraph`, `dynamic` and `mode` tune PyTorch's compiler. Tenon's always
    makes one graph, with dynamic sizes wherever the code allows them, and has one mode.

    >>> double = compile(lambda x: x + x)
    >>> double(ones(2)), double(ones(3))
    (tensor([2., 2.]), tensor([2., 2., 2.]))
    """
    for name, value, choices in (("backend", backend, _BACKENDS), ("mode", mode, _MODES)):
        if value not in choices:
            raise ArgumentError(f"compile: {name} is {value!r}. Use one of {choices}.")
    disable = disable or backend != "inductor"
    if model is None:
        return functools.partial(compile, disabled_passes=disabled_passes, disable=disable)
    if not callable(model):
        raise ArgumentError(f"compile: got {describe_type(model)}. Give a module or a function.")
    return model if disable else _compiled(model, validate_pass_names(disabled_passes))
