"""The statistics that a new model takes from the training data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_RCUT, exclusion_matrix
from tenon.md.geometry import count_neighbours, find_mixed_neighbours, find_neighbours
from tenon.md.ops import plugin
from tenon.md.training.batches import FrameSampler
from tenon.md.training.data import System

if TYPE_CHECKING:
    from tenon.md.training.descriptor_settings import LocalSettings
    from tenon.md.training.settings import ModelSettings

_MIN_STD = 0.01


def max_neighbours(system: System, cutoff: float, num_types: int, mixed_types: bool) -> Array:
    """Returns the most neighbours that any atom has: of each type, or of all types together."""

    def chunk_maximum(chunk: dict[str, Array]) -> Array:
        types = np.minimum(chunk["types"], 0) if mixed_types else chunk["types"]
        count = 1 if mixed_types else num_types
        counts = count_neighbours(chunk["coord"], chunk.get("box"), types, cutoff, count)
        return np.asarray(counts.max((0, 1)))

    return np.asarray(np.max([*system.map_chunks(chunk_maximum)], 0))


def min_distance(system: System, cutoff: float) -> float:
    """Returns the smallest distance between two atoms, even if it is beyond `cutoff`."""

    def chunk_minimum(chunk: dict[str, Array]) -> float:
        # With one slot, each atom keeps only its nearest neighbour.
        found = find_mixed_neighbours(chunk["coord"], chunk.get("box"), chunk["types"], cutoff, 1)
        distances = np.linalg.norm(found.vectors.numpy(), axis=-1)
        return float(distances[found.atoms.numpy() >= 0].min(initial=np.inf))

    distance = min(system.map_chunks(chunk_minimum))
    if np.isfinite(distance) or cutoff >= MAX_RCUT:
        return distance
    return min_distance(system, min(2 * cutoff, MAX_RCUT))


def count_types(systems: Sequence[System], num_types: int, left_out: Sequence[int]) -> Array:
    """Returns the (frames, types) numbers of atoms, with zeros for the types `left_out`."""
    counts = np.concatenate([system.count_types(num_types) for system in systems])
    counts[:, list(left_out)] = 0
    return counts


def _power_sums(
    chunk: dict[str, Array], descriptor: LocalSettings, sel: Sequence[int], excluded: Array
) -> Array:
    """Sums the powers 0, 1 and 2 of the environment matrix's radial and angular columns.

    The result has the shape (centre types, 3 powers, 2 kinds of column).
    """
    frames = chunk["coord"], chunk.get("box"), chunk["types"]
    if descriptor.mixed_types:
        vectors, _, counts, slot_types = find_mixed_neighbours(*frames, descriptor.rcut, sel[0])
        neighbour_types = slot_types.numpy()
    else:
        vectors, _, counts = find_neighbours(*frames, descriptor.rcut, sel)
        neighbour_types = np.repeat(np.arange(len(sel)), sel)
    matrix = plugin.prod_env_mat(
        vectors.flatten(0, 1),
        counts.flatten(0, 1),
        np.zeros((len(sel), 4)),
        np.ones((len(sel), 4)),
        cutoff=descriptor.rcut,
        smooth_start=descriptor.rcut_smth,
        sel=sel,
        excluded=[0] * len(sel),
        protection=descriptor.env_protection,
    )
    centre_types = np.broadcast_to(chunk["types"], vectors.shape[:2])
    is_counted = ~excluded[centre_types[..., None], neighbour_types]
    matrix = np.asarray(matrix).reshape(*is_counted.shape, 4) * is_counted[..., None]
    sums = np.zeros((len(excluded), 3, 2))
    for atom_type in np.unique(centre_types[centre_types >= 0]):
        rows = matrix[centre_types == atom_type].reshape(-1, 4)
        totals = np.stack([(rows**power).sum(0) for power in range(3)])
        sums[atom_type] = np.c_[totals[:, 0], totals[:, 1:].mean(1)]
    return sums


class DataStatistics:
    """Measures the training data, whose types are numbered as in `type_map`."""

    def __init__(self, model: ModelSettings, type_map: Sequence[str], batches: FrameSampler):
        self.type_map = type_map
        self.num_types = len(type_map)
        self._model = model
        self._batches = batches
        self.max_neighbours = functools.cache(self._max_neighbours)

    @functools.cached_property
    def sample(self) -> list[System]:
        """Each system, reduced to the frames of its first `data_stat_nbatch` batches."""
        numbers = range(self._model.data_stat_nbatch)
        return [
            system.select_frames(np.concatenate([self._batches.frames(index, n) for n in numbers]))
            for index, system in enumerate(self._batches.systems)
        ]

    def _max_neighbours(self, cutoff: float, mixed_types: bool) -> list[int]:
        """Returns `max_neighbours` over all the frames, and not only the sample."""
        counts = [
            max_neighbours(system, cutoff, self.num_types, mixed_types)
            for system in self._batches.systems
        ]
        return [int(count) for count in np.max(counts, 0)]

    def environment(
        self, descriptor: LocalSettings, sel: Sequence[int], excluded: Array
    ) -> tuple[Array, Array]:
        """Returns the environment matrix's mean and standard deviation, each (types, 4).

        They are computed for each type of centre atom over all its slots, whatever the neighbour's
        type. Empty and excluded slots count as zeros.
        """
        excluded = excluded | exclusion_matrix(self._model.pair_exclude_types, self.num_types)
        chunk_sums = functools.partial(
            _power_sums, descriptor=descriptor, sel=sel, excluded=excluded
        )
        sums = np.sum([sum(system.map_chunks(chunk_sums)) for system in self.sample], 0)
        has_samples, means, squares = (sums / np.maximum(sums[:, :1], 1)).transpose(1, 0, 2)
        std = np.sqrt(np.maximum(squares - means**2, _MIN_STD**2))
        std = np.where(has_samples, std, 1 / descriptor.rcut)[:, [0, 1, 1, 1]]
        return means[:, :1] * [not descriptor.set_davg_zero, 0, 0, 0], std

    def energy_bias(self) -> Array:
        """Fits an energy for each type to the frames' energies. `atom_ener` fixes some of them."""
        model = self._model
        atom_ener = np.full(self.num_types, np.nan)
        atom_ener[: len(model.atom_ener)] = np.array(model.atom_ener, np.float64)
        free = np.isnan(atom_ener)
        bias = np.nan_to_num(atom_ener)
        labelled = [s.labelled_frames("energy") for s in self.sample if "energy" in s.all_arrays]
        if labelled and free.any():
            counts = count_types(labelled, self.num_types, model.atom_exclude_types)
            energies = np.concatenate([s.arrays["energy"] for s in labelled], dtype=np.float64)
            bias[free] = np.linalg.lstsq(counts[:, free], energies - counts @ bias, model.rcond)[0]
        return bias

    def parameters(self) -> tuple[Array, Array]:
        """Returns the mean and inverse standard deviation of `fparam` followed by `aparam`."""
        model = self._model
        means = [np.zeros(0)]
        scales = [np.zeros(0)]
        for name, width in (("fparam", model.numb_fparam), ("aparam", model.numb_aparam)):
            if width:
                parts = [
                    system.arrays[name][system.frame_types >= 0 if name == "aparam" else ...]
                    for system in self.sample
                ]
                values = np.concatenate(parts, dtype=np.float64)
                means.append(values.mean(0))
                scales.append(1 / np.maximum(values.std(0), model.data_stat_protect))
        return np.concatenate(means), np.concatenate(scales)
