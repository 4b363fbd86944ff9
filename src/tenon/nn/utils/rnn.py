"""Builds a batch from sequences of different lengths."""

from collections.abc import Iterable

from tenon import ops
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor

__all__ = ["pad_sequence"]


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
