"""The short-range pair term as a module, in plain ops."""

from __future__ import annotations

import numpy as np

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.blocks import Block, TypedBlock
from tenon.md.config import NeighbourLayout, check
from tenon.md.ops import plugin
from tenon.md.pair_terms.base import PairTerm
from tenon.md.pair_terms.short_range.config import ShortRangeConfig


class ShortRange(PairTerm):
    def __init__(self, config: ShortRangeConfig, layout: NeighbourLayout) -> None:
        super().__init__()
        self._config = config
        # One more interval, of zeros, serves the distances beyond the table.
        padded = np.pad(config.coefficients, [(0, 0), (0, 0), (0, 1), (0, 0)])
        self._coefficients = tn.tensor(padded.reshape(-1, 4))
        self._energy_bias = tn.tensor(config.energy_bias)
        sel = config.sel or layout.sel
        check(len(sel) == len(layout.sel), f"a pair term's sel like {layout.sel}", sel)
        # Each slot's section, its position there, and whether the term has that many slots.
        sections = np.arange(len(sel)).repeat(layout.sel)
        positions = np.concatenate([np.arange(size) for size in layout.sel])
        self._slot_types = tn.tensor(sections)
        self._slot_positions = tn.tensor(positions)
        self._is_kept = tn.tensor(positions < np.array(sel)[sections])

    def _is_filled(self, block: Block) -> Tensor:
        """Returns which slots hold a neighbour that this term sees."""
        if isinstance(block, TypedBlock):
            is_filled = self._slot_positions < block.counts.index_select(1, self._slot_types)
        else:
            is_filled = block.neighbour_types >= 0
        if self._config.sel:
            is_filled = is_filled & self._is_kept
        if self._config.rcut is not None:
            is_filled = is_filled & (block.vectors.detach().square().sum(2) <= self._config.rcut**2)
        return is_filled

    def forward(self, block: Block, energies: Tensor) -> Tensor:
        # The soft minimum is at least the minimum, so the other atoms' weights are zero.
        is_close = block.vectors.detach().square().sum(2) < self._config.sw_rmax**2
        rows = (is_close & self._is_filled(block)).any(1).nonzero()[:, 0]
        return energies.index_copy(0, rows, self._blend(block.select(rows), energies[rows]))

    def _blend(self, block: Block, energies: Tensor) -> Tensor:
        """Returns the energies of atoms that each have a neighbour."""
        config = self._config
        is_filled = self._is_filled(block)
        # An empty slot gets a distance that is beyond the table and the neighbours.
        far = max(config.end, config.sw_rmax) + config.step
        vectors = tn.where(is_filled.unsqueeze(2), block.vectors, far)
        r = vectors.square().sum(2).sqrt()
        shares = tn.where(is_filled, r / -config.smin_alpha, -np.inf).softmax(1)
        softmin = (shares * r).sum(1)
        u = ((softmin - config.sw_rmin) / (config.sw_rmax - config.sw_rmin)).clamp(0, 1)
        weight = 1 - u * u * u * ((6 * u - 15) * u + 10)
        return weight * self._pair_energies(block, r) + (1 - weight) * energies

    def _pair_energies(self, block: Block, r: Tensor) -> Tensor:
        config = self._config
        count = config.coefficients.shape[2]
        if isinstance(block, TypedBlock):
            pairs = block.atom_type * config.num_types + self._slot_types
            bias = self._energy_bias[block.atom_type]
        else:
            centres = block.atom_types.long()
            pairs = centres.unsqueeze(1) * config.num_types + block.neighbour_types.clamp(min=0)
            bias = self._energy_bias[centres]
        interval = plugin.spline_interval(
            r.detach(), start=config.start, step=config.step, count=count
        )
        t = (r - config.start) / config.step - interval
        a, b, c, d = self._coefficients[pairs * (count + 1) + interval].unbind(2)
        return (((d * t + c) * t + b) * t + a).sum(1) / 2 + bias  # type: ignore[no-any-return]
