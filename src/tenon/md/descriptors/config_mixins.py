"""The properties and checks that the configs of several kinds of descriptor share."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from tenon.core.arrays import Array
from tenon.md.config import MLP, EmbeddingTable, check


class ScalarEmbeddingsMixin:
    """For a config with several embedding nets of one input, or their tables, or both."""

    embeddings: tuple[MLP, ...]
    tables: tuple[Any, ...]

    def _check_embedding_shapes(self) -> None:
        widths = {len(net.layers[-1].bias) for net in self.embeddings}
        widths |= {table.coefficients.shape[2] for table in self.tables}
        check(len(widths) == 1, "embeddings of one width", f"the widths {sorted(widths)}")
        for net in self.embeddings:
            inputs = len(net.layers[0].weight)
            check(inputs == 1, "1 input to an embedding net", inputs)

    @property
    def width(self) -> int:
        """The output width of an embedding net."""
        if self.embeddings:
            return len(self.embeddings[0].layers[-1].bias)
        return int(self.tables[0].coefficients.shape[2])

    @property
    def has_nets(self) -> bool:
        return bool(self.embeddings)

    @property
    def has_tables(self) -> bool:
        return bool(self.tables)

    def without_tables(self) -> Self:
        return dataclasses.replace(self, tables=())  # type: ignore[type-var]


class TypeEmbeddingMixin:
    """For a config whose atom types share one embedding net, and have a type embedding."""

    axis_neuron: int
    type_embedding: MLP
    embedding: MLP | None
    table: EmbeddingTable | None
    gate: MLP | None
    gate_table: Array | None
    concat_output_tebd: bool

    @property
    def width(self) -> int:
        """The output width of the embedding net."""
        if self.embedding is not None:
            return len(self.embedding.layers[-1].bias)
        return 0 if self.table is None else int(self.table.coefficients.shape[2])

    @property
    def tebd_dim(self) -> int:
        return len(self.type_embedding.layers[-1].bias)

    @property
    def output_size(self) -> int:
        return self.width * self.axis_neuron + self.tebd_dim * self.concat_output_tebd

    @property
    def has_gate(self) -> bool:
        return self.gate is not None or self.gate_table is not None

    @property
    def has_tables(self) -> bool:
        return self.table is not None
