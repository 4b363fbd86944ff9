"""The DPA-1 descriptor in plain ops. `config.py` gives the equations."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType, as_dtype
from tenon.core.tensor import Tensor
from tenon.md import references, series
from tenon.md.blocks import MixedBlock
from tenon.md.descriptors.base import Acceleration, Descriptor
from tenon.md.descriptors.se_atten import accelerated, fused, pair_series
from tenon.md.descriptors.se_atten.config import LOGIT_SHIFT, AttentionLayer, SeAttenConfig
from tenon.md.descriptors.se_atten.harmonics import spherical_harmonics
from tenon.md.layers import DenseModule, MLPModule, to_numpy
from tenon.nn import functional as F

# The logit of an inactive slot. Unlike minus infinity, it keeps a row of such slots finite.
_MASKED_LOGIT = -1e30


class Environment(NamedTuple):
    """What the descriptor needs to know about each slot. Shapes start with (rows, slots)."""

    # The normalised environment matrix R, in float64.
    matrix: Tensor
    # The weight w, in float64. Without `smooth`, it is 1 in an active slot and 0 elsewhere.
    weights: Tensor
    # In float64, this is 1 in an active slot and 0 elsewhere.
    active: Tensor
    # The row of the slot's pair of types in `pair_features` and `gates`.
    pairs: Tensor


def _unit_length(x: Tensor, min_length: float) -> Tensor:
    # Clamping the square keeps the derivatives finite at zero.
    return x * x.square().sum(-1, keepdim=True).clamp(min=min_length**2).rsqrt()


class _AttentionModule(nn.Module):
    def __init__(self, layer: AttentionLayer, config: SeAttenConfig, dtype: DType) -> None:
        super().__init__()
        self._config = config
        self.in_proj = DenseModule(layer.in_proj, dtype)
        self.out_proj = DenseModule(layer.out_proj, dtype)
        self.norm_weight = tn.tensor(layer.norm_weight, dtype)
        self.norm_bias = tn.tensor(layer.norm_bias, dtype)
        if config.trainable_ln:
            self.norm_weight = nn.Parameter(self.norm_weight)
            self.norm_bias = nn.Parameter(self.norm_bias)

    def to_config(self) -> AttentionLayer:
        projections = self.in_proj.to_config(), self.out_proj.to_config()
        return AttentionLayer(*projections, to_numpy(self.norm_weight), to_numpy(self.norm_bias))

    def forward(self, x: Tensor, weights: Tensor, logit_bias: Tensor, factors: Tensor) -> Tensor:
        """The last three arguments are those that `_attention_inputs` returns."""
        config = self._config
        projections = zip(self.in_proj.weight.chunk(3, 1), self.in_proj.bias.chunk(3), strict=True)
        query, key, value = (x @ weight + bias for weight, bias in projections)
        if config.normalize:
            query, key, value = (_unit_length(y, config.min_length) for y in (query, key, value))
        if config.smooth:
            query, key = query * (weights * config.attn_scale), key * weights
        else:
            query = query * config.attn_scale
        attention = (query @ key.transpose(1, 2) + logit_bias).softmax(-1) * factors
        x = x + self.out_proj(attention @ value)
        return F.layer_norm(x, [config.width], self.norm_weight, self.norm_bias, config.ln_eps)


class SeAttenModule(Descriptor):
    """The reference implementation of DPA-1, in plain ops.

    It runs on a compressed model's table only if the model has no embedding net.
    """

    def __init__(self, config: SeAttenConfig, precision: str) -> None:
        super().__init__()
        self.config = config
        self.dtype = dtype = as_dtype(precision)
        self.is_tabulated = config.embedding is None
        # This holds the plan that is being followed. Rebinding an attribute during a step would
        # keep the step from being compiled.
        self._plans: list[Any] = []
        self.type_embedding = MLPModule(config.type_embedding, dtype)
        if not config.use_tebd_bias:
            for layer in self.type_embedding.layers:
                constant = layer.bias.detach()
                del layer.bias
                layer.bias = constant
        self.embedding: Any = config.embedding and MLPModule(config.embedding, dtype)
        self.gate: Any = config.gate and MLPModule(config.gate, dtype)
        self.attention: Any = nn.ModuleList(
            _AttentionModule(layer, config, dtype) for layer in config.attention
        )
        gains = config.degree_gains
        self.degree_gains: Any = None if gains is None else nn.Parameter(tn.tensor(gains, dtype))

    def to_config(self) -> SeAttenConfig:
        return dataclasses.replace(
            self.config,
            type_embedding=self.type_embedding.to_config(),
            embedding=self.embedding and self.embedding.to_config(),
            gate=self.gate and self.gate.to_config(),
            attention=tuple(layer.to_config() for layer in self.attention),
            degree_gains=None if self.degree_gains is None else to_numpy(self.degree_gains),
        )

    def accelerate(self, options: Acceleration) -> Descriptor | None:
        fast = accelerated.accelerate(self, options)
        if fast is not None or self.config.table is None or self.embedding is None:
            return fast
        return SeAttenModule(dataclasses.replace(self.to_config(), embedding=None), self.dtype.name)

    def plan_batch(self, blocks: Sequence[MixedBlock]) -> Tensor | None:
        return pair_series.choose_pieces(self, blocks)

    @contextlib.contextmanager
    def following_plan(self, plan: Tensor | None) -> Iterator[None]:
        """Within this context, `forward` runs on series with these pieces, or on the fused net."""
        self._plans.append(plan)
        try:
            yield
        finally:
            self._plans.pop()

    def type_vectors(self) -> Tensor:
        """Returns the embedding of each type, of shape (types, tebd_dim)."""
        features = tn.tensor(self.config.type_features, self.dtype)
        return self.type_embedding.forward(features)

    def pair_features(self, type_vectors: Tensor) -> Tensor:
        """Returns the embeddings of each pair of types, side by side.

        The row is `centre * (types + 1) + neighbour`, or `neighbour` alone with `type_one_side`.
        An empty slot counts as the neighbour type `types`.
        """
        empty = self.config.empty_slot_type
        last = type_vectors[empty] if empty >= 0 else tn.zeros_like(type_vectors[0])
        neighbours = tn.cat([type_vectors, last.unsqueeze(0)])
        if self.config.type_one_side:
            return neighbours
        num_types = self.config.num_types
        centres = type_vectors.repeat_interleave(num_types + 1, 0)
        return tn.cat([neighbours.repeat(num_types, 1), centres], 1)

    def gates(self, type_vectors: Tensor) -> Tensor:
        """Returns the gate's output for each row of `pair_features`."""
        if self.gate is not None:
            return self.gate(self.pair_features(type_vectors))  # type: ignore[no-any-return]
        table: Array = self.config.gate_table
        return tn.tensor(table[:1] if self.config.type_one_side else table, self.dtype).flatten(
            0, 1
        )

    def environment(self, block: MixedBlock) -> Environment:
        config = self.config
        atom_types, vectors, neighbour_types = block
        is_filled = (neighbour_types >= 0).unsqueeze(-1)
        neighbours = tn.where(neighbour_types >= 0, neighbour_types, config.num_types).long()
        centres = atom_types.long().unsqueeze(1)
        pairs = centres * (config.num_types + 1) + neighbours
        vectors = tn.where(is_filled, vectors, config.rcut)
        r = vectors.square().sum(-1, keepdim=True).sqrt()
        u = ((r - config.rcut_smth) / (config.rcut - config.rcut_smth)).clamp(0, 1)
        switch = u * u * u * (u * (15 - 6 * u) - 10) + 1
        inverse = 1 / (r + config.env_protection)
        s = switch * inverse
        mean = F.embedding(centres, tn.tensor(config.env_mean))
        std = F.embedding(centres, tn.tensor(config.env_std))
        matrix = (tn.cat([s, s * inverse * vectors], -1) - mean) / std
        active = is_filled.double()
        if not config.smooth:
            weights = active
        elif config.tensorflow_form:
            weights = (1 - (1 - (config.weight_radius or config.rcut_smth) * s) ** 3).clamp(0, 1)
        else:
            weights = switch
        if config.excluded.any():
            excluded = tn.tensor(np.pad(config.excluded, ((0, 0), (0, 1))).reshape(-1, 1))
            is_excluded = excluded[pairs]
            is_mean = config.smooth and config.tensorflow_form and not config.excludes_rows_only
            matrix = tn.where(is_excluded, mean[:, :, :1] if is_mean else 0.0, matrix)
            if not config.excludes_rows_only:
                weights = tn.where(is_excluded, 0.0, weights)
                active = tn.where(is_excluded, 0.0, active)
        return Environment(matrix, weights, active, neighbours if config.type_one_side else pairs)

    def radial_embedding(self, x: Tensor) -> Tensor:
        """Evaluates the embedding net of a descriptor with a gate, or its table."""
        if self.embedding is not None:
            return self.embedding(x)  # type: ignore[no-any-return]
        table: Any = self.config.table
        coefficients = tn.tensor(table.coefficients, self.dtype)
        return references.evaluate_table(x, coefficients, table.bounds)

    def _embed(self, env: Environment, type_vectors: Tensor) -> Tensor:
        """Returns G before attention, of shape (rows, slots, width)."""
        x = env.matrix[:, :, :1].to(self.dtype)
        if self.config.has_gate:
            gates = F.embedding(env.pairs, self.gates(type_vectors))
            if self.config.smooth:
                gates = gates * env.weights.to(self.dtype)
            return self.radial_embedding(x) * (gates + 1)
        net = self.embedding
        first, *others = net.layers
        features = self.pair_features(type_vectors)
        if first.skip:
            return net(tn.cat([x, F.embedding(env.pairs, features)], -1))  # type: ignore[no-any-return]
        # The types only shift the first layer's bias, which is computed once for each pair.
        bias = F.embedding(env.pairs, features @ first.weight[1:] + first.bias)
        x = references.dense_layer(x, first.weight[:1], bias, first.timestep, False, net.activation)
        for layer in others:
            x = layer(x, net.activation)
        return x

    def _attention_inputs(self, env: Environment) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what all layers share: w, a bias for the logits, and factors for the softmax."""
        config = self.config
        weights = env.weights.to(self.dtype)
        transposed = weights.transpose(1, 2)
        if config.smooth:
            # The softmax ignores the constant that the definition subtracts.
            logit_bias = (weights * LOGIT_SHIFT) @ transposed
        else:
            logit_bias = (1 - transposed) * _MASKED_LOGIT
        directions = env.weights
        if config.attn_dotr:
            directions = directions * _unit_length(env.matrix[:, :, 1:], config.min_length)
        directions = directions.to(self.dtype)
        factors = directions @ directions.transpose(1, 2)
        if config.attn_mask:
            factors = factors * (1 - tn.eye(factors.shape[1], dtype=self.dtype))
        return weights, logit_bias, factors

    def _higher_degrees(self, block: MixedBlock, env: Environment) -> list[Tensor]:
        """Returns the columns that each degree above 1 adds to R."""
        config = self.config
        offsets = tn.tensor(config.env_mean[:, :1] / config.env_std[:, :1])
        offsets = F.embedding(block.atom_types.long().unsqueeze(1), offsets)
        radial = (env.matrix[:, :, :1] + offsets) * env.active
        vectors = tn.where(env.active > 0, block.vectors, 1.0)
        r = vectors.square().sum(-1, keepdim=True).sqrt()
        damping = r / (r + config.env_protection)
        return [
            spherical_harmonics(vectors / r, degree) * (radial * damping**degree * gain.double())
            for degree, gain in enumerate(self.degree_gains.unbind(), 2)
        ]

    def _mean_over_slots(self, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        """Returns T, of shape (rows, (lmax + 1) ** 2, width)."""
        config = self.config
        env = self.environment(block)
        embedded = self._embed(env, type_vectors)
        if config.attention:
            shared = self._attention_inputs(env)
            for layer in self.attention:
                embedded = layer(embedded, *shared)
        matrix = env.matrix
        if config.lmax > 1:
            matrix = tn.cat([matrix, *self._higher_degrees(block, env)], -1)
        return (matrix / config.sel[0]).to(self.dtype).transpose(1, 2) @ embedded

    def forward(self, block: MixedBlock) -> Tensor:
        type_vectors = self.type_vectors()
        pieces = self._plans[-1] if self._plans else None
        if pieces is not None:
            coefficients = pair_series.fit(self, type_vectors, pieces, series.interpolate)
            mean = pair_series.embed(self, block, type_vectors, pieces, coefficients)
        elif self._plans and fused.can_fuse(self.config):
            mean = fused.embed_with_net(self, block, type_vectors, fused.trainable_attention(self))
        else:
            mean = self._mean_over_slots(block, type_vectors)
        return self.assemble(mean, block, type_vectors)

    def assemble(self, mean: Tensor, block: MixedBlock, type_vectors: Tensor) -> Tensor:
        """Returns the descriptors, given T."""
        config = self.config
        descriptor = (mean.transpose(1, 2) @ mean[:, :, : config.axis_neuron]).flatten(1)
        if not config.concat_output_tebd:
            return descriptor
        return tn.cat([descriptor, F.embedding(block.atom_types.long(), type_vectors)], 1)
