"""Traces branches and loops into subgraphs, and sizes from data into symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon.core.dtypes import DType, bool_, int64
from tenon.core.errors import AutogradError, TraceError
from tenon.core.layout import Layout, dense
from tenon.core.shapes import Shape
from tenon.core.symbols import ODD_SIZE, data_symbols, hint, most, same
from tenon.core.tensor import Tensor
from tenon.dispatch import tape
from tenon.graph.dataflow import Dataflow
from tenon.graph.ir import COND, LOOP, SIZE, Graph, Node, Value, control_node
from tenon.ops.control import Body, Branch, Tensors
from tenon.ops.creation import full

# What a file's JSON has room for.
_DEEPEST = 30
_ENDLESS = (1 << 63) - 1
# Keeps the example of a size that changes clear of 0, of 1 and of the small sizes around it.
_HEADROOM = 11


class _Impasse(tape.Node):
    """Stands in the autograd graph for a traced branch or loop."""

    __slots__ = ("_layouts", "_op")

    def __init__(self, op: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().__init__(inputs)
        self._op, self._layouts = op, ([x._layout for x in inputs], [x._layout for x in outputs])

    def name(self) -> str:
        return self._op

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> Tensors:
        raise AutogradError(
            f"{self._op}: a graph has no gradient through a branch or a loop. Run the model "
            "without compiling it, or detach() what enters them."
        )


def _subgraph(
    flow: Dataflow, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Value]
) -> tuple[Graph, Sequence[Tensor]]:
    if len(flow.scope.inner_guards) == _DEEPEST:
        raise TraceError(f"branches and loops are nested over {_DEEPEST} deep. Flatten them.")
    given = list(map(flow.placeholder, inputs))
    with flow.nested(inputs) as guards:
        results = function(*given)
        outputs = {str(place): flow.read(x) for place, x in enumerate(results)}
        return Graph(inputs, {}, flow.nodes, outputs, guards=list(guards.values())), results


def _emit(flow: Dataflow, node: Node, sources: Sequence[Tensor]) -> Tensors:
    flow.nodes.append(node)
    results = tuple(map(flow.placeholder, node.outputs))
    if tape.is_recording(sources):
        impasse = _Impasse(node.op.name, sources, results)
        for place, x in enumerate(results):
            if x.is_floating_point():
                x._edge, x._requires_grad = (impasse, place), True
    return results


def _like(flow: Dataflow, stem: str, model: Value, shape: Sequence[Any]) -> Value:
    """A new value with the dtype and the order of `model`. Any further axis is the first."""
    added = len(shape) - len(model.shape)
    order = [*range(added), *(axis + added for axis in model.order)]
    return flow.new_value(stem, dense(model.dtype, shape, order))


def _check_alike(op: str, what: str, some: Sequence[Value], others: Sequence[Value]) -> None:
    if [(v.dtype, len(v.shape)) for v in some] != [(v.dtype, len(v.shape)) for v in others]:
        first, second = (", ".join(v.type for v in values) for values in (some, others))
        raise TraceError(
            f"{op}: {what} ({first}) and ({second}). Make them agree in number, dtype and rank."
        )


def _agree(flow: Dataflow, a: Any, b: Any) -> bool:
    return same(flow.scope.resolved(a), flow.scope.resolved(b))


def _scalar(x: Any, dtype: DType) -> Tensor:
    if not isinstance(x, Tensor):
        return full((), x, dtype=dtype)
    return (x.reshape(()) if x.ndim else x).to(dtype)


def trace_size(flow: Dataflow, x: Tensor, example: int) -> Any:
    size = flow.scope.from_data(example)
    carrier = flow.new_value("size", dense(bool_, (size, 0)))
    flow.nodes.append(control_node(SIZE, [flow.read(_scalar(x, int64))], [carrier]))
    return size


def trace_cond(flow: Dataflow, predicate: Tensor, if_true: Branch, if_false: Branch) -> Tensors:
    choice = flow.read(_scalar(predicate, bool_))
    (first, some), (second, others) = _subgraph(flow, if_true, ()), _subgraph(flow, if_false, ())
    _check_alike("cond", "the branches give", first.results, second.results)
    outputs = []
    for a, b in zip(first.results, second.results, strict=True):
        shape = [
            m if _agree(flow, m, n) else flow.scope.from_data(max(hint(m), hint(n), 2))
            for m, n in zip(a.shape, b.shape, strict=True)
        ]
        outputs.append(_like(flow, "cond", a, shape))
    if not outputs:
        return ()
    return _emit(flow, control_node(COND, [choice], outputs, [first, second]), [*some, *others])


def _always(flow: Dataflow, condition: Tensor | None) -> bool:
    return condition is None or (flow.is_literal(condition) and bool(condition))


def _traced_body(
    flow: Dataflow, body: Body, initial: Sequence[Value]
) -> tuple[Graph, Sequence[Tensor]]:
    """It is traced again, with a symbol for each carried size that turns out to change."""

    def function(iteration: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        go_on, following, scanned = body(iteration, carried)
        _check_alike("loop", "the body takes and gives", initial, list(map(flow.read, following)))
        return [_scalar(True if go_on is None else go_on, bool_), *following, *scanned]

    shapes = [list(value.shape) for value in initial]
    changing: set[tuple[int, int]] = set()
    while True:
        carried = [_like(flow, "carried", *pair) for pair in zip(initial, shapes, strict=True)]
        iteration = flow.new_value("iteration", dense(int64, ()))
        graph, results = _subgraph(flow, function, [iteration, *carried])
        changed = {
            (place, axis): size
            for place, value in enumerate(graph.results[1 : 1 + len(initial)])
            for axis, size in enumerate(value.shape)
            if (place, axis) not in changing and not _agree(flow, size, shapes[place][axis])
        }
        if not changed:
            return graph, results
        changing.update(changed)
        for (place, axis), size in changed.items():
            is_steady = hint(size) == hint(shapes[place][axis]) > 1
            shapes[place][axis] = flow.scope.from_data(hint(size) + _HEADROOM * (not is_steady))


def trace_loop(
    flow: Dataflow, body: Body, carried: Tensors, count: Any, condition: Tensor | None
) -> tuple[Tensors, Tensors]:
    if isinstance(count, Tensor) and flow.is_literal(count):
        count = int(count)
    limit = _scalar(_ENDLESS if count is None else count, int64)
    start = _scalar(True if condition is None else condition, bool_)
    operands = list(map(flow.read, (limit, start, *carried)))
    outer = set(flow.scope.data)
    graph, results = _traced_body(flow, body, operands[2:])

    def outside(shape: Shape) -> list[Any]:
        return [n if data_symbols(n) <= outer else flow.scope.from_data(hint(n)) for n in shape]

    is_size = count is not None and not isinstance(count, Tensor) and hint(count) < 1 << 20
    if is_size and _always(flow, start) and _always(flow, results[0]):
        length = most(count, 0)
    else:
        length = flow.scope.from_data(hint(count) if is_size and hint(count) > 1 else ODD_SIZE)
    rows = graph.results[len(graph.inputs) :]
    outputs = [_like(flow, "final", value, outside(value.shape)) for value in graph.inputs[1:]]
    outputs += [_like(flow, "stacked", row, [length, *outside(row.shape)]) for row in rows]
    if not outputs:
        return (), ()
    made = _emit(flow, control_node(LOOP, operands, outputs, [graph]), [*carried, *results])
    return made[: len(carried)], made[len(carried) :]
