"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tenon import ops
from tenon.core.conversion import asarray
from tenon.core.dtypes import int64
from tenon.core.errors import ArgumentError, ShapeError, describe_type
from tenon.core.symbols import hint
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops.control import size_from

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
]


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """A batch of sequences without padding, which `pack_padded_sequence` makes.

    `data` holds the first element of every sequence, then every second element, and so on, with the
    longest sequence first. `batch_sizes` holds the number of elements of each step, on the CPU.
    `sorted_indices` holds each sequence's index in the original batch, or is None if that batch was
    sorted. `unsorted_indices` is the inverse permutation.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Convert `data` as `Tensor.to` does, and move the indices to its device."""
        data = self.data.to(*args, **kwargs)
        indices = [x if x is None else x.to(data.device) for x in self[2:]]
        return PackedSequence(data, self.batch_sizes, *indices)


def pack_sorted(padded: Tensor, lengths: Tensor) -> PackedSequence:
    """Pack a tensor of shape (steps, batch, ...). The lengths descend from `steps`."""
    is_present = ops.arange(padded.shape[0]).unsqueeze(1) < lengths
    rows = is_present.flatten().nonzero().flatten().to(padded.device)
    return PackedSequence(padded.flatten(0, 1).index_select(0, rows), is_present.sum(1))


def pad_sorted(packed: PackedSequence, padding_value: float = 0.0) -> tuple[Tensor, Tensor]:
    """Return the sequences with shape (steps, batch, ...), longest first, and their lengths."""
    data, batch_sizes, sorted_indices, _ = packed
    if not current.tracer:
        _check_batch_sizes(data, batch_sizes.tolist())
    batch = size_from(batch_sizes[0]) if sorted_indices is None else sorted_indices.shape[0]
    columns = ops.arange(batch)
    is_present = columns < batch_sizes.unsqueeze(1)
    starts = batch_sizes.cumsum(0) - batch_sizes
    rows = (starts.unsqueeze(1) + columns).where(is_present, 0).to(data.device)
    mask = is_present.reshape(*rows.shape, *[1] * (data.ndim - 1)).to(data.device)
    return data[rows].where(mask, data.new_full((), padding_value)), is_present.sum(0)


def _check_batch_sizes(data: Tensor, sizes: list[int]) -> None:
    if not sizes or sizes != sorted(sizes, reverse=True) or sum(sizes) != len(data):
        raise ShapeError(
            f"PackedSequence: expected descending batch sizes that add up to the {len(data)} rows "
            f"of data, got {sizes}. Make the sequence with pack_padded_sequence()."
        )


def _check_lengths(lengths: list[int], steps: int, enforce_sorted: bool) -> None:
    for length in lengths:
        if not 1 <= length <= steps:
            raise ArgumentError(
                f"pack_padded_sequence: a length is {length}. Pass lengths from 1 to {steps}, the "
                "number of steps in the input."
            )
    if enforce_sorted and lengths != sorted(lengths, reverse=True):
        raise ArgumentError(
            "pack_padded_sequence: the lengths are not in descending order. Sort the batch, or "
            "pass enforce_sorted=False."
        )


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack padded sequences, so that a recurrent layer stops at the end of each.

    `input` has the shape (steps, batch, ...), or (batch, steps, ...) if `batch_first` is set.
    The lengths must descend, unless `enforce_sorted` is false.
    """
    sizes = asarray(lengths).to("cpu", int64)
    if input.ndim < 2 or sizes.shape != (input.shape[not batch_first],) or sizes.shape == (0,):
        raise ShapeError(
            f"pack_padded_sequence: the input has shape {input.shape}, and the lengths have shape "
            f"{sizes.shape}. Pass one or more sequences with a length for each, and check "
            "batch_first."
        )
    padded = input.transpose(0, 1) if batch_first else input
    if not current.tracer:
        _check_lengths(sizes.tolist(), padded.shape[0], enforce_sorted)
        if enforce_sorted:
            return pack_sorted(padded[: int(sizes[0])], sizes)
    # A graph cannot check the order of the lengths, so it always sorts them.
    sizes, order = sizes.sort(descending=True, stable=True)
    times = ops.arange(size_from(sizes[0], hint(padded.shape[0])), device=input.device)
    order = order.to(input.device)
    packed = pack_sorted(padded.index_select(0, times).index_select(1, order), sizes)
    return PackedSequence(packed.data, packed.batch_sizes, order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`, and return the padded sequences and their lengths.

    The sequences are padded to `total_length` steps, which defaults to the longest one's length.
    """
    if not isinstance(sequence, PackedSequence):
        raise ArgumentError(
            f"pad_packed_sequence: expected a PackedSequence, got {describe_type(sequence)}. "
            "Pass the result of pack_padded_sequence(), or a recurrent layer's output for it."
        )
    if total_length is not None:
        longest = sequence.batch_sizes.shape[0]
        if total_length < longest:
            raise ArgumentError(
                f"pad_packed_sequence: total_length is {total_length}. Use at least {longest}, the "
                "length of the longest sequence."
            )
        extended = ops.cat([sequence.batch_sizes, sequence.batch_sizes.new_zeros(total_length)])
        sequence = sequence._replace(batch_sizes=extended.narrow(0, 0, total_length))
    padded, lengths = pad_sorted(sequence, padding_value)
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths.index_select(0, order.cpu())
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of shape (length, ...). With `enforce_sorted`, their lengths must descend."""
    tensors = list(sequences)
    padded = pad_sequence(tensors)
    return pack_padded_sequence(padded, [len(x) for x in tensors], enforce_sorted=enforce_sorted)


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pad the sequences to the longest one's length, and stack them.

    The result has the shape (steps, batch, ...), or (batch, steps, ...) if `batch_first` is set.
    """
    tensors = list(sequences)
    if padding_side not in ("left", "right"):
        raise ArgumentError(
            f"pad_sequence: padding_side is {padding_side!r}. Use 'left' or 'right'."
        )
    if not tensors or not all(isinstance(x, Tensor) and x.ndim for x in tensors):
        actual = [getattr(x, "shape", type(x).__name__) for x in tensors]
        raise ArgumentError(
            f"pad_sequence: expected one or more tensors of at least one dimension, got {actual}."
        )
    max_length = max(x.shape[0] for x in tensors)
    padded = []
    for x in tensors:
        padding = x.new_full((max_length - x.shape[0], *x.shape[1:]), padding_value)
        padded.append(ops.cat([x, padding] if padding_side == "right" else [padding, x]))
    return ops.stack(padded, 0 if batch_first else 1)
