"""Sequences, which are Python lists of tensors, and optionals, which are None when empty."""

from __future__ import annotations

from typing import Any

from tenon import ops
from tenon.core.errors import IndexingError
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.control_flow import to_tensors
from tenon.importers.interpreter import BoundSubgraph
from tenon.importers.values import EdgeValue, IntInput, to_sizes
from tenon.onnx.op_table import operator


def _wrap_position(position: int, length: int, allow_end: bool = False) -> int:
    last = length if allow_end else length - 1
    if not -length <= position <= last:
        raise IndexingError(
            f"position {position} is out of range for a sequence of length {length}. "
            f"Use a position from {-length} to {last}."
        )
    return position + length if position < 0 else position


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
def sequence_at(sequence: list[Tensor], position: IntInput) -> Tensor:
    return sequence[_wrap_position(position, len(sequence))]


@operator("SequenceInsert")
def sequence_insert(
    sequence: list[Tensor], x: Tensor, position: IntInput | None = None
) -> list[Tensor]:
    if position is None:
        return [*sequence, x]
    index = _wrap_position(position, len(sequence), allow_end=True)
    return [*sequence[:index], x, *sequence[index:]]


@operator("SequenceErase")
def sequence_erase(sequence: list[Tensor], position: IntInput = -1) -> list[Tensor]:
    index = _wrap_position(position, len(sequence))
    return sequence[:index] + sequence[index + 1 :]


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return ops.stack(sequence, axis) if new_axis else ops.cat(sequence, axis)


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: EdgeValue = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    sizes = to_sizes(split)
    is_chunk_size = not split.shape
    return list(x.split(sizes[0] if is_chunk_size else sizes, normalize_axis(axis, x.ndim)))


@operator("SequenceMap", max_outputs=None)
def sequence_map(*inputs: EdgeValue, body: BoundSubgraph) -> tuple[list[Tensor], ...]:
    outputs: list[list[Tensor]] = [[] for _ in body.graph.outputs]
    for index in range(len(inputs[0])):
        arguments = [x[index] if isinstance(x, list) else x for x in inputs]
        for sequence, result in zip(outputs, to_tensors(body(*arguments)), strict=True):
            sequence.append(result)
    return tuple(outputs)


@operator("Optional", "OptionalGetElement")
def optional(x: EdgeValue = None, *, type: Any = None) -> EdgeValue:
    return x


@operator("OptionalHasElement")
def optional_has_element(x: EdgeValue = None) -> Tensor:
    return ops.full((), x is not None)
