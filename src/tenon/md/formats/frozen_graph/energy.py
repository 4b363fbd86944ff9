"""Recognises what lies between a graph's descriptor and its atomic energies."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP, DescriptorConfig, FittingConfig, PairTermConfig
from tenon.md.descriptors.se_a_ebd.untied import evaluate_net
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.descriptor import (
    GraphDescriptor,
    read_descriptor,
    split_features,
)
from tenon.md.formats.frozen_graph.environment import ENVIRONMENT_OPS, Environment
from tenon.md.formats.frozen_graph.nets import LayerGraph, are_equal
from tenon.md.formats.frozen_graph.patterns import expect
from tenon.md.formats.graphdef import Node
from tenon.md.pair_terms.short_range.serialized import from_spline

_BLEND = "Add(Mul((w := SoftMinSwitch(...)), short_range), Mul(Sub(1.0, w), learned))"


class _LinearCombination(NamedTuple):
    """A constant plus a weighted sum of the outputs of fitting nets or of a pair table."""

    constant: float
    terms: list[tuple[float, Node]]

    def times(self, factor: float) -> _LinearCombination:
        terms = [(factor * weight, node) for weight, node in self.terms]
        return _LinearCombination(factor * self.constant, terms)


class _Fitting(NamedTuple):
    net: MLP
    # The descriptor, and the normalised frame and atom parameters that follow it.
    features: Node
    parameters: list[Node]


class EnergyMatcher:
    """Collects the fitting nets, the descriptor and the pair terms, one atom type at a time."""

    def __init__(self, graph: LayerGraph, num_types: int) -> None:
        self.graph = graph
        self.types = range(num_types)
        self._fittings: dict[Node, _Fitting] = {}

    def read(self, output: Node) -> tuple[DescriptorConfig, FittingConfig, list[PairTermConfig]]:
        graph = self.graph
        blend = graph.match(output, _BLEND)
        learned = blend["learned"] if blend else output
        energies = [self.match_energy(learned, centre) for centre in self.types]
        fittings = [self.match_fitting(energy) for energy in energies]
        subtracts_vacuum = tuple(len(energy.terms) == 2 for energy in energies)
        features = [fitting.features for fitting in fittings]
        descriptor = read_descriptor(graph, features, any(subtracts_vacuum))
        factors = [energy.terms[0][0] for energy in energies]
        is_shared = all(each is fittings[0] for each in fittings)
        is_shared = is_shared and len(set(factors)) == 1 and not descriptor.leftover
        centres = self.types[:1] if is_shared else self.types
        nets = [_adapt_net(fittings[c].net, descriptor, c, factors[c]) for c in centres]
        means, scales = zip(*self.match_parameters(fittings), strict=True)
        keeps_types = any(subtracts_vacuum) and not descriptor.leftover
        config = FittingConfig(
            nets=tuple(nets),
            energy_bias=np.array([energy.constant for energy in energies]),
            subtracts_vacuum=subtracts_vacuum,
            numb_fparam=len(means[0]),
            numb_aparam=len(means[1]),
            parameter_mean=np.concatenate(means),
            parameter_scale=np.concatenate(scales),
            num_kept_in_vacuum=descriptor.type_width if keeps_types else 0,
        )
        terms = [self.match_table(blend["short_range"], blend["w"], descriptor)] if blend else []
        return descriptor.config, config, terms

    def match_energy(self, node: Node, centre: int) -> _LinearCombination:
        """Evaluates `node` symbolically for a real (not virtual) atom of the type `centre`."""
        graph = self.graph
        inputs = graph.inputs(node)
        if graph.is_affine(node) or node.op == "PairTab":
            return _LinearCombination(0.0, [(1.0, node)])
        if node.op == "Select":
            return self.match_energy(inputs[1], centre)
        if node.op == "ConcatV2":
            return self.match_energy(graph.flatten_ops(node, "ConcatV2")[centre], centre)
        if node.op == "GreaterEqual":
            return _LinearCombination(1.0, [])
        if node.op == "Const":
            return _LinearCombination(graph.scalar(node), [])
        if node.op == "GatherV2":
            values = graph.vector(graph.skip_ops(inputs[0], "StridedSlice"))
            return _LinearCombination(float(values.reshape(len(self.types))[centre]), [])
        expect(node, "Add", "Sub", "Mul")
        left, right = (self.match_energy(each, centre) for each in inputs)
        if node.op == "Mul":
            expect(node, when=not right.terms)
            return left.times(right.constant)
        right = right.times(-1 if node.op == "Sub" else 1)
        return _LinearCombination(left.constant + right.constant, left.terms + right.terms)

    def _match_net(self, output: Node) -> _Fitting:
        if output not in self._fittings:
            net, start = self.graph.match_net(output, is_fitting=True)
            expect(output, when=not net.layers[0].skip)
            features, *parameters = self.graph.flatten_ops(start, "ConcatV2")
            self._fittings[output] = _Fitting(net, features, parameters)
        return self._fittings[output]

    def match_fitting(self, energy: _LinearCombination) -> _Fitting:
        graph = self.graph
        (factor, output), *vacuum = energy.terms
        fitting = self._match_net(output)
        # With `atom_ener`, a second term subtracts the same net's output for a zero descriptor.
        for other_factor, other in vacuum:
            net, features, _ = self._match_net(other)
            is_opposite = len(vacuum) == 1 and other_factor == -factor
            expect(other, when=is_opposite and are_equal(net, fitting.net))
            zeros, lookup = split_features(graph, features)
            keeps_lookup = lookup == split_features(graph, fitting.features)[1]
            expect(features, when=keeps_lookup and all(map(graph.is_zero, zeros)))
        return fitting

    def match_parameters(self, fittings: list[_Fitting]) -> list[tuple[Array, Array]]:
        """Returns the mean and the scale of the frame parameters and of the atom parameters."""
        graph = self.graph
        statistics = dict.fromkeys(("t_fparam", "t_aparam"), (np.zeros(0), np.zeros(0)))
        for node in (node for fitting in fittings for node in fitting.parameters):
            found = graph.require(graph.skip_ops(node, "Slice", "Tile"), "Mul(Sub(x, mean), scale)")
            expect(found["x"], when=found["x"].name in statistics)
            statistics[found["x"].name] = graph.vector(found["mean"]), graph.vector(found["scale"])
        return list(statistics.values())

    def match_table(self, node: Node, switch: Node, descriptor: GraphDescriptor) -> PairTermConfig:
        """Matches the short-range energy `node`, which `switch` blends with the learned one."""
        graph = self.graph
        energies = [self.match_energy(node, centre) for centre in self.types]
        (factor, table), *others = energies[0].terms
        expect(node, when=factor == 1 and not others)
        lists = graph.require(switch, "SoftMinSwitch(types, vectors, neighbours, _)")
        found = graph.require(
            table, "PairTab(info, data, types, vectors, neighbours, ...)", **lists
        )
        env = Environment(graph, graph.find_source(found["neighbours"], *ENVIRONMENT_OPS))
        layout = descriptor.config.layout
        if env.is_mixed != layout.mixed_types:
            raise common.unsupported("use_srtab on a hybrid with se_atten after another descriptor")
        term = from_spline(
            graph.vector(found["info"]),
            graph.vector(found["data"]),
            np.array([energy.constant for energy in energies]),
            *(graph.attribute(switch, key).f for key in ("alpha", "rmin", "rmax")),
        )
        if (env.rcut, env.sel) != (layout.rcut, layout.sel):
            term = replace(term, rcut=env.rcut, sel=env.sel)
        if not env.is_mixed:
            return term
        # The op takes a neighbour's type from its section of the list, and this list has only one.
        return replace(term, coefficients=term.coefficients[:, :1].repeat(env.num_types, 1))


def _adapt_net(net: MLP, descriptor: GraphDescriptor, centre: int, factor: float) -> MLP:
    """Fits a net's first layer to the descriptor's config, and scales its output by `factor`."""
    layers = list(net.layers)
    weight, bias = layers[0].weight, layers[0].bias
    if types := descriptor.leftover:
        vector = evaluate_net(types.net, types.features)[centre]
        bias = bias + vector @ weight[len(descriptor.sources) : descriptor.graph_size]
    rows = weight[descriptor.sources] * descriptor.scales[:, None]
    weight = np.vstack([rows, weight[descriptor.graph_size :]])
    layers[0] = replace(layers[0], weight=weight, bias=bias)
    last = layers[-1]
    layers[-1] = replace(last, weight=last.weight * factor, bias=last.bias * factor)
    return replace(net, layers=tuple(layers))
