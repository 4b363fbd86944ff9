"""One trace of a compiled function: how it is made, when it is valid, and how it is replayed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from tenon import _runtime
from tenon.autograd.grad_mode import no_grad
from tenon.core.arrays import WRITABLE
from tenon.core.errors import TenonError, TraceError
from tenon.core.layout import Layout
from tenon.core.symbols import evaluate
from tenon.core.tensor import Tensor
from tenon.dispatch.mutation import check_writable
from tenon.graph.interpreter import bind_sizes, run_graph
from tenon.graph.tracing import container_mutations, pytree
from tenon.graph.tracing.call import Argument, argument_names, trace_call
from tenon.graph.tracing.outputs import ResultSlot
from tenon.inference.compiled_backward import CompiledBackward
from tenon.inference.program import Program
from tenon.ops.shape import replay_view

# The number of input layouts for which the symbols' values are remembered.
_MAX_CACHED_LAYOUTS = 1024

_with_nominal_order = functools.lru_cache(maxsize=256)(Layout.with_nominal_order)


class CallArguments(NamedTuple):
    """The arguments of one call of a compiled function, as given and flattened."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    structure: pytree.Structure
    leaves: list[Any]
    tensors: list[Tensor]


class TracedCall:
    """A trace of a function. A call can reuse it if the `key` matches and the guards hold."""

    def __init__(
        self,
        function: Callable[..., Any],
        call: CallArguments,
        key: Any,
        disabled_passes: Collection[str],
    ) -> None:
        self.key = key
        # The arguments that the function modifies in place while autograd tracks them. The graph
        # modifies clones, and an eager `copy_` writes those back so that autograd records it.
        self._copy_back_indices: list[int] = []
        # Whether the traced result is a triple: the function's own result, the new values of those
        # arguments, and the changes to the containers among the arguments.
        self._changes_arguments = False
        arguments = _make_dynamic_arguments(function, call)
        self.trace = trace = trace_call(
            lambda *placeholders: self._call_on_placeholders(function, call, placeholders),
            arguments,
            function,
            for_python=True,
            other_arguments=[leaf for leaf in call.leaves if not isinstance(leaf, Tensor)],
        )
        self._backward = trace.backward and CompiledBackward(
            trace.graph, trace.backward, disabled_passes
        )
        self._graph = self._backward.forward if self._backward else trace.graph
        # A trace that runs only once is not worth optimising.
        self.program = Program(self._graph, disabled_passes) if trace.is_reusable else None
        # The graph with only the arguments as inputs. Their shapes determine the symbols.
        self._argument_graph = trace.graph.replace(inputs=trace.graph.inputs[: len(call.tensors)])
        self._sizes_by_layouts: dict[tuple[Layout, ...], dict[str, int] | None] = {}
        self._captured_storages = {x._storage_id for x in trace.captured}
        self._has_run = False
        # Every dimension is dynamic in a trace, but in most programs only the batch size changes.
        self._traced_sizes = _sizes_after_batch(arguments)

    def _call_on_placeholders(
        self, function: Callable[..., Any], call: CallArguments, placeholders: tuple[Tensor, ...]
    ) -> Any:
        # A placeholder is an autograd leaf, on which in-place ops are forbidden. They are allowed
        # on a non-leaf argument, so for such an argument the function gets a clone.
        tensors = [
            placeholder if x.is_leaf else placeholder.clone()
            for x, placeholder in zip(call.tensors, placeholders, strict=True)
        ]
        remaining = iter(tensors)
        leaves = (next(remaining) if isinstance(leaf, Tensor) else leaf for leaf in call.leaves)
        args, kwargs = pytree.unflatten(call.structure, leaves)
        old_edges = [x._edge for x in tensors]
        old_versions = [x.version for x in tensors]
        containers = container_mutations.list_mutable_containers((args, kwargs))
        old_contents = list(map(container_mutations.copy_contents, containers))

        result = function(*args, **kwargs)

        for index, x in enumerate(tensors):
            is_tracked_by_autograd = x is not placeholders[index] or x._edge is not old_edges[index]
            if x.version != old_versions[index] and is_tracked_by_autograd:
                self._copy_back_indices.append(index)
        container_changes = {
            index: changes
            for index, container in enumerate(containers)
            if (changes := container_mutations.find_changes(container, old_contents[index]))
            is not None
        }
        self._changes_arguments = bool(self._copy_back_indices or container_changes)
        if not self._changes_arguments:
            return result
        return result, [tensors[index] for index in self._copy_back_indices], container_changes

    def bind_sizes(self, tensors: list[Tensor]) -> dict[str, int]:
        """The value of each symbol for these arguments. Raises if a guard on sizes fails."""
        sizes = bind_sizes(self._argument_graph, tensors)
        replacements = self.trace.scope.replacements
        return sizes | {name: evaluate(size, sizes) for name, size in replacements.items()}

    def match_sizes(self, tensors: list[Tensor]) -> dict[str, int] | None:
        """The value of each symbol, or None if this trace is not valid for these shapes."""
        layouts = tuple([x._layout for x in tensors])
        # None is a cached result too, so `...` marks a cache miss.
        if (cached := self._sizes_by_layouts.get(layouts, ...)) is not ...:
            return cached
        try:
            sizes = self.bind_sizes(tensors)
        except (TenonError, ZeroDivisionError):
            sizes = None
        # The trace assumed that every dynamic dimension is at least 1.
        if sizes is not None and 0 in sizes.values():
            sizes = None
        if len(self._sizes_by_layouts) >= _MAX_CACHED_LAYOUTS:
            self._sizes_by_layouts.clear()
        self._sizes_by_layouts[layouts] = sizes
        return sizes

    def has_aliased_writes(self, tensors: list[Tensor]) -> bool:
        """Whether arguments alias each other or a captured tensor, so that writes are unsafe."""
        if not self.trace.written and not self._copy_back_indices:
            return False
        if any(x._storage_id in self._captured_storages for x in tensors):
            return True
        return any(
            _runtime.overlaps(tensors[index], other)
            for index in (*self.trace.written, *self._copy_back_indices)
            if index < len(tensors)
            for other in (*tensors[:index], *tensors[index + 1 :], *self.trace.captured)
        )

    def run(self, call: CallArguments, sizes: dict[str, int]) -> Any:
        """Replay the trace on these arguments, with its side effects, and return its result."""
        if not self._changes_arguments:
            return self._run_graph(call.tensors, sizes)
        tensors = [
            x.clone() if i in self._copy_back_indices else x for i, x in enumerate(call.tensors)
        ]
        result, new_values, container_changes = self._run_graph(tensors, sizes)
        for index, value in zip(self._copy_back_indices, new_values, strict=True):
            call.tensors[index].copy_(value)
        if container_changes:
            containers = container_mutations.list_mutable_containers((call.args, call.kwargs))
            for index, changes in container_changes.items():
                container_mutations.apply_changes(containers[index], changes)
        return result

    def _run_graph(self, tensors: list[Tensor], sizes: dict[str, int]) -> Any:
        trace = self.trace
        if trace.before:
            self._run_deferred(trace.before)
        inputs = tensors + [fetch() for fetch in trace.fetches]
        for index in trace.written:
            if index < len(tensors):
                no_grad(check_writable)(tensors[index])
        # Dropping the old gradients first frees their memory for the new ones.
        for owner, _ in trace.grads:
            if isinstance(owner, Tensor):
                owner._grad = None

        if self.program:
            has_traced_sizes = self._traced_sizes.items() <= sizes.items()
            results = self.program.run(inputs, has_new_sizes=not has_traced_sizes)
        else:
            results = run_graph(self._graph, inputs)
        outputs = dict(zip(self._graph.outputs, results, strict=True))

        if self._backward:
            self._backward.attach(inputs, outputs, tuple(sizes.items()))
        for owner, name in trace.grads:
            if isinstance(owner, Tensor):
                owner._grad = outputs[name] if name else None
            elif name:
                tensors[owner].backward(outputs[name])
        for x, name in trace.leaked:
            _fill_leaked_tensor(x, outputs[name])
        if trace.after:
            self._run_deferred(trace.after)
        self._has_run = True
        leaves = (_rebuild_leaf(leaf, tensors, outputs, sizes) for leaf in trace.leaves)
        return pytree.unflatten(trace.structure, leaves)

    def _run_deferred(self, actions: list[Callable[[], None]]) -> None:
        """Make the Python calls that tracing deferred, such as a scheduler step.

        The first run also checks that these calls change no value that the function read.
        """
        guards = self.trace.guards
        old_values = None if self._has_run else guards.read_values()
        for action in actions:
            action()
        if old_values is not None and (change := guards.find_changed_value(old_values)):
            raise TraceError(
                f"compile: the function steps a scheduler and also reads {change}, which that step "
                "changes. Move either the step or the read outside the compiled function."
            )


