"""Converts the tables of a compressed DeePMD-kit model to and from the inputs of `embed_table`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import EmbeddingTable, padded_width


def pack_tables(
    tables: Sequence[EmbeddingTable], num_types: int, precision: str
) -> Iterator[tuple[Array, Array]]:
    """Yields the `table` and `bounds` inputs of `embed_table`.

    There is one pair for all centre types, or one for each.
    """
    for first in range(0, len(tables), num_types):
        group = tables[first : first + num_types]
        intervals = max(len(table.coefficients) for table in group)
        width = group[0].coefficients.shape[2]
        coefficients = np.zeros((num_types, intervals, 6, padded_width(width, precision)))
        bounds = np.zeros((num_types, 6))
        for atom_type, table in enumerate(group):
            count = len(table.coefficients)
            coefficients[atom_type, :count, :, :width] = table.coefficients
            bounds[atom_type] = table.bounds
        yield coefficients, bounds


def unpack_tables(coefficients: Array, bounds: Array, width: int) -> Iterator[EmbeddingTable]:
    """Converts one pair from `pack_tables` back to tables."""
    for padded, (*ends, count) in zip(coefficients, bounds.tolist(), strict=True):
        if count:
            yield EmbeddingTable(*ends, coefficients=padded[: int(count), :, :width])  # type: ignore[misc]
