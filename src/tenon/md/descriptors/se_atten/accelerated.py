"""The forms in which DPA-1 runs for inference: on a stored table, on series, or on its fused nets.

What depends on the pair of types is computed in `forward`. A file therefore stores only the nets
that give it, and its graph evaluates them once, when it is loaded.
"""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md import series
from tenon.md.blocks import MixedBlock
from tenon.md.config import EmbeddingTable
from tenon.md.descriptors import symmetric
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.embeddings import MAX_PIECES, MAX_UNCOVERED_SHARE, MIN_DISTANCE
from tenon.md.descriptors.packed_tables import pack_tables
from tenon.md.descriptors.se_atten import fused, pair_series
from tenon.md.descriptors.se_atten.config import SeAttenConfig
from tenon.md.ops import plugin
from tenon.nn import functional as F

if TYPE_CHECKING:
    from tenon.md.descriptors.se_atten.module import SeAttenModule

# With more pieces, series are no faster than the stored table that they match.
_MAX_PIECES_OF_TABLE = 128


class _Accelerated(Descriptor):
    def __init__(self, module: SeAttenModule) -> None:
        super().__init__()
        self.module = module
        self.drops_duplicates = False

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        """Returns T, of shape (rows, 4, width)."""
        raise NotImplementedError

    def forward(self, block: MixedBlock) -> Tensor:
        config = self.module.config
        type_vectors = self.module.type_vectors()
        mean = self.embed(block, type_vectors)
        if not self.drops_duplicates:
            return self.module.assemble(mean, block, type_vectors)
        tail = F.embedding(block.atom_types.long(), type_vectors)
        return symmetric.descriptor(
            mean, config.axis_neuron, tail if config.concat_output_tebd else None
        )

    def fold_weight(self, atom_type: int | None, weight: Array) -> Array:
        config = self.module.config
        if not self.drops_duplicates:
            return weight
        return symmetric.fold_weight(weight, config.width, config.axis_neuron)


class _OnNets(_Accelerated):
    def __init__(self, module: SeAttenModule) -> None:
        super().__init__(module)
        self._attention = fused.rotated_attention(module.to_config(), module.dtype)

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        return fused.embed_with_net(self.module, block, type_vectors, self._attention)


class _OnTable(_Accelerated):
    is_tabulated = True

    def __init__(self, module: SeAttenModule, table: EmbeddingTable) -> None:
        super().__init__(module)
        ((coefficients, bounds),) = pack_tables([table], 1, module.dtype.name)
        self._table = tn.tensor(coefficients, module.dtype)
        self._bounds = tn.tensor(bounds)

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        config = self.module.config
        return plugin.embed_gated_table(  # type: ignore[no-any-return]
            fused.environment(config, self.module.dtype, block),
            block.neighbour_types,
            self._table,
            block.atom_types,
            self._bounds,
            F.pad(self.module.gates(type_vectors), (0, self._table.shape[-1] - config.width)),
            width=config.width,
            **fused.pair_attributes(config),
        )


class _OnSeries(_Accelerated):
    is_tabulated = True

    @tn.no_grad()
    def __init__(self, module: SeAttenModule, pieces: Array, limit: float = math.inf) -> None:
        super().__init__(module)
        self._pieces = tn.tensor(pieces)
        self._coefficients = pair_series.fit(
            module, module.type_vectors(), self._pieces, series.interpolate_slopes
        )
        # Each centre type is covered up to the lowest end of its series, and at most to `limit`.
        ends = [pieces[pieces[:, 0] == index, 2].max() for index in np.unique(pieces[:, 0])]
        groups = np.reshape(ends, (-1, min(len(ends), module.config.num_types + 1)))
        limits = np.broadcast_to(groups.min(1, initial=limit), module.config.num_types)
        self._limits = tn.tensor(limits.reshape(-1, 1).copy(), module.dtype)

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        return pair_series.embed(self.module, block, type_vectors, self._pieces, self._coefficients)

    def uncovered_rows(self, block: MixedBlock) -> Tensor:
        inputs = fused.environment(self.module.config, self.module.dtype, block)[..., 0]
        return (inputs > F.embedding(block.atom_types.long(), self._limits)).any(1)