def _sizes_after_batch(arguments: list[Argument]) -> dict[str, int]:
    """The traced size of each dynamic dimension that is not a first one, by its symbol."""
    return {
        symbol: size
        for argument in arguments
        for symbol, size in zip(argument.sizes[1:], argument.tensor.shape[1:], strict=True)
        if isinstance(symbol, str)
    }


def _make_dynamic_arguments(function: Callable[..., Any], call: CallArguments) -> list[Argument]:
    """Name the tensor arguments, and make their dimensions dynamic."""
    count = len(call.tensors)
    names = argument_names(function, count) if count == len(call.args) else []
    names += [f"input_{index}" for index in range(len(names), count)]
    arguments = []
    for name, x in zip(names, call.tensors, strict=True):
        # A size of 0 or 1 changes how ops broadcast and lay out results, so it stays static.
        sizes = [f"{name}_{axis}" if size > 1 else size for axis, size in enumerate(x.shape)]
        arguments.append(Argument(name, x, sizes))
    return arguments


def _fill_leaked_tensor(x: Tensor, values: Tensor) -> None:
    """Give real data to a traced tensor that the function left in a Python object."""
    is_writable = x._access == WRITABLE and not x._layout.overlaps_itself()
    if is_writable and x.shape == values.shape:
        x.detach().copy_(values)
    else:
        _runtime.rebind(x, values)


def _rebuild_leaf(
    leaf: Any, arguments: list[Tensor], outputs: dict[str, Tensor], sizes: dict[str, int]
) -> Any:
    """One leaf of the function's result, after a run."""
    if not isinstance(leaf, ResultSlot):
        return evaluate(leaf, sizes)
    if isinstance(leaf.source, str):
        x = outputs[leaf.source]
    elif isinstance(leaf.source, int):
        x = arguments[leaf.source]
    else:
        x = leaf.source
    if leaf.nominal_order is not None:
        layout = _with_nominal_order(x._layout, leaf.nominal_order)
        if layout is not x._layout:
            _runtime.rebind(x, _runtime.view(x, layout, 0, None))
    for call in leaf.views:
        attributes = {name: evaluate(value, sizes) for name, value in call.attributes.items()}
        x = replay_view(call, x, attributes)
    return x
