"""Recognises the descriptors whose slots are in a section for each type of neighbour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP, EmbeddingTable
from tenon.md.descriptors.se_a_ebd.config import SeAEbdConfig
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
from tenon.md.descriptors.se_e2_r.config import SCALE, SeE2RConfig
from tenon.md.descriptors.se_e3 import kind as se_e3
from tenon.md.descriptors.se_e3.config import SeE3Config, type_pairs
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.environment import Environment
from tenon.md.formats.frozen_graph.nets import are_equal
from tenon.md.formats.frozen_graph.patterns import expect
from tenon.md.formats.frozen_graph.type_embedding import Gate, TypeEmbedding, match_gated_sum
from tenon.md.formats.graphdef import Node

# The embedding of each neighbour type, for one centre type. An excluded type has no entry.
Embeddings: TypeAlias = dict[int, MLP | EmbeddingTable]


def _is_excluded(env: Environment, node: Node) -> bool:
    """Returns whether `node` is the zeros that stand for an excluded pair of types."""
    # DeePMD-kit 1 multiplies such a pair by a matrix of zeros.
    return env.graph.is_zero(env.graph.inputs(node)[1] if node.op == "MatMul" else node)


def _first_column_of(env: Environment, radial: Node) -> Node:
    return env.graph.require(radial, "Slice(rows, [0, 0], [-1, 1])")["rows"]


def _embedding_fields(env: Environment, centres: Sequence[Embeddings]) -> tuple[Array, Any]:
    """Returns the pairs of types that have no embedding, and the config's nets or tables.

    `centres` has one item for each centre type, or one for all.
    """
    types = range(env.num_types)
    expect(env.node, when=len(centres) in (1, env.num_types))
    pairs = [[centres[centre % len(centres)].get(other) for other in types] for centre in types]
    is_absent = np.array([[embedding is None for embedding in row] for row in pairs])
    columns = [list(filter(None, column)) for column in zip(*pairs, strict=True)]
    if all(are_equal(each, column[0]) for column in columns for each in column):
        pairs = [[column[0] if column else None for column in columns]]
    embeddings = common.fill_missing_embeddings([each for row in pairs for each in row])
    if isinstance(embeddings[0], EmbeddingTable):
        return is_absent, {"embeddings": (), "tables": embeddings}
    return is_absent, {"embeddings": embeddings}


def _statistics(env: Environment, excluded: Array) -> dict[str, Any]:
    # The graph also zeroes the empty slots of an excluded pair.
    mean = np.where(excluded[..., None], 0, env.mean)
    return {"env_mean": mean, "env_std": env.std, "excluded": excluded}


def read_se_e2_a(env: Environment, sums: Sequence[Node], axis_neuron: int) -> SeE2aConfig:
    """`sums` are the sums over slots of `outer(R, G)`, for each centre type or for all."""
    is_absent, embeddings = _embedding_fields(env, [_match_sum(env, total) for total in sums])
    statistics = _statistics(env, env.masked | is_absent)
    return SeE2aConfig(**env.geometry, axis_neuron=axis_neuron, **statistics, **embeddings)


def _match_sum(env: Environment, total: Node) -> Embeddings:
    graph = env.graph
    embeddings: Embeddings = {}
    for term in graph.flatten_ops(total, "AddN", "Add"):
        if found := graph.match(term, "TabulateFusionSeA(data, info, radial, _)"):
            table = common.parse_table(graph.array(found["info"]), graph.array(found["data"]))
            embeddings[env.neighbour_type(_first_column_of(env, found["radial"]))] = table
        elif not graph.is_zero(term):
            outputs = graph.require(term, "BatchMatMul(_, outputs, adj_x=1)")["outputs"]
            for output in graph.flatten_ops(outputs, "ConcatV2"):
                if not _is_excluded(env, output):
                    net, radial = graph.match_net(output)
                    embeddings[env.neighbour_type(_first_column_of(env, radial))] = net
    return embeddings


def read_se_a_ebd(
    env: Environment, total: Node, axis_neuron: int, types: TypeEmbedding
) -> SeAEbdConfig:
    """Reads se_e2_a with one embedding net, which sees the types or is multiplied by a gate."""
    graph = env.graph

    def check_sections(node: Node) -> None:
        expect(node, when=graph.equals(node, np.repeat(range(env.num_types), env.sel)))

    def check_neighbours(node: Node) -> None:
        pattern = f"GatherV2(ConcatV2({env.num_types}, types, 0), Add(neighbours, 1), 0)"
        atom_types = graph.require(node, pattern, neighbours=env.output(3))["types"]
        expect(atom_types, when=atom_types.name == "t_type")

    net = table = None
    if total.op == "TabulateFusionSeAtten":
        table, radial, rows, gates = match_gated_sum(graph, total)
        gate = types.match_gate(gates, check_neighbours)
    else:
        found = graph.require(total, "BatchMatMul(rows, embedded, adj_x=1)")
        rows = found["rows"]
        if gated := graph.match(found["embedded"], "Add(Mul(plain, gates), plain)"):
            net, radial = graph.match_net(gated["plain"])
            gate = types.match_gate(gated["gates"], check_neighbours)
        else:
            net, radial, type_one_side = types.match_concatenated(found["embedded"], check_sections)
            gate = Gate(None, None, type_one_side)
    for node in (rows, _first_column_of(env, radial)):
        expect(node, when=env.match_columns(node) == (0, sum(env.sel)))
    return SeAEbdConfig(
        **env.geometry,
        axis_neuron=axis_neuron,
        **_statistics(env, env.masked),
        **types.fields,
        embedding=net,
        gate=gate.net,
        type_one_side=gate.type_one_side,
        concat_output_tebd=False,
        table=table,
        gate_table=gate.table,
    )


def read_se_e2_r(env: Environment, outputs: Sequence[Node]) -> SeE2RConfig:
    """`outputs` are the descriptors of each centre type, or the one of all."""
    is_absent, embeddings = _embedding_fields(env, [_match_mean(env, node) for node in outputs])
    # A masked slot adds the embedding of zero, and a pair without a net adds nothing.
    expect(env.node, when=not (is_absent.any() and env.masked.any()))
    excluded = env.masked | is_absent
    return SeE2RConfig(
        **env.geometry,
        env_mean=np.where(excluded, 0, env.mean[..., 0]),
        env_std=env.std[..., 0],
        excluded=excluded,
        tensorflow_form=bool(is_absent.any()),
        **embeddings,
    )


def _match_mean(env: Environment, node: Node) -> Embeddings:
    graph = env.graph
    sections = graph.require(node, f"Mul(Mean(sections, 1), {SCALE})")["sections"]
    outputs = graph.flatten_ops(sections, "ConcatV2")
    expect(sections, when=len(outputs) == env.num_types)
    embeddings: Embeddings = {}
    for neighbour, output in enumerate(outputs):
        if _is_excluded(env, output):
            continue
        if found := graph.match(output, "TabulateFusionSeR(data, info, radial)"):
            radial = found["radial"]
            info, data = graph.array(found["info"]), graph.array(found["data"])
            embeddings[neighbour] = common.parse_table(info, data)
        else:
            embeddings[neighbour], radial = graph.match_net(output)
        section = sum(env.sel[:neighbour]), env.sel[neighbour]
        expect(radial, when=env.match_columns(radial) == section)
    return embeddings


def read_se_e3(env: Environment, total: Node) -> SeE3Config:
    graph = env.graph
    terms = graph.flatten_ops(total, "Add")
    pairs = type_pairs(env.num_types)
    expect(total, when=len(terms) == len(pairs))
    nets, tables = [], []
    for term, pair in zip(terms, pairs, strict=True):
        found = graph.require(term, "Mul(total, factor)")
        count = env.sel[pair[0]] * env.sel[pair[1]]
        # The factor has been rounded, perhaps to float32.
        expect(term, when=abs(graph.scalar(found["factor"]) * count - 1) < 1e-6)
        if fused := graph.match(found["total"], "TabulateFusionSeT(data, info, dots, dots)"):
            dots = fused["dots"]
            tables.append(se_e3.parse_table(graph.array(fused["info"]), graph.array(fused["data"])))
        else:
            weighted = graph.require(found["total"], "Einsum(dots, embedded)")
            net, dots = graph.match_net(weighted["embedded"])
            expect(dots, when=dots == weighted["dots"])
            nets.append(net)
        vectors = "Slice({}, [0, 0, 1], [-1, -1, -1])"
        sides = graph.require(dots, f"Einsum({vectors.format('a')}, {vectors.format('b')})")
        expect(dots, when=(env.neighbour_type(sides["a"]), env.neighbour_type(sides["b"])) == pair)
    return SeE3Config(
        **env.geometry, **_statistics(env, env.masked), embeddings=tuple(nets), tables=tuple(tables)
    )
