"""The se_e3 descriptor as a module. `angle_references.py` has its fused ops in plain ops."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.dtypes import as_dtype
from tenon.core.tensor import Tensor
from tenon.md.blocks import TypedBlock
from tenon.md.config import padded_width
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.embeddings import MIN_DISTANCE, Embeddings, Pieces
from tenon.md.descriptors.environment import typed_environment
from tenon.md.descriptors.se_e3.config import AngleTable, SeE3Config, type_pairs
from tenon.md.ops import Embed, EmbeddingOps, plugin

# The range of a series is this much wider than its inputs, relatively and absolutely, to allow for
# rounding.
_MARGIN = 1e-3


def _embedding_ops(name: str) -> EmbeddingOps:
    """Adapts an op and its gradient ops to `Embed`. They keep nothing from the forward pass."""
    forward, gradient, weight_gradient, second = (
        getattr(plugin, name + suffix)
        for suffix in ("", "_gradient", "_weight_gradient", "_second")
    )
    return EmbeddingOps(
        lambda *inputs, **attributes: (forward(*inputs, **attributes), inputs[1]),
        lambda *inputs, **attributes: gradient(*inputs[:-1], **attributes),
        weight_gradient,
        second,
    )


_NET_OPS = _embedding_ops("embed_angles")
_SERIES_OPS = _embedding_ops("embed_angles_series")


def _pack_tables(tables: Sequence[AngleTable], precision: str) -> tuple[Tensor, Tensor]:
    """Returns the `table` and `bounds` inputs of `embed_angles_table`."""
    coefficients = np.concatenate([table.coefficients for table in tables], dtype=precision)
    width = coefficients.shape[2]
    padding = [(0, 0), (0, 0), (0, padded_width(width, precision) - width)]
    ends = np.cumsum([len(table.coefficients) for table in tables])
    bounds = [
        (*table.bounds, end - len(table.coefficients), end - 1)
        for table, end in zip(tables, ends, strict=True)
    ]
    return tn.tensor(np.pad(coefficients, padding)), tn.tensor(np.array(bounds, np.float64))


class SeE3(Descriptor):
    """Runs on the config's nets, or on its tables if it has no nets."""

    def __init__(self, config: SeE3Config, precision: str) -> None:
        super().__init__()
        self._config = config
        self.precision = precision
        self.dtype = dtype = as_dtype(precision)
        self._env_statistics = tn.tensor(config.env_mean, dtype), tn.tensor(config.env_std, dtype)
        self.is_tabulated = not config.embeddings
        # This module keeps the nets and their series. Each pair of types counts as one section.
        self.embeddings: Any = None
        if config.embeddings:
            sections = (1,) * len(config.embeddings)
            self.embeddings = Embeddings(config.embeddings, (), sections, precision)
        self._tables = () if config.embeddings else _pack_tables(config.tables, precision)
        # For each slot of an accelerated module: the largest `u . u` that its tables cover.
        self._limits: Tensor | None = None

    def to_config(self) -> SeE3Config:
        if self.embeddings is None:
            return self._config
        return dataclasses.replace(self._config, embeddings=self.embeddings.to_config())

    def _environment(self, block: TypedBlock) -> Tensor:
        return typed_environment(block, self._config, *self._env_statistics)

    def _squared_lengths(self, block: TypedBlock) -> Tensor:
        """Returns `u . u` for each slot. No product of two slots is larger than both of theirs."""
        return self._environment(block)[..., 1:].square().sum(2)

    def forward(self, block: TypedBlock) -> Tensor:
        inputs = self._environment(block), block.counts
        attributes = {"sel": self._config.sel, "width": self._config.output_size}
        if self._tables:
            return plugin.embed_angles_table(*inputs, *self._tables, **attributes)  # type: ignore[no-any-return]
        if self.embeddings.series:
            coefficients, pieces, _ = self.embeddings.series[0]
            return Embed.apply(_SERIES_OPS, attributes, *inputs, coefficients, pieces)  # type: ignore[no-any-return]
        weights = tn.stack([net.flat_weights() for net in self.embeddings.nets])
        attributes = {"sel": self._config.sel, **self.embeddings.net_attributes}
        return Embed.apply(_NET_OPS, attributes, *inputs, weights)  # type: ignore[no-any-return]

    def _input_ranges(self, limits: Array) -> Array:
        """Returns the (nets, 2) ranges of the nets' inputs, given each type's largest `u . u`."""
        ends = np.array([np.sqrt(limits[a] * limits[b]) for a, b in type_pairs(len(limits))])
        return np.outer(ends * (1 + _MARGIN) + _MARGIN, [-1, 1])

    def accelerate(self, options: Acceleration) -> SeE3 | None:
        config = self._config
        if not config.embeddings:
            return None
        if config.tables:
            fast = SeE3(dataclasses.replace(config, embeddings=()), self.precision)
            pairs = zip(type_pairs(config.num_types), config.tables, strict=True)
            limits = np.array([table.limit for (a, b), table in pairs if a == b])
        else:
            mean = np.linalg.norm(config.env_mean[..., 1:], axis=2)
            lengths = (1 / MIN_DISTANCE + mean) / np.abs(config.env_std[..., 1:]).min(2)
            limits = lengths.max(0) ** 2
            ranges = self._input_ranges(limits)
            series = self.embeddings.accelerate(
                options._replace(may_narrow=False), ranges, ranges, 0
            )
            if series is None:
                return None
            fast = SeE3(config, self.precision)
            fast.embeddings = series
            fast.is_tabulated = True
        fast._limits = tn.tensor(limits.repeat(config.sel), self.dtype)
        return fast

    def uncovered_rows(self, block: TypedBlock) -> Tensor | None:
        if self._limits is None:
            return None
        return (self._squared_lengths(block) > self._limits).any(1)

    def plan_batch(self, blocks: Sequence[TypedBlock]) -> Pieces | None:
        sel = self._config.sel
        lengths = np.concatenate([self._squared_lengths(block).numpy() for block in blocks])
        sections = np.split(lengths, np.cumsum(sel[:-1], dtype=int), axis=1)
        limits = np.array([section.max(initial=0) for section in sections], np.float64)
        num_pairs = int(np.square(np.count_nonzero(lengths, axis=1)).sum()) // 2
        pieces: Pieces | None = self.embeddings.choose_pieces(
            self._input_ranges(limits), len(lengths), num_pairs
        )
        return pieces

    def following_plan(self, plan: Pieces | None) -> contextlib.AbstractContextManager[None]:
        if self.embeddings is None:
            return contextlib.nullcontext()
        return self.embeddings.on_series(plan)  # type: ignore[no-any-return]
