"""Non-maximum suppression, for every class of every image at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.ops import control
from tenon.ops.creation import _arange

# A finite score that ranks a candidate of score -inf above the boxes that are not candidates.
_LOWEST_SCORE = -3.4e38


def select_boxes(
    scores: Tensor,
    candidates: Tensor,
    max_count: Tensor | int | None,
    overlaps: Callable[[Tensor], Tensor],
) -> Tensor:
    """A loop in which each iteration selects the best remaining box of every class of every image.

    `scores` and the mask `candidates` are (images, classes, boxes). `overlaps` maps the selected
    indices, of shape (images, classes, 1), to a mask of the boxes that they suppress. The result is
    (images, classes, iterations), and holds -1 where a class has run out of candidates.
    """

    def select_next(
        iteration: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        (is_candidate,) = state
        ranked = scores.maximum(ops.full((), _LOWEST_SCORE)).where(is_candidate, -math.inf)
        best = ranked.argmax(-1, True)
        remaining = is_candidate & ~overlaps(best) & (_arange(scores.shape[2]) != best)
        selected = best.where(is_candidate.any(-1, True), -1).squeeze(-1)
        return remaining.any(), [remaining], [selected]

    # Unlike `any`, a sum runs in a graph on a tensor that turns out to be empty.
    has_candidates = candidates.sum() > 0
    _, (selections,) = control.loop(select_next, [candidates], max_count, has_candidates)
    return selections.permute(1, 2, 0)