def _input_ranges(config: SeAttenConfig, min_distance: float) -> Array:
    """Returns each centre type's range of inputs, for neighbours from `min_distance` on."""
    mean, std = config.env_mean[:, 0], config.env_std[:, 0]
    # An excluded neighbour has the input 0 or `mean`. The margin of 1e-3 allows for rounding.
    inputs = np.stack([-mean / std, (1 / min_distance - mean) / std, mean, 0 * mean])
    return np.stack([inputs.min(0) - 1e-3, inputs.max(0) + 1e-3], 1)


def _on_series(module: SeAttenModule) -> _Accelerated | None:
    """Builds the series, or returns None if they cannot match the embedding net."""
    config = module.config
    # With a negative deviation, a near neighbour would leave a series at its lower end.
    if (config.env_std[:, 0] < 0).any():
        return None
    wanted = _input_ranges(config, MIN_DISTANCE)
    needed = _input_ranges(config, max(MAX_UNCOVERED_SHARE * config.rcut, MIN_DISTANCE))
    pieces = pair_series.find_pieces(module, wanted, needed[:, 1], MAX_PIECES)
    return None if pieces is None else _OnSeries(module, pieces)


def _on_series_of_table(module: SeAttenModule, table: EmbeddingTable) -> _Accelerated | None:
    """Fits series to a stored table, or returns None if they cannot match it to rounding error.

    A table takes megabytes, and series of a few pieces stay in cache.
    """
    config = module.config
    needed = _input_ranges(config, MIN_DISTANCE)
    if (config.env_std[:, 0] < 0).any() or needed.min() < table.lower:
        return None
    # Atoms beyond the series go to the original module. If that has nets, its results differ from
    # the table's, so the series must cover the whole table. Otherwise the fine intervals are
    # enough, since they cover the distances in the training data.
    end = table.limit if config.embedding else min(needed.max(), table.limit)
    required = end if config.embedding else min(end, table.upper)
    if config.embedding:
        module = type(module)(dataclasses.replace(config, embedding=None), module.dtype.name)
    wanted = np.tile([needed.min(), end], (config.num_types, 1))
    pieces = pair_series.find_pieces(
        module, wanted, np.full(config.num_types, required), _MAX_PIECES_OF_TABLE
    )
    if pieces is None:
        return None
    limit = pair_series.match_table(module, table, pieces)
    return _OnSeries(module, pieces, limit) if limit >= required else None


def _warn_without_tables(reason: str) -> None:
    warnings.warn(
        f"this potential {reason}, so it runs on its nets, which is slower than tables.",
        RuntimeWarning,
        stacklevel=1,
    )


def _fastest_form(module: SeAttenModule, options: Acceleration) -> _Accelerated | None:
    config = module.config
    if config.lmax > 1 and not fused.can_fuse(config):
        return None
    if config.table is not None and not config.attention:
        refitted = _on_series_of_table(module, config.table) if options.builds_tables else None
        return _OnTable(module, config.table) if refitted is None else refitted
    if config.attention or pair_series.num_series(config) > pair_series.MAX_SERIES:
        if options.requests_tables:
            _warn_without_tables(
                "has attention layers" if config.attention else "has many types and no gate"
            )
    elif options.builds_tables:
        tabulated = _on_series(module)
        if tabulated is not None:
            return tabulated
        net: Any = module.embedding
        if options.requests_tables or net.is_smooth:
            _warn_without_tables(f"has a {net.activation} embedding net that is not smooth enough")
    return _OnNets(module) if fused.can_fuse(config) else None


def accelerate(module: SeAttenModule, options: Acceleration) -> Descriptor | None:
    """Returns the fastest form of the module that `options` allow, or None if there is none."""
    form = _fastest_form(module, options)
    if form is not None:
        # Beside attention the gain would be too small to pay for a second copy of the weights.
        form.drops_duplicates = options.may_narrow and not module.config.attention
    return form
