"""Chooses the frames of each training step.

The order depends only on a seed and on counters, so a run can resume at any step.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.training.data import System, merge_frames
from tenon.md.training.errors import InputError
from tenon.md.training.settings import DataSettings

# Each use of random numbers mixes its own stream number into the seed.
_SHUFFLE_STREAM, _STEP_STREAM, _SAMPLE_STREAM = range(3)
_MAX_MEAN_COPIES = 10_000
_MAX_JOINED_FRAMES = 10_000
_DEFAULT_BATCH_ATOMS = 32


class FrameSampler:
    """Draws batches. A system reshuffles its frames in each epoch.

    A batch comes from one system. With `mixed:N` it joins N draws of one frame each.
    """

    def __init__(self, systems: Sequence[System], settings: DataSettings, location: str, seed: int):
        """`location` starts each error message: the input file, and the section of `settings`."""
        self._location = location
        self._seed = seed
        batch_size, _, count = str(settings.batch_size).partition(":")
        self.systems = [s for s in systems if batch_size != "filter" or s.atoms <= int(count)]
        if not self.systems:
            smallest = min(system.atoms for system in systems)
            raise self._error(
                f"batch_size is {settings.batch_size}, which filters out every system: the "
                f"smallest has {smallest} atoms. Raise the limit."
            )
        self.num_joined = int(count) if batch_size == "mixed" else 1
        if self.num_joined > 1:
            self._check_joinable(settings.batch_size)
        self._frames = [self._frame_indices(system) for system in self.systems]
        requested = zip(self._batch_sizes(settings.batch_size), self._frames, strict=True)
        self.sizes = [min(size, len(frames)) for size, frames in requested]
        self.num_batches = np.array([len(frames) for frames in self._frames]) // self.sizes
        self.probabilities = self._probabilities(settings)
        # The number of batches that `draw` has taken from each system.
        self.drawn = [0] * len(self.systems)
        self._order = functools.lru_cache(2 * len(self.systems))(self._shuffle)

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps in which every system is expected to supply all its batches."""
        drawn = self.probabilities > 0
        draws = float(max(self.num_batches[drawn] / self.probabilities[drawn]))
        return math.ceil(round(draws / self.num_joined, 6))

    def frames(self, system: int, number: int) -> Array:
        """Returns the frame indices of batch `number` of a system."""
        epoch, index = divmod(number, int(self.num_batches[system]))
        size = self.sizes[system]
        return self._order(system, epoch)[index * size : (index + 1) * size]

    def draw(self, step: int, rank: int, ranks: int) -> tuple[System, Array]:
        """Returns the system and frame indices for one rank. Every rank counts all ranks' draws."""
        draws = []
        rng = np.random.default_rng([self._seed, _STEP_STREAM, step])
        for system in self._choose_systems(rng, ranks * self.num_joined):
            draws.append((system, self.drawn[system]))
            self.drawn[system] += 1
        return self._join([(system, self.frames(system, n)) for system, n in draws[rank::ranks]])

    def sample(self, step: int, count: int) -> list[tuple[System, Array]]:
        """Returns `count` batches for measuring errors, without affecting the training order."""
        rng = np.random.default_rng([self._seed, _SAMPLE_STREAM, step])
        draws = [
            (system, rng.choice(self._frames[system], self.sizes[system], replace=False))
            for system in self._choose_systems(rng, count * self.num_joined)
        ]
        return [self._join(draws[first::count]) for first in range(count)]

    def _join(self, draws: Sequence[tuple[int, Array]]) -> tuple[System, Array]:
        if len(draws) == 1:
            return self.systems[draws[0][0]], draws[0][1]
        merged = merge_frames([self.systems[index].select_frames(x) for index, x in draws])
        return merged, np.arange(merged.frames)

    def _check_joinable(self, batch_size: object) -> None:
        if self.num_joined > _MAX_JOINED_FRAMES:
            raise self._error(
                f"batch_size is {batch_size}. Join at most {_MAX_JOINED_FRAMES} frames."
            )
        if len({"box" in system.arrays for system in self.systems}) > 1:
            raise self._error(
                f"batch_size is {batch_size}, and only some of the systems are periodic, so their "
                "frames cannot share a batch. Use a number."
            )

    def _choose_systems(self, rng: np.random.Generator, count: int) -> list[int]:
        return [*map(int, rng.choice(len(self.systems), count, p=self.probabilities))]

    def _shuffle(self, system: int, epoch: int) -> Array:
        rng = np.random.default_rng([self._seed, _SHUFFLE_STREAM, system, epoch])
        frames = rng.permutation(self._frames[system])
        return self.systems[system].group_by_labels(frames, self.sizes[system])

    def _error(self, message: str) -> InputError:
        return InputError(f"{self._location}.{message}")

    def _frame_indices(self, system: System) -> Array:
        """Returns the system's frame indices, each repeated as often as `numb_copy` says."""
        copies = system.arrays.get("numb_copy", np.ones(system.frames))
        total = np.floor(copies, dtype=np.float64).sum()
        if not 0 < total <= _MAX_MEAN_COPIES * system.frames:
            raise InputError(
                f"system {system.name}: numb_copy.npy adds up to {total:g} frames, expected 1 to "
                f"{_MAX_MEAN_COPIES * system.frames}. Correct the file."
            )
        return np.repeat(np.arange(system.frames), copies.astype(np.int64))

    def _check_length(self, key: str, values: Sequence[object]) -> None:
        if len(values) != len(self.systems):
            raise self._error(
                f"{key} has {len(values)} items, and there are {len(self.systems)} systems. Give "
                "one item for each system."
            )

    def _batch_sizes(self, batch_size: int | str | tuple[int, ...]) -> Sequence[int]:
        if isinstance(batch_size, int):
            return [batch_size] * len(self.systems)
        if isinstance(batch_size, tuple):
            self._check_length("batch_size", batch_size)
            return batch_size
        if batch_size.startswith("mixed"):
            return [1] * len(self.systems)
        atoms = int(batch_size.partition(":")[2] or _DEFAULT_BATCH_ATOMS)
        # `auto` takes at least that many atoms; `max` and `filter` take at most that many.
        if batch_size.startswith("auto"):
            return [-(-atoms // system.atoms) for system in self.systems]
        return [max(atoms // system.atoms, 1) for system in self.systems]

    def _probabilities(self, settings: DataSettings) -> Array:
        if settings.sys_probs is not None:
            self._check_length("sys_probs", settings.sys_probs)
            # Systems with a negative probability share what is left, in proportion to their sizes.
            shares = np.maximum(settings.sys_probs, 0.0)
            rest = self.num_batches * np.less(settings.sys_probs, 0)
            shares += max(1 - shares.sum(), 0) * rest / max(rest.sum(), 1)
            if abs(shares.sum() - 1) > 1e-5:
                raise self._error(f"sys_probs adds up to {shares.sum():g}. Make the sum 1.")
            return np.asarray(shares / shares.sum())
        style, *blocks = settings.auto_prob.split(";")
        weights = np.ones(len(self.num_batches)) if style == "prob_uniform" else self.num_batches
        shares = np.zeros(len(weights)) if blocks else weights
        for block in blocks:
            start, end, weight = block.split(":")
            if not int(start) < int(end) <= len(weights):
                raise self._error(
                    f"auto_prob has the block {block}, expected START:END:WEIGHT with START < END "
                    f"<= {len(weights)}, the number of systems. Correct it."
                )
            part = slice(int(start), int(end))
            shares[part] = float(weight) * weights[part] / weights[part].sum()
        if not shares.any():
            raise self._error("auto_prob gives every system a weight of 0. Make one positive.")
        return np.asarray(shares / shares.sum())
