"""Loads a potential, and evaluates energies, forces and virials with it."""

from __future__ import annotations

import dataclasses
import functools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.inference.program import Program
from tenon.md import files, formats, geometry, interface, storage
from tenon.md.accelerated import AcceleratedNetwork
from tenon.md.config import PRECISIONS, PotentialConfig
from tenon.md.frames import Frames, make_frames
from tenon.md.ops import plugin

# Each thread evaluates this many atoms at a time, so that their arrays stay in its cache.
_TILE_ATOMS = 128
# Neighbour lists are built for this many atoms at a time, but always for at least one frame.
_CHUNK_ATOMS = 4096

Neighbours = geometry.NeighbourList | geometry.MixedNeighbourList


@dataclasses.dataclass(frozen=True)
class Result:
    """The results for each frame, in eV and Å. A virial is ordered xx, xy, xz, yx, ..., zz."""

    energy: Array
    force: Array
    virial: Array
    atom_energy: Array
    atom_virial: Array


class Potential:
    """A DeePMD potential. Create one with `Potential.load`."""

    def __init__(
        self, config: PotentialConfig, tabulate: bool = False, exact: bool = False
    ) -> None:
        if exact and tabulate:
            raise ArgumentError(
                "Potential: exact selects the nets, and tabulate the tables. Give one."
            )
        if exact and not config.descriptor.has_nets:
            raise ArgumentError(
                "Potential: exact needs the embedding nets, and this compressed model has only "
                "tables. Leave exact out, or use the model from before `dp compress`."
            )
        self.config = config.without_tables() if exact else config
        self._requests_tables = tabulate
        self._builds_tables = tabulate or (config.precision == "float64" and not exact)
        self._has_warned_about_sel = False

    @functools.cached_property
    def _network(self) -> AcceleratedNetwork:
        return AcceleratedNetwork(self.config, self._builds_tables, self._requests_tables)

    @property
    def _has_tables(self) -> bool:
        return self._network.is_tabulated

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        precision: str | DType | None = None,
        tabulate: bool = False,
        *,
        exact: bool = False,
    ) -> Potential:
        """Reads a `.pb`, `.pth`, `.ckpt.pt`, `.dp`, `.yaml` or `.tenon` file, whatever its name.

        `precision` is the dtype in which the nets run: float64, float32, or None for the file's
        own. In float64, tables that match the embedding nets to rounding error replace them.
        `tabulate` asks for those tables in float32 too, and `exact` selects the nets. Without
        either, a `.tenon` file runs as it was saved, and a compressed model on its own tables.
        """
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(
                f"Potential.load: expected a file's path, got {path!r}. Pass a str or a Path."
            )
        dtype_name = precision.name if isinstance(precision, DType) else precision
        if dtype_name not in (None, *PRECISIONS):
            raise ArgumentError(
                f"Potential.load: precision is {precision!r}. Use 'float64', 'float32' or None."
            )
        if files.is_training_checkpoint(path):
            # Inference alone should not pay for importing the training code.
            from tenon.md.training.checkpoint import TrainingCheckpoint

            stored, has_tables = TrainingCheckpoint.load(Path(path)).model, False
        elif files.is_tenon(path):
            stored, has_tables = storage.read(os.fspath(path))
            exact = exact or not (tabulate or has_tables or stored.precision == "float32")
        else:
            stored, has_tables = formats.read(path), False
        # Tenon's own tables are faster than those of a compressed file.
        if tabulate and stored.descriptor.has_nets:
            stored = stored.without_tables()
        config = dataclasses.replace(stored, precision=dtype_name or stored.precision)
        potential = cls(config, tabulate or (has_tables and not exact), exact)
        # A part of a hybrid may have been saved without tables, which needs no warning.
        potential._requests_tables = tabulate
        return potential

    def __getstate__(self) -> dict[str, Any]:
        # A compiled program cannot be pickled. The copy builds its own, and its tables, when used.
        return {key: x for key, x in vars(self).items() if key not in ("_network", "_program")}

    def __repr__(self) -> str:
        config = self.config
        parts: list[Any] = [config.descriptor, *config.pair_terms]
        return (
            f"{' with '.join(part.name for part in parts)} for {' '.join(config.type_map)} within "
            f"{self.cutoff:g} Å, "
            f"{config.precision}{', tabulated' if self._has_tables else ''}"
        )

    @property
    def type_map(self) -> list[str]:
        """The name of each atom type, in the order of the type indices."""
        return list(self.config.type_map)

    @property
    def cutoff(self) -> float:
        """The cutoff radius (`rcut`), in Å."""
        return self.config.layout.rcut

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the potential atomically.

        A path that ends in `.dp` or `.yaml` gets that format of DeePMD-kit. Other paths get a
        `.tenon` file.
        """
        config = self.config
        if not files.has_deepmd_suffix(path):
            storage.write(path, self._network)
            return
        formats.write(config.without_tables() if config.descriptor.has_nets else config, path)

    def evaluate(
        self, coord: Any, box: Any, types: Any, *, fparam: Any = None, aparam: Any = None
    ) -> Result:
        """Computes the energy, forces and virial of each frame.

        `coord` has the shape (frames, atoms, 3). `box` has the shape (frames, 9) and holds the
        three lattice vectors as rows, or is None for a system that is not periodic. `types` gives
        each atom's name or its index in `type_map`. An atom of type -1 is virtual and has no
        effect. `fparam` has the shape (frames, count), and `aparam` the shape (frames, atoms,
        count). `fparam` may be left out if the model has a `default_fparam`.
        """
        return self._evaluate(make_frames(self.config, coord, box, types, fparam, aparam))

    def _evaluate(self, frames: Frames) -> Result:
        shape = frames.coord.shape[:2]
        energy = np.zeros(shape)
        force = np.zeros((*shape, 3))
        virial = np.zeros((*shape, 9))
        for chunk, neighbours in self._neighbour_lists(frames):
            energies = energy[chunk].reshape(-1)
            gradients = np.zeros((len(energies), *neighbours.vectors.shape[2:]))
            for index, rows, tile in self._tile_inputs(frames, chunk, neighbours):
                inputs = interface.graph_inputs(self.config, index, tile)
                results = self._program.run([tn.asarray(x) for x in inputs.values()])
                # Each set of inputs has two outputs: the energies and their gradients.
                energies[rows], gradients[rows] = results[2 * index : 2 * index + 2]
            gradients = gradients.reshape(neighbours.vectors.shape)
            force[chunk] = plugin.prod_force(gradients, neighbours.atoms)
            virial[chunk] = plugin.prod_virial(gradients, neighbours.atoms, neighbours.vectors)
        return Result(energy.sum(1), force, virial.sum(1), energy, virial)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(interface.trace_graph(self._network, self.config), ())

    def _neighbour_lists(self, frames: Frames) -> Iterator[tuple[slice, Neighbours]]:
        """Yields chunks of frames with their neighbour lists."""
        coord, box, types, _ = frames
        if not len(types):
            return
        rcut, sel, mixed_types, is_sorted = self.config.layout
        chunk_frames = max(_CHUNK_ATOMS // len(types), 1)
        for first in range(0, len(coord), chunk_frames):
            chunk = slice(first, first + chunk_frames)
            atoms = coord[chunk], None if box is None else box[chunk], types
            neighbours: Neighbours
            if mixed_types:
                neighbours = geometry.find_mixed_neighbours(
                    *atoms, rcut, sel[0], first, sort=is_sorted
                )
            else:
                options = {"sort": is_sorted, "nearest_overall": self.config.nearest_overall}
                neighbours = geometry.find_neighbours(*atoms, rcut, sel, first, **options)
            self._warn_once_if_sel_is_small(neighbours.counts.numpy().max((0, 1)))
            yield chunk, neighbours

    def _warn_once_if_sel_is_small(self, max_counts: Array) -> None:
        _, sel, mixed_types, _ = self.config.layout
        if self._has_warned_about_sel or (max_counts <= sel).all():
            return
        self._has_warned_about_sel = True
        section = int(np.argmax(max_counts > sel))
        of_type = "" if mixed_types else f" of type {self.type_map[section]}"
        warnings.warn(
            f"an atom has {max_counts[section]} neighbours{of_type}, and the potential's sel keeps "
            f"the nearest {sel[section]}. Energy is then not conserved: check the density, or "
            "train with a larger sel.",
            RuntimeWarning,
            stacklevel=5,
        )

    def _tile_inputs(
        self, frames: Frames, chunk: slice, neighbours: Neighbours
    ) -> Iterator[tuple[int, Array, dict[str, Array]]]:
        """Splits the real atoms of a chunk into tiles, each for one set of the graph's inputs.

        Yields the index of the set, the atoms' rows in the chunk, and the set's inputs.
        """
        types = np.broadcast_to(frames.types, neighbours.counts.shape[:2])
        arrays = {"vectors": neighbours.vectors.numpy()}
        if isinstance(neighbours, geometry.MixedNeighbourList):
            arrays |= {"neighbour_types": neighbours.types.numpy(), "atom_types": types}
            groups = [types >= 0]
        else:
            arrays["counts"] = neighbours.counts.numpy()
            groups = [types == atom_type for atom_type in range(len(self.type_map))]
        if frames.parameters.shape[2]:
            arrays["parameters"] = frames.parameters[chunk]
        arrays = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
        tile_size = _TILE_ATOMS * tn.get_num_threads()
        for index, is_member in enumerate(groups):
            members = np.flatnonzero(is_member)
            for first in range(0, len(members), tile_size):
                rows = members[first : first + tile_size]
                yield index, rows, {name: x[rows] for name, x in arrays.items()}
