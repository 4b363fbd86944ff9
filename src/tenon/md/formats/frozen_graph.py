"""Reads a frozen TensorFlow graph by following it back from the atoms' energies.

Names and layouts changed between releases, and options do not always mean what they say. So the
potential is whatever the nodes compute, and a node that has no place in se_e2_a is refused.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.description import Description, Net, Table
from tenon.md.formats import parts
from tenon.md.formats.graph_nets import SUMS, NetGraph, expect
from tenon.md.formats.graphdef import Node, attribute

_ENERGIES = ("o_atom_energy", "atom_energy_test")
_ENVIRONMENTS = ("ProdEnvMatA", "DescrptSeA", "DescrptNorot")
_PRODUCTS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
_TABLES = ("TabulateFusionSeA", "TabulateFusion")
_ZEROS = ("Fill", "ZerosLike")
# What gives away another kind of model, in a file that lacks its settings: an op, or a name.
_SIGNS = {
    "the descriptor loc_frame": ("Descrpt",),
    "the descriptor se_e2_r": ("ProdEnvMatR", "DescrptSeR"),
    "the descriptor se_atten": ("ProdEnvMatAMix",),
    "a short-range table (use_srtab)": ("PairTab", "TabInter"),
    "a type_embedding": ("t_typeebd", "type_embed_net"),
    "a modifier": ("modifier_attr",),
    "spin": ("spin_attr",),
}


class _Sum(NamedTuple):
    """A constant, plus multiples of the outputs of fitting nets."""

    constant: float
    terms: list[tuple[float, Node]]

    def times(self, factor: float) -> _Sum:
        return _Sum(factor * self.constant, [(factor * k, node) for k, node in self.terms])


class _Descriptor(NamedTuple):
    axis: int
    # The factor on the sum over slots.
    scale: float
    # By the neighbour's type. An excluded one is absent.
    embeddings: dict[int, Net | Table]


def read_graph(data: bytes | str) -> Description:
    graph = NetGraph(data)
    _check_kind(graph)
    outputs = [name for name in _ENERGIES if name in graph.nodes]
    environments = [node for node in graph.nodes.values() if node.op in _ENVIRONMENTS]
    if not outputs or not environments:
        raise ModelFileError(
            "this TensorFlow graph is cut short, or is no DeePMD-kit potential. "
            "Give the file that `dp freeze` wrote."
        )
    if len(environments) > 1:
        raise parts.unsupported("several descriptors (hybrid)")
    return _Reader(graph, environments[0]).description(graph.source(outputs[0]))


def _check_kind(graph: NetGraph) -> None:
    if script := graph.text("train_attr/training_script"):
        settings = json.loads(script)
        parts.check_settings(settings.get("model", {}))
        if settings.get("training", {}).get("mixed_precision"):
            raise parts.unsupported("mixed_precision")
    parts.check_options("fitting_net", {"type": graph.text("model_attr/model_type")})
    seen = {word for name, node in graph.nodes.items() for word in (name.split("/")[0], node.op)}
    for kind, signs in _SIGNS.items():
        if seen.intersection(signs):
            raise parts.unsupported(kind)


class _Reader:
    def __init__(self, graph: NetGraph, environment: Node) -> None:
        self.graph, self.environment = graph, environment
        self.sel = tuple(attribute(environment, "sel_a").list.i)
        self.type_map = parts.type_names(graph.text("model_attr/tmap").split(), len(self.sel))
        if any(attribute(environment, "sel_r").list.i):
            raise parts.unsupported("radial neighbours (sel_r)")
        self.kept = np.ones((len(self.sel),) * 2, bool)
        self.descriptors: dict[str, _Descriptor] = {}
        # The mean and the scale, by the name of the input.
        self.parameters = dict.fromkeys(("t_fparam", "t_aparam"), (np.zeros(0), np.zeros(0)))

    def description(self, output: Node) -> Description:
        types = range(len(self.sel))
        energies = [self.energy(output, centre) for centre in types]
        fittings, descriptors = zip(*map(self.fitting, energies, types), strict=True)
        pairs = [[each.embeddings.get(n) for n in types] for each in descriptors]
        excluded = ~self.kept | np.array([[each is None for each in row] for row in pairs])
        embeddings = parts.fill_absent(_merge_centres(pairs))
        is_compressed = isinstance(embeddings[0], Table)
        mean, deviation = map(self.graph.array, self.graph.inputs(self.environment)[5:7])
        # The op subtracts in float32.
        start = np.float32(attribute(self.environment, "rcut_r_smth").f)
        span = np.float32(attribute(self.environment, "rcut_r").f) - start
        means, scales = zip(*self.parameters.values(), strict=True)
        return Description(
            type_map=self.type_map,
            cutoff=float(start) + float(span),
            smooth_start=float(start),
            sel=self.sel,
            axis=descriptors[0].axis,
            # This backend drops an excluded pair's empty slots too.
            mean=np.where(excluded[..., None], 0, parts.by_pair("mean", mean, self.sel, 0.0)),
            deviation=parts.by_pair("deviation", deviation, self.sel, 1.0),
            excluded=excluded,
            embeddings=() if is_compressed else embeddings,
            fittings=fittings,
            bias=np.array([energy.constant for energy in energies]),
            subtracts_vacuum=tuple(len(energy.terms) == 2 for energy in energies),
            frame_parameters=len(means[0]),
            atom_parameters=len(means[1]),
            parameter_mean=np.concatenate(means),
            parameter_scale=np.concatenate(scales),
            precision=max(self.graph.precisions),
            tables=embeddings if is_compressed else (),
        )

    def energy(self, node: Node, centre: int) -> _Sum:
        """What `node` is for an atom of the type `centre`, which is not virtual."""
        graph, inputs = self.graph, self.graph.inputs(node)
        if graph.is_affine(node):
            return _Sum(0.0, [(1.0, node)])
        if node.op in ("Select", "SelectV2"):
            return self.energy(inputs[1], centre)
        if node.op == "ConcatV2":
            return self.energy(graph.pieces(node, "ConcatV2")[centre], centre)
        if node.op == "GreaterEqual":
            return _Sum(1.0, [])
        if node.op == "Const":
            return _Sum(float(graph.array(node).item()), [])
        if node.op == "GatherV2":
            values = graph.array(graph.past(inputs[0], "StridedSlice")).reshape(len(self.sel))
            return _Sum(float(values[centre]), [])
        expect(node, *SUMS, "Sub", "Mul")
        left, right = (self.energy(each, centre) for each in inputs)
        if node.op == "Mul":
            expect(node, when=not right.terms)
            return left.times(right.constant)
        right = right.times(-1 if node.op == "Sub" else 1)
        return _Sum(left.constant + right.constant, left.terms + right.terms)

    def fitting(self, energy: _Sum, centre: int) -> tuple[Net, _Descriptor]:
        (factor, output), *vacuum = energy.terms
        net, start = self.graph.net(output, is_fitting=True)
        features, *extras = self.graph.pieces(start, "ConcatV2")
        for other_factor, other in vacuum:
            twin, zeros = self.graph.net(other, is_fitting=True)
            expect(other, when=len(vacuum) == 1 and other_factor == -factor and _same(twin, net))
            expect(self.graph.past(self.graph.pieces(zeros, "ConcatV2")[0], "Slice"), *_ZEROS)
        for extra in extras:
            centred, scale = self.graph.operands(self.graph.past(extra, "Slice", "Tile"), "Mul")
            given, mean = self.graph.operands(centred, "Sub")
            expect(given, when=given.name in self.parameters)
            self.parameters[given.name] = self.graph.vector(mean), self.graph.vector(scale)
        # With nets that all centres share, there is one descriptor for all.
        choices = self.graph.pieces(self.graph.past(features, "Slice"), "ConcatV2")
        node = choices[centre if len(choices) > 1 else 0]
        if node.name not in self.descriptors:
            self.descriptors[node.name] = self.descriptor(node)
        descriptor, layers = self.descriptors[node.name], list(net.layers)
        # A graph whose `sel` was changed after training still divides by the old one.
        weight = layers[0].weight.copy()
        count = len(weight) - sum(len(mean) for mean, _ in self.parameters.values())
        weight[:count] *= descriptor.scale**2
        expect(output, when=not layers[0].skip)
        layers[0] = replace(layers[0], weight=weight)
        last = layers[-1]
        layers[-1] = replace(last, weight=last.weight * factor, bias=last.bias * factor)
        return replace(net, layers=tuple(layers)), descriptor

    def descriptor(self, node: Node) -> _Descriptor:
        graph = self.graph
        scaled, narrowed = graph.operands(node, *_PRODUCTS)
        whole, _, size = graph.operands(narrowed, "Slice")
        expect(narrowed, when=whole.name == scaled.name)
        total, constant = graph.operands(scaled, "Mul", "RealDiv")
        number, slots = float(graph.array(constant).item()), sum(self.sel)
        embeddings: dict[int, Net | Table] = {}
        for term in graph.pieces(total, "AddN", *SUMS):
            if term.op in _TABLES:
                data, info, radial, _ = graph.inputs(term)
                table = parts.table_from(graph.array(info), graph.array(data))
                embeddings[self.neighbour(radial)] = table
            elif term.op not in _ZEROS:
                for output in graph.pieces(graph.operands(term, *_PRODUCTS)[1], "ConcatV2"):
                    # Release 1 multiplies an excluded pair by zeros.
                    if output.op != "MatMul" or not graph.is_zero(graph.inputs(output)[1]):
                        net, radial = graph.net(output, is_fitting=False)
                        embeddings[self.neighbour(radial)] = net
        scale = slots * number if scaled.op == "Mul" else slots / number
        return _Descriptor(int(graph.array(size)[-1]), scale, embeddings)

    def neighbour(self, radial: Node) -> int:
        """The type of the slots whose first column `radial` is."""
        graph = self.graph
        rows, begin, size = graph.operands(graph.operands(radial, "Slice")[0], "Slice")
        rows = graph.past(rows, "Slice")
        if rows.op == "Mul":
            rows, mask = graph.inputs(rows)
            kept = graph.array(graph.operands(mask, "GatherV2")[0])
            self.kept = kept.reshape(self.kept.shape) != 0
        expect(rows, *_ENVIRONMENTS)
        ends: Array = 4 * np.cumsum(self.sel)
        sections = [(end - 4 * n, 4 * n) for end, n in zip(ends.tolist(), self.sel, strict=True)]
        section = graph.array(begin)[-1], graph.array(size)[-1]
        expect(radial, when=section in sections)
        return sections.index(section)


def _contents(embedding: Net | Table) -> list[Array]:
    if isinstance(embedding, Table):
        return list(vars(embedding).values())
    return [value for layer in embedding.layers for value in vars(layer).values()]


def _same(a: Net | Table, b: Net | Table) -> bool:
    left, right = _contents(a), _contents(b)
    return a is b or (len(left) == len(right) and all(map(np.array_equal, left, right)))


def _merge_centres(pairs: list[list[Net | Table | None]]) -> list[Net | Table | None]:
    """One embedding for each neighbour type if all centres agree, and else one for each pair."""
    columns = [list(filter(None, column)) for column in zip(*pairs, strict=True)]
    if all(_same(each, column[0]) for column in columns for each in column):
        return [column[0] if column else None for column in columns]
    return [each for row in pairs for each in row]
