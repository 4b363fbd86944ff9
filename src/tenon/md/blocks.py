"""The two layouts in which a descriptor gets its atoms' neighbours. Each row is one atom.

In both, `vectors` has the shape (rows, slots, 3) and the dtype float64, and goes from the atom to
each neighbour. The vector of an empty slot may hold anything. The number of rows is dynamic in a
traced graph, and may be zero.
"""

from __future__ import annotations

from typing import NamedTuple

import tenon as tn
from tenon.core.tensor import Tensor


class TypedBlock(NamedTuple):
    """Atoms of one type. Neighbours of type `n` fill a section of `sel[n]` slots in turn."""

    atom_type: int
    vectors: Tensor
    # Shape (rows, types), of int32: the neighbours within the cutoff, which may exceed `sel`.
    counts: Tensor

    def select(self, rows: Tensor) -> TypedBlock:
        return TypedBlock(self.atom_type, self.vectors[rows], self.counts[rows])

    def without_pairs(self, excluded: Tensor) -> TypedBlock:
        """Empties the slots of the pairs of types that are true in the matrix `excluded`."""
        return self._replace(counts=tn.where(excluded[self.atom_type], 0, self.counts))


class MixedBlock(NamedTuple):
    """Atoms of any types. The filled slots come first, and hold neighbours of any types."""

    # Shape (rows,), of int32. A descriptor never gets a virtual atom's type of -1 here.
    atom_types: Tensor
    vectors: Tensor
    # Shape (rows, slots), of int32. An empty slot has the type -1.
    neighbour_types: Tensor

    def select(self, rows: Tensor) -> MixedBlock:
        return MixedBlock(*(x[rows] for x in self))

    def without_pairs(self, excluded: Tensor) -> MixedBlock:
        """Like `TypedBlock.without_pairs`. The other neighbours move up, and keep their order."""
        types = self.neighbour_types
        is_dropped = excluded[self.atom_types.long()].gather(1, types.clamp(min=0).long())
        is_dropped = is_dropped | (types < 0)
        order = is_dropped.int().argsort(dim=1, stable=True)
        return MixedBlock(
            self.atom_types,
            self.vectors.gather(1, order.unsqueeze(2).expand(-1, -1, 3)),
            tn.where(is_dropped, -1, types).gather(1, order),
        )


Block = TypedBlock | MixedBlock
