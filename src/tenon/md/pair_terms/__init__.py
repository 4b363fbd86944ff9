"""The table of the kinds of pair term."""

from __future__ import annotations

from tenon.md.config import NeighbourLayout, PairTermConfig
from tenon.md.pair_terms.base import PairTerm, PairTermKind
from tenon.md.pair_terms.short_range.config import ShortRangeConfig
from tenon.md.pair_terms.short_range.module import ShortRange

KINDS = (PairTermKind(ShortRangeConfig, ShortRange),)


def build(config: PairTermConfig, layout: NeighbourLayout) -> PairTerm:
    return next(kind for kind in KINDS if type(config) is kind.config).module(config, layout)
