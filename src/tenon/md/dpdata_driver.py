"""The dpdata driver `tenon`, as in `system.predict("water.pb", driver="tenon")`.

dpdata imports this module through an entry point whenever it is imported itself.
"""

from __future__ import annotations

import os
from typing import Any

from dpdata.driver import Driver

import tenon.md


@Driver.register("tenon")
class TenonDriver(Driver):
    """Labels systems with a `Potential`, or with the one in a file."""

    def __init__(self, model: str | os.PathLike[str] | tenon.md.Potential) -> None:
        if not isinstance(model, tenon.md.Potential):
            model = tenon.md.Potential.load(model)
        self.potential = model

    def label(self, data: dict[str, Any]) -> dict[str, Any]:
        """Returns a system's data with energies, forces and virials. Types are matched by name."""
        config = self.potential.config
        counts = {"fparam": config.fitting.numb_fparam, "aparam": config.fitting.numb_aparam}
        result = self.potential.evaluate(
            data["coords"],
            None if data.get("nopbc") else data["cells"],
            [data["atom_names"][atom_type] for atom_type in data["atom_types"]],
            **{name: data.get(name) for name, count in counts.items() if count},
        )
        virials = result.virial.reshape(-1, 3, 3)
        return data | {"energies": result.energy, "forces": result.force, "virials": virials}
