"""`tenon.compile`: a function that traces itself when it must, and otherwise runs its graph."""

from __future__ import annotations

import functools
import threading
import types
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.autograd.modes import no_grad
from tenon.core.arrays import WRITABLE
from tenon.core.conversion import asarray
from tenon.core.dtypes import get_default_dtype
from tenon.core.errors import ArgumentError, TenonError, TraceError
from tenon.core.layout import Layout
from tenon.core.symbols import evaluate
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.writes import check_writable
from tenon.graph import trees
from tenon.graph.interpreter import bind_sizes, run_graph
from tenon.graph.ir import Graph
from tenon.graph.outputs import Slot
from tenon.graph.traces import Argument, Trace, argument_names, trace_call
from tenon.inference.differentiation import Gradient
from tenon.inference.program import Program
from tenon.ops.shape import replay_view
from tenon.passes import validate_pass_names

_MOST_VERSIONS, _MOST_SHAPES = 16, 1024
# After this many traces in a row that Python state made useless, calls start to run eagerly.
_MAX_WASTED_TRACES = 3
_MAX_EAGER_CALLS = 1024


class _Version:
    """One trace of the function, for the calls whose `key` it has and whose sizes it admits."""

    def __init__(
        self, key: Any, trace: Trace, count: int, rewritten: list[int], disabled: Collection[str]
    ) -> None:
        self.key, self.trace = key, trace
        # The arguments whose change autograd must see. The trace returns their new values.
        self._rewritten = rewritten
        self._gradient = trace.backward and Gradient(trace.graph, trace.backward, disabled)
        self._graph = self._gradient.forward if self._gradient else trace.graph
        self.program = None if trace.is_single_use else Program(self._graph, disabled)
        self._signature = trace.graph.replace(inputs=trace.graph.inputs[:count])
        self._sizes: dict[tuple[Layout, ...], dict[str, int] | None] = {}
        self._captured = {x._storage_id for x in trace.captured}

    def bind(self, tensors: list[Tensor]) -> dict[str, int]:
        sizes = bind_sizes(self._signature, tensors)
        return sizes | {
            name: evaluate(size, sizes) for name, size in self.trace.scope.known.items()
        }

    def sizes(self, tensors: list[Tensor]) -> dict[str, int] | None:
        """The value of each symbol, or None if this trace is not right for these shapes."""
        layouts = tuple([x._layout for x in tensors])
        if (known := self._sizes.get(layouts, ...)) is not ...:
            return known
        try:
            sizes = self.bind(tensors)
        except (TenonError, ZeroDivisionError):
            sizes = None
        if len(self._sizes) >= _MOST_SHAPES:
            self._sizes.clear()
        self._sizes[layouts] = sizes = None if sizes is None or 0 in sizes.values() else sizes
        return sizes

    def is_tangled(self, tensors: list[Tensor]) -> bool:
        """Whether a write would reach a tensor that the graph takes for a separate one."""
        written = [p for p in (*self.trace.written, *self._rewritten) if p < len(tensors)]
        if not written and not self.trace.written:
            return False
        return any(x._storage_id in self._captured for x in tensors) or any(
            _runtime.overlaps(tensors[place], x)
            for place in written
            for x in (*tensors[:place], *tensors[place + 1 :], *self.trace.captured)
        )

    def run(self, arguments: Any, tensors: list[Tensor], sizes: dict[str, int]) -> Any:
        given = [x.clone() if place in self._rewritten else x for place, x in enumerate(tensors)]
        result, values, new_contents = self._run(given, sizes)
        for place, value in zip(self._rewritten, values, strict=True):
            tensors[place].copy_(value)
        if new_contents:
            containers = trees.list_mutable_containers(arguments)
            for index, contents in new_contents.items():
                trees.set_contents(containers[index], contents)
        return result

    def _run(self, tensors: list[Tensor], sizes: dict[str, int]) -> Any:
        trace = self.trace
        for action in trace.before:
            action()
        inputs = tensors + [fetch() for fetch in trace.fetches]
        for place in trace.written:
            if place < len(tensors):
                no_grad(check_writable)(tensors[place])
        for owner, _ in trace.grads:
            if isinstance(owner, Tensor):
                owner._grad = None
        results = self.program.run(inputs) if self.program else run_graph(self._graph, inputs)
        outputs = dict(zip(self._graph.outputs, results, strict=True))
        if self._gradient:
            self._gradient.attach(inputs, outputs, tuple(sizes.items()))
        for owner, name in trace.grads:
            if isinstance(owner, Tensor):
                owner._grad = outputs[name] if name else None
            elif name:
                tensors[owner].backward(outputs[name])
        for x, name in trace.kept:
            is_plain = x._access == WRITABLE and not x._layout.overlaps_itself()
            if is_plain and x.shape == outputs[name].shape:
                x.detach().copy_(outputs[name])
            else:
                _runtime.rebind(x, outputs[name])
        for action in trace.after:
            action()
        return trees.unflatten(
            trace.structure, (_leaf(x, tensors, outputs, sizes) for x in trace.leaves)
        )


