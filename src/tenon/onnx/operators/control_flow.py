"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.control_flow import run_branch, run_loop, select_row, to_tensors
from tenon.importers.interpreter import BoundSubgraph
from tenon.importers.values import EdgeValue, is_readable, single, to_list
from tenon.onnx.op_table import operator


@operator("If", max_outputs=None)
def if_(
    condition: EdgeValue, *, then_branch: BoundSubgraph, else_branch: BoundSubgraph
) -> tuple[EdgeValue, ...]:
    return run_branch(condition, then_branch, else_branch)


@operator("Loop", max_outputs=None)
def loop(
    count: EdgeValue = None, condition: EdgeValue = None, *state: EdgeValue, body: BoundSubgraph
) -> tuple[EdgeValue, ...]:
    def step(iteration: Tensor, carried: Sequence[EdgeValue]) -> tuple[Any, list[Any], list[Any]]:
        keep_going, *outputs = body(iteration, ops.full((), True), *carried)
        return keep_going, outputs[: len(state)], outputs[len(state) :]

    if count is not None:
        count = single(to_list(count)) if is_readable(count) else count.reshape(())
    if condition is None:
        condition = ops.full((), True)
    return tuple(run_loop(step, state, count, condition))


@operator("Scan", since=9, max_outputs=None)
def scan(
    *inputs: Tensor,
    body: BoundSubgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    state_count = len(inputs) - num_scan_inputs
    scanned = list(inputs[state_count:])
    for index, axis in enumerate(scan_input_axes):
        scanned[index] = scanned[index].movedim(axis, 0)
    for index, is_reversed in enumerate(scan_input_directions):
        if is_reversed:
            scanned[index] = scanned[index].flip(0)

    def step(iteration: Tensor, state: Sequence[EdgeValue]) -> tuple[None, list[Any], list[Any]]:
        outputs = body(*state, *(select_row(x, iteration) for x in scanned))
        return None, outputs[:state_count], outputs[state_count:]

    outputs = to_tensors(run_loop(step, inputs[:state_count], scanned[0].shape[0]))
    for index, is_reversed in enumerate(scan_output_directions, state_count):
        if is_reversed:
            outputs[index] = outputs[index].flip(0)
    for index, axis in enumerate(scan_output_axes, state_count):
        outputs[index] = outputs[index].movedim(0, axis)
    return tuple(outputs)


@operator("Scan", max_outputs=None)
def batched_scan(
    lengths: None = None,
    *inputs: Tensor,
    body: BoundSubgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    """At opset 8, every input and output of `Scan` has a leading batch axis."""

    def step(index: Tensor, state: Sequence[EdgeValue]) -> tuple[None, list[Any], Sequence[Any]]:
        sample = [select_row(x, index) for x in inputs]
        outputs = scan(
            *sample, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        return None, [], outputs

    return tuple(run_loop(step, [], inputs[0].shape[0]))
