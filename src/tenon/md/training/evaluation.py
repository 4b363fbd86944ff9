"""Potentials on systems: their errors against the labels, and their deviation from each other."""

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
# For each of `UNITS` that has labels: the labels and the predictions, in rows of (2, values).
Pairs = dict[str, Array]


def predictions(potential: Potential, system: System) -> Iterator[dict[str, Array]]:
    """For a few frames at a time."""
    types = system.under(potential.config.type_map).types

    def predict(chunk: dict[str, Array]) -> dict[str, Array]:
        parameters = {name: chunk[name] for name in ("fparam", "aparam") if name in chunk}
        result = potential.evaluate(chunk["coord"], chunk.get("box"), types, **parameters)
        return {name: getattr(result, name) for name in QUANTITIES}

    return system.map(predict)


def compared(potential: Potential, system: System) -> Pairs:
    chunks, pairs = list(predictions(potential, system)), {}
    for name in (name for name in QUANTITIES if name in system.arrays):
        both = np.stack([system.arrays[name], np.concatenate([chunk[name] for chunk in chunks])])
        pairs[name] = both.reshape(2, -1)
        if name != "force":
            pairs[f"{name}/atom"] = pairs[name] / system.atoms
        if name == "virial" and "box" in system.arrays:
            cells = system.arrays["box"].astype(np.float64).reshape(-1, 3, 3)
            pairs["stress"] = (-both / abs(np.linalg.det(cells))[:, None]).reshape(2, -1)
    return pairs


def joined(parts: Sequence[Pairs]) -> Pairs:
    found = {name: [part[name] for part in parts if name in part] for name in UNITS}
    return {name: np.concatenate(pairs, 1) for name, pairs in found.items() if pairs}


def errors(pair: Array) -> tuple[float, float]:
    """The mean absolute error, and the root of the mean square error."""
    difference = pair[1] - pair[0]
    return float(abs(difference).mean()), float(np.sqrt(np.square(difference).mean()))


def deviations(
    potentials: Sequence[Potential],
    system: System,
    relative: float | None,
    relative_v: float | None,
    atomic: bool,
) -> Iterator[Array]:
    """For each frame, the columns of DeePMD-kit's table after the step."""
    for results in zip(*(predictions(potential, system) for potential in potentials), strict=True):
        energy, force, virial = (np.stack([r[name] for r in results]) for name in QUANTITIES)
        of_force = np.linalg.norm(force.std(0), axis=-1)
        if relative is not None:
            of_force /= np.linalg.norm(force.mean(0), axis=-1) + relative
        of_virial = virial.std(0) / system.atoms
        if relative_v is not None:
            of_virial /= np.linalg.norm(virial.mean(0), axis=1)[:, None] / system.atoms + relative_v
        columns = [of_virial.max(1), of_virial.min(1), np.linalg.norm(of_virial, axis=1) / 3]
        columns += [
            of_force.max(1),
            of_force.min(1),
            of_force.mean(1),
            energy.std(0) / system.atoms,
        ]
        yield from np.column_stack(columns + [of_force] * atomic)


def deviation_table(
    title: str, rows: Iterable[Array], frequency: int, atomic: bool
) -> Iterator[str]:
    names = [f"{kind}_devi_{x}" for x in "vf" for kind in ("max", "min", "avg")]
    names += ["devi_e"] + ["atm_devi_f(N)"] * atomic
    yield f"# {title}"
    yield f"# {'step':10}" + "".join(f"{name:19}" for name in names)
    for frame, row in enumerate(rows):
        yield f"{frame * frequency:12d}" + "".join(f"{x:19.6e}" for x in row)
