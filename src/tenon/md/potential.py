"""Loads a potential, and evaluates energies, forces and virials with it."""

from __future__ import annotations

import dataclasses
import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.inference.program import Program
from tenon.md import files, formats, storage
from tenon.md.config import PRECISIONS, PotentialConfig
from tenon.md.frames import Frames, make_frames
from tenon.md.geometry import NeighbourList, find_neighbours
from tenon.md.network import PotentialNetwork
from tenon.md.ops import plugin
from tenon.md.tabulated import TabulatedNetwork, with_new_tables, with_stored_tables

# Each thread evaluates this many atoms at a time, so that their arrays stay in its cache.
_TILE_ATOMS = 128
# Neighbour lists are built for this many atoms at a time, but always for at least one frame.
_CHUNK_ATOMS = 4096


@dataclasses.dataclass(frozen=True)
class Result:
    """The results for each frame, in eV and Å. A virial is ordered xx, xy, xz, yx, ..., zz."""

    energy: Array
    force: Array
    virial: Array
    atom_energy: Array
    atom_virial: Array


class Potential:
    """A DeePMD potential with the se_e2_a descriptor. Create one with `Potential.load`."""

    def __init__(
        self, config: PotentialConfig, tabulate: bool = False, exact: bool = False
    ) -> None:
        if exact and tabulate:
            raise ArgumentError(
                "Potential: exact selects the nets, and tabulate the tables. Give one."
            )
        if exact and not config.embeddings:
            raise ArgumentError(
                "Potential: exact needs the embedding nets, and this compressed model has only "
                "tables. Leave exact out, or use the model from before `dp compress`."
            )
        self.config = dataclasses.replace(config, tables=()) if exact else config
        self._requests_tables = tabulate
        self._builds_tables = tabulate or (config.precision == "float64" and not exact)
        self._has_warned_about_sel = False

    @functools.cached_property
    def _network(self) -> PotentialNetwork | TabulatedNetwork:
        config = self.config
        network = PotentialNetwork(config).requires_grad_(False)
        if config.tables:
            return with_stored_tables(network, config) if config.embeddings else network
        if not self._builds_tables:
            return network
        tabulated = with_new_tables(network, config)
        if not tabulated and (self._requests_tables or network.has_smooth_embeddings):
            warnings.warn(
                f"the {config.embeddings[0].activation} embedding nets of this potential are not "
                "smooth enough for tables, so it runs on the nets, which is slower.",
                RuntimeWarning,
                stacklevel=1,
            )
        return tabulated or network

    @property
    def _has_tables(self) -> bool:
        return bool(self.config.tables) or isinstance(self._network, TabulatedNetwork)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        precision: str | DType | None = None,
        tabulate: bool = False,
        *,
        exact: bool = False,
    ) -> Potential:
        """Reads a `.pb`, `.pth`, `.dp`, `.yaml` or `.tenon` file, recognised by its content.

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
        if files.is_tenon(path):
            stored, has_tables = storage.read(os.fspath(path))
            exact = exact or not (tabulate or has_tables or stored.precision == "float32")
        else:
            stored, has_tables = formats.read(path), False
        # Tenon's own tables are faster than those of a compressed file.
        tables = () if tabulate and stored.embeddings else stored.tables
        config = dataclasses.replace(
            stored, precision=dtype_name or stored.precision, tables=tables
        )
        return cls(config, tabulate or (has_tables and not exact), exact)

    def __getstate__(self) -> dict[str, Any]:
        # A compiled program cannot be pickled. The copy builds its own, and its tables, when used.
        return {key: x for key, x in vars(self).items() if key not in ("_network", "_program")}

    def __repr__(self) -> str:
        config = self.config
        return (
            f"se_e2_a for {' '.join(config.type_map)} within {config.rcut:g} Å, "
            f"{config.precision}{', tabulated' if self._has_tables else ''}"
        )

    @property
    def type_map(self) -> list[str]:
        """The name of each atom type, in the order of the type indices."""
        return list(self.config.type_map)

    @property
    def cutoff(self) -> float:
        """The cutoff radius (`rcut`), in Å."""
        return self.config.rcut

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the potential atomically.

        A path that ends in `.dp` or `.yaml` gets that format of DeePMD-kit. Other paths get a
        `.tenon` file.
        """
        config = self.config
        if not files.has_deepmd_suffix(path):
            storage.write(path, self._network, config)
            return
        if config.embeddings:
            config = dataclasses.replace(config, tables=())
        formats.write(config, path)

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
            for atom_type, rows, inputs in self._tile_inputs(frames, chunk, neighbours):
                results = self._program.run([tn.asarray(x) for x in inputs.values()])
                # The graph has two outputs for each type: the energies and their gradients.
                energies[rows], gradients[rows] = results[2 * atom_type : 2 * atom_type + 2]
            gradients = gradients.reshape(neighbours.vectors.shape)
            force[chunk] = plugin.prod_force(gradients, neighbours.atoms)
            virial[chunk] = plugin.prod_virial(gradients, neighbours.atoms, neighbours.vectors)
        return Result(energy.sum(1), force, virial.sum(1), energy, virial)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(storage.trace_graph(self._network, self.config), ())

    def _neighbour_lists(self, frames: Frames) -> Iterator[tuple[slice, NeighbourList]]:
        """Yields chunks of frames with their neighbour lists. Warns once if `sel` is too small."""
        coord, box, types, _ = frames
        if not len(types):
            return
        sel = self.config.sel
        chunk_frames = max(_CHUNK_ATOMS // len(types), 1)
        for first in range(0, len(coord), chunk_frames):
            chunk = slice(first, first + chunk_frames)
            cell = None if box is None else box[chunk]
            neighbours = find_neighbours(coord[chunk], cell, types, self.cutoff, sel, first)
            max_counts = neighbours.counts.numpy().max((0, 1))
            if (max_counts > sel).any() and not self._has_warned_about_sel:
                self._has_warned_about_sel = True
                atom_type = int(np.argmax(max_counts > sel))
                warnings.warn(
                    f"an atom has {max_counts[atom_type]} neighbours of type "
                    f"{self.type_map[atom_type]}, and the potential's sel keeps the nearest "
                    f"{sel[atom_type]}. Energy is then not conserved: check the density, or train "
                    "with a larger sel.",
                    RuntimeWarning,
                    stacklevel=4,
                )
            yield chunk, neighbours

    def _tile_inputs(
        self, frames: Frames, chunk: slice, neighbours: NeighbourList
    ) -> Iterator[tuple[int, Array, dict[str, Array]]]:
        """Splits a chunk into tiles of atoms of one type.

        Yields the type, the atoms' rows in the chunk, and the graph's inputs. The inputs for all
        other types are empty.
        """
        arrays = {"vectors": neighbours.vectors.numpy(), "counts": neighbours.counts.numpy()}
        if frames.parameters.shape[2]:
            arrays["parameters"] = frames.parameters[chunk]
        arrays = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
        atom_types = range(len(self.type_map))
        types = np.tile(frames.types, neighbours.counts.shape[0])
        empty = {
            f"{name}_{atom_type}": x[:0] for atom_type in atom_types for name, x in arrays.items()
        }
        tile_size = _TILE_ATOMS * tn.get_num_threads()
        for atom_type in atom_types:
            indices = np.flatnonzero(types == atom_type)
            for first in range(0, len(indices), tile_size):
                rows = indices[first : first + tile_size]
                tile = {f"{name}_{atom_type}": x[rows] for name, x in arrays.items()}
                yield atom_type, rows, empty | tile
