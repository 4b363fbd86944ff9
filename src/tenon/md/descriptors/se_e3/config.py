"""The definition of the se_e3 descriptor, as plain arrays.

An atom of type `c` has `sel[n]` slots for neighbours of type `n`, with the same normalised
environment matrix `R` as in se_e2_a. Let `u = R[1:]`, the last three columns. For each pair of
neighbour types `a <= b`, every slot `j` of type `a` is paired with every slot `k` of type `b`:

    x = u[j] . u[k]
    D = sum over (a, b) of the mean over (j, k) of x * embedding[a, b](x)         (width,)

The nets do not depend on the type of the centre atom.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import (
    MLP,
    Record,
    TypedDescriptorConfig,
    check,
    check_array,
    check_coefficients,
    check_environment,
    check_protection,
)
from tenon.md.descriptors.config_mixins import ScalarEmbeddingsMixin

# The work for an atom grows with the square of this. Real models have under 200 slots.
MAX_SLOTS = 2048


def type_pairs(num_types: int) -> list[tuple[int, int]]:
    """Returns the pairs of types in the order of the nets: (0, 0), (0, 1), ..., (1, 1), ..."""
    return list(itertools.combinations_with_replacement(range(num_types), 2))


@dataclass(frozen=True)
class AngleTable(Record):
    """An se_e3 net as piecewise polynomials of degree 5, as in a compressed DeePMD-kit model.

    It is like an `EmbeddingTable` with a third segment before the other two: the intervals are
    `coarse` wide from `-limit` to `lower`, `fine` wide to `upper`, and `coarse` wide to `limit`.
    """

    lower: float
    upper: float
    limit: float
    fine: float
    coarse: float
    # Shape (intervals, 6, width): the coefficients of d**0 to d**5 in each interval.
    coefficients: Array

    def __post_init__(self) -> None:
        check_array("a table's range", self.bounds, 5)
        check(
            -self.limit <= self.lower < self.upper <= self.limit and min(self.bounds[3:]) > 0,
            "a table with increasing bounds and positive steps",
            f"the bounds {self.bounds[:3]} and steps {self.bounds[3:]}",
        )
        check_coefficients(self.coefficients)
        intervals = len(self.coefficients)
        inner = self.upper - self.lower
        needed = inner / self.fine + (2 * self.limit - inner) / self.coarse
        check(needed < intervals + 3, f"{needed:.0f} intervals for a table's range", intervals)

    @property
    def bounds(self) -> tuple[float, ...]:
        return self.lower, self.upper, self.limit, self.fine, self.coarse


@dataclass(frozen=True)
class SeE3Config(ScalarEmbeddingsMixin, TypedDescriptorConfig):
    # Shape (types, types, 4), indexed by the centre atom's type and then the neighbour's. The
    # descriptor does not use column 0.
    env_mean: Array
    env_std: Array
    # Shape (types, types), of bool: the pairs of centre and neighbour in `exclude_types`.
    excluded: Array
    # There is one net for each of `type_pairs`. A compressed model has as many `tables`, instead of
    # the nets or beside them.
    embeddings: tuple[MLP, ...]
    tables: tuple[AngleTable, ...] = ()
    env_protection: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        num_types = self.num_types
        slots = sum(self.sel)
        check(slots <= MAX_SLOTS, f"at most {MAX_SLOTS} slots in the sel of se_e3", slots)
        check_environment(self.env_mean, self.env_std, self.excluded, num_types, num_types, 4)
        check_protection(self.env_protection)
        num_pairs = len(type_pairs(num_types))
        check(
            {len(self.embeddings), len(self.tables)} - {0} == {num_pairs},
            f"an embedding for each unordered pair of types ({num_pairs})",
            f"{len(self.embeddings)} nets and {len(self.tables)} tables",
        )
        self._check_embedding_shapes()

    @property
    def name(self) -> str:
        return "se_e3"

    @property
    def output_size(self) -> int:
        return self.width

    def reorder_types(self, order: Sequence[int]) -> Self:
        pairs = type_pairs(self.num_types)
        index = {pair: number for number, pair in enumerate(pairs)}
        sources = [index[min(order[a], order[b]), max(order[a], order[b])] for a, b in pairs]
        by_pair = np.ix_(order, order)
        return dataclasses.replace(
            self,
            sel=tuple(self.sel[atom_type] for atom_type in order),
            env_mean=self.env_mean[by_pair],
            env_std=self.env_std[by_pair],
            excluded=self.excluded[by_pair],
            embeddings=tuple(self.embeddings[source] for source in sources if self.embeddings),
            tables=tuple(self.tables[source] for source in sources if self.tables),
        )