def _leaf(
    leaf: Any, tensors: list[Tensor], outputs: dict[str, Tensor], sizes: dict[str, int]
) -> Any:
    if not isinstance(leaf, Slot):
        return evaluate(leaf, sizes)
    source = leaf.source
    x = (
        outputs[source]
        if isinstance(source, str)
        else tensors[source]
        if isinstance(source, int)
        else source
    )
    if leaf.nominal_order is not None:
        layout = _with_nominal_order(x._layout, leaf.nominal_order)
        if layout is not x._layout:
            _runtime.rebind(x, _runtime.view(x, layout, 0, None))
    for call in leaf.views:
        attributes = {name: evaluate(value, sizes) for name, value in call.attributes.items()}
        x = replay_view(call, x, attributes)
    return x


_with_nominal_order = functools.lru_cache(maxsize=256)(Layout.with_nominal_order)


def _description(leaf: Any) -> Any:
    """What a trace may depend on in an argument, besides a tensor's sizes."""
    if isinstance(leaf, Tensor):
        return leaf._layout.dtype, leaf._layout.rank, leaf.requires_grad, leaf._edge is None
    if isinstance(leaf, int | float | str | np.generic | None):
        return type(leaf), repr(leaf)
    return _Identity(leaf)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class Compiled:
    """A function with the traces that it has made so far."""

    def __init__(self, function: Callable[..., Any], disabled_passes: Collection[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._disabled = function, disabled_passes
        self._versions: list[_Version] = []
        self._lock = threading.RLock()
        # The calls that no cached trace served.
        self._misses = 0
        self._wasted_traces = 0
        self._eager_calls_left = 0
        # Why the last trace was of no use to a second call, if Python state was the cause.
        self._waste_reason: str | None = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function, self._disabled)

    @property
    def graph(self) -> Graph | None:
        """The graph that was traced last, after the passes."""
        return next((v.program.graph for v in self._versions if v.program), None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current.tracer:
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        structure = trees.flatten((args, kwargs), leaves)
        leaves = [asarray(x) if isinstance(x, np.ndarray) else x for x in leaves]
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        mode = _runtime.is_grad_enabled(), _runtime.current_flags().autocast, get_default_dtype()
        key = structure, mode, list(map(_description, leaves))
        found = self._find(key, tensors)
        if found is not None:
            self._wasted_traces = self._eager_calls_left = 0
            return self._run(*found, (args, kwargs), tensors)
        with self._lock:
            found = self._find(key, tensors)
            if found is None:
                self._count_miss()
                if self._eager_calls_left:
                    self._eager_calls_left -= 1
                else:
                    found = self._trace(key, structure, leaves, len(args))
        if found is None:
            return self._function(*args, **kwargs)
        return self._run_new_trace(*found, (args, kwargs), tensors)

    def _run(
        self, version: _Version, sizes: dict[str, int], arguments: Any, tensors: list[Tensor]
    ) -> Any:
        if version.is_tangled(tensors):
            args, kwargs = arguments
            return self._function(*args, **kwargs)
        return version.run(arguments, tensors, sizes)

    def _run_new_trace(
        self, version: _Version, sizes: dict[str, int], arguments: Any, tensors: list[Tensor]
    ) -> Any:
        """Run a trace for the first time, and check that it missed no effect of a deferred call."""
        trace = version.trace
        if trace.side_effect and version.is_tangled(tensors):
            # The usual remedy, an eager call, would repeat the side effect.
            raise TraceError(
                "compile: the function writes to a tensor that shares memory with another one, "
                f"and {trace.side_effect}. Pass a clone of that tensor, or do not compile."
            )
        state = trace.guards.read_values()
        result = self._run(version, sizes, arguments, tensors)
        if (trace.before or trace.after) and (change := trace.guards.find_changed_value(state)):
            self._versions = [other for other in self._versions if other is not version]
            raise TraceError(
                f"compile: the function steps a scheduler and also reads {change}, which that step "
                "changes. Move either the step or the read outside the compiled function."
            )
        return result

    def _find(self, key: Any, tensors: list[Tensor]) -> tuple[_Version, dict[str, int]] | None:
        for version in self._versions:
            sizes = version.sizes(tensors) if version.key == key else None
            if sizes is not None and not version.trace.guards.find_change():
                return version, sizes
        return None

    def _count_miss(self) -> None:
        self._misses += 1
        if self._misses != _MOST_VERSIONS:
            return
        if self._waste_reason:
            message = (
                f"A compiled function could not reuse a graph in {_MOST_VERSIONS} calls, because "
                f"{self._waste_reason}. Its results are right, but no faster than in eager mode. "
                "Pass numbers that change as tensors, and update Python state outside the function."
            )
        else:
            message = (
                f"A compiled function was traced {_MOST_VERSIONS} times, which is slow. Pass "
                "numbers that change as tensors, and return tensors instead of keeping them."
            )
        warnings.warn(message, stacklevel=3)

    def _find_state_change(self, key: Any, tensors: list[Tensor]) -> str | None:
        """What keeps the newest trace for these arguments from being reused, if there is one."""
        for version in self._versions:
            if version.key == key and version.sizes(tensors) is not None:
                return f"{version.trace.guards.find_change()} changes between calls"
        return None

    def _back_off(self, reason: str | None) -> None:
        """Run ever more calls eagerly while tracing is in vain, since it costs far more."""
        self._waste_reason = reason
        self._wasted_traces = self._wasted_traces + 1 if reason else 0
        if self._wasted_traces > _MAX_WASTED_TRACES:
            calls = 4 ** (self._wasted_traces - _MAX_WASTED_TRACES)
            self._eager_calls_left = min(calls, _MAX_EAGER_CALLS)

    def _trace(
        self, key: Any, structure: trees.Structure, leaves: list[Any], count: int
    ) -> tuple[_Version, dict[str, int]]:
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        rewritten: list[int] = []

        def call(*stand_ins: Tensor) -> Any:
            # A stand-in is a leaf, which could not be changed in place as these arguments can.
            own = [y if x.is_leaf else y.clone() for x, y in zip(tensors, stand_ins, strict=True)]
            edges, given = [x._edge for x in own], iter(own)
            args, kwargs = trees.unflatten(
                structure, (next(given) if isinstance(x, Tensor) else x for x in leaves)
            )
            versions = [x.version for x in own]
            containers = trees.list_mutable_containers((args, kwargs))
            old_contents = list(map(trees.get_contents, containers))
            result = self._function(*args, **kwargs)
            # The function got copies of the containers. Each call repeats their changes.
            new_contents = {
                index: trees.get_contents(container)
                for index, container in enumerate(containers)
                if not trees.has_contents(container, old_contents[index])
            }
            for place, x in enumerate(own):
                is_copy = x is not stand_ins[place]
                if x.version != versions[place] and (is_copy or x._edge is not edges[place]):
                    rewritten.append(place)
            return result, [own[place] for place in rewritten], new_contents

        names = argument_names(self._function, len(tensors) if len(tensors) == count else 0)
        names += [f"input_{place}" for place in range(len(names), len(tensors))]
        # A size of 0 or 1 changes what ops do, so only larger ones are left open.
        arguments = [
            Argument(name, x, [f"{name}_{axis}" if n > 1 else n for axis, n in enumerate(x.shape)])
            for name, x in zip(names, tensors, strict=True)
        ]
        state_change = self._find_state_change(key, tensors)
        others = [x for x in leaves if not isinstance(x, Tensor)]
        trace = trace_call(call, arguments, self._function, for_python=True, other_arguments=others)
        version = _Version(key, trace, len(tensors), rewritten, self._disabled)
        if not trace.is_single_use:
            self._versions = [version, *self._versions][:_MOST_VERSIONS]
        self._back_off(trace.side_effect or state_change)
        return version, version.bind(tensors)


def _compiled_module(module: Any, compiled: Compiled) -> Any:
    """A module of the same kind and with the very same attributes, whose calls are compiled."""
    members = {
        "__call__": staticmethod(compiled),
        "__reduce_ex__": lambda *_: (_compiled, (module, compiled._disabled)),
        "graph": property(lambda _: compiled.graph),
    }
    if hasattr(module, "graph"):
        del members["graph"]
    twin: Any = object.__new__(type(type(module).__name__, (type(module),), members))
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def _compiled(model: Any, disabled_passes: Collection[str]) -> Any:
    compiled = Compiled(model, disabled_passes)
    return _compiled_module(model, compiled) if hasattr(model, "named_modules") else compiled


def compile(model: Callable[..., Any], *, disabled_passes: Collection[str] = ()) -> Any:
    """A faster form of a module or a function, which may be a whole training step.

    Its Python runs only when it is traced: at the first call, and when the graph no longer holds.
    It sees later changes to its weights. A module gives a module, which shares all its state.

    >>> double = compile(lambda x: x + x)
    >>> double(ones(2)), double(ones(3))
    (tensor([2., 2.]), tensor([2., 2., 2.]))
    """
    if not callable(model):
        raise ArgumentError(f"compile: got a {type(model).__name__}. Give a module or a function.")
    return _compiled(model, validate_pass_names(disabled_passes))
