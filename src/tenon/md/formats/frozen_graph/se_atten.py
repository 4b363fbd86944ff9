"""Recognises the DPA-1 descriptor, in each of the forms that DeePMD-kit's releases gave it.

The releases differ in their layer norm, in what replaces an excluded neighbour's row, and in
whether that neighbour takes part in attention. A graph's stored settings say none of it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenon.md.config import MLP, DenseLayer
from tenon.md.descriptors.se_atten.config import LOGIT_SHIFT, AttentionLayer, SeAttenConfig
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.environment import Environment
from tenon.md.formats.frozen_graph.patterns import Match, expect
from tenon.md.formats.frozen_graph.type_embedding import (
    Gate,
    TypeEmbedding,
    check_centre_types,
    match_gated_sum,
)
from tenon.md.formats.graphdef import Node

# The outputs of the environment op that hold each slot's type, and whether it is filled.
_TYPES_PORT = 4
_FILLED_PORT = 5

_LAYER_NORMS = (
    # DeePMD-kit's own layer norm.
    "Add(Mul(RealDiv(Sub(x, (mean := Mean(x, _))), "
    "Sqrt(Add(Mean(Square(Sub(x, mean)), _), eps))), weight), bias)",
    # Keras's layer norm, in float64 and in float32.
    "Add(Mul(x, (scale := Mul(Rsqrt(Add(Mean(SquaredDifference(x, StopGradient("
    "(mean := Mean(x, _)))), _), eps)), weight))), Sub(bias, Mul(mean, scale)))",
    "Add(Mul((fused := FusedBatchNorm(x, Fill(_, 1.0), Fill(_, 0.0), ...)), weight), bias)",
)
_UNIT_LENGTH = "Mul(x, Rsqrt(Maximum(Sum(Square(x), _), 1e-12)))"
_SMOOTH_SOFTMAX = (
    f"Mul(Mul(Softmax(Sub(Mul(Mul(Add(logits, {LOGIT_SHIFT}), w), w), {LOGIT_SHIFT})), w), w)"
)
_MASKED_SOFTMAX = "Mul(Softmax(Add(Mul(logits, mask), Mul(-8589934592.0, Sub(1.0, mask)))), mask)"
_WEIGHT = (
    "Maximum(Minimum(Add(Mul(Mul(Neg((u := Sub(1.0, Mul(radius, s)))), u), u), 1.0), 1.0), 0.0)"
)
# A statistic of the first column of the first slot, for each centre atom.
_STATISTIC = "GatherV2(Slice({}, [0, 0, 0], [-1, 1, 1]), centres, 0)"


def read_se_atten(
    env: Environment, total: Node, axis_neuron: int, types: TypeEmbedding
) -> SeAttenConfig:
    """`total` is the sum over slots of `outer(R, G)`."""
    return _Matcher(env, types).read_config(total, axis_neuron)


class _Matcher:
    def __init__(self, env: Environment, types: TypeEmbedding) -> None:
        self.env = env
        self.graph = env.graph
        self.types = types
        expect(types.node, when=types.is_padded and types.num_types == env.num_types)
        # What the graph has been found to do. Each must be the same wherever it occurs.
        self.found: dict[str, Any] = {}

    def record(self, node: Node, **facts: object) -> None:
        for name, value in facts.items():
            expect(node, when=self.found.setdefault(name, value) == value)

    def read_config(self, total: Node, axis_neuron: int) -> SeAttenConfig:
        graph, env = self.graph, self.env
        net = table = None
        layers: list[AttentionLayer] = []
        if total.op == "TabulateFusionSeAtten":
            table, radial, rows, gates = match_gated_sum(graph, total)
            self.match_rows(rows)
            gate = self.match_gate(gates)
        else:
            found = graph.require(total, "BatchMatMul(rows, embedded, adj_x=1)")
            self.match_rows(found["rows"])
            embedded = found["embedded"]
            while norm := self.match_layer_norm(embedded):
                layer, embedded = self.match_attention(norm)
                layers.insert(0, layer)
            net, radial, gate = self.match_embedding(embedded)
        graph.require(radial, "Slice(rows, [0, 0], [-1, 1])", rows=self.found["rows"])
        options = ("attn_dotr", "attn_mask", "attn_scale", "ln_eps", "weight_radius")
        return SeAttenConfig(
            **env.geometry,
            axis_neuron=axis_neuron,
            env_mean=env.mean[:, 0],
            env_std=env.std[:, 0],
            excluded=env.masked,
            **self.types.fields,
            embedding=net,
            gate=gate.net,
            attention=tuple(layers),
            type_one_side=gate.type_one_side,
            concat_output_tebd=False,
            tensorflow_form=True,
            table=table,
            gate_table=gate.table,
            **{name: self.found[name] for name in options if name in self.found},
            **self.choose_form(has_attention=bool(layers)),
        )

    def choose_form(self, has_attention: bool) -> dict[str, Any]:
        """Returns the fields that say how smoothing and exclusion work in this graph."""
        found = self.found
        fills_with_mean = found.get("fills_with_mean", False)
        smooth = "weight_radius" in found or fills_with_mean
        if smooth and (found.get("weighs_gate") is False or found.get("masked_attention")):
            raise common.unsupported("smooth_type_embedding in only one of gate and attention")
        deactivates = found.get("deactivates_excluded", fills_with_mean)
        # Smooth rows are filled with the mean, which makes no difference if that is zero.
        has_other_filler = smooth and not fills_with_mean and bool(self.env.mean[..., 0].any())
        rows_only = self.env.masked.any() and not deactivates
        if (rows_only and fills_with_mean) or (deactivates and has_other_filler):
            raise common.unsupported("exclude_types in se_atten in a form that no release has")
        return {
            "smooth": smooth,
            # Without attention, a row of zeros adds nothing whether its slot is active or not.
            "excludes_rows_only": bool(rows_only and (has_attention or has_other_filler)),
        }

    def check_neighbours(self, node: Node) -> None:
        expect(node, when=self.graph.skip_ops(node, "Tile") == self.env.output(_TYPES_PORT))

    def match_rows(self, rows: Node) -> None:
        """Matches the environment matrix, in which the rows of excluded pairs are replaced."""
        graph, env = self.graph, self.env
        self.record(rows, rows=rows)
        matrix = graph.require(rows, f"Slice(matrix, [0, 0], [-1, {4 * env.sel[0]}])")["matrix"]
        if matrix == env.node:
            return
        if matrix.op == "Select":
            pattern = f"Select(mask, matrix, Tile({_STATISTIC.format('mean')}, _))"
            found = graph.require(matrix, pattern, matrix=env.node, mean=env.mean_node)
            check_centre_types(graph, found["centres"])
        else:
            found = graph.require(matrix, "Mul(matrix, mask)", matrix=env.node)
        self.record(matrix, exclusion=found["mask"], fills_with_mean=matrix.op == "Select")
        lookup = graph.require(found["mask"], "GatherV2(table, pairs, 0)")
        type_one_side = self.types.match_pairs(lookup["pairs"], self.check_neighbours)
        is_masked = graph.vector(lookup["table"]).reshape(env.num_types, env.num_types + 1) == 0
        expect(matrix, when=not type_one_side and not is_masked[:, -1].any())
        env.masked = is_masked[:, :-1]

    def skip_exclusion(self, node: Node) -> Node:
        """Returns a slot's weight or mask before it is zeroed for an excluded pair, if it is."""
        if "exclusion" not in self.found:
            return node
        pattern = "Mul(x, Slice(mask, [0, 0], [-1, 1]))"
        found = self.graph.match(node, pattern, mask=self.found["exclusion"])
        self.record(node, deactivates_excluded=bool(found))
        return found["x"] if found else node

    def match_weight(self, node: Node) -> None:
        """Matches a slot's smooth weight `w`, which the graph recovers from the first column."""
        graph, env = self.graph, self.env
        weight = graph.require(self.skip_exclusion(node), _WEIGHT)
        found = graph.require(
            weight["s"],
            f"Add(Mul(Slice(matrix, [0, 0], [-1, 1]), {_STATISTIC.format('std')}), "
            f"{_STATISTIC.format('mean')})",
            matrix=env.node,
            mean=env.mean_node,
            std=env.std_node,
        )
        check_centre_types(graph, found["centres"])
        if "weight_radius" not in self.found:
            self.check_weight_has_gradient(weight["u"])
        self.record(node, weight_radius=graph.scalar(weight["radius"]))

    def check_weight_has_gradient(self, base: Node) -> None:
        """Refuses a graph whose forces are not the gradient of its energy, as they omit `w`'s."""
        nodes = self.graph.nodes
        # Two multiplications cube `base`, and their derivatives use it again.
        uses = sum(node.op == "Mul" and base.name in node.input for node in nodes.values())
        if uses <= 2:
            raise common.unsupported(
                "se_atten_v2 from an early DeePMD-kit 2.2, whose forces omit part of the gradient"
            )

    def match_gate(self, node: Node) -> Gate:
        weighted = self.graph.match(node, "Mul(gates, w)")
        self.record(node, weighs_gate=bool(weighted))
        if weighted:
            self.match_weight(weighted["w"])
        return self.types.match_gate(weighted["gates"] if weighted else node, self.check_neighbours)

    def match_embedding(self, node: Node) -> tuple[MLP, Node, Gate]:
        """Returns the embedding net, its radial input, and the gate, which may be empty."""
        if gated := self.graph.match(node, "Add(Mul(plain, gates), plain)"):
            return *self.graph.match_net(gated["plain"]), self.match_gate(gated["gates"])
        net, radial, type_one_side = self.types.match_concatenated(node, self.check_neighbours)
        return net, radial, Gate(None, None, type_one_side)

    def match_layer_norm(self, node: Node) -> Match | None:
        return next(filter(None, (self.graph.match(node, each) for each in _LAYER_NORMS)), None)

    def match_attention(self, norm: Match) -> tuple[AttentionLayer, Node]:
        """Returns the attention layer that ends in the layer norm `norm`, and its input."""
        graph = self.graph
        if "fused" in norm:
            self.record(norm["root"], ln_eps=graph.attribute(norm["fused"], "epsilon").f)
        else:
            self.record(norm["root"], ln_eps=graph.scalar(norm["eps"]))
        residual = graph.require(norm["x"], "Add(x, projected)")
        out_proj, attended = graph.match_affine(residual["projected"])
        mixed = graph.require(attended, "BatchMatMul(attention, value)")
        logits = self.match_softmax(mixed["attention"])
        found = graph.require(logits, "BatchMatMul(RealDiv(query, Sqrt(heat)), key, adj_y=1)")
        self.record(logits, attn_scale=graph.scalar(found["heat"]) ** -0.5)
        projections = []
        for node in (found["query"], found["key"], mixed["value"]):
            projection, x = graph.match_affine(graph.require(node, _UNIT_LENGTH)["x"])
            expect(x, when=x == residual["x"])
            projections.append(projection)
        expect(logits, when=len({each.weight.shape for each in projections}) == 1)
        in_proj = DenseLayer(
            np.hstack([each.weight for each in projections]),
            np.hstack([each.bias for each in projections]),
        )
        scale, shift = graph.vector(norm["weight"]), graph.vector(norm["bias"])
        return AttentionLayer(in_proj, out_proj, scale, shift), residual["x"]

    def match_softmax(self, node: Node) -> Node:
        """Matches the matrix of attention weights, and returns the logits that it is made from."""
        graph = self.graph
        hollow = graph.match(node, "Mul(x, Sub(Fill(_, 1.0), MatrixDiag(...)))")
        node = hollow["x"] if hollow else node
        angular = graph.match(node, "Mul(x, BatchMatMul(unit, unit, adj_y=1))")
        if angular:
            node = angular["x"]
            vectors = graph.require(angular["unit"], _UNIT_LENGTH)["x"]
            graph.require(vectors, "Slice(rows, [0, 0, 1], [-1, -1, 3])", rows=self.found["rows"])
        masked = graph.match(node, _MASKED_SOFTMAX)
        self.record(
            node, attn_mask=bool(hollow), attn_dotr=bool(angular), masked_attention=bool(masked)
        )
        if masked:
            is_filled = self.skip_exclusion(masked["mask"])
            expect(is_filled, when=is_filled == self.env.output(_FILLED_PORT))
            return masked["logits"]
        smooth = graph.require(node, _SMOOTH_SOFTMAX)
        self.match_weight(smooth["w"])
        return smooth["logits"]
