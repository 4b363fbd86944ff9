"""The hybrid descriptor as a module. Each part keeps its own kernels and tables."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md import descriptors
from tenon.md.blocks import Block, TypedBlock
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.hybrid import neighbours
from tenon.md.descriptors.hybrid.config import HybridConfig


class Hybrid(Descriptor):
    """Concatenates several descriptors. `parts` may supply their modules, already built."""

    def __init__(
        self, config: HybridConfig, precision: str, parts: Sequence[Descriptor] = ()
    ) -> None:
        super().__init__()
        self._config = config
        self._layout = config.layout
        self.precision = precision
        parts = parts or [descriptors.build(part, precision) for part in config.parts]
        self.parts: Any = nn.ModuleList(parts)
        self.is_tabulated = any(part.is_tabulated for part in parts)
        # The indices of the parts that are accelerated modules.
        self._accelerated: list[int] = []

    def to_config(self) -> HybridConfig:
        parts = tuple(part.to_config() for part in self.parts)
        return dataclasses.replace(self._config, parts=parts)

    def _blocks_of_part(self, index: int, block: Block) -> Sequence[tuple[Tensor | None, Block]]:
        """Returns the blocks for a part, each with its rows of `block` (None for all)."""
        layout = self._config.parts[index].layout
        if isinstance(block, TypedBlock):
            return [(None, neighbours.nearest_by_type(block, self._layout.sel, layout.sel))]
        if not layout.mixed_types:
            return neighbours.split_by_type(block, layout.sel)
        block = neighbours.nearest_mixed(block, layout.sel[0])
        if self._config.tensorflow_form and layout.rcut < self._layout.rcut:
            block = neighbours.within_cutoff(block, layout.rcut)
        return [(None, block)]

    def _run_part(self, index: int, method: Callable[[Block], Any], block: Block) -> Any:
        """Calls a part's method that returns None or a value for each row."""
        rows, blocks = zip(*self._blocks_of_part(index, block), strict=True)
        results = list(map(method, blocks))
        if rows[0] is None or results[0] is None:
            return results[0]
        combined = tn.zeros(block.vectors.shape[0], *results[0].shape[1:], dtype=results[0].dtype)
        for own_rows, result in zip(rows, results, strict=True):
            combined = combined.index_copy(0, own_rows, result)
        return combined

    def forward(self, block: Block) -> Tensor:
        return tn.cat([self._run_part(i, part, block) for i, part in enumerate(self.parts)], 1)

    def accelerate(self, options: Acceleration) -> Hybrid | None:
        faster = []
        for config, part in zip(self._config.parts, self.parts, strict=True):
            # In the mixed layout, all centre types would need to share a narrowed descriptor.
            may_narrow = (
                options.may_narrow and config.layout.mixed_types == self._layout.mixed_types
            )
            faster.append(part.accelerate(options._replace(may_narrow=may_narrow)))
        accelerated = [index for index, part in enumerate(faster) if part is not None]
        if not accelerated:
            return None
        parts = [faster[i] if i in accelerated else part for i, part in enumerate(self.parts)]
        hybrid = Hybrid(self._config, self.precision, parts)
        hybrid._accelerated = accelerated
        return hybrid

    def uncovered_rows(self, block: Block) -> Tensor | None:
        found = (self._run_part(i, self.parts[i].uncovered_rows, block) for i in self._accelerated)
        masks = [mask for mask in found if mask is not None]
        return functools.reduce(operator.or_, masks) if masks else None

    def fold_weight(self, atom_type: int | None, weight: Array) -> Array:
        ends = np.cumsum([part.output_size for part in self._config.parts])
        weights = np.split(weight, ends)
        for index in self._accelerated:
            weights[index] = self.parts[index].fold_weight(atom_type, weights[index])
        return np.concatenate(weights)

    def plan_batch(self, blocks: Sequence[Block]) -> list[Any]:
        return [
            part.plan_batch([own for block in blocks for _, own in self._blocks_of_part(i, block)])
            for i, part in enumerate(self.parts)
        ]

    @contextlib.contextmanager
    def following_plan(self, plan: Sequence[Any] | None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for part, own in zip(self.parts, plan or [None] * len(self.parts), strict=True):
                stack.enter_context(part.following_plan(own))
            yield
