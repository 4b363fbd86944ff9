"""The model files in `format_1` were written by releases, and must never be rewritten.

Beside each lie its inputs, and the outputs that PyTorch, ONNX Runtime, DeePMD-kit or NumPy gave.
No value that a quantised file rounds is within 0.001 of a tie, so every CPU gives its integers.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors

from tenon.inference import PASSES, Predictor
from tenon.ops.optimizer_updates import OptimizerUpdate
from tests.capi.runner import run_from_c
from tools.op_schemas import built_in_primitives

PATHS = sorted(Path(__file__).with_name("format_1").glob("*.tenon"))


def all_nodes(graph):
    for node in graph["nodes"]:
        yield node
        for subgraph in node.get("graphs", ()):
            yield from all_nodes(subgraph)


@pytest.fixture(scope="module")
def kept_nodes():
    nodes = []
    for path in PATHS:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata()
        for key in ("tenon.graph", "tenon.plain"):
            nodes += all_nodes(json.loads(metadata[key]))
    return nodes


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_kept_file_gives_what_its_peer_gave(path):
    data = dict(np.load(path.with_suffix(".npz")))
    optimized, plain = Predictor(path), Predictor(path, disabled_passes=PASSES)
    inputs = {name: data[name] for name in optimized.inputs}
    for results in (optimized.run(inputs), plain.run(inputs), run_from_c(path, inputs)):
        for name, array in results.items():
            if array.dtype.kind == "f":
                np.testing.assert_allclose(array, data[name], rtol=1e-4, atol=1e-5, err_msg=name)
            else:
                np.testing.assert_array_equal(array, data[name], err_msg=name)


def test_every_op_that_a_file_can_hold_is_in_a_kept_file(kept_nodes):
    storable = {op.name for op in built_in_primitives() if not isinstance(op, OptimizerUpdate)}
    missing = storable - {node["op"] for node in kept_nodes}
    assert not missing, "Add a file with these ops to format_1, with a peer's outputs."


def test_every_attribute_that_was_added_to_an_op_is_set_in_a_kept_file(kept_nodes):
    defaults = {op.name: op.frozen_defaults for op in built_in_primitives()}
    missing = {(op, name) for op in defaults for name in defaults[op]}
    for node in kept_nodes:
        for name, default in defaults.get(node["op"], {}).items():
            if node["attributes"].get(name, default) not in (default, {"float": default}):
                missing.discard((node["op"], name))
    # `training` only selects an algorithm, and changes no result.
    assert {(op, name) for op, name in missing if name != "training"} == set()
