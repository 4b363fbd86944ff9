"""The forms in which DPA-1 runs for inference: on a stored table, on series, or on its fused nets.

Without attention, an embedding is a function of one scalar, which a series matches to rounding
error. A gate leaves one such function for the whole model. Otherwise each pair of types has one.
"""

from __future__ import annotations

import functools
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md import series
from tenon.md.blocks import MixedBlock
from tenon.md.config import padded_width
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.embeddings import MAX_PIECES, MAX_UNCOVERED_SHARE, MIN_DISTANCE
from tenon.md.descriptors.packed_tables import pack_tables
from tenon.md.descriptors.se_atten import fused
from tenon.md.descriptors.se_atten.config import SeAttenConfig
from tenon.md.ops import GATED_SERIES_OPS, Embed, plugin
from tenon.nn import functional as F

if TYPE_CHECKING:
    from tenon.md.descriptors.se_atten.module import SeAttenModule

# A model without a gate gets a series for each pair of types only if it has at most this many
# pairs, counting those with an empty slot. That is six types, or 41 with `type_one_side`.
_MAX_SERIES = 42


class _Accelerated(Descriptor):
    def __init__(self, module: SeAttenModule) -> None:
        super().__init__()
        self.module = module

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        """Returns T, of shape (rows, 4, width)."""
        raise NotImplementedError

    def forward(self, block: MixedBlock) -> Tensor:
        type_vectors = self.module.type_vectors()
        return self.module.assemble(self.embed(block, type_vectors), block, type_vectors)


class _OnNets(_Accelerated):
    def __init__(self, module: SeAttenModule) -> None:
        super().__init__(module)
        self._attention = fused.rotated_attention(module.to_config(), module.dtype)

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        return fused.embed_with_net(self.module, block, type_vectors, self._attention)


class _Tabulated(_Accelerated):
    """Runs a gated op on its `coefficients` and their `ranges`."""

    is_tabulated = True

    def __init__(self, module: SeAttenModule, op: Any, coefficients: Tensor, ranges: Array) -> None:
        super().__init__(module)
        self._op = op
        self._attributes = fused.pair_attributes(module.config) | {"width": module.config.width}
        self._coefficients = coefficients
        self._ranges = tn.tensor(ranges, tn.float64)

    def embed(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        module = self.module
        padded = self._coefficients.shape[-1]
        # The gates are constants that a file does not store: it computes them when it is loaded.
        if module.config.has_gate:
            gates = F.pad(module.gates(type_vectors), (0, padded - module.config.width))
        else:
            gates = tn.zeros(0, padded, dtype=module.dtype)
        env = fused.environment(module.config, module.dtype, block)
        inputs = env, block.neighbour_types, self._coefficients, block.atom_types, gates
        return self._op(*inputs, self._ranges, **self._attributes)  # type: ignore[no-any-return]


def _series_op(*inputs: Tensor, **attributes: Any) -> Any:
    return Embed.apply(GATED_SERIES_OPS, attributes, *inputs)


class _OnSeries(_Tabulated):
    def __init__(self, module: SeAttenModule, coefficients: Tensor, pieces: Array) -> None:
        super().__init__(module, _series_op, coefficients, pieces)
        # Each centre type is covered up to the lowest end of its series.
        ends = [pieces[pieces[:, 0] == index, 2].max() for index in np.unique(pieces[:, 0])]
        groups = np.reshape(ends, (-1, min(len(ends), module.config.num_types + 1)))
        limits = np.broadcast_to(groups.min(1), module.config.num_types)
        self._limits = tn.tensor(limits.reshape(-1, 1).copy(), module.dtype)

    def uncovered_rows(self, block: MixedBlock) -> Tensor:
        inputs = fused.environment(self.module.config, self.module.dtype, block)[..., 0]
        return (inputs > F.embedding(block.atom_types.long(), self._limits)).any(1)


def _input_ranges(config: SeAttenConfig, min_distance: float) -> Array:
    """Returns each centre type's range of inputs, for neighbours from `min_distance` on."""
    mean, std = config.env_mean[:, 0], config.env_std[:, 0]
    # An excluded neighbour has the input 0 or `mean`. The margin of 1e-3 allows for rounding.
    inputs = np.stack([-mean / std, (1 / min_distance - mean) / std, mean, 0 * mean])
    return np.stack([inputs.min(0) - 1e-3, inputs.max(0) + 1e-3], 1)


def _embed_pair(net: Any, features: Tensor, x: Tensor) -> Tensor:
    return net.embed_in_float64(tn.cat([x, features.expand(*x.shape[:-1], -1)], -1))  # type: ignore[no-any-return]


@tn.no_grad()
def _on_series(module: SeAttenModule) -> Descriptor | None:
    """Builds the series, or returns None if they cannot match the embedding net."""
    config = module.config
    net: Any = module.embedding
    # With a negative deviation, a near neighbour would leave a series at its lower end.
    if not net.is_smooth or (config.env_std[:, 0] < 0).any():
        return None
    functions: list[series.ScalarFunction] = [net.embed_in_float64]
    if not config.has_gate:
        features = module.pair_features(module.type_vectors()).double()
        functions = [functools.partial(_embed_pair, net, row) for row in features]
    wanted = _input_ranges(config, MIN_DISTANCE)
    needed = _input_ranges(config, max(MAX_UNCOVERED_SHARE * config.rcut, MIN_DISTANCE))
    is_shared = config.has_gate or config.type_one_side
    precision = module.dtype.name
    pieces = []
    chebyshev = []
    for index, function in enumerate(functions):
        centres = slice(None) if is_shared else index // (config.num_types + 1)
        lower, upper = wanted[centres].min(), wanted[centres].max()
        bounds = series.find_pieces(
            function, lower, upper, series.TOLERANCES[precision], MAX_PIECES
        )
        if not len(bounds) or bounds[-1, 1] < needed[centres].max():
            return None
        pieces.append(np.insert(bounds, 0, index, 1))
        chebyshev.append(series.interpolate_slopes(function, tn.tensor(bounds)))
    padding = padded_width(config.width, precision) - config.width
    coefficients = F.pad(series.to_powers(tn.cat(chebyshev)).to(module.dtype), (0, padding))
    return _OnSeries(module, coefficients.contiguous(), np.concatenate(pieces))


def _warn_without_tables(reason: str) -> None:
    warnings.warn(
        f"this potential {reason}, so it runs on its nets, which is slower than tables.",
        RuntimeWarning,
        stacklevel=1,
    )


def accelerate(module: SeAttenModule, options: Acceleration) -> Descriptor | None:
    """Returns the fastest form of the module that `options` allow, or None if there is none."""
    config = module.config
    if config.lmax > 1 and not fused.can_fuse(config):
        return None
    if config.table is not None and not config.attention:
        ((table, bounds),) = pack_tables([config.table], 1, module.dtype.name)
        return _Tabulated(module, plugin.embed_gated_table, tn.tensor(table, module.dtype), bounds)
    num_pairs = (config.num_types + 1) * (1 if config.type_one_side else config.num_types)
    if config.attention or (not config.has_gate and num_pairs > _MAX_SERIES):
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
