"""A potential as a calculator of ASE."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator

from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.md.potential import Potential


class Calculator(calculator.Calculator):
    """Gives energy, forces and stress. `model` is a `Potential`, or what `Potential.load` takes.

    `type_dict` gives each element's type, for a potential whose types have other names. Its
    parameters, if it has any, come from `atoms.info["fparam"]` and `atoms.arrays["aparam"]`.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: str | os.PathLike[str] | Potential,
        precision: str | DType | None = None,
        tabulate: bool = False,
        type_dict: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        if not isinstance(model, Potential):
            model = Potential.load(model, precision, tabulate)
        elif precision or tabulate:
            raise ArgumentError("Calculator: give precision and tabulate to Potential.load.")
        self.potential = model
        self._names = {name: self.potential.type_map[k] for name, k in (type_dict or {}).items()}

    def _parameters(self, atoms: Atoms) -> dict[str, Any]:
        config, aparam = self.potential.config, atoms.arrays.get("aparam")
        if aparam is not None:
            aparam = np.reshape(aparam, (1, len(atoms), -1))
        return {
            "fparam": atoms.info.get("fparam") if config.numb_fparam else None,
            "aparam": aparam if config.numb_aparam else None,
        }

    def _box(self, atoms: Atoms) -> Array | None:
        """Along an open axis, the images are put out of reach."""
        if not atoms.pbc.any():
            return None
        box: Array = atoms.cell.array * atoms.pbc[:, None]
        normals = np.linalg.svd(box[atoms.pbc])[2][atoms.pbc.sum() :]
        extents = np.ptp(atoms.positions @ normals.T, 0) if len(atoms) else np.zeros(len(normals))
        box[~atoms.pbc] = normals * (np.nan_to_num(extents)[:, None] + 2 * self.potential.cutoff)
        return box

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes: list[str] = super().check_state(atoms, tol)  # type: ignore[no-untyped-call]
        now = self._parameters(atoms)
        return changes or [name for name in now if not np.array_equal(now[name], self._used[name])]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)  # type: ignore[no-untyped-call]
        own: Any = self.atoms
        self._used = copy.deepcopy(self._parameters(own))
        names = [self._names.get(name, name) for name in own.symbols]
        result = self.potential.evaluate(own.positions[None], self._box(own), names, **self._used)
        self.results = dict.fromkeys(["energy", "free_energy"], float(result.energy[0]))
        self.results |= {"energies": result.atom_energy[0], "forces": result.force[0]}
        if own.cell.rank == 3:
            stress = -result.virial.reshape(3, 3) / own.get_volume()
            self.results["stress"] = (stress + stress.T).flat[[0, 4, 8, 5, 2, 1]] / 2
