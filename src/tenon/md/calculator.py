"""An ASE calculator for DeePMD potentials."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator

from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.md.frames import periodic_box
from tenon.md.potential import Potential

# The indices of xx, yy, zz, yz, xz and xy in a flattened 3 x 3 matrix.
_VOIGT_ORDER = [0, 4, 8, 5, 2, 1]


class Calculator(calculator.Calculator):
    """An ASE calculator that computes energy, forces, stress and the (3, 3) `virial`.

    `model` is a `Potential`, or a path for `Potential.load`. `type_dict` maps element symbols to
    type indices, for a potential whose types have other names. A potential with frame or atom
    parameters reads them from `atoms.info["fparam"]` and from `atoms.arrays["aparam"]` or
    `atoms.info["aparam"]`. `label`, `directory` and `atoms` are those of any ASE calculator.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "virial"]  # noqa: RUF012

    def __init__(
        self,
        model: str | os.PathLike[str] | Potential,
        precision: str | DType | None = None,
        tabulate: bool = False,
        type_dict: Mapping[str, int] | None = None,
        *,
        exact: bool = False,
        label: str | None = None,
        directory: str | os.PathLike[str] = ".",
        atoms: Atoms | None = None,
    ) -> None:
        super().__init__(label=label, directory=directory, atoms=atoms)  # type: ignore[no-untyped-call]
        if not isinstance(model, Potential):
            model = Potential.load(model, precision, tabulate, exact=exact)
        elif precision or tabulate or exact:
            raise ArgumentError(
                "Calculator: precision, tabulate and exact apply when the model is a path, got a "
                f"loaded Potential with {precision=}, {tabulate=} and {exact=}. Pass them to "
                "Potential.load instead."
            )
        self.potential = model
        self._type_names = {}
        for symbol, index in (type_dict or {}).items():
            if index not in range(len(model.type_map)):
                raise ArgumentError(
                    f"Calculator: type_dict maps {symbol} to {index!r}. Use the index of one of "
                    f"the potential's types, 0 to {len(model.type_map) - 1}."
                )
            self._type_names[symbol] = model.type_map[int(index)]

    def _parameters(self, atoms: Atoms) -> dict[str, Any]:
        fitting = self.potential.config.fitting
        aparam = atoms.arrays.get("aparam", atoms.info.get("aparam"))
        if aparam is not None and np.size(aparam) == len(atoms) * fitting.numb_aparam:
            aparam = np.reshape(aparam, (1, len(atoms), fitting.numb_aparam))
        return {
            "fparam": atoms.info.get("fparam") if fitting.numb_fparam else None,
            "aparam": aparam if fitting.numb_aparam else None,
        }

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
        vacuum = 2 * self.potential.cutoff
        box = periodic_box(system.cell.array, system.pbc, system.positions, vacuum)
        result = self.potential.evaluate(
            system.positions[None], box, names, **self._last_parameters
        )
        virial = result.virial.reshape(3, 3)
        self.results = dict.fromkeys(["energy", "free_energy"], float(result.energy[0]))
        self.results |= {
            "energies": result.atom_energy[0],
            "forces": result.force[0],
            "virial": virial,
        }
        if system.cell.rank == 3:
            stress = -virial / system.get_volume()
            self.results["stress"] = (stress + stress.T).flat[_VOIGT_ORDER] / 2
