"""The graph that a potential's file holds, and its inputs. `docs/format.md` specifies them.

The graph gives atoms' energies, and their gradients with respect to the vectors to the neighbours.
In the layout by type, each atom type has inputs and outputs of its own, whose names end with the
type. In the mixed layout, there is one set for all atoms.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.graph.export import to_export_graph
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec, trace_specs
from tenon.md.accelerated import AcceleratedNetwork
from tenon.md.blocks import Block, MixedBlock, TypedBlock
from tenon.md.config import PotentialConfig


def suffixes(config: PotentialConfig) -> list[str]:
    """Returns the suffix of the names in each set of inputs and outputs."""
    if config.layout.mixed_types:
        return [""]
    return [f"_{atom_type}" for atom_type in range(config.num_types)]


def to_block(index: int, inputs: Mapping[str, Tensor]) -> Block:
    """Returns the block for set `index` of the inputs, which are named without their suffix."""
    if "counts" in inputs:
        return TypedBlock(index, inputs["vectors"], inputs["counts"])
    return MixedBlock(inputs["atom_types"], inputs["vectors"], inputs["neighbour_types"])


def graph_inputs(
    config: PotentialConfig, index: int, inputs: Mapping[str, Array]
) -> dict[str, Array]:
    """Returns the graph's inputs in order: `inputs` for set `index`, and no rows for the rest."""
    return {
        name + suffix: x if position == index else x[:0]
        for position, suffix in enumerate(suffixes(config))
        for name, x in inputs.items()
    }


def _row_specs(config: PotentialConfig) -> dict[str, tuple[tuple[int, ...], Any]]:
    """Returns the shape of one row of each input, and its dtype."""
    slots = sum(config.layout.sel)
    specs: dict[str, tuple[tuple[int, ...], Any]] = {"vectors": ((slots, 3), tn.float64)}
    if config.layout.mixed_types:
        specs |= {"neighbour_types": ((slots,), tn.int32), "atom_types": ((), tn.int32)}
    else:
        specs["counts"] = (config.num_types,), tn.int32
    if config.fitting.num_parameters:
        specs["parameters"] = (config.fitting.num_parameters,), tn.float64
    return specs


def trace_graph(network: AcceleratedNetwork, config: PotentialConfig) -> Graph:
    row_specs = _row_specs(config)
    specs = {
        name + suffix: Spec((f"rows{suffix}", *shape), dtype)
        for suffix in suffixes(config)
        for name, (shape, dtype) in row_specs.items()
    }

    @tn.no_grad()
    def run(*args: Tensor) -> dict[str, Tensor]:
        named = dict(zip(specs, args, strict=True))
        outputs = {}
        for index, suffix in enumerate(suffixes(config)):
            inputs = {name: named[name + suffix] for name in row_specs}
            results = network.pair_gradients(to_block(index, inputs), inputs.get("parameters"))
            outputs[f"energy{suffix}"], outputs[f"gradient{suffix}"] = results
        return outputs

    return to_export_graph(trace_specs(run, specs), len(specs), None)
