"""Traces branches and loops into subgraphs, and data-dependent sizes into symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon.core.dtypes import DType, bool_, int64
from tenon.core.errors import AutogradError, TraceError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape
from tenon.core.symbols import DATA_SIZE_HINT, data_symbols, hint, statically_equal, sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch import tape
from tenon.graph.ir import COND, LOOP, SIZE, Graph, Node, Value, control_flow_node
from tenon.graph.tracing.dataflow import Dataflow
from tenon.ops.control import Body, Branch, Tensors
from tenon.ops.creation import full

# Deeper nesting would exceed what the runtime's JSON parser accepts.
_MAX_NESTING = 30
# The trip count of a loop that has none.
NO_TRIP_LIMIT = (1 << 63) - 1
# A larger trip count is taken for a mere limit, and not for the length of the stacked outputs.
_MAX_EXPECTED_TRIPS = 1 << 20
# This is added to the hint of a size that changes, to keep it away from 0, 1 and other small sizes.
_HINT_MARGIN = 11


class _NoGradientNode(tape.GradNode):
    """Stands for a traced branch or loop in the autograd graph, and raises in the backward pass."""

    __slots__ = ("_layouts", "_op")

    def __init__(self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().__init__(inputs)
        self._op = op
        self._layouts = [x._layout for x in inputs], [x._layout for x in outputs]

    def name(self) -> str:
        return self._op

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> Tensors:
        raise AutogradError(
            f"{self._op}: a graph has no gradient through a branch or a loop. Run the model "
            "without compiling it, or detach() the tensors that enter the branch or the loop."
        )


def _trace_subgraph(
    flow: Dataflow, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Value]
) -> tuple[Graph, Sequence[Tensor]]:
    """The subgraph of `function`, and the traced tensors that it returned."""
    if len(flow.scope.subgraph_guards) == _MAX_NESTING:
        raise TraceError(f"branches and loops are nested over {_MAX_NESTING} deep. Flatten them.")
    placeholders = list(map(flow.placeholder, inputs))
    with flow.subgraph(inputs) as guards:
        results = function(*placeholders)
        outputs = {str(index): flow.read(x) for index, x in enumerate(results)}
        return Graph(inputs, {}, flow.nodes, outputs, guards=list(guards.values())), results


def _emit(flow: Dataflow, node: Node, sources: Sequence[Tensor]) -> Tensors:
    """Add a control-flow node, whose outputs require a gradient if any of `sources` does."""
    flow.nodes.append(node)
    results = tuple(map(flow.placeholder, node.outputs))
    if tape.needs_grad(sources):
        grad_fn = _NoGradientNode(node.op.name, sources, results)
        for index, x in enumerate(results):
            if x.is_floating_point():
                x._edge = grad_fn, index
                x._requires_grad = True
    return results


def _new_value_like(flow: Dataflow, stem: str, template: Value, shape: Sequence[Any]) -> Value:
    """A value with the dtype and the memory order of `template`. Added dimensions come first."""
    added = len(shape) - len(template.shape)
    order = [*range(added), *(axis + added for axis in template.order)]
    return flow.new_value(stem, dense_layout(template.dtype, shape, order))


def _check_compatible(op: str, subject: str, a: Sequence[Value], b: Sequence[Value]) -> None:
    if [(v.dtype, len(v.shape)) for v in a] != [(v.dtype, len(v.shape)) for v in b]:
        first, second = (", ".join(value.type for value in values) for values in (a, b))
        raise TraceError(
            f"{op}: {subject} ({first}) and ({second}). Make them agree in number, dtype and rank."
        )


def _are_equal(flow: Dataflow, a: Any, b: Any) -> bool:
    return statically_equal(flow.scope.resolve(a), flow.scope.resolve(b))


def _to_scalar(x: Any, dtype: DType) -> Tensor:
    if not isinstance(x, Tensor):
        return full((), x, dtype=dtype)
    return (x.reshape(()) if x.ndim else x).to(dtype)


def trace_size(flow: Dataflow, x: Tensor, size_hint: int) -> Any:
    """A new symbol, whose value at run time is the integer in `x`."""
    size = flow.scope.new_data_symbol(size_hint)
    # The node's output has no elements. Its shape defines the symbol.
    output = flow.new_value("size", dense_layout(bool_, (size, 0)))
    flow.nodes.append(control_flow_node(SIZE, [flow.read(_to_scalar(x, int64))], [output]))
    return size


def trace_cond(flow: Dataflow, predicate: Tensor, if_true: Branch, if_false: Branch) -> Tensors:
    """Trace both branches. A size in which their results differ becomes data-dependent."""
    condition = flow.read(_to_scalar(predicate, bool_))
    true_graph, true_results = _trace_subgraph(flow, if_true, ())
    false_graph, false_results = _trace_subgraph(flow, if_false, ())
    _check_compatible("cond", "the branches return", true_graph.results, false_graph.results)

    def merge_sizes(a: Any, b: Any) -> Any:
        return a if _are_equal(flow, a, b) else flow.scope.new_data_symbol(max(hint(a), hint(b), 2))

    outputs = [
        _new_value_like(flow, "cond", a, list(map(merge_sizes, a.shape, b.shape)))
        for a, b in zip(true_graph.results, false_graph.results, strict=True)
    ]
    if not outputs:
        return ()
    node = control_flow_node(COND, [condition], outputs, [true_graph, false_graph])
    return _emit(flow, node, [*true_results, *false_results])


def _is_always_true(flow: Dataflow, condition: Tensor | None) -> bool:
    return condition is None or (flow.is_literal(condition) and bool(condition))


def _trace_body(
    flow: Dataflow, body: Body, initial: Sequence[Value]
) -> tuple[Graph, Sequence[Tensor]]:
    """Trace a loop's body, repeating that with a symbol for each carried size that changes."""

    def flat_body(iteration: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        keep_going, next_carried, scanned = body(iteration, carried)
        next_values = list(map(flow.read, next_carried))
        _check_compatible("loop", "the body takes and returns", initial, next_values)
        keep_going = _to_scalar(True if keep_going is None else keep_going, bool_)
        return [keep_going, *next_carried, *scanned]

    shapes = [list(value.shape) for value in initial]
    # The index of the carried value and the dimension, for each size that is known to change.
    dynamic: set[tuple[int, int]] = set()
    while True:
        carried = [
            _new_value_like(flow, "carried", value, shape)
            for value, shape in zip(initial, shapes, strict=True)
        ]
        iteration = flow.new_value("iteration", dense_layout(int64, ()))
        graph, results = _trace_subgraph(flow, flat_body, [iteration, *carried])
        changed = {
            (index, axis): size
            for index, value in enumerate(graph.results[1 : 1 + len(initial)])
            for axis, size in enumerate(value.shape)
            if (index, axis) not in dynamic and not _are_equal(flow, size, shapes[index][axis])
        }
        if not changed:
            return graph, results
        dynamic.update(changed)
        for (index, axis), size in changed.items():
            keeps_its_hint = hint(size) == hint(shapes[index][axis]) > 1
            new_hint = hint(size) if keeps_its_hint else hint(size) + _HINT_MARGIN
            shapes[index][axis] = flow.scope.new_data_symbol(new_hint)


def trace_loop(
    flow: Dataflow, body: Body, carried: Tensors, count: Any, condition: Tensor | None
) -> tuple[Tensors, Tensors]:
    """Trace `tenon.ops.control.loop`. Returns the final carried values and the stacked ones."""
    if isinstance(count, Tensor) and flow.is_literal(count):
        count = int(count)
    trip_limit = _to_scalar(NO_TRIP_LIMIT if count is None else count, int64)
    initial_condition = _to_scalar(True if condition is None else condition, bool_)
    operands = list(map(flow.read, (trip_limit, initial_condition, *carried)))
    outer_symbols = set(flow.scope.data_symbol_names)
    graph, results = _trace_body(flow, body, operands[2:])

    def to_outer_shape(shape: Shape) -> list[Any]:
        """Replace each size that only the body knows by a new symbol."""
        return [
            size if data_symbols(size) <= outer_symbols else flow.scope.new_data_symbol(hint(size))
            for size in shape
        ]

    count_is_size = not isinstance(count, Tensor | None) and hint(count) < _MAX_EXPECTED_TRIPS
    if count_is_size and all(_is_always_true(flow, x) for x in (initial_condition, results[0])):
        trip_count = sym_max(count, 0)
    else:
        trip_hint = hint(count) if count_is_size and hint(count) > 1 else DATA_SIZE_HINT
        trip_count = flow.scope.new_data_symbol(trip_hint)
    outputs = [
        _new_value_like(flow, "final", value, to_outer_shape(value.shape))
        for value in graph.inputs[1:]
    ]
    outputs += [
        _new_value_like(flow, "stacked", scanned, [trip_count, *to_outer_shape(scanned.shape)])
        for scanned in graph.results[len(graph.inputs) :]
    ]
    if not outputs:
        return (), ()
    tensors = _emit(flow, control_flow_node(LOOP, operands, outputs, [graph]), [*carried, *results])
    return tensors[: len(carried)], tensors[len(carried) :]
