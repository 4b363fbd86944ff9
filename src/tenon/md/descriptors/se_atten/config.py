"""The definition of the DPA-1 descriptor (`se_atten` and `se_atten_v2`), as plain arrays.

An atom of type `c` has `sel` slots, which hold its nearest neighbours of any type. For a neighbour
of type `n` at the distance `r`, let `p = r + env_protection` and `s = switch(r) / p`. Its row of
the environment matrix is `(s, s x / p, s y / p, s z / p)`, and an empty slot's row is zero. Then:

    R = (row - env_mean[c]) / env_std[c]           zero for a filled slot if excluded[c, n]
    E = type_embedding(type_features)              one row for each type; zero for an empty slot
    pair = (E[n], E[c])                            only E[n] if type_one_side
    G = embedding(R[0], pair)                      without a gate ("concat")
    G = embedding(R[0]) * (1 + w * gate(pair))     with a gate ("strip")
    G = layer_norm(G + attention(G))               once for each attention layer
    T = sum over slots of outer(R, G) / sel                                       (4, width)
    D = T.T @ T[:, :axis_neuron]                   followed by E[c] if concat_output_tebd

A slot is active if it is filled and not excluded. The weight `w` is 1 unless `smooth` is set. Then
it is 0 in an inactive slot, and otherwise `switch(r)`. One attention layer computes, for slots `i`
and `j`:

    q, k, v = in_proj(G)                           each of unit length if `normalize`
    L[i, j] = attn_scale * q[i] . k[j]
    A = softmax over j of ((L + 20) w[i] w[j] - 20), times w[i] w[j]       if `smooth`
    A = softmax over active j of L, and 0 for an inactive i                otherwise
    A[i, j] *= u[i] . u[j]                         if `attn_dotr`; u is R[1:] at unit length
    A[i, i] = 0                                    if `attn_mask`
    attention(G) = out_proj(A @ v)

With an `lmax` above 1, each degree `l` from 2 to `lmax` adds `2 l + 1` columns to R when T is
summed. They are `degree_gains[l - 2] * (r / p)**l * s / env_std[c, 0]` times the real spherical
harmonics of the neighbour's direction, and zero in an inactive slot.

DeePMD-kit's TensorFlow backend computes a slightly different function, which `tensorflow_form`
selects. There `w = clip(1 - (1 - rcut_smth * s)**3, 0, 1)`, a vector is divided by a length of at
least 1e-6 instead of 1e-12, and if `smooth` is set, all of an excluded R is `env_mean[c, 0]`.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import (
    MAX_LAYERS,
    MAX_TYPES,
    MLP,
    DenseLayer,
    DescriptorConfig,
    EmbeddingTable,
    NeighbourLayout,
    Record,
    check,
    check_array,
    check_cutoffs,
    check_environment,
    check_protection,
    check_sel,
)
from tenon.md.descriptors.config_mixins import TypeEmbeddingMixin

LOGIT_SHIFT = 20.0
DEFAULT_LN_EPS = 1e-5
MAX_DEGREE = 4
# Attention takes memory in proportion to the square of `sel`.
MAX_ATTENDED_NEIGHBOURS = 2048


def _check_net(name: str, net: MLP, inputs: int, outputs: int) -> None:
    sizes = len(net.layers[0].weight), len(net.layers[-1].bias)
    expected = f"{name} with {inputs} inputs and {outputs} outputs"
    check(sizes == (inputs, outputs), expected, f"{sizes[0]} and {sizes[1]}")


@dataclass(frozen=True)
class AttentionLayer(Record):
    """One layer of single-head self-attention over an atom's neighbours, with no activation."""

    # The outputs are the query, the key and the value, side by side.
    in_proj: DenseLayer
    out_proj: DenseLayer
    norm_weight: Array
    norm_bias: Array

    def __post_init__(self) -> None:
        attn, width = self.out_proj.weight.shape
        check_array("an attention layer's in_proj", self.in_proj.weight, width, 3 * attn)
        check_array("a layer norm's weight", self.norm_weight, width)
        check_array("a layer norm's bias", self.norm_bias, width)
        for layer in (self.in_proj, self.out_proj):
            is_linear = layer.timestep is None and not layer.skip
            check(is_linear, "linear projections in attention", "a timestep or a skip connection")


