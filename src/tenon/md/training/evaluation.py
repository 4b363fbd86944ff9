"""Evaluates potentials on systems: errors against the labels, and model deviation."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.md.potential import Potential
from tenon.md.training.data import System

QUANTITIES = ("energy", "force", "virial")
UNITS = {
    "energy": "eV",
    "energy/atom": "eV",
    "force": "eV/Å",
    "virial": "eV",
    "virial/atom": "eV",
    "stress": "eV/Å³",
    "weighted force": "eV/Å",
    "atom energy": "eV",
}
# Maps each quantity of `UNITS` that has labels to a (2, values) array: labels, then predictions.
# The weighted force has a third row, with the weights.
Comparisons = dict[str, Array]


class SystemTest(NamedTuple):
    system: System
    comparisons: Comparisons
    # These also have the energies, forces and virials that lack labels, beside zeros.
    pairs: Comparisons


class DeviationOptions(NamedTuple):
    """The options of `dp model-devi`."""

    frequency: int = 1
    relative: float | None = None
    relative_v: float | None = None
    atomic: bool = False
    real_error: bool = False


def predict_chunks(potential: Potential, system: System) -> Iterator[dict[str, Array]]:
    """Yields the potential's energies, forces and virials, for a few frames at a time."""
    names = (*QUANTITIES, "atom_energy")

    def evaluate(chunk: dict[str, Array], types: Array, frames: Array | slice) -> dict[str, Array]:
        parameters = {name: chunk[name][frames] for name in ("fparam", "aparam") if name in chunk}
        box = chunk["box"][frames] if "box" in chunk else None
        result = potential.evaluate(chunk["coord"][frames], box, types, **parameters)
        return {name: getattr(result, name) for name in names}

    def predict(chunk: dict[str, Array]) -> dict[str, Array]:
        if not system.is_mixed:
            return evaluate(chunk, chunk["types"], slice(None))
        # The frames that have the same types are evaluated together.
        distinct, groups = np.unique(chunk["types"], axis=0, return_inverse=True)
        groups = groups.ravel()
        parts = [evaluate(chunk, types, groups == index) for index, types in enumerate(distinct)]
        positions = np.argsort(np.argsort(groups, kind="stable"))
        return {name: np.concatenate([part[name] for part in parts])[positions] for name in names}

    return system.with_type_map(potential.config.type_map).map_chunks(predict)


def compare_system(potential: Potential, system: System) -> SystemTest:
    """Pairs each of the system's labels with the potential's prediction."""
    chunks = list(predict_chunks(potential, system))
    predicted = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    labels = system.all_arrays
    pairs = {}
    for name in QUANTITIES:
        label = labels.get(name, np.zeros_like(predicted[name]))
        pairs[name] = np.stack([label, predicted[name]]).reshape(2, -1)
        if name != "force":
            pairs[f"{name}/atom"] = pairs[name] / system.real_atoms.repeat(label[0].size)
    comparisons = {name: x for name, x in pairs.items() if name.removesuffix("/atom") in labels}
    if "virial" in labels and "box" in labels:
        volumes = abs(np.linalg.det(labels["box"].astype(np.float64).reshape(-1, 3, 3)))
        comparisons["stress"] = -pairs["virial"] / volumes.repeat(9)
    if "force" in labels and "atom_pref" in labels and labels["atom_pref"].any():
        comparisons["weighted force"] = np.vstack([pairs["force"], labels["atom_pref"].repeat(3)])
    if "atom_ener" in labels:
        both = np.stack([labels["atom_ener"], predicted["atom_energy"]])
        comparisons["atom energy"] = both.reshape(2, -1)
    # A label that only some of the frames have is NaN in the others.
    pairs = {
        name: np.stack([np.nan_to_num(x[0]), x[1]]) for name, x in (pairs | comparisons).items()
    }
    is_real = system.frame_types.ravel() >= 0
    for name in comparisons.keys() & {"force", "weighted force", "atom energy"}:
        comparisons[name] = comparisons[name][:, is_real.repeat(1 if name == "atom energy" else 3)]
    labelled = {name: x[:, ~np.isnan(np.delete(x, 1, 0)).any(0)] for name, x in comparisons.items()}
    return SystemTest(system, {name: x for name, x in labelled.items() if x.size}, pairs)


def concatenate(parts: Sequence[Comparisons]) -> Comparisons:
    by_quantity = {name: [part[name] for part in parts if name in part] for name in UNITS}
    return {
        name: np.concatenate(comparisons, 1)
        for name, comparisons in by_quantity.items()
        if comparisons
    }


def mae_and_rmse(pair: Array) -> tuple[float, float]:
    """Returns the mean absolute error and the root mean square error."""
    difference = pair[1] - pair[0]
    weights = pair[2] if len(pair) > 2 else None
    mean_square = np.average(np.square(difference), weights=weights)
    return float(np.average(abs(difference), weights=weights)), float(np.sqrt(mean_square))


def model_deviations(
    potentials: Sequence[Potential], system: System, options: DeviationOptions
) -> Iterator[Array]:
    """Yields a row of DeePMD-kit's model deviation table for each frame, without the step."""
    predictions = (predict_chunks(potential, system) for potential in potentials)
    zero_filled = {name: np.nan_to_num(x) for name, x in system.all_arrays.items()}
    label_chunks = dataclasses.replace(system, arrays=zero_filled, partial_labels={}).map_chunks(
        dict
    )
    for labels, *results in zip(label_chunks, *predictions, strict=True):
        # Each deviation is a root mean square distance from a centre: the label or the mean.
        centres, deviations = {}, {}
        for name in QUANTITIES:
            values = np.stack([result[name] for result in results])
            mean = values.mean(0)
            centres[name] = labels.get(name, 0 * mean) if options.real_error else mean
            deviations[name] = np.sqrt(np.square(values - centres[name]).mean(0))
        is_real = np.broadcast_to(labels["types"] >= 0, labels["coord"].shape[:2])
        atoms = is_real.sum(1, keepdims=True)
        force_devi = np.linalg.norm(deviations["force"], axis=-1)
        if options.relative is not None:
            magnitudes = np.linalg.norm(centres["force"], axis=-1) + options.relative
            force_devi /= np.where(is_real, magnitudes, 1)
        virial_devi = deviations["virial"] / atoms
        if options.relative_v is not None:
            magnitudes = np.linalg.norm(centres["virial"], axis=1, keepdims=True) / atoms
            virial_devi /= magnitudes + options.relative_v
        columns = [virial_devi.max(1), virial_devi.min(1), np.linalg.norm(virial_devi, axis=1) / 3]
        columns += [force_devi.max(1), force_devi.min(1, where=is_real, initial=np.inf)]
        columns.append(force_devi.mean(1, where=is_real))
        columns.append(deviations["energy"] / atoms[:, 0])
        if options.atomic:
            columns.append(force_devi)
        yield from np.column_stack(columns)


def comment_text(text: str) -> str:
    """Replaces the characters that would end a table's comment line, or act on a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_deviation_table(
    title: str, rows: Iterable[Array], options: DeviationOptions
) -> Iterator[str]:
    names = [f"{statistic}_devi_{x}" for x in "vf" for statistic in ("max", "min", "avg")]
    names.append("devi_e")
    if options.atomic:
        names.append("atm_devi_f(N)")
    yield f"# {comment_text(title)}"
    yield f"# {'step':10}" + "".join(f"{name:19}" for name in names)
    for frame, row in enumerate(rows):
        yield f"{frame * options.frequency:12d}" + "".join(f"{x:19.6e}" for x in row)
