"""The se_e2_r descriptor as a module.

It runs on the ops and tables of se_e2_a, which compute the mean over slots of `outer(env,
embedding(env[0]))`. With a constant in column 1 of `env`, row 1 of that is the descriptor.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.blocks import TypedBlock
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.se_e2_a.module import SeE2a
from tenon.md.descriptors.se_e2_r.config import SCALE, SeE2RConfig


class SeE2R(Descriptor):
    """The se_e2_r descriptor. Its nets are in an se_e2_a module, which `radial` may supply."""

    def __init__(self, config: SeE2RConfig, precision: str, radial: SeE2a | None = None) -> None:
        super().__init__()
        self._config = config
        self.precision = precision
        self.radial = SeE2a(config.to_se_e2_a(), precision) if radial is None else radial
        self.is_tabulated = self.radial.is_tabulated
        # For each centre type, `env * mask + constants` has the rows (x, weight, 0, 0).
        constants = np.zeros((config.num_types, sum(config.sel), 4))
        is_omitted = config.excluded & config.omits_excluded
        constants[..., 1] = np.where(is_omitted, 0, SCALE).repeat(config.sel, 1)
        self._constants = tn.tensor(constants, self.radial.dtype)
        self._mask = tn.tensor(np.tile([1, 0, 0, 0], (sum(config.sel), 1)), self.radial.dtype)

    def to_config(self) -> SeE2RConfig:
        return dataclasses.replace(self._config, embeddings=self.radial.to_config().embeddings)

    def forward(self, block: TypedBlock) -> Tensor:
        env = self.radial.environment(block) * self._mask + self._constants[block.atom_type]
        mean: Tensor = self.radial.embeddings(block.atom_type, env, block.counts)
        return mean[:, 1]

    def accelerate(self, options: Acceleration) -> SeE2R | None:
        radial = self.radial.accelerate(options._replace(may_narrow=False))
        return None if radial is None else SeE2R(self._config, self.precision, radial)

    def uncovered_rows(self, block: TypedBlock) -> Tensor:
        return self.radial.uncovered_rows(block)

    def plan_batch(self, blocks: Sequence[TypedBlock]) -> Any:
        return self.radial.plan_batch(blocks)

    def following_plan(self, plan: Any) -> contextlib.AbstractContextManager[None]:
        return self.radial.following_plan(plan)
