"""Recognises a model's type embedding, and the lookups and gates that are made from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_TYPES, MLP, EmbeddingTable
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.nets import LayerGraph
from tenon.md.formats.frozen_graph.patterns import expect
from tenon.md.formats.graphdef import Node

# Refuses the model unless the node holds the type of each slot's neighbour.
CheckNeighbours = Callable[[Node], None]


class Gate(NamedTuple):
    """What multiplies a radial embedding: a net, or in a compressed model its outputs."""

    net: MLP | None
    # Shape (types, types + 1, width): centre type, then neighbour type, with an empty slot last.
    table: Array | None
    type_one_side: bool


def check_centre_types(graph: LayerGraph, node: Node) -> None:
    """Refuses the model unless `node` holds the type of each centre atom."""
    node = graph.skip_ops(node, "Slice", "StridedSlice", "Minimum", "Maximum", "Tile")
    if node.op == "Placeholder":
        expect(node, when=node.name == "t_type")
    elif node.op == "ConcatV2":
        # The atoms are sorted by type, so a graph may repeat each type as often as it occurs.
        for atom_type, run in enumerate(graph.flatten_ops(node, "ConcatV2")):
            graph.require(run, f"Tile({atom_type}, _)")
    else:
        # With a single type there is nothing to concatenate.
        graph.require(node, "0")


class TypeEmbedding:
    """The net that gives each type a vector. `node` is its output, maybe with a row of zeros."""

    def __init__(self, graph: LayerGraph, node: Node) -> None:
        self.graph = graph
        self.node = node
        padded = graph.match(node, "ConcatV2(vectors, zeros, 0)")
        expect(node, when=not padded or graph.is_zero(padded["zeros"]))
        self.is_padded = bool(padded)
        self.net, start = graph.match_net(padded["vectors"] if padded else node)
        size = len(self.net.layers[0].weight)
        if start.op == "Const":
            self.features = graph.vector(start).reshape(-1, size)
        else:
            expect(start, when=size <= MAX_TYPES)
            graph.require(start, f"OneHot({list(range(size))}, {size}, 1.0, 0.0)")
            self.features = np.eye(size)
        self.num_types = len(self.features)
        self.width = len(self.net.layers[-1].bias)

    @property
    def fields(self) -> dict[str, Any]:
        return {"type_features": self.features, "type_embedding": self.net}

    def match_lookup(self, node: Node) -> Node:
        """Returns the types whose vectors `node` holds."""
        lookup = self.graph.skip_ops(node, "Tile")
        return self.graph.require(lookup, "GatherV2(table, types, 0)", table=self.node)["types"]

    def match_concatenated(
        self, output: Node, check_neighbours: CheckNeighbours
    ) -> tuple[MLP, Node, bool]:
        """Matches an embedding net that takes type vectors after its radial input.

        Returns the net, the radial input, and whether the centre's vector is left out.
        """
        net, start = self.graph.match_net(output)
        radial, *lookups = self.graph.flatten_ops(start, "ConcatV2")
        expect(start, when=len(lookups) in (1, 2))
        check_neighbours(self.match_lookup(lookups[0]))
        for centre in lookups[1:]:
            check_centre_types(self.graph, self.match_lookup(centre))
        return net, radial, len(lookups) == 1

    def match_pairs(self, node: Node, check_neighbours: CheckNeighbours) -> bool:
        """Matches the index `centre * (types + 1) + neighbour`, or `neighbour` alone.

        Returns whether it is the latter.
        """
        pairs = self.graph.match(node, f"Add(Tile(Mul(centre, {self.num_types + 1}), _), other)")
        if pairs:
            check_centre_types(self.graph, pairs["centre"])
        check_neighbours(pairs["other"] if pairs else node)
        return not pairs

    def match_gate(self, node: Node, check_neighbours: CheckNeighbours) -> Gate:
        """Matches the lookup of each slot's gate."""
        graph = self.graph
        found = graph.require(node, "GatherV2(gates, pairs, 0)")
        type_one_side = self.match_pairs(found["pairs"], check_neighbours)
        size = self.num_types + 1
        if found["gates"].op == "Const":
            table = graph.vector(found["gates"]).reshape(1 if type_one_side else size, size, -1)
            return Gate(None, np.resize(table, (size - 1, *table.shape[1:])), type_one_side)
        net, start = graph.match_net(found["gates"])
        expect(self.node, when=self.is_padded)
        both = f"ConcatV2(Tile(table, [{size}, 1, 1]), Tile(table, [1, {size}, 1]), -1)"
        graph.require(start, "table" if type_one_side else both, table=self.node)
        return Gate(net, None, type_one_side)


class GatedSum(NamedTuple):
    """The op of a compressed model that sums `outer(rows, table(radial) * (1 + gate))`."""

    table: EmbeddingTable
    radial: Node
    rows: Node
    gate: Node


def match_gated_sum(graph: LayerGraph, node: Node) -> GatedSum:
    found = graph.require(node, "TabulateFusionSeAtten(data, info, radial, rows, gate)")
    table = common.parse_table(graph.array(found["info"]), graph.array(found["data"]))
    return GatedSum(table, found["radial"], found["rows"], found["gate"])
