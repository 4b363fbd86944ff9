"""Reads a frozen TensorFlow graph by walking back from the atomic energies.

Node names and layouts differ between DeePMD-kit's releases, and the stored options do not always
describe the graph. The potential is therefore taken from what the nodes compute, and a node that
belongs in no known kind of model is refused.
"""

from __future__ import annotations

import json

from tenon.core.errors import ModelFileError
from tenon.md.config import PotentialConfig
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.energy import EnergyMatcher
from tenon.md.formats.frozen_graph.environment import ENVIRONMENT_OPS, Environment
from tenon.md.formats.frozen_graph.nets import LayerGraph

_ENERGY_NODES = ("o_atom_energy", "atom_energy_test")
# The ops and name scopes that reveal an unsupported feature in a file without its settings.
_FEATURE_MARKERS = {
    "the modifier dipole_charge (DPLR)": ("modifier_attr",),
    "spin": ("spin_attr",),
    "the model type pairwise_dprc (DPRc)": ("DprcPairwiseIdx",),
    "the descriptor loc_frame": ("Descrpt",),
    "the descriptor se_a_mask": ("DescrptSeAMask",),
    "the descriptor se_a_ef": ("DescrptSeAEf", "DescrptSeAEfPara", "DescrptSeAEfVert"),
    "quantised nets for NVNMD": ("ProdEnvMatANvnmdQuantize", "ProdEnvMatAMixNvnmdQuantize"),
}


def read_frozen_graph(data: bytes | str) -> PotentialConfig:
    graph = LayerGraph(data)
    _check_model_type(graph)
    outputs = [name for name in _ENERGY_NODES if name in graph.nodes]
    environments = [node for node in map(graph.node, graph.nodes) if node.op in ENVIRONMENT_OPS]
    if not outputs or not environments:
        missing = "environment matrix op" if outputs else "atomic energy output"
        raise ModelFileError(
            f"this TensorFlow graph has no {missing}, so it is cut short or is not a DeePMD-kit "
            "potential. Copy the frozen potential again, or convert another kind of model to ONNX."
        )
    num_types = Environment(graph, environments[0]).num_types
    type_map = common.type_names(graph.text("model_attr/tmap").split(), num_types)
    descriptor, fitting, terms = EnergyMatcher(graph, num_types).read(graph.producer(outputs[0]))
    return PotentialConfig(type_map, descriptor, fitting, max(graph.precisions), tuple(terms))


def _check_model_type(graph: LayerGraph) -> None:
    """Refuses, by name, any kind of model that Tenon does not implement."""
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
