"""Reads a frozen TensorFlow graph by walking back from the atomic energies.

Node names and layouts differ between DeePMD-kit's releases, and the stored options do not always
describe the graph. The potential is therefore taken from what the nodes compute, and a node that
does not belong in se_e2_a is refused.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md.config import MLP, EmbeddingTable, FittingConfig, PotentialConfig
from tenon.md.descriptors.se_e2_a.config import SeE2aConfig
from tenon.md.formats import common
from tenon.md.formats.graph_nets import ADD_OPS, LayerGraph, expect
from tenon.md.formats.graphdef import NodeDef, attribute

_ENERGY_NODES = ("o_atom_energy", "atom_energy_test")
_ENV_MAT_OPS = ("ProdEnvMatA", "DescrptSeA", "DescrptNorot")
_MATMUL_OPS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
_TABLE_OPS = ("TabulateFusionSeA", "TabulateFusion")
_ZERO_OPS = ("Fill", "ZerosLike")
# The ops and name scopes that reveal an unsupported feature in a file without its settings.
_FEATURE_MARKERS = {
    "the modifier dipole_charge (DPLR)": ("modifier_attr",),
    "spin": ("spin_attr",),
    "the model type pairwise_dprc (DPRc)": ("DprcPairwiseIdx",),
    "the descriptor loc_frame": ("Descrpt",),
    "the descriptor se_e2_r": ("ProdEnvMatR", "DescrptSeR"),
    "the descriptor se_atten (DPA-1)": ("ProdEnvMatAMix",),
    "the descriptor se_a_mask": ("DescrptSeAMask",),
    "the descriptor se_a_ef": ("DescrptSeAEf", "DescrptSeAEfPara", "DescrptSeAEfVert"),
    "a short-range table such as ZBL (use_srtab)": ("PairTab", "TabInter"),
    "a type_embedding": ("t_typeebd", "type_embed_net"),
}


class _LinearCombination(NamedTuple):
    """A constant plus a weighted sum of the outputs of fitting nets."""

    constant: float
    terms: list[tuple[float, NodeDef]]

    def times(self, factor: float) -> _LinearCombination:
        return _LinearCombination(
            factor * self.constant, [(factor * weight, node) for weight, node in self.terms]
        )


class _Descriptor(NamedTuple):
    """The descriptor of one type of centre atom."""

    axis_neuron: int
    # The factor by which the graph's sum over slots differs from the mean over slots.
    scale: float
    # The embedding of each neighbour type. An excluded type has no entry.
    embeddings: dict[int, MLP | EmbeddingTable]


def read_frozen_graph(data: bytes | str) -> PotentialConfig:
    graph = LayerGraph(data)
    _check_model_type(graph)
    outputs = [name for name in _ENERGY_NODES if name in graph.nodes]
    environments = [node for node in graph.nodes.values() if node.op in _ENV_MAT_OPS]
    if not outputs or not environments:
        missing = "environment matrix op" if outputs else "atomic energy output"
        raise ModelFileError(
            f"this TensorFlow graph has no {missing}, so it is cut short or is not a DeePMD-kit "
            "potential. Copy the frozen potential again, or convert another kind of model to ONNX."
        )
    if len(environments) > 1:
        raise common.unsupported("several descriptors (hybrid)")
    return _PotentialMatcher(graph, environments[0]).read_config(graph.producer(outputs[0]))


def _check_model_type(graph: LayerGraph) -> None:
    """Refuses, by name, any model that is not a plain se_e2_a energy model."""
    if script := graph.text("train_attr/training_script"):
        settings = json.loads(script)
        common.check_settings(settings.get("model", {}))
        if settings.get("training", {}).get("mixed_precision"):
            raise common.unsupported("mixed_precision")
    common.check_kind({"fitting_net": {"type": graph.text("model_attr/model_type")}})
    seen = {node.op for node in graph.nodes.values()}
    seen |= {name.split("/")[0] for name in graph.nodes}
    for feature, markers in _FEATURE_MARKERS.items():
        if seen.intersection(markers):
            raise common.unsupported(feature)


class _PotentialMatcher:
    """Collects a potential's nets and statistics from the graph, one atom type at a time."""

    def __init__(self, graph: LayerGraph, environment: NodeDef) -> None:
        self.graph = graph
        self.environment = environment
        self.sel = tuple(attribute(environment, "sel_a").list.i)
        self.type_map = common.type_names(graph.text("model_attr/tmap").split(), len(self.sel))
        if any(attribute(environment, "sel_r").list.i):
            raise common.unsupported("radial neighbours (sel_r)")
        # False for each pair of types that the graph masks out.
        self.type_mask = np.ones((len(self.sel),) * 2, bool)
        self.descriptors: dict[str, _Descriptor] = {}
        # The mean and the scale of the frame and atom parameters, by the name of the graph's input.
        self.parameters = dict.fromkeys(("t_fparam", "t_aparam"), (np.zeros(0), np.zeros(0)))

    def read_config(self, output: NodeDef) -> PotentialConfig:
        types = range(len(self.sel))
        energies = [self.match_energy(output, centre) for centre in types]
        fittings, descriptors = zip(*map(self.match_fitting, energies, types), strict=True)
        pairs = [[each.embeddings.get(neighbour) for neighbour in types] for each in descriptors]
        is_absent = np.array([[embedding is None for embedding in row] for row in pairs])
        excluded = ~self.type_mask | is_absent
        embeddings = common.fill_missing_embeddings(_merge_centres(pairs))
        is_compressed = isinstance(embeddings[0], EmbeddingTable)
        mean, std = map(self.graph.array, self.graph.inputs(self.environment)[5:7])
        # TensorFlow's op computes `rcut - rcut_smth` in float32.
        start = np.float32(attribute(self.environment, "rcut_r_smth").f)
        span = np.float32(attribute(self.environment, "rcut_r").f) - start
        means, scales = zip(*self.parameters.values(), strict=True)
        descriptor = SeE2aConfig(
            rcut=float(start) + float(span),
            rcut_smth=float(start),
            sel=self.sel,
            axis_neuron=descriptors[0].axis_neuron,
            # The TensorFlow backend also zeroes the empty slots of an excluded pair.
            env_mean=np.where(
                excluded[..., None], 0, common.slots_to_type_pairs("mean", mean, self.sel, 0.0)
            ),
            env_std=common.slots_to_type_pairs("deviation", std, self.sel, 1.0),
            excluded=excluded,
            embeddings=() if is_compressed else embeddings,
            tables=embeddings if is_compressed else (),
        )
        fitting = FittingConfig(
            nets=fittings,
            energy_bias=np.array([energy.constant for energy in energies]),
            subtracts_vacuum=tuple(len(energy.terms) == 2 for energy in energies),
            numb_fparam=len(means[0]),
            numb_aparam=len(means[1]),
            parameter_mean=np.concatenate(means),
            parameter_scale=np.concatenate(scales),
        )
        return PotentialConfig(self.type_map, descriptor, fitting, max(self.graph.precisions))

    def match_energy(self, node: NodeDef, centre: int) -> _LinearCombination:
        """Evaluates `node` symbolically for a real (not virtual) atom of the type `centre`."""
        graph = self.graph
        inputs = graph.inputs(node)
        if graph.is_affine(node):
            return _LinearCombination(0.0, [(1.0, node)])
        if node.op in ("Select", "SelectV2"):
            return self.match_energy(inputs[1], centre)
        if node.op == "ConcatV2":
            return self.match_energy(graph.flatten_ops(node, "ConcatV2")[centre], centre)
        if node.op == "GreaterEqual":
            return _LinearCombination(1.0, [])
        if node.op == "Const":
            return _LinearCombination(float(graph.array(node).item()), [])
        if node.op == "GatherV2":
            values = graph.array(graph.skip_ops(inputs[0], "StridedSlice")).reshape(len(self.sel))
            return _LinearCombination(float(values[centre]), [])
        expect(node, *ADD_OPS, "Sub", "Mul")
        left, right = (self.match_energy(each, centre) for each in inputs)
        if node.op == "Mul":
            expect(node, when=not right.terms)
            return left.times(right.constant)
        right = right.times(-1 if node.op == "Sub" else 1)
        return _LinearCombination(left.constant + right.constant, left.terms + right.terms)

    def match_fitting(self, energy: _LinearCombination, centre: int) -> tuple[MLP, _Descriptor]:
        """Returns the fitting net and the descriptor behind an atom type's energy.

        The graph's constant factors are folded into the net's first and last layers.
        """
        (factor, output), *vacuum = energy.terms
        net, start = self.graph.match_net(output, is_fitting=True)
        features, *extras = self.graph.flatten_ops(start, "ConcatV2")
        # With `atom_ener`, a second term subtracts the same net's output for a zero descriptor.
        for other_factor, other in vacuum:
            vacuum_net, zeros = self.graph.match_net(other, is_fitting=True)
            expect(
                other,
                when=len(vacuum) == 1 and other_factor == -factor and _are_equal(vacuum_net, net),
            )
            expect(
                self.graph.skip_ops(self.graph.flatten_ops(zeros, "ConcatV2")[0], "Slice"),
                *_ZERO_OPS,
            )
        # The net's other inputs are the normalised frame and atom parameters.
        for extra in extras:
            centred, scale = self.graph.expect_inputs(
                self.graph.skip_ops(extra, "Slice", "Tile"), "Mul"
            )
            placeholder, mean = self.graph.expect_inputs(centred, "Sub")
            expect(placeholder, when=placeholder.name in self.parameters)
            self.parameters[placeholder.name] = self.graph.vector(mean), self.graph.vector(scale)
        # If all centre types share their embedding nets, the graph has one descriptor for all.
        choices = self.graph.flatten_ops(self.graph.skip_ops(features, "Slice"), "ConcatV2")
        node = choices[centre if len(choices) > 1 else 0]
        if node.name not in self.descriptors:
            self.descriptors[node.name] = self.match_descriptor(node)
        descriptor = self.descriptors[node.name]
        layers = list(net.layers)
        # A graph whose `sel` was changed after training still divides by the old sum of `sel`.
        weight = layers[0].weight.copy()
        descriptor_size = len(weight) - sum(len(mean) for mean, _ in self.parameters.values())
        weight[:descriptor_size] *= descriptor.scale**2
        expect(output, when=not layers[0].skip)
        layers[0] = replace(layers[0], weight=weight)
        last = layers[-1]
        layers[-1] = replace(last, weight=last.weight * factor, bias=last.bias * factor)
        return replace(net, layers=tuple(layers)), descriptor

    def match_descriptor(self, node: NodeDef) -> _Descriptor:
        """Matches `T.T @ T[:, :axis_neuron]` at `node`, and finds the embeddings that make T."""
        graph = self.graph
        scaled, narrowed = graph.expect_inputs(node, *_MATMUL_OPS)
        whole, _, size = graph.expect_inputs(narrowed, "Slice")
        expect(narrowed, when=whole.name == scaled.name)
        total, constant = graph.expect_inputs(scaled, "Mul", "RealDiv")
        factor = float(graph.array(constant).item())
        slots = sum(self.sel)
        embeddings: dict[int, MLP | EmbeddingTable] = {}
        for term in graph.flatten_ops(total, "AddN", *ADD_OPS):
            if term.op in _TABLE_OPS:
                data, info, radial, _ = graph.inputs(term)
                table = common.parse_table(graph.array(info), graph.array(data))
                embeddings[self.neighbour_type(radial)] = table
            elif term.op not in _ZERO_OPS:
                for output in graph.flatten_ops(
                    graph.expect_inputs(term, *_MATMUL_OPS)[1], "ConcatV2"
                ):
                    # DeePMD-kit 1 multiplies an excluded pair by zeros.
                    if output.op != "MatMul" or not graph.is_zero(graph.inputs(output)[1]):
                        net, radial = graph.match_net(output, is_fitting=False)
                        embeddings[self.neighbour_type(radial)] = net
        scale = slots * factor if scaled.op == "Mul" else slots / factor
        return _Descriptor(int(graph.array(size)[-1]), scale, embeddings)

    def neighbour_type(self, radial: NodeDef) -> int:
        """Returns the neighbour type whose slots `radial` takes the first column of."""
        graph = self.graph
        rows, begin, size = graph.expect_inputs(graph.expect_inputs(radial, "Slice")[0], "Slice")
        rows = graph.skip_ops(rows, "Slice")
        if rows.op == "Mul":
            rows, mask = graph.inputs(rows)
            type_mask = graph.array(graph.expect_inputs(mask, "GatherV2")[0])
            self.type_mask = type_mask.reshape(self.type_mask.shape) != 0
        expect(rows, *_ENV_MAT_OPS)
        ends: Array = 4 * np.cumsum(self.sel)
        sections = [(end - 4 * n, 4 * n) for end, n in zip(ends.tolist(), self.sel, strict=True)]
        section = graph.array(begin)[-1], graph.array(size)[-1]
        expect(radial, when=section in sections)
        return sections.index(section)


def _field_values(embedding: MLP | EmbeddingTable) -> list[Array]:
    if isinstance(embedding, EmbeddingTable):
        return list(vars(embedding).values())
    return [value for layer in embedding.layers for value in vars(layer).values()]


def _are_equal(a: MLP | EmbeddingTable, b: MLP | EmbeddingTable) -> bool:
    if a is b:
        return True
    left, right = _field_values(a), _field_values(b)
    return len(left) == len(right) and all(map(np.array_equal, left, right))


def _merge_centres(
    pairs: list[list[MLP | EmbeddingTable | None]],
) -> list[MLP | EmbeddingTable | None]:
    """Returns one embedding per neighbour type if all centre types agree, else one per pair."""
    columns = [list(filter(None, column)) for column in zip(*pairs, strict=True)]
    if all(_are_equal(each, column[0]) for column in columns for each in column):
        return [column[0] if column else None for column in columns]
    return [each for row in pairs for each in row]
