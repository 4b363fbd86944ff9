"""Runs exported files in ONNX Runtime and OpenVINO."""

import sys

import numpy as np
import onnx
import onnxruntime

import tenon as tn
from tests.conformance.cases import leaves
from tests.onnx.peer import assert_agree

# OpenVINO sends no telemetry if it cannot import this.
sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

_CORE = openvino.Core()


def in_onnx_runtime(path):
    """A function from a list of inputs to a list of outputs, with the default optimisations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [info.name for info in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def in_openvino(path):
    # With INFERENCE_NUM_THREADS set to 1, OpenVINO 2026.5 hides the errors of a run.
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    model = _CORE.compile_model(str(path), "CPU", settings)
    return lambda inputs: list(model(list(inputs)).to_tuple())


RUNTIMES = (in_onnx_runtime, in_openvino)


def run_eagerly(function, inputs):
    return [y.detach().numpy() for y in leaves(function(*map(tn.tensor, inputs)), tn.Tensor)]


def assert_runtimes_match(path, function, *input_lists, runtimes=RUNTIMES, tolerance=1e-4):
    """Check the file, and compare each runtime with `function` on each list of inputs."""
    onnx.checker.check_model(str(path), full_check=True)
    expected = [run_eagerly(function, inputs) for inputs in input_lists]
    for load in runtimes:
        run = load(path)
        for inputs, outputs in zip(input_lists, expected, strict=True):
            assert_agree(list(map(np.asarray, run(inputs))), outputs, tolerance)


def op_types(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
