"""Which frames each step takes. The order follows from a seed, so a run can resume anywhere."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.training.data import System
from tenon.md.training.errors import InputError
from tenon.md.training.settings import DataSettings

_SHUFFLING, _STEPPING, _SAMPLING = range(3)


class Batches:
    """A batch is some frames of one system, which goes through all its frames in each epoch."""

    def __init__(self, systems: Sequence[System], keys: DataSettings, place: str, seed: int):
        """`place` leads the messages: the file, and the section of `keys` in it."""
        self._place, self._seed = place, seed
        rule, _, count = str(keys.batch_size).partition(":")
        self.systems = [s for s in systems if rule != "filter" or s.atoms <= int(count)]
        if not self.systems:
            raise self._error(f"batch_size {keys.batch_size} leaves no system. Raise it.")
        self._frames = [self._frames_of(system) for system in self.systems]
        asked = zip(self._sizes(keys.batch_size), self._frames, strict=True)
        self.sizes = [min(size, len(frames)) for size, frames in asked]
        self.counts = np.array([len(frames) for frames in self._frames]) // self.sizes
        self.probabilities = self._probabilities(keys)
        # How many batches each system has given to `draw`.
        self.drawn = [0] * len(self.systems)
        self._order = functools.lru_cache(2 * len(self.systems))(self._shuffled)

    @property
    def epoch(self) -> int:
        """The steps in which every system can expect to give all its batches."""
        drawn = self.probabilities > 0
        return math.ceil(round(float(max(self.counts[drawn] / self.probabilities[drawn])), 6))

    def frames(self, system: int, number: int) -> Array:
        """Those of a system's batch of that number."""
        epoch, place = divmod(number, int(self.counts[system]))
        return self._order(system, epoch)[place * self.sizes[system] :][: self.sizes[system]]

    def draw(self, step: int, rank: int, ranks: int) -> tuple[int, Array]:
        """The system and the frames for one rank. Every rank counts the draws of all."""
        draws = []
        for system in self._choose(np.random.default_rng([self._seed, _STEPPING, step]), ranks):
            draws.append((system, self.drawn[system]))
            self.drawn[system] += 1
        return draws[rank][0], self.frames(*draws[rank])

    def sample(self, step: int, count: int) -> list[tuple[int, Array]]:
        """Batches to measure the error on, which leave the training's order alone."""
        random = np.random.default_rng([self._seed, _SAMPLING, step])
        return [
            (system, random.choice(self._frames[system], self.sizes[system], replace=False))
            for system in self._choose(random, count)
        ]

    def _choose(self, random: np.random.Generator, count: int) -> list[int]:
        return [*map(int, random.choice(len(self.systems), count, p=self.probabilities))]

    def _shuffled(self, system: int, epoch: int) -> Array:
        random = np.random.default_rng([self._seed, _SHUFFLING, system, epoch])
        return random.permutation(self._frames[system])

    def _error(self, fault: str) -> InputError:
        return InputError(f"{self._place}.{fault}")

    def _frames_of(self, system: System) -> Array:
        copies = system.arrays.get("numb_copy", np.ones(system.frames))
        if not 0 < np.floor(copies, dtype=np.float64).sum() <= 10_000 * system.frames:
            raise InputError(
                f"system {system.name}: numb_copy.npy asks for no frame, or for over 10,000 "
                "copies of each. Correct it."
            )
        return np.repeat(np.arange(system.frames), copies.astype(np.int64))

    def _check_length(self, key: str, values: Sequence[object]) -> None:
        if len(values) != len(self.systems):
            raise self._error(
                f"{key} has {len(values)} items, for {len(self.systems)} systems. Give one each."
            )

    def _sizes(self, rule: int | str | tuple[int, ...]) -> Sequence[int]:
        if isinstance(rule, int):
            return [rule] * len(self.systems)
        if isinstance(rule, tuple):
            self._check_length("batch_size", rule)
            return rule
        atoms = int(rule.partition(":")[2] or 32)
        if rule.startswith("auto"):
            return [-(-atoms // system.atoms) for system in self.systems]
        return [max(atoms // system.atoms, 1) for system in self.systems]

    def _probabilities(self, keys: DataSettings) -> Array:
        if keys.sys_probs is not None:
            self._check_length("sys_probs", keys.sys_probs)
            # Systems with a negative one share what the others leave, by their sizes.
            shares, rest = np.maximum(keys.sys_probs, 0.0), self.counts * np.less(keys.sys_probs, 0)
            shares += max(1 - shares.sum(), 0) * rest / max(rest.sum(), 1)
            if abs(shares.sum() - 1) > 1e-5:
                raise self._error(f"sys_probs adds up to {shares.sum():g}. Make that 1.")
            return np.asarray(shares / shares.sum())
        style, *blocks = keys.auto_prob.split(";")
        weights = np.ones(len(self.counts)) if style == "prob_uniform" else self.counts
        shares = np.zeros(len(weights)) if blocks else weights
        for block in blocks:
            start, end, weight = block.split(":")
            if not int(start) < int(end) <= len(weights):
                raise self._error(
                    f"auto_prob has the block {block}, and there are {len(weights)} systems. "
                    "Correct it."
                )
            part = slice(int(start), int(end))
            shares[part] = float(weight) * weights[part] / weights[part].sum()
        if not shares.any():
            raise self._error("auto_prob gives every system a weight of 0. Raise one.")
        return np.asarray(shares / shares.sum())
