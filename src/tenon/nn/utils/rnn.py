"""Batches of sequences that differ in length."""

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
    """The sequences filled up to the longest, as (steps, batch, ...) or (batch, steps, ...)."""
    given = list(sequences)
    if padding_side not in ("left", "right"):
        raise ArgumentError(f"pad_sequence: the side is {padding_side!r}. Use 'left' or 'right'.")
    if not given or not all(isinstance(x, Tensor) and x.ndim for x in given):
        raise ArgumentError("pad_sequence: needs sequences. Give tensors of at least one axis.")
    longest, rows = max(x.shape[0] for x in given), []
    for x in given:
        filler = x.new_full((longest - x.shape[0], *x.shape[1:]), padding_value)
        rows.append(ops.cat([x, filler] if padding_side == "right" else [filler, x]))
    return ops.stack(rows, 0 if batch_first else 1)