@dataclass(frozen=True)
class SeAttenConfig(TypeEmbeddingMixin, DescriptorConfig):
    """The hyperparameters, statistics and weights of a DPA-1 descriptor."""

    rcut: float
    rcut_smth: float
    # The number of slots, as the only item.
    sel: tuple[int, ...]
    axis_neuron: int
    # Shape (types, 4), indexed by the centre atom's type.
    env_mean: Array
    env_std: Array
    # Shape (types, types), of bool: the pairs in `exclude_types`.
    excluded: Array
    # Shape (types, features): the identity matrix, or each element's electron configuration.
    type_features: Array
    type_embedding: MLP
    # A compressed model has `table` instead of `embedding` or beside it.
    embedding: MLP | None
    gate: MLP | None = None
    attention: tuple[AttentionLayer, ...] = ()
    type_one_side: bool = False
    concat_output_tebd: bool = True
    smooth: bool = False
    tensorflow_form: bool = False
    normalize: bool = True
    attn_dotr: bool = True
    attn_mask: bool = False
    # This is `temperature` if that is given, and otherwise `(attn * scaling_factor) ** -0.5`.
    attn_scale: float = 1.0
    ln_eps: float = DEFAULT_LN_EPS
    env_protection: float = 0.0
    table: EmbeddingTable | None = None
    # A compressed model may have the gate's outputs instead of the net. The shape is
    # (types, types + 1, width): centre type, then neighbour type, with an empty slot last.
    gate_table: Array | None = None
    # These say only whether training may change the type embedding's biases and the layer norms.
    use_tebd_bias: bool = False
    trainable_ln: bool = True
    # If this is not -1, an empty slot has the embedding of this type instead of zeros.
    empty_slot_type: int = -1
    # TensorFlow rounds `rcut_smth` in the switch but not in `w`. If set, this is the exact value.
    weight_radius: float = 0.0
    # In DeePMD-kit 2, an excluded neighbour always has R = 0, and its slot stays active.
    excludes_rows_only: bool = False
    # Shape (lmax - 1,), or None if `lmax` is 1.
    degree_gains: Array | None = None

    def __post_init__(self) -> None:
        check_cutoffs(self.rcut, self.rcut_smth)
        check(len(self.sel) == 1, "one number for sel", list(self.sel[:MAX_TYPES]))
        check_sel(self.sel)
        check(np.ndim(self.env_mean) == 2, "statistics for each type", np.shape(self.env_mean))
        num_types = self.num_types
        check(0 < num_types <= MAX_TYPES, f"1 to {MAX_TYPES} atom types", num_types)
        check_environment(self.env_mean, self.env_std, self.excluded, num_types, 4)
        check(self.excluded.dtype == bool, "booleans for the excluded pairs", self.excluded.dtype)
        check_protection(self.env_protection)
        check(math.isfinite(self.weight_radius), "a finite rcut_smth", self.weight_radius)
        empty = self.empty_slot_type
        check(-1 <= empty < num_types, f"a type of -1 to {num_types - 1} for empty slots", empty)
        if self.degree_gains is not None:
            check(1 < self.lmax <= MAX_DEGREE, f"an lmax of 2 to {MAX_DEGREE}", self.lmax)
            check_array("the gains of the degrees", self.degree_gains, self.lmax - 1)
        self._check_embeddings()
        self._check_attention()

    def _check_embeddings(self) -> None:
        num_features = len(self.type_embedding.layers[0].weight)
        check_array("the types' features", self.type_features, self.num_types, num_features)
        width = self.width
        check(width, "an embedding net or a table", "neither")
        check(0 < self.axis_neuron <= width, f"an axis_neuron of 1 to {width}", self.axis_neuron)
        pair_size = self.tebd_dim * (1 if self.type_one_side else 2)
        if self.embedding is not None:
            inputs = 1 if self.has_gate else 1 + pair_size
            _check_net("an embedding net", self.embedding, inputs, width)
        if self.gate is not None:
            _check_net("a net for pairs of types", self.gate, pair_size, width)
        if self.gate_table is not None:
            shape = self.num_types, self.num_types + 1, width
            check_array("the table for pairs of types", self.gate_table, *shape)
        if self.table is not None:
            check(self.has_gate, "tebd_input_mode = strip in a compressed model", "concat")
            table_width = self.table.coefficients.shape[2]
            check(table_width == width, f"a table of width {width}", table_width)

    def _check_attention(self) -> None:
        depth = len(self.attention)
        check(depth <= MAX_LAYERS, f"at most {MAX_LAYERS} attention layers", depth)
        check(math.isfinite(self.attn_scale), "a finite scale for attention", self.attn_scale)
        check(0 < self.ln_eps < math.inf, "a positive ln_eps", self.ln_eps)
        if depth:
            expected = f"a sel of at most {MAX_ATTENDED_NEIGHBOURS} with attention"
            check(self.sel[0] <= MAX_ATTENDED_NEIGHBOURS, expected, self.sel[0])
        for layer in self.attention:
            attn = len(self.attention[0].out_proj.weight)
            check_array("an attention layer's out_proj", layer.out_proj.weight, attn, self.width)

    @property
    def name(self) -> str:
        return "se_atten_v2" if self.has_gate and self.smooth else "se_atten"

    @property
    def layout(self) -> NeighbourLayout:
        return NeighbourLayout(self.rcut, self.sel, mixed_types=True)

    @property
    def num_types(self) -> int:
        return len(self.env_mean)

    @property
    def lmax(self) -> int:
        return 1 if self.degree_gains is None else 1 + int(np.size(self.degree_gains))

    @property
    def depends_on_empty_slot_type(self) -> bool:
        return bool(self.env_mean.any()) and not (self.has_gate and self.smooth)

    @property
    def min_length(self) -> float:
        """The smallest length by which a vector is divided to normalise it."""
        return 1e-6 if self.tensorflow_form else 1e-12

    @property
    def has_nets(self) -> bool:
        return self.embedding is not None and (self.gate is not None or self.gate_table is None)

    def without_tables(self) -> SeAttenConfig:
        gate_table = self.gate_table if self.gate is None else None
        return dataclasses.replace(self, table=None, gate_table=gate_table)

    def reorder_types(self, order: Sequence[int]) -> SeAttenConfig:
        order = list(order)
        gate_table = self.gate_table
        if gate_table is not None:
            gate_table = gate_table[np.ix_(order, [*order, self.num_types])]
        return dataclasses.replace(
            self,
            env_mean=self.env_mean[order],
            env_std=self.env_std[order],
            excluded=self.excluded[np.ix_(order, order)],
            type_features=self.type_features[order],
            gate_table=gate_table,
            empty_slot_type=-1 if self.empty_slot_type < 0 else order.index(self.empty_slot_type),
        )
