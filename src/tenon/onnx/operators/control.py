"""Branches and loops, and the sequences and optionals that they pass around."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tenon import ops
from tenon.core.errors import IndexingError, ShapeError, TraceError
from tenon.core.shapes import wrap_axis
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.onnx import values
from tenon.onnx.formulas import needs_runtime
from tenon.onnx.interpreter import Subgraph
from tenon.onnx.table import operator
from tenon.onnx.values import Int, Value
from tenon.ops import control
from tenon.ops.gathering import _take

# A trace repeats the body of a loop that is no longer than this.
_UNROLLED = 16

# From the iteration and the state, to whether to go on, the new state, and what is to be stacked.
Body = Callable[[Tensor, Sequence[Value]], tuple[Value, Sequence[Value], Sequence[Value]]]


def _tensors(results: Sequence[Value]) -> list[Tensor]:
    if any(x is None or isinstance(x, list) for x in results):
        raise TraceError(
            "a sequence or an optional passes through it, and its course depends on the inputs. "
            "A graph holds only tensors: run the ONNX file itself."
        )
    return [values.tensor(x) for x in results]


def _is_decided(condition: Value) -> bool:
    is_open = isinstance(condition, values.Formula)
    return condition is None or (values.is_known(condition) and not is_open)


def _unrolled(body: Body, state: Sequence[Value], count: Any, go_on: Value) -> list[Value] | None:
    """The loop in Python. None if it makes no turn, or if a trace cannot tell where it ends."""
    rows: list[Sequence[Value]] = []
    while count is None or len(rows) < count:
        if not _is_decided(go_on):
            return None
        if go_on is not None and not go_on:
            break
        go_on, state, row = body(ops.full((), len(rows)), state)
        rows.append(row)
    stacks = [ops.stack(_tensors(column)) for column in zip(*rows, strict=True)]
    return [*state, *stacks] if rows else None


def repeated(body: Body, state: Sequence[Value], count: Any, go_on: Value = None) -> list[Value]:
    """The last state, and then the stacks. `count` is a size, a tensor or None."""
    has_lists = any(x is None or isinstance(x, list) for x in state)
    is_short = isinstance(count, int) and (count <= _UNROLLED or has_lists)
    if not current.tracer or is_short:
        if (results := _unrolled(body, state, count, go_on)) is not None:
            return results
        if has_lists and not current.tracer:
            return list(state)

    def step(turn: Tensor, carried: Sequence[Tensor]) -> tuple[Any, list[Tensor], list[Tensor]]:
        go_on, following, row = body(turn, carried)
        return _flag(go_on), _tensors(following), _tensors(row)

    finals, stacks = control.loop(step, _tensors(state), count, _flag(go_on))
    return [*finals, *stacks]


def _flag(condition: Value) -> Any:
    return None if condition is None else values.tensor(condition).reshape(())


def row_of(x: Tensor, turn: Tensor) -> Tensor:
    if values.is_known(turn):
        return x.select(0, int(turn))
    return _take(x, turn.reshape(1), 0).reshape(x.shape[1:])


@operator("If", results=None)
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    def trace_both() -> tuple[Value, ...]:
        return control.cond(
            _flag(condition), lambda: _tensors(then_branch()), lambda: _tensors(else_branch())
        )

    if not values.is_known(condition):
        return trace_both()
    answer = values.only(values.items(condition))
    if isinstance(answer, values.Question) and needs_runtime(answer):
        # Branches on sizes may differ in rank, which a graph cannot hold. A guard then picks one.
        with contextlib.suppress(TraceError, ShapeError):
            return trace_both()
    return tuple(then_branch() if answer else else_branch())


@operator("Loop", results=None)
def loop(
    count: Value = None, go_on: Value = None, *state: Value, body: Subgraph
) -> tuple[Any, ...]:
    def step(turn: Tensor, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        again, *results = body(turn, ops.full((), True), *carried)
        return again, results[: len(state)], results[len(state) :]

    if count is not None:
        count = values.only(values.items(count)) if values.is_known(count) else count.reshape(())
    return tuple(repeated(step, state, count, ops.full((), True) if go_on is None else go_on))


@operator("Scan", since=9, results=None)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    split = len(inputs) - num_scan_inputs
    scanned = list(inputs[split:])
    for place, axis in enumerate(scan_input_axes):
        scanned[place] = scanned[place].movedim(axis, 0)
    for place, is_reversed in enumerate(scan_input_directions):
        scanned[place] = scanned[place].flip(0) if is_reversed else scanned[place]

    def step(turn: Tensor, state: Sequence[Value]) -> tuple[None, list[Value], list[Value]]:
        results = body(*state, *(row_of(x, turn) for x in scanned))
        return None, results[:split], results[split:]

    results = _tensors(repeated(step, inputs[:split], scanned[0].shape[0]))
    for place, is_reversed in enumerate(scan_output_directions, split):
        results[place] = results[place].flip(0) if is_reversed else results[place]
    for place, axis in enumerate(scan_output_axes, split):
        results[place] = results[place].movedim(0, axis)
    return tuple(results)


@operator("Scan", results=None)
def scan_batches(
    lengths: None = None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    def step(turn: Tensor, state: Sequence[Value]) -> tuple[None, list[Value], Sequence[Value]]:
        sample = (row_of(x, turn) for x in inputs)
        options = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return None, [], scan(*sample, body=body, **options)  # type: ignore[arg-type]

    return tuple(repeated(step, [], inputs[0].shape[0]))


def _place(position: int, count: int, spare: int = 0) -> int:
    if not -count <= position < count + spare:
        raise IndexingError(f"a sequence of {count} has no place {position}. Use one within it.")
    return position + count if position < 0 else position


@operator("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@operator("SequenceLength")
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return ops.full((), len(sequence))


@operator("SequenceAt")
def sequence_at(sequence: list[Tensor], position: Int) -> Tensor:
    return sequence[_place(position, len(sequence))]


@operator("SequenceInsert")
def sequence_insert(sequence: list[Tensor], x: Tensor, position: Int | None = None) -> list[Tensor]:
    place = len(sequence) if position is None else _place(position, len(sequence), spare=1)
    return [*sequence[:place], x, *sequence[place:]]


@operator("SequenceErase")
def sequence_erase(sequence: list[Tensor], position: Int = -1) -> list[Tensor]:
    place = _place(position, len(sequence))
    return sequence[:place] + sequence[place + 1 :]


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (ops.stack if new_axis else ops.cat)(sequence, axis)


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Value = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    sizes = values.sizes(split)
    return list(x.split(sizes if split.shape else sizes[0], wrap_axis(axis, x.ndim)))


@operator("SequenceMap", results=None)
def sequence_map(*inputs: Value, body: Subgraph) -> tuple[list[Tensor], ...]:
    rows = [
        _tensors(body(*(x[place] if isinstance(x, list) else x for x in inputs)))
        for place in range(len(inputs[0]))
    ]
    return tuple([row[place] for row in rows] for place in range(len(body.block.outputs)))


@operator("Optional", "OptionalGetElement")
def optional(x: Value = None, *, type: Any = None) -> Value:
    return x


@operator("OptionalHasElement")
def optional_has_element(x: Value = None) -> Tensor:
    return ops.full((), x is not None)
