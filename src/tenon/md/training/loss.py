"""DeePMD-kit's loss on energies, forces and virials."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md.training.settings import LossSettings

# The arrays that each term needs.
LABELS = {"e": ("energy",), "f": ("force",), "v": ("virial",), "pf": ("force", "atom_pref")}
# The terms that grow with the system. Their prefactors and their roots are divided by its atoms.
EXTENSIVE = ("e", "v")


def is_labelled(term: str, arrays: Collection[str]) -> bool:
    return all(label in arrays for label in LABELS[term])


def prefactors(loss: LossSettings, share: float, atoms: int, arrays: Collection[str]) -> Array:
    """Of each term, when the rate is `share` of its start. It is 0 for a term without labels."""
    return np.array(
        [
            (limit + (start - limit) * share) / (atoms if term in EXTENSIVE else 1)
            if is_labelled(term, arrays)
            else 0.0
            for term, (start, limit) in loss.prefactors.items()
        ]
    )


def mean_squares(
    loss: LossSettings, predicted: tuple[Tensor, Tensor, Tensor], labels: Mapping[str, Tensor]
) -> list[Tensor]:
    """The mean square error of each term."""
    energy, force, virial = predicted

    def squares(term: str) -> Tensor:
        if term in EXTENSIVE:
            return ((energy if term == "e" else virial) - labels[LABELS[term][0]]).square()
        error = force - labels["force"]
        if loss.relative_f is not None:
            error = error / (labels["force"].square().sum(-1, True).sqrt() + loss.relative_f)
        return error.square() * labels["atom_pref"][..., None] if term == "pf" else error.square()

    return [squares(term).mean() for term in loss.prefactors]
