"""`DeepPot`: a `tenon.md.Potential` with DeePMD-kit's arguments and result shapes."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ShapeError
from tenon.md.potential import Potential

__all__ = ["DeepPot"]


class DeepPot:
    """The potential in `model_file`, which may have any format that `Potential.load` reads.

    Tenon batches frames and finds neighbours by itself, so `auto_batch_size`, `neighbor_list` and
    the options of DeePMD-kit's backends have no effect.
    """

    def __init__(
        self,
        model_file: str | os.PathLike[str],
        *args: Any,
        auto_batch_size: Any = True,
        neighbor_list: Any = None,
        **kwargs: Any,
    ) -> None:
        self.potential = Potential.load(model_file)

    def eval(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        **kwargs: Any,
    ) -> tuple[Array, ...]:
        """Returns the energy (frames, 1), the forces (frames, atoms, 3) and the virial (frames, 9).

        With `atomic`, the atomic energies (frames, atoms, 1) and virials (frames, atoms, 9) follow.
        With `mixed_type`, `atom_types` has the shape (frames, atoms).
        """
        for name, value in kwargs.items():
            if value is not None:
                raise ArgumentError(
                    f"DeepPot.eval: the model takes no {name}. Leave that argument out."
                )
        types = np.atleast_1d(atom_types)
        atoms = types.shape[-1] if mixed_type else types.size
        coords = np.asarray(coords)
        if atoms and coords.size % (3 * atoms):
            raise ShapeError(
                f"DeepPot.eval: coords has the shape {coords.shape}, expected (frames, {atoms}, 3) "
                f"for the {atoms} atom_types. Correct one of the two."
            )
        frames = coords.size // (3 * atoms) if atoms else len(np.atleast_2d(coords))
        config = self.potential.config
        inputs = {
            "coord": coords.reshape(frames, atoms, 3),
            "box": _by_frame("cells", cells, frames, 9),
            "fparam": _by_frame("fparam", fparam, frames, config.fitting.numb_fparam),
            "aparam": _by_frame("aparam", aparam, frames, atoms, config.fitting.numb_aparam),
        }
        if mixed_type:
            types = _by_frame("atom_types", types, frames, atoms)
            layouts, layout_of_frame = np.unique(types, axis=0, return_inverse=True)
        else:
            layouts, layout_of_frame = types.reshape(1, atoms), np.zeros(frames, int)
        force = np.zeros((frames, atoms, 3))
        atom_energy = np.zeros((frames, atoms, 1))
        atom_virial = np.zeros((frames, atoms, 9))
        for index, layout in enumerate(layouts):
            chosen = layout_of_frame.ravel() == index
            given = {name: x if x is None else x[chosen] for name, x in inputs.items()}
            result = self.potential.evaluate(types=layout, **given)
            force[chosen] = result.force
            atom_energy[chosen, :, 0] = result.atom_energy
            atom_virial[chosen] = result.atom_virial
        totals = atom_energy.sum(1), force, atom_virial.sum(1)
        return (*totals, atom_energy, atom_virial) if atomic else totals

    def get_type_map(self) -> list[str]:
        return self.potential.type_map

    def get_ntypes(self) -> int:
        return len(self.potential.type_map)

    def get_rcut(self) -> float:
        return self.potential.cutoff

    def get_dim_fparam(self) -> int:
        return self.potential.config.fitting.numb_fparam

    def get_dim_aparam(self) -> int:
        return self.potential.config.fitting.numb_aparam

    def has_default_fparam(self) -> bool:
        return bool(self.potential.config.fitting.default_fparam)

    def get_ntypes_spin(self) -> int:
        return 0

    has_efield = has_spin = has_hessian = False


def _by_frame(name: str, given: Any, frames: int, *shape: int) -> Array:
    """Expands values that all frames or all atoms may share to the shape (frames, *shape)."""
    if given is None or not np.size(given):
        return None
    array = np.asarray(given)
    full_shape = (frames, *shape)
    for first in range(len(full_shape)):
        if array.size == np.prod(full_shape[first:]):
            return np.broadcast_to(array.reshape(full_shape[first:]), full_shape)
    raise ShapeError(
        f"DeepPot.eval: {name} has the shape {array.shape}, expected {full_shape}. Reshape it, "
        "or leave it out if the model takes none."
    )
