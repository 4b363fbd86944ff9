"""An ASE calculator for DeePMD potentials."""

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

# The indices of xx, yy, zz, yz, xz and xy in a flattened 3 x 3 matrix.
_VOIGT_ORDER = [0, 4, 8, 5, 2, 1]


class Calculator(calculator.Calculator):
    """An ASE calculator that computes energy, forces and stress.

    `model` is a `Potential`, or a path for `Potential.load`. `type_dict` maps element symbols to
    type indices, for a potential whose types have other names. A potential with frame or atom
    parameters reads them from `atoms.info["fparam"]` and `atoms.arrays["aparam"]`.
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
            raise ArgumentError(
                "Calculator: precision and tabulate apply when the model is a path, got a loaded "
                f"Potential with precision={precision!r} and tabulate={tabulate!r}. Pass them to "
                "Potential.load instead."
            )
        self.potential = model
        self._type_names = {
            symbol: self.potential.type_map[index] for symbol, index in (type_dict or {}).items()
        }

    def _parameters(self, atoms: Atoms) -> dict[str, Any]:
        config = self.potential.config
        aparam = atoms.arrays.get("aparam")
        if aparam is not None:
            aparam = np.reshape(aparam, (1, len(atoms), -1))
        return {
            "fparam": atoms.info.get("fparam") if config.numb_fparam else None,
            "aparam": aparam if config.numb_aparam else None,
        }

    def _box(self, atoms: Atoms) -> Array | None:
        """Returns the cell.

        A non-periodic axis is made so long that its images are out of range.
        """
        if not atoms.pbc.any():
            return None
        box: Array = atoms.cell.array * atoms.pbc[:, None]
        # The last right singular vectors are perpendicular to all periodic lattice vectors.
        random_normal = np.linalg.svd(box[atoms.pbc])[2][atoms.pbc.sum() :]
        extents = (
            np.ptp(atoms.positions @ random_normal.T, 0)
            if len(atoms)
            else np.zeros(len(random_normal))
        )
        box[~atoms.pbc] = random_normal * (
            np.nan_to_num(extents)[:, None] + 2 * self.potential.cutoff
        )
        return box

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes: list[str] = super().check_state(atoms, tol)  # type: ignore[no-untyped-call]
        current = self._parameters(atoms)
        if changes:
            return changes
        return [
            name
            for name in current
            if not np.array_equal(current[name], self._last_parameters[name])
        ]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)  # type: ignore[no-untyped-call]
        system: Any = self.atoms
        self._last_parameters = copy.deepcopy(self._parameters(system))
        names = [self._type_names.get(name, name) for name in system.symbols]
        result = self.potential.evaluate(
            system.positions[None], self._box(system), names, **self._last_parameters
        )
        self.results = dict.fromkeys(["energy", "free_energy"], float(result.energy[0]))
        self.results |= {"energies": result.atom_energy[0], "forces": result.force[0]}
        if system.cell.rank == 3:
            stress = -result.virial.reshape(3, 3) / system.get_volume()
            self.results["stress"] = (stress + stress.T).flat[_VOIGT_ORDER] / 2
