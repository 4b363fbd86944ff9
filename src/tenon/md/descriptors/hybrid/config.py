"""The definition of a hybrid descriptor: its parts' descriptors, one after another.

The parts share one neighbour list, which has the largest cutoff and enough slots for each of them.
The list is sorted by distance, and a part with fewer slots takes the nearest neighbours. If any
part mixes the types, the list does too, and the other parts sort its neighbours by type.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tenon.md.config import DescriptorConfig, NeighbourLayout, check

MAX_PARTS = 16


@dataclass(frozen=True)
class HybridConfig(DescriptorConfig):
    parts: tuple[DescriptorConfig, ...]
    # With DeePMD-kit's TensorFlow backend, a neighbour beyond a part's own cutoff leaves its slot
    # empty. With the other backends it fills the slot, and only the switch function is zero.
    tensorflow_form: bool = False

    def __post_init__(self) -> None:
        count = len(self.parts)
        check(0 < count <= MAX_PARTS, f"1 to {MAX_PARTS} parts in a hybrid descriptor", count)
        is_flat = not any(isinstance(part, HybridConfig) for part in self.parts)
        check(is_flat, "a hybrid descriptor whose parts are not hybrid", "a nested one")
        counts = [part.num_types for part in self.parts]
        check(len(set(counts)) == 1, "the same number of types in each part of a hybrid", counts)

    @property
    def name(self) -> str:
        return f"hybrid ({' + '.join(part.name for part in self.parts)})"

    @property
    def num_types(self) -> int:
        return self.parts[0].num_types

    @property
    def hides_distant_neighbours(self) -> bool:
        """Whether `tensorflow_form` matters. It does only for a part that mixes the types."""
        layouts = [part.layout for part in self.parts]
        rcut = max(layout.rcut for layout in layouts)
        return self.tensorflow_form and any(x.mixed_types and x.rcut < rcut for x in layouts)

    @property
    def layout(self) -> NeighbourLayout:
        layouts = [part.layout for part in self.parts]
        mixed_types = any(layout.mixed_types for layout in layouts)
        if mixed_types:
            sel: tuple[int, ...] = (max(sum(layout.sel) for layout in layouts),)
        else:
            sel = tuple(map(max, zip(*(layout.sel for layout in layouts), strict=True)))
        is_sorted = any(layout.is_sorted or layout.sel != sel for layout in layouts)
        is_sorted = is_sorted or self.hides_distant_neighbours
        return NeighbourLayout(max(layout.rcut for layout in layouts), sel, mixed_types, is_sorted)

    @property
    def output_size(self) -> int:
        return sum(part.output_size for part in self.parts)

    @property
    def has_nets(self) -> bool:
        return all(part.has_nets for part in self.parts)

    @property
    def has_tables(self) -> bool:
        return any(part.has_tables for part in self.parts)

    def without_tables(self) -> Self:
        parts = tuple(part.without_tables() if part.has_nets else part for part in self.parts)
        return dataclasses.replace(self, parts=parts)

    def reorder_types(self, order: Sequence[int]) -> Self:
        parts = tuple(part.reorder_types(order) for part in self.parts)
        return dataclasses.replace(self, parts=parts)
