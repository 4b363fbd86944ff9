"""Reference implementations of the plug-in's ops on the mixed layout, which DPA-1 uses.

`mixed_environment.cpp` and `mixed_embedding.cpp`, in `plugins/deepmd`, define the ops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tenon as tn
from tenon.core.tensor import Tensor
from tenon.md.references import backward_op, dense_layer, evaluate_series, evaluate_table
from tenon.md.series import NUM_TERMS
from tenon.nn import functional as F

_MASKED_LOGIT = -1e30


def prod_env_mat_mixed(
    vectors: Tensor,
    neighbour_types: Tensor,
    atom_types: Tensor,
    mean: Tensor,
    deviation: Tensor,
    excluded: Tensor,
    *,
    cutoff: float,
    smooth_start: float,
    protection: float,
    weight: str,
    weight_radius: float,
    exclusion: str,
) -> Tensor:
    is_filled = (neighbour_types >= 0).unsqueeze(-1)
    centres = atom_types.long().unsqueeze(1)
    vectors = tn.where(is_filled, vectors, 1.0)
    r = vectors.square().sum(-1, keepdim=True).sqrt()
    u = ((r - smooth_start) / (cutoff - smooth_start)).clamp(0, 1)
    switch = tn.where(is_filled, (1 - u) ** 3 * (6 * u**2 + 3 * u + 1), 0.0)
    s = switch / (r + protection)
    matrix = (tn.cat([s, s * vectors / (r + protection)], -1) - mean[centres]) / deviation[centres]
    cubic = 1 - (1 - weight_radius * s).clamp(0, 1) ** 3
    w = {"one": is_filled.to(s.dtype), "switch": switch, "cubic": cubic}[weight]
    is_excluded = excluded[centres, neighbour_types.long().clamp(min=0)] != 0
    is_excluded = is_excluded.unsqueeze(-1) & is_filled
    matrix = tn.where(is_excluded, mean[centres][..., :1] if exclusion == "mean" else 0.0, matrix)
    return tn.cat([matrix, w if exclusion == "row" else tn.where(is_excluded, 0.0, w)], -1)


class _Slots:
    """The parts of the inputs that all the embedding ops read. Shapes start with (rows, slots)."""

    def __init__(
        self,
        env: Tensor,
        neighbour_types: Tensor,
        atom_types: Tensor,
        types: int,
        one_side: int,
        smooth: int,
    ) -> None:
        self.matrix, self.w = env.split([4, 1], -1)
        self.x = self.matrix[..., :1]
        self.smooth = smooth
        is_empty = neighbour_types < 0
        self.pairs = tn.where(is_empty, types, neighbour_types).long()
        if not one_side:
            self.pairs = self.pairs + (types + 1) * atom_types.long().unsqueeze(1)
        # The first empty slot counts for them all.
        of_empty = tn.where(is_empty.cumsum(1) == 1, is_empty.sum(1, keepdim=True), 0)
        self.multiplicity = tn.where(is_empty, of_empty, 1).to(env.dtype).unsqueeze(-1)

    def compact(self, x: Tensor) -> Tensor:
        """Puts the last dimension, of slots, in the kernels' order, with zeros for unused ones."""
        order = self.pairs.argsort(dim=1, stable=True).unsqueeze(1).expand_as(x)
        return tn.where(self.multiplicity.transpose(1, 2) > 0, x, 0.0).gather(2, order)

    def gate(self, embedded: Tensor, gates: Tensor) -> Tensor:
        own = gates[self.pairs][..., : embedded.shape[-1]]
        return embedded * (1 + (self.w * own if self.smooth else own))

    def mean(self, embedded: Tensor) -> Tensor:
        return (self.matrix * self.multiplicity).transpose(1, 2) @ embedded / self.matrix.shape[1]


def embed_gated_series(
    env: Tensor,
    neighbour_types: Tensor,
    weights: Tensor,
    atom_types: Tensor,
    pieces: Tensor,
    *,
    sel: Sequence[int],
    width: int,
    gated: int,
    **pair_options: int,
) -> Tensor:
    slots = _Slots(env, neighbour_types, atom_types, **pair_options)
    slots.w = tn.where(neighbour_types.unsqueeze(-1) < 0, 0.0, slots.w)
    count = pieces.shape[0]
    coefficients = weights[: count * NUM_TERMS].reshape(count, NUM_TERMS, weights.shape[1])
    gates = weights[count * NUM_TERMS :]

    def evaluate(series: int) -> Tensor:
        own = (pieces[:, 0] == series).nonzero()[:, 0]
        return evaluate_series(slots.x, coefficients[own, :, :width], pieces[own, 1:])

    if gated:
        return slots.mean(slots.gate(evaluate(0), gates))
    embedded = slots.x * tn.zeros(width, dtype=env.dtype)
    for pair in set(slots.pairs.flatten().tolist()):
        embedded = tn.where(slots.pairs.unsqueeze(-1) == pair, evaluate(pair), embedded)
    return slots.mean(embedded)


def embed_gated_table(
    env: Tensor,
    neighbour_types: Tensor,
    table: Tensor,
    atom_types: Tensor,
    bounds: Tensor,
    gates: Tensor,
    *,
    sel: Sequence[int],
    width: int,
    gated: int,
    **pair_options: int,
) -> Tensor:
    slots = _Slots(env, neighbour_types, atom_types, **pair_options)
    embedded = evaluate_table(slots.x, table[0, ..., :width], bounds[0].tolist())
    return slots.mean(slots.gate(embedded, gates))


