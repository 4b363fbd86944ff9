"""Evaluates potentials on systems: errors against the labels, and model deviation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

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
}
# Maps each quantity of `UNITS` that has labels to a (2, values) array: labels, then predictions.
Comparisons = dict[str, Array]


def predict_chunks(potential: Potential, system: System) -> Iterator[dict[str, Array]]:
    """Yields the potential's energies, forces and virials, for a few frames at a time."""
    types = system.with_type_map(potential.config.type_map).types

    def predict(chunk: dict[str, Array]) -> dict[str, Array]:
        parameters = {name: chunk[name] for name in ("fparam", "aparam") if name in chunk}
        result = potential.evaluate(chunk["coord"], chunk.get("box"), types, **parameters)
        return {name: getattr(result, name) for name in QUANTITIES}

    return system.map_chunks(predict)


def compare_with_labels(potential: Potential, system: System) -> Comparisons:
    """Pairs each of the system's labels with the potential's prediction."""
    chunks = list(predict_chunks(potential, system))
    comparisons = {}
    for name in QUANTITIES:
        if name not in system.arrays:
            continue
        predicted = np.concatenate([chunk[name] for chunk in chunks])
        both = np.stack([system.arrays[name], predicted])
        comparisons[name] = both.reshape(2, -1)
        if name != "force":
            comparisons[f"{name}/atom"] = comparisons[name] / system.atoms
        if name == "virial" and "box" in system.arrays:
            cells = system.arrays["box"].astype(np.float64).reshape(-1, 3, 3)
            comparisons["stress"] = (-both / abs(np.linalg.det(cells))[:, None]).reshape(2, -1)
    return comparisons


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
    return float(abs(difference).mean()), float(np.sqrt(np.square(difference).mean()))


def model_deviations(
    potentials: Sequence[Potential],
    system: System,
    relative: float | None,
    relative_v: float | None,
    atomic: bool,
) -> Iterator[Array]:
    """Yields a row of DeePMD-kit's model deviation table for each frame, without the step."""
    for results in zip(
        *(predict_chunks(potential, system) for potential in potentials), strict=True
    ):
        energy, force, virial = (np.stack([r[name] for r in results]) for name in QUANTITIES)
        force_devi = np.linalg.norm(force.std(0), axis=-1)
        if relative is not None:
            force_devi /= np.linalg.norm(force.mean(0), axis=-1) + relative
        virial_devi = virial.std(0) / system.atoms
        if relative_v is not None:
            virial_devi /= (
                np.linalg.norm(virial.mean(0), axis=1)[:, None] / system.atoms + relative_v
            )
        columns = [virial_devi.max(1), virial_devi.min(1), np.linalg.norm(virial_devi, axis=1) / 3]
        columns += [force_devi.max(1), force_devi.min(1), force_devi.mean(1)]
        columns.append(energy.std(0) / system.atoms)
        if atomic:
            columns.append(force_devi)
        yield from np.column_stack(columns)


def format_deviation_table(
    title: str, rows: Iterable[Array], frequency: int, atomic: bool
) -> Iterator[str]:
    names = [f"{statistic}_devi_{x}" for x in "vf" for statistic in ("max", "min", "avg")]
    names.append("devi_e")
    if atomic:
        names.append("atm_devi_f(N)")
    yield f"# {title}"
    yield f"# {'step':10}" + "".join(f"{name:19}" for name in names)
    for frame, row in enumerate(rows):
        yield f"{frame * frequency:12d}" + "".join(f"{x:19.6e}" for x in row)
