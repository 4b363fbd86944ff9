"""Gives each part of a hybrid descriptor its own layout of the shared neighbour list."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.blocks import Block, MixedBlock, TypedBlock


def _section_starts(sel: Sequence[int]) -> list[int]:
    return [0, *np.cumsum(sel[:-1], dtype=int).tolist()]


def nearest_by_type(block: TypedBlock, shared_sel: Sequence[int], sel: Sequence[int]) -> TypedBlock:
    """Keeps the first `sel[n]` slots of each section of a sorted block."""
    if sel == shared_sel:
        return block
    sections = [
        block.vectors[:, start : start + slots]
        for start, slots in zip(_section_starts(shared_sel), sel, strict=True)
    ]
    return block._replace(vectors=tn.cat(sections, 1))


def nearest_mixed(block: MixedBlock, slots: int) -> MixedBlock:
    """Keeps the first slots of a sorted block."""
    return MixedBlock(block.atom_types, block.vectors[:, :slots], block.neighbour_types[:, :slots])


def within_cutoff(block: MixedBlock, rcut: float) -> MixedBlock:
    """Empties the slots of a sorted block whose neighbours are beyond `rcut`."""
    is_near = block.vectors.detach().square().sum(2) <= rcut**2
    return block._replace(neighbour_types=tn.where(is_near, block.neighbour_types, -1))


def split_by_type(block: MixedBlock, sel: Sequence[int]) -> list[tuple[Tensor, Block]]:
    """Converts a sorted block to the layout by type. Returns each centre type's rows and block."""
    types = block.neighbour_types
    num_rows, num_slots = types.shape
    is_of_type = (types.unsqueeze(1) == tn.arange(len(sel)).int().unsqueeze(1)).int()
    counts = is_of_type.sum(2).int()
    # A neighbour's rank among those of its type gives its new slot. Those that get none, and the
    # empty slots, go to one spare slot at the end.
    own_type = types.clamp(min=0).long()
    rank = is_of_type.cumsum(2).gather(1, own_type.unsqueeze(1)).squeeze(1) - 1
    has_slot = (types >= 0) & (rank < tn.tensor(sel)[own_type])
    targets = tn.where(has_slot, tn.tensor(_section_starts(sel))[own_type] + rank, sum(sel))
    slots = tn.arange(num_rows * num_slots).reshape(num_rows, num_slots)
    sources = slots[:, :1].expand(-1, sum(sel) + 1).scatter(1, targets, slots)[:, :-1]
    vectors = block.vectors.reshape(-1, 3)
    blocks: list[tuple[Tensor, Block]] = []
    for atom_type in range(len(sel)):
        rows = (block.atom_types == atom_type).nonzero()[:, 0]
        own = vectors.index_select(0, sources[rows].flatten()).reshape(rows.shape[0], sum(sel), 3)
        blocks.append((rows, TypedBlock(atom_type, own, counts[rows])))
    return blocks
