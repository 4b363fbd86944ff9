"""The branches and loops of an imported model: in Python if possible, else as nodes of a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tenon import ops
from tenon.core.errors import ShapeError, TraceError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.importers.shape_tensors import ShapeTensor, SymBool
from tenon.importers.values import EdgeValue, is_readable, single, to_list, to_tensor
from tenon.ops import control
from tenon.ops.gather_scatter import _take

# A trace unrolls a loop of up to this many iterations.
_MAX_UNROLLED = 16

Branch = Callable[[], Sequence[EdgeValue]]
# Maps the iteration and the state to whether to continue, the next state, and the rows to stack.
LoopBody = Callable[
    [Tensor, Sequence[EdgeValue]], tuple[EdgeValue, Sequence[EdgeValue], Sequence[EdgeValue]]
]


def _has_non_tensors(values: Sequence[EdgeValue]) -> bool:
    return any(x is None or isinstance(x, list) for x in values)


def to_tensors(values: Sequence[EdgeValue]) -> list[Tensor]:
    if _has_non_tensors(values):
        raise TraceError(
            "a sequence or an optional passes through a branch or a loop that depends on the "
            "inputs, but a graph holds only tensors. Run the model without converting it."
        )
    return [to_tensor(x) for x in values]


def _to_predicate(condition: EdgeValue) -> Any:
    return None if condition is None else to_tensor(condition).reshape(())


def run_branch(condition: EdgeValue, if_true: Branch, if_false: Branch) -> tuple[EdgeValue, ...]:
    """The outputs of one of two branches.

    A trace keeps both if the condition depends on data, or tests for an empty tensor. For any other
    condition on the dynamic dimensions it keeps one branch, and adds a guard.
    """

    def trace_both() -> tuple[Tensor, ...]:
        predicate = _to_predicate(condition)
        return control.cond(
            predicate, lambda: to_tensors(if_true()), lambda: to_tensors(if_false())
        )

    if not is_readable(condition):
        return trace_both()
    predicate = single(to_list(condition))
    if isinstance(predicate, SymBool) and predicate.needs_runtime():
        # Branches on sizes may differ in rank, which a graph cannot hold. A guard then picks one.
        with contextlib.suppress(TraceError, ShapeError):
            return trace_both()
    return tuple(if_true() if predicate else if_false())


def _unroll(
    body: LoopBody, state: Sequence[EdgeValue], count: Any, condition: EdgeValue
) -> list[EdgeValue] | None:
    """Run a loop in Python. None if it has no iteration, or if a trace cannot tell when it ends."""
    rows: list[Sequence[EdgeValue]] = []
    while count is None or len(rows) < count:
        if isinstance(condition, ShapeTensor) or not is_readable(condition):
            return None
        if condition is not None and not condition:
            break
        condition, state, row = body(ops.full((), len(rows)), state)
        rows.append(row)
    stacks = [ops.stack(to_tensors(column)) for column in zip(*rows, strict=True)]
    return [*state, *stacks] if rows else None


def run_loop(
    body: LoopBody, state: Sequence[EdgeValue], count: Any, condition: EdgeValue = None
) -> list[EdgeValue]:
    """The final state, and then the stacked rows. `count` is a size, a tensor or None."""
    has_non_tensors = _has_non_tensors(state)
    should_unroll = isinstance(count, int) and (count <= _MAX_UNROLLED or has_non_tensors)
    if not current.tracer or should_unroll:
        outputs = _unroll(body, state, count, condition)
        if outputs is not None:
            return outputs
        if has_non_tensors and not current.tracer:
            return list(state)

    def step(
        iteration: Tensor, carried: Sequence[Tensor]
    ) -> tuple[Any, list[Tensor], list[Tensor]]:
        keep_going, next_state, row = body(iteration, carried)
        return _to_predicate(keep_going), to_tensors(next_state), to_tensors(row)

    final_state, stacks = control.loop(step, to_tensors(state), count, _to_predicate(condition))
    return [*final_state, *stacks]


def select_row(x: Tensor, iteration: Tensor) -> Tensor:
    """`x[iteration]`, where the iteration may be a traced tensor."""
    if is_readable(iteration):
        return x.select(0, int(iteration))
    return _take(x, iteration.reshape(1), 0).reshape(x.shape[1:])
