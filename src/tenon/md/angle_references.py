"""The se_e3 ops of the plug-in, written in Tenon's own ops.

`plugins/deepmd/angles.cpp` gives the shapes. `tn.verify` compares the kernels with these.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md import references


def _sum_over_pairs(
    env: Tensor, counts: Tensor, sel: Sequence[int], embed: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """Computes the descriptor. `embed` takes the index of a pair of types, and that net's input."""
    u = env[..., 1:]
    sections = tn.where((u == 0).all(2, keepdim=True), 0.0, u).split(list(sel), 1)
    copies = references.slot_multiplicity(counts, sel).to(env.dtype).split(list(sel), 1)
    terms = []
    for pair, (a, b) in enumerate(itertools.combinations_with_replacement(range(len(sel)), 2)):
        if sel[a] and sel[b]:
            x = (sections[a] @ sections[b].transpose(1, 2)).flatten(1).unsqueeze(2)
            weights = (copies[a] * copies[b].transpose(1, 2)).flatten(1).unsqueeze(2)
            terms.append((weights * x * embed(pair, x)).mean(1))
    return tn.stack(terms).sum(0)


def embed_angles(
    env: Tensor, counts: Tensor, weights: Tensor, *, sel: Sequence[int], **layers: Any
) -> Tensor:
    return _sum_over_pairs(
        env, counts, sel, lambda pair, x: references.embedding_net(x, weights[pair], **layers)
    )


def embed_angles_series(
    env: Tensor,
    counts: Tensor,
    coefficients: Tensor,
    pieces: Tensor,
    *,
    sel: Sequence[int],
    width: int,
) -> Tensor:
    def embed(pair: int, x: Tensor) -> Tensor:
        own = (pieces[:, 0] == pair).nonzero()[:, 0]
        return references.evaluate_series(x, coefficients[own, :, :width], pieces[own, 1:])

    return _sum_over_pairs(env, counts, sel, embed)


def _evaluate_angle_table(x: Tensor, table: Tensor, bounds: Sequence[float]) -> Tensor:
    """Evaluates one `AngleTable` at `x`, as a table below `lower` and another from there up."""
    lower, _, limit, _, coarse, first, last = bounds
    own = table[int(first) : int(last) + 1]
    middle = int((lower + limit) / coarse)
    below = references.evaluate_table(x, own, (-limit, limit, limit, coarse, coarse, len(own)))
    above = references.evaluate_table(x, own[middle:], (*bounds[:5], len(own) - middle))
    return tn.where(x < lower, below, above)


def embed_angles_table(
    env: Tensor, counts: Tensor, table: Tensor, bounds: Tensor, *, sel: Sequence[int], width: int
) -> Tensor:
    def embed(pair: int, x: Tensor) -> Tensor:
        return _evaluate_angle_table(x, table[..., :width], bounds[pair].tolist())

    return _sum_over_pairs(env, counts, sel, embed)


def _with_gradients(function: Callable[..., Tensor], grad: int) -> dict[str, Callable[..., Any]]:
    """Returns an op and its three gradient ops. `grad` is the index of their input of that name."""
    gradient = references.backward_op(function, 0)
    return {
        function.__name__: function,
        f"{function.__name__}_gradient": gradient,
        f"{function.__name__}_weight_gradient": references.backward_op(function, 2),
        f"{function.__name__}_second": references.backward_op(gradient, 2, grad),
    }


ANGLE_REFERENCES: dict[str, Callable[..., Any]] = {
    **_with_gradients(embed_angles, 3),
    **_with_gradients(embed_angles_series, 4),
    "embed_angles_table": embed_angles_table,
    "embed_angles_table_gradient": references.backward_op(embed_angles_table, 0),
}
