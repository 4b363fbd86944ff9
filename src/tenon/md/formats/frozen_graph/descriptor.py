"""Finds the descriptor, which may be a hybrid, behind the inputs of a graph's fitting net."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_WIDTH, DescriptorConfig, check
from tenon.md.descriptors.hybrid.config import HybridConfig
from tenon.md.formats.frozen_graph import by_type
from tenon.md.formats.frozen_graph.environment import ENVIRONMENT_OPS, Environment
from tenon.md.formats.frozen_graph.nets import LayerGraph
from tenon.md.formats.frozen_graph.patterns import expect
from tenon.md.formats.frozen_graph.se_atten import read_se_atten
from tenon.md.formats.frozen_graph.type_embedding import TypeEmbedding, check_centre_types
from tenon.md.formats.graphdef import Node


class GraphDescriptor(NamedTuple):
    """A descriptor, and how the first matrix of the graph's fitting net is adapted to it.

    The graph appends the centre's type vector once, after all parts of a hybrid. In a config it
    belongs to one part, and if no part can hold it, it becomes a bias of the fitting net.
    """

    config: DescriptorConfig
    # For each element of the config's output: the graph's element, and what the graph scales it by.
    sources: Array
    scales: Array
    # The number of the fitting net's inputs that the graph's descriptor and type vector take.
    graph_size: int
    type_width: int
    # The type embedding that must become a bias, if any.
    leftover: TypeEmbedding | None


def split_features(graph: LayerGraph, features: Node) -> tuple[list[Node], Node | None]:
    """Returns the pieces of the descriptor, and the lookup of the type vector that follows it."""
    *pieces, last = graph.flatten_ops(graph.skip_ops(features, "Slice"), "ConcatV2")
    return (pieces, last) if last.op in ("GatherV2", "Tile") else ([*pieces, last], None)


def read_descriptor(
    graph: LayerGraph, features: Sequence[Node], has_vacuum: bool
) -> GraphDescriptor:
    """`features` is what the fitting net of each centre type takes.

    `has_vacuum` asks for a type vector that stays last, since `atom_ener` keeps it.
    """
    splits = [split_features(graph, node) for node in features]
    pieces, lookup = splits[0]
    if any(split != splits[0] for split in splits):
        # The earliest releases give each fitting net the piece of its own centre type.
        expect(features[0], when=splits == [([node], None) for node in features])
        pieces = list(features)
    types = None
    if lookup:
        table = graph.require(graph.skip_ops(lookup, "Tile"), "GatherV2(table, _, 0)")["table"]
        types = TypeEmbedding(graph, table)
        check_centre_types(graph, types.match_lookup(lookup))
    # A part has one piece for each centre type, or one for all.
    groups = itertools.groupby(pieces, lambda piece: graph.find_source(piece, *ENVIRONMENT_OPS))
    found = [_read_part(Environment(graph, node), list(group), types) for node, group in groups]
    parts = [part for part, _ in found]
    sizes = [part.output_size for part in parts]
    check(sum(sizes) <= MAX_WIDTH, f"a descriptor of at most {MAX_WIDTH} elements", sum(sizes))
    scales = np.repeat([scale for _, scale in found], sizes)
    sources = np.arange(sum(sizes))
    type_width = types.width if types else 0
    graph_size = sum(sizes) + type_width
    owners = [index for index, part in enumerate(parts) if hasattr(part, "concat_output_tebd")]
    if owners and (owners[-1] == len(parts) - 1 or not has_vacuum):
        end = sum(sizes[: owners[-1] + 1])
        parts[owners[-1]] = dataclasses.replace(parts[owners[-1]], concat_output_tebd=True)
        scales = np.insert(scales, end, np.ones(type_width))
        sources = np.insert(sources, end, np.arange(sum(sizes), graph_size))
        types = None
    config = parts[0] if len(parts) == 1 else HybridConfig(tuple(parts), tensorflow_form=True)
    return GraphDescriptor(config, sources, scales, graph_size, type_width, types)


def _read_part(
    env: Environment, pieces: Sequence[Node], types: TypeEmbedding | None
) -> tuple[Any, float]:
    """Returns one descriptor's config, and the factor by which the graph's output is larger."""
    graph = env.graph
    if env.node.op == "ProdEnvMatR":
        return by_type.read_se_e2_r(env, pieces), 1.0
    if pieces[0].op != "BatchMatMul":
        expect(pieces[0], when=len(pieces) == 1 and not env.is_mixed)
        return by_type.read_se_e3(env, pieces[0]), 1.0
    sums = []
    settings = set()
    for piece in pieces:
        found = graph.require(piece, "BatchMatMul(mean, Slice(mean, [0, 0, 0], size), adj_x=1)")
        mean = found["mean"]
        expect(mean, "Mul", "RealDiv")
        total, constant = graph.inputs(mean)
        slots, factor = sum(env.sel), graph.scalar(constant)
        # A graph whose `sel` was changed after training still divides by the old sum of `sel`.
        scale = slots * factor if mean.op == "Mul" else slots / factor
        settings.add((int(graph.array(found["size"])[-1]), scale**2))
        sums.append(total)
    expect(pieces[0], when=len(settings) == 1)
    axis_neuron, scale = settings.pop()
    if types is None:
        expect(env.node, when=not env.is_mixed)
        return by_type.read_se_e2_a(env, sums, axis_neuron), scale
    expect(pieces[0], when=len(pieces) == 1)
    read = read_se_atten if env.is_mixed else by_type.read_se_a_ebd
    return read(env, sums[0], axis_neuron, types), scale
