"""DeePMD-kit's loss on energies, forces and virials."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md.training.settings import LossSettings

# The labels that each term needs: energy, force, virial, and force weighted by `atom_pref`.
LABELS = {"e": ("energy",), "f": ("force",), "v": ("virial",), "pf": ("force", "atom_pref")}
# These terms grow with the system, so their prefactors and RMSEs are divided by its atom count.
EXTENSIVE_TERMS = ("e", "v")


def is_labelled(term: str, arrays: Collection[str]) -> bool:
    return all(label in arrays for label in LABELS[term])


def prefactors(loss: LossSettings, lr_ratio: float, atoms: int, arrays: Collection[str]) -> Array:
    """Returns each term's weight when the learning rate is `lr_ratio` times `start_lr`.

    A term without labels has the weight 0.
    """
    weights = np.zeros(len(loss.prefactors))
    for index, (term, (start, limit)) in enumerate(loss.prefactors.items()):
        if is_labelled(term, arrays):
            weight = limit + (start - limit) * lr_ratio
            weights[index] = weight / atoms if term in EXTENSIVE_TERMS else weight
    return weights


def mean_squares(
    loss: LossSettings, predicted: tuple[Tensor, Tensor, Tensor], labels: Mapping[str, Tensor]
) -> list[Tensor]:
    """Returns the mean square error of each term.

    If frames have virtual atoms, `labels["padding"]` holds each frame's ratio of all atoms to real
    ones. It scales the errors so that virtual atoms have no effect on the loss.
    """
    energy, force, virial = predicted

    def squared_errors(term: str) -> Tensor:
        if term in EXTENSIVE_TERMS:
            return ((energy if term == "e" else virial) - labels[LABELS[term][0]]).square()
        error = force - labels["force"]
        if loss.relative_f is not None:
            error = error / (labels["force"].square().sum(-1, True).sqrt() + loss.relative_f)
        return error.square() * labels["atom_pref"][..., None] if term == "pf" else error.square()

    def mean(errors: Tensor) -> Tensor:
        if "padding" in labels:
            errors = errors * labels["padding"].reshape(-1, *[1] * (errors.ndim - 1))
        return errors.mean()

    return [mean(squared_errors(term)) for term in loss.prefactors]
