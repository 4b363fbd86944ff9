"""Energies, forces and virials from a potential's file."""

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
from tenon.md.frames import Frames, checked_frames
from tenon.md.geometry import Neighbours, neighbours_of
from tenon.md.network import PotentialNetwork
from tenon.md.ops import plugin
from tenon.md.tabulated import TabulatedNetwork

# The atoms that each thread takes at once, whose arrays stay in its cache.
_TILE = 128
# The atoms whose neighbours are held at once, unless one frame has more.
_CHUNK = 4096


@dataclasses.dataclass(frozen=True)
class Result:
    """In eV and Å, by frame. A virial has its nine parts in the order xx, xy, xz, yx, ..., zz."""

    energy: Array
    force: Array
    virial: Array
    atom_energy: Array
    atom_virial: Array


class Potential:
    """A DeePMD potential of the kind se_e2_a. `load` makes one."""

    def __init__(self, config: PotentialConfig, tabulate: bool = False) -> None:
        self.config = config
        self._has_tables = tabulate or bool(config.tables)
        network = PotentialNetwork(config).requires_grad_(False)
        has_both = self._has_tables and config.embeddings
        self._network = TabulatedNetwork(network, config) if has_both else network
        self._has_warned = False

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        precision: str | DType | None = None,
        tabulate: bool = False,
    ) -> Potential:
        """Read a `.pb`, `.pth`, `.dp`, `.yaml` or `.tenon` file, which is known by its content.

        `precision` is that of the nets: float64, float32, or None for the file's own. `tabulate`
        puts tables in place of the embedding nets. A file that has tables keeps them.
        """
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"Potential.load: the path is {path!r}. Give a string or a Path.")
        name = precision.name if isinstance(precision, DType) else precision
        if name not in (None, *PRECISIONS):
            raise ArgumentError(f"precision is {precision!r}. Use 'float64', 'float32' or None.")
        is_tenon = files.is_tenon(path)
        own, has_tables = storage.read(os.fspath(path)) if is_tenon else (formats.read(path), False)
        # Tenon's own tables are faster than those of a compressed file.
        tables = () if tabulate and own.embeddings else own.tables
        wanted = dataclasses.replace(own, precision=name or own.precision, tables=tables)
        return cls(wanted, tabulate or has_tables)

    def __repr__(self) -> str:
        config = self.config
        return (
            f"se_e2_a for {' '.join(config.type_map)} within {config.rcut:g} Å, "
            f"{config.precision}{', tabulated' if self._has_tables else ''}"
        )

    @property
    def type_map(self) -> list[str]:
        """The name of each type."""
        return list(self.config.type_map)

    @property
    def cutoff(self) -> float:
        return self.config.rcut

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.tenon` file, or for DeePMD-kit a `.dp` or a `.yaml`, atomically."""
        config = self.config
        if files.is_for_deepmd(path):
            formats.write(
                dataclasses.replace(config, tables=()) if config.embeddings else config, path
            )
        else:
            storage.write(path, self._network, config)

    def evaluate(
        self, coord: Any, box: Any, types: Any, *, fparam: Any = None, aparam: Any = None
    ) -> Result:
        """`coord` is (frames, atoms, 3). `box` is (frames, 9), an edge after another, or None.

        `types` has each atom's name or its place in `type_map`. An atom of type -1 is virtual: it
        has no effect. `fparam` is (frames, count) and `aparam` is (frames, atoms, count).
        """
        return self._evaluate(checked_frames(self.config, coord, box, types, fparam, aparam))

    def _evaluate(self, frames: Frames) -> Result:
        shape = frames.coord.shape[:2]
        energy, force, virial = np.zeros(shape), np.zeros((*shape, 3)), np.zeros((*shape, 9))
        for chunk, near in self._neighbourhoods(frames):
            energies = energy[chunk].reshape(-1)
            pairs = np.zeros((len(energies), *near.vectors.shape[2:]))
            for kind, rows, inputs in self._tiles(frames, chunk, near):
                results = self._program.run([tn.asarray(x) for x in inputs.values()])
                energies[rows], pairs[rows] = results[2 * kind : 2 * kind + 2]
            pairs = pairs.reshape(near.vectors.shape)
            force[chunk] = plugin.prod_force(pairs, near.atoms)
            virial[chunk] = plugin.prod_virial(pairs, near.atoms, near.vectors)
        return Result(energy.sum(1), force, virial.sum(1), energy, virial)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(storage.trace_graph(self._network, self.config), ())

    def _neighbourhoods(self, frames: Frames) -> Iterator[tuple[slice, Neighbours]]:
        coord, box, types, _ = frames
        sel, step = self.config.sel, max(_CHUNK // max(len(types), 1), 1)
        for first in range(0, len(coord) if len(types) else 0, step):
            chunk = slice(first, first + step)
            cell = None if box is None else box[chunk]
            near = neighbours_of(coord[chunk], cell, types, self.cutoff, sel, first)
            most = near.counts.numpy().max((0, 1))
            if (most > sel).any() and not self._has_warned:
                self._has_warned, kind = True, int(np.argmax(most > sel))
                warnings.warn(
                    f"an atom has {most[kind]} neighbours of type {self.type_map[kind]}, and the "
                    f"potential's sel keeps the nearest {sel[kind]}. Energy is then not conserved: "
                    "check the density, or train with a larger sel.",
                    RuntimeWarning,
                    stacklevel=4,
                )
            yield chunk, near

    def _tiles(
        self, frames: Frames, chunk: slice, near: Neighbours
    ) -> Iterator[tuple[int, Array, dict[str, Array]]]:
        """A type, some rows of that type, and the graph's inputs for those rows alone."""
        given = {"vectors": near.vectors.numpy(), "counts": near.counts.numpy()}
        if frames.parameters.shape[2]:
            given["parameters"] = frames.parameters[chunk]
        given = {name: x.reshape(-1, *x.shape[2:]) for name, x in given.items()}
        kinds, types = range(len(self.type_map)), np.tile(frames.types, near.counts.shape[0])
        empty = {f"{name}_{kind}": x[:0] for kind in kinds for name, x in given.items()}
        size = _TILE * tn.get_num_threads()
        for kind in kinds:
            members = np.flatnonzero(types == kind)
            for first in range(0, len(members), size):
                rows = members[first : first + size]
                yield kind, rows, empty | {f"{name}_{kind}": x[rows] for name, x in given.items()}
