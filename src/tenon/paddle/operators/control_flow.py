"""Branches, loops, and the arrays of tensors that loops fill.

A variable that has no value yet is None. An array is a list of tensors, except that a traced branch
or loop holds only tensors, so from there on an array is its items, stacked.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenon import ops
from tenon.core.dtypes import DType, int64
from tenon.core.errors import ShapeError, TraceError
from tenon.core.shapes import normalize_axis
from tenon.core.symbols import data_symbols, statically_equal
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.importers.control_flow import run_branch, run_loop, select_row
from tenon.importers.example_run import is_example_run, size_from_tensor
from tenon.importers.interpreter import BoundSubgraph
from tenon.importers.shape_tensors import make_shape_tensor
from tenon.importers.values import EdgeValue, is_readable, to_tensor
from tenon.ops.gather_scatter import _put
from tenon.paddle.op_table import operator, to_tensor_list

# An example run looks only for sizes, and on dummy data a decoder never stops by itself. So the run
# leaves a loop after this many iterations in which no size changed.
_MAX_EXAMPLE_ITERATIONS = 19


def _to_traced(value: EdgeValue) -> Tensor:
    if value is None or isinstance(value, list):
        return ops.stack(to_tensor_list(value)) if value else ops.zeros(0)
    return to_tensor(value)


def _placeholder(dtype: DType, shape: Sequence[Any]) -> Tensor:
    """Zeros, with 1 for each size that may be known only inside another block."""
    return ops.zeros([1 if data_symbols(size) else size for size in shape], dtype=dtype)


def run_if(
    condition: EdgeValue, *, if_true: BoundSubgraph, if_false: BoundSubgraph
) -> tuple[EdgeValue, ...]:
    if not current.tracer or (isinstance(condition, Tensor) and is_readable(condition)):
        return tuple(if_true() if condition else if_false())
    true_results: list[Tensor] = []

    def run_true() -> list[Tensor]:
        true_results[:] = map(_to_traced, if_true())
        return true_results

    def run_false() -> list[EdgeValue]:
        results = if_false()
        # A `conditional_block` has no second branch, so its results have no value without it.
        for index, other in enumerate(true_results):
            if results[index] is None:
                results[index] = _placeholder(other.dtype, other.shape)
        return [x if x is None else _to_traced(x) for x in results]

    return run_branch(condition, run_true, run_false)


@operator("= select_input: X Mask")
def select_input(choices: EdgeValue, mask: EdgeValue) -> EdgeValue:
    """Choose between the results of two `conditional_block` ops."""
    if_false, if_true = choices
    if if_false is None or if_true is None:
        return if_true if if_false is None else if_false
    if is_readable(mask):
        return run_branch(mask, lambda: [if_true], lambda: [if_false])[0]
    return run_branch(mask, lambda: [_to_traced(if_true)], lambda: [_to_traced(if_false)])[0]


@operator("select_input =")
def select_input_in_pir(mask: EdgeValue, if_false: EdgeValue, if_true: EdgeValue) -> EdgeValue:
    return select_input([if_false, if_true], mask)


class _StateTypeError(Exception):
    """A loop's body changes the dtype or the rank of a variable. The argument is the new state."""


def _retype(initial: Tensor, result: Tensor, is_read: bool) -> Tensor:
    """An initial value with the dtype and the rank of what a loop's body assigns to the variable.

    Paddle gives a dummy value to a variable that the loop is the first to assign.
    """
    if (initial.dtype, initial.ndim) == (result.dtype, result.ndim):
        return initial
    if statically_equal(initial.shape, (0,)) and result.ndim:
        return _placeholder(result.dtype, (0, *result.shape[1:]))
    if not is_read:
        return _placeholder(result.dtype, result.shape)
    if initial.dtype is result.dtype and statically_equal(
        (initial.numel(), result.numel()), (1, 1)
    ):
        return initial.reshape(result.shape)
    raise TraceError(
        f"a loop changes a variable from {initial._layout} to {result._layout}, but a graph needs "
        "one dtype and rank. Run the model without converting it."
    )


def _run_while_eagerly(state: tuple[EdgeValue, ...], body: BoundSubgraph) -> tuple[EdgeValue, ...]:
    def sizes() -> list[Any]:
        return [len(x) if isinstance(x, list) else getattr(x, "shape", None) for x in state]

    unchanged_count = 0
    while state[0] and unchanged_count < _MAX_EXAMPLE_ITERATIONS:
        before = sizes()
        state = tuple(body(*state))
        unchanged_count += is_example_run() and sizes() == before
    return state


def run_while(*state: EdgeValue, body: BoundSubgraph) -> tuple[EdgeValue, ...]:
    """The first variable of the state is the loop's condition."""
    if not current.tracer:
        return _run_while_eagerly(state, body)

    def step(
        iteration: Tensor, carried: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor], list[Any]]:
        results = list(map(_to_traced, body(*carried)))
        if [(x.dtype, x.ndim) for x in carried] != [(x.dtype, x.ndim) for x in results]:
            raise _StateTypeError(results)
        return results[0], results, []

    graph = body.graph
    used = {*graph.outputs, *(name for bound in graph.schedule for name in bound.dependencies)}
    initial = list(map(_to_traced, state))
    # Changing one variable's type can change that of another.
    for _ in range(len(state) + 1):
        try:
            return tuple(run_loop(step, initial, None, initial[0]))
        except _StateTypeError as error:
            is_read = [name in used for name in graph.inputs]
            initial = list(map(_retype, initial, error.args[0], is_read))
    raise TraceError(
        "a loop keeps changing the ranks of its variables. Run the model without converting it."
    )


@operator("create_array")
def create_array(*, dtype: DType | None = None) -> list[Tensor]:
    return []


@operator("array_write = write_to_array: Array X I")
def array_write(array: EdgeValue, x: Tensor, index: Tensor) -> EdgeValue:
    """Replace the item at `index`, or add an item if that is the array's length."""
    if not isinstance(array, Tensor) and is_readable(index):
        items, position = list(array or ()), int(index)
        if not 0 <= position <= len(items):
            raise ShapeError(
                f"expected an index from 0 to the array's length, {len(items)}, got {position}. "
                "Export a model that fills its arrays in order."
            )
        items[position : position + 1] = [x]
        return items
    stacked, item = _to_traced(array), x.unsqueeze(0)
    if statically_equal(stacked.shape[0], 0):
        return item
    index = index.reshape(1).long()
    length = size_from_tensor((index + 1).clamp(min=stacked.shape[0]))
    return _put(ops.cat([stacked, item]), index, item, 0).narrow(0, 0, length)


@operator("array_read = read_from_array: X I")
def array_read(array: EdgeValue, index: Tensor) -> EdgeValue:
    if isinstance(array, list) and is_readable(index):
        return array[int(index)]
    return select_row(_to_traced(array), index)


@operator("array_length = lod_array_length")
def array_length(array: EdgeValue) -> EdgeValue:
    length = array.shape[0] if isinstance(array, Tensor) else len(array or ())
    return make_shape_tensor([length], (1,), int64)


@operator("array_to_tensor = tensor_array_to_tensor")
def array_to_tensor(array: EdgeValue, *, axis: int = 0, use_stack: bool = False) -> Tensor:
    if isinstance(array, list):
        return (ops.stack if use_stack else ops.cat)(to_tensor_list(array), axis)
    stacked = to_tensor(array)
    if use_stack:
        return stacked.movedim(0, axis)
    axis = normalize_axis(axis, stacked.ndim - 1)
    return stacked.movedim(0, axis).flatten(axis, axis + 1)
