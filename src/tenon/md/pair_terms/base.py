"""What a kind of pair term implements. Its config derives from `config.PairTermConfig`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tenon import nn
from tenon.core.tensor import Tensor
from tenon.md.blocks import Block
from tenon.md.config import NeighbourLayout, PairTermConfig


class PairTerm(nn.Module):
    """A subclass is constructed from its config and the layout. It has no trained parameters."""

    def forward(self, block: Block, energies: Tensor) -> Tensor:
        """Returns the atoms' float64 energies, given those of the fitting net with its bias."""
        raise NotImplementedError


class PairTermKind(NamedTuple):
    """One entry of the table in `pair_terms/__init__.py`."""

    config: type[PairTermConfig]
    module: Callable[[Any, NeighbourLayout], PairTerm]
