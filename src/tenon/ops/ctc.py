"""The connectionist temporal classification (CTC) loss, by the forward algorithm in log space.

The states of a target are its labels with a blank before, between and after them. At each frame, a
path stays in its state, moves to the next, or skips a blank that lies between two different labels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenon.core.conversion import tensor
from tenon.core.dtypes import FLOATS, INTEGERS
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import as_integers
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.comparison import _where
from tenon.ops.concat_split import cat, stack
from tenon.ops.control import size_from
from tenon.ops.creation import _arange
from tenon.ops.losses import _apply_reduction, _widen
from tenon.ops.padding import pad

# This stands for the logarithm of 0. An infinity would put NaN in the gradients.
_LOG_ZERO = -1e30


def _as_lengths(name: str, lengths: Tensor | Sequence[int], batch: int, limit: int) -> Tensor:
    """Return one length for each sequence as a 1-D tensor, after checking that none is too long."""
    if isinstance(lengths, Tensor):
        if lengths.dtype not in INTEGERS:
            raise DTypeError(f"{name} is {lengths.dtype.name}. Convert it with long().")
        result = lengths.flatten().long()
        values = () if current.tracer else result.tolist()
    else:
        values = as_integers(lengths)
        result = tensor(values)
    if result.shape[0] != batch:
        raise ShapeError(f"{name} has {result.shape[0]} elements. Pass {batch}, one per sequence.")
    for length in values:
        if not 0 <= length <= limit:
            raise ShapeError(f"{name} holds {length}. Use lengths from 0 to {limit}.")
    return result


def _padded_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Return each sequence's labels as a row, which is padded with `blank`."""
    width = targets.shape[1] if targets.ndim == 2 else size_from(lengths.amax())
    is_label = _arange(width) < lengths.unsqueeze(1)
    if targets.ndim == 1:
        starts = lengths.cumsum(0, exclusive=True).unsqueeze(1)
        targets = targets.take(_where(is_label, starts + _arange(width), 0))
    return _where(is_label, targets.long(), blank)


def _log_likelihoods(
    log_probs: Tensor, labels: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    frames, batch = log_probs.shape[:2]
    blanks = labels.new_full(labels.shape, blank)
    states = pad(stack([blanks, labels], 2).flatten(1), (0, 1), value=blank)
    count = states.shape[1]
    can_skip = states != pad(states, (2, 0), value=blank)[:, :count]
    emissions = log_probs.gather(2, states.expand(frames, batch, count)).clamp(min=_LOG_ZERO)
    # The frames past a sequence's end may hold anything, even NaN.
    is_frame = _arange(frames).unsqueeze(1) < input_lengths
    emissions = _where(is_frame.unsqueeze(2), emissions, 0)
    margin = log_probs.new_full((batch, 2), _LOG_ZERO)
    # `alpha` is the log-probability of each state after a frame. Every path starts in state 0.
    alpha = pad(log_probs.new_zeros(batch, 1), (0, count - 1), value=_LOG_ZERO)
    history = [alpha]
    for emission in emissions.unbind(0):
        shifted = cat([margin, alpha], 1)
        skipping = _where(can_skip, shifted[:, :count], _LOG_ZERO)
        alpha = stack([alpha, shifted[:, 1:-1], skipping]).logsumexp(0) + emission
        history.append(alpha)
    final = cat([margin, stack(history)[input_lengths, _arange(batch)]], 1)
    # A path ends in the last label or in the blank after it. The margin shifts both by two.
    return final.gather(1, 2 * target_lengths.unsqueeze(1) + _arange(2, 1)).logsumexp(1)


@composite(
    home="functional",
    dtypes=FLOATS,
    autocast="full",
    samples=[Sample(data(2, 1, 3, high=0), indices(1, 1, below=2), (2,), (1,), 2)],
)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the CTC loss: minus the log-probability of all alignments of each target.

    `log_probs` is (frames, batch, classes), and the batch is optional. `targets` has a padded row
    for each sequence, or is their concatenation. "mean" divides each loss by its target's length
    first. A target that cannot be aligned has an infinite loss, or 0 with `zero_infinity`.
    """
    if log_probs.ndim not in (2, 3) or targets.ndim not in (1, 2):
        raise ShapeError(
            f"log_probs has shape {log_probs.shape} and targets {targets.shape}. Pass (frames, "
            "batch, classes), and (batch, labels) or the concatenated labels."
        )
    is_batched = log_probs.ndim == 3
    dtype, (log_probs,) = _widen(log_probs if is_batched else log_probs.unsqueeze(1))
    frames, batch, classes = log_probs.shape
    if not 0 <= blank < classes:
        raise ArgumentError(f"blank is {blank}. Use one of the {classes} classes.")
    if targets.ndim == 2 and targets.shape[0] != batch:
        raise ShapeError(f"targets has {targets.shape[0]} rows. Pass {batch}, one per sequence.")
    frame_counts = _as_lengths("input_lengths", input_lengths, batch, frames)
    label_counts = _as_lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    labels = _padded_labels(targets, label_counts, blank)
    losses = -_log_likelihoods(log_probs.double(), labels, frame_counts, label_counts, blank)
    losses = _where(losses > -_LOG_ZERO / 2, 0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        losses = losses / label_counts.clamp(min=1)
    return _apply_reduction(losses if is_batched else losses.squeeze(0), reduction, dtype)