class _Weights:
    """Takes consecutive matrices from a vector of weights."""

    def __init__(self, weights: Tensor) -> None:
        self._rest = weights

    def take(self, rows: int, columns: int) -> Tensor:
        matrix, self._rest = self._rest[: rows * columns], self._rest[rows * columns :]
        return matrix.reshape(rows, columns)


def _attention_layer(
    x: Tensor,
    slots: _Slots,
    weights: _Weights,
    *,
    projections: Sequence[int],
    normalize: int,
    angular: int,
    hollow: int,
    scale: float,
    shift: float,
    min_length: float,
    epsilon: float,
) -> tuple[Tensor, Tensor]:
    """Returns the layer's output, and its rows of `kept` with a column for each slot."""

    def length(y: Tensor) -> Tensor:
        return y.square().sum(-1, keepdim=True).clamp(min=min_length**2).sqrt()

    width = x.shape[-1]
    matrices = [weights.take(width + 1, columns) for columns in (*projections, width)]
    key, query, as_long, value = projected = [x @ matrix[:-1] + matrix[-1] for matrix in matrices]
    bias, gamma, beta = weights.take(3, width)
    if normalize:
        key, query, value = key / length(key), query / length(query), value / length(as_long)
    products = slots.w * slots.w.transpose(1, 2)
    scores = query[..., : projections[0]] @ key.transpose(1, 2)
    logits = (scale * scores + shift) * products
    is_key = slots.multiplicity > 0
    if not slots.smooth:
        is_key = is_key & (slots.w != 0)
    key_bias = tn.where(is_key, slots.multiplicity.clamp(min=1).log(), _MASKED_LOGIT)
    attention = (logits + key_bias.transpose(1, 2)).softmax(-1) * products
    if angular:
        units = slots.matrix[..., 1:] / length(slots.matrix[..., 1:])
        attention = attention * (units @ units.transpose(1, 2))
    if hollow:
        attention = attention * (1 - tn.eye(x.shape[1], dtype=x.dtype))
    attended = attention @ value
    kept = tn.cat([*projected, slots.compact(scores), attended], -1).transpose(1, 2)
    return F.layer_norm(x + attended + bias, [width], eps=epsilon) * gamma + beta, kept


def embed_attention(
    env: Tensor,
    neighbour_types: Tensor,
    weights: Tensor,
    atom_types: Tensor,
    *,
    sel: Sequence[int],
    widths: Sequence[int],
    skips: Sequence[int],
    activation: str,
    types: int,
    one_side: int,
    gated: int,
    smooth: int,
    layers: int,
    kept_width: int,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    slots = _Slots(env, neighbour_types, atom_types, types, one_side, smooth)
    remaining = _Weights(weights)
    by_pair = remaining.take((1 if one_side else types) * (types + 1), widths[-1 if gated else 0])
    x = slots.x
    for index, (width, skip) in enumerate(zip(widths, skips, strict=True)):
        rows = remaining.take(x.shape[-1] + 2, width)
        bias = rows[-2] if gated or index else rows[-2] + by_pair[slots.pairs]
        x = dense_layer(x, rows[:-2], bias, rows[-1], bool(skip), activation)
    if gated:
        x = slots.gate(x, by_pair)
    num_rows, num_slots, width = x.shape
    kept_rows = sum(options["projections"]) + num_slots + 2 * width
    kept = tn.zeros(num_rows, layers, kept_rows, kept_width, dtype=x.dtype)
    for index in range(layers):
        x, of_layer = _attention_layer(x, slots, remaining, **options)
        if kept_width:
            kept[:, index, :, :num_slots] = slots.compact(of_layer.detach())
    return slots.mean(x), kept


def _attention_result(*inputs: Tensor, **attributes: Any) -> Tensor:
    attributes["kept_width"] = 0
    return embed_attention(*inputs, **attributes)[0]


def _ignoring_input(index: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """Adapts a reference to an op that has one more input, which only saves the kernel work."""
    return lambda *inputs, **attributes: function(
        *inputs[:index], *inputs[index + 1 :], **attributes
    )


MIXED_REFERENCES: dict[str, Callable[..., Any]] = {
    "prod_env_mat_mixed": prod_env_mat_mixed,
    "prod_env_mat_mixed_gradient": backward_op(prod_env_mat_mixed, 0),
    "prod_env_mat_mixed_second": backward_op(backward_op(prod_env_mat_mixed, 0), 0, 6),
    "embed_gated_series": embed_gated_series,
    "embed_gated_series_gradient": _ignoring_input(6, backward_op(embed_gated_series, 0)),
    "embed_gated_series_weight_gradient": backward_op(embed_gated_series, 2),
    "embed_gated_series_second": backward_op(backward_op(embed_gated_series, 0), 2, 5),
    "embed_gated_table": embed_gated_table,
    "embed_gated_table_gradient": backward_op(embed_gated_table, 0),
    "embed_attention": embed_attention,
    "embed_attention_gradient": _ignoring_input(5, backward_op(_attention_result, 0)),
    "embed_attention_weight_gradient": _ignoring_input(5, backward_op(_attention_result, 2)),
    "embed_attention_second": _ignoring_input(
        5, backward_op(backward_op(_attention_result, 0), 2, 4)
    ),
}
