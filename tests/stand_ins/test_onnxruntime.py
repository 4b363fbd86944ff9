import os
import subprocess
import sys

import onnx
import pytest

from tenon.stand_ins.environment import with_stand_ins

MODELS = {
    "negate.onnx": "(float[n] x) => (float[n] y) { y = Neg(x) }",
    "scale.onnx": "(float[n] x) => (float[n] y) <float[1] w = {2}> { y = Mul(x, w) }",
    "strings.onnx": "(string[n] x) => (string[n] y) { y = StringConcat(x, x) }",
}
COMMON = """
import pickle
import numpy as np, onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

options = ort.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
for _ in range(2):
    session = ort.InferenceSession("negate.onnx", options, ort.get_available_providers())
try:
    session.run(None, {"x": np.float32([[1]])})
    raise AssertionError("a wrong rank was accepted")
except InvalidArgument:
    pass
for each in session, pickle.loads(pickle.dumps(session)):
    assert isinstance(each, ort.InferenceSession) and each.get_inputs()[0].shape == ["n"]
    assert each.run(None, {"x": np.float32([2])}, ort.RunOptions()) == [-2]
"""
WITH_PEER = """
strings = ort.InferenceSession("strings.onnx")
assert strings.run(None, {"x": np.array(["a"])})[0] == ["aa"]
unused = ort.IOBinding(ort.InferenceSession("scale.onnx"))
other = ort.InferenceSession("negate.onnx")
for each, binding in (session, ort.IOBinding(session)), (other, other.io_binding()):
    binding.bind_cpu_input("x", np.float32([3]))
    binding.bind_output("y")
    each.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu() == [-3]
"""
HIDE_PEER = """
import sys
sys.meta_path[[hasattr(f, "import_source") for f in sys.meta_path].index(True)]._find_installed = (
    lambda name, path: None
)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
        onnx.save(model, tmp_path / name)
    return lambda program: subprocess.run(
        [sys.executable, "-c", program],
        env=with_stand_ins(os.environ),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )


def test_the_installed_onnx_runtime_takes_what_tenon_refuses(run):
    result = run(COMMON + WITH_PEER)
    assert result.returncode == 0, result.stderr
    notices = [line for line in result.stderr.splitlines() if line.startswith("tenon exec: ")]
    first, second, unused, third = notices
    assert first == "tenon exec: Tenon runs 'negate.onnx'."
    assert "ONNX Runtime runs 'strings.onnx', which Tenon refuses" in second
    assert unused == "tenon exec: Tenon runs 'scale.onnx'."
    assert "ONNX Runtime runs 'negate.onnx'" in third
    assert "io_binding" in third


def test_weights_in_the_session_options_take_effect(run):
    result = run("""
import numpy as np, onnxruntime as ort
weight = ort.OrtValue.ortvalue_from_numpy(np.float32([5]))
options = ort.SessionOptions()
options.add_initializer("w", weight)
for each in options, ort.SessionOptions():
    print(ort.InferenceSession("scale.onnx", each).run(None, {"x": np.float32([3])})[0][0])
""")
    assert result.stdout.split() == ["15.0", "6.0"], result.stderr


def test_without_onnx_runtime_a_refusal_is_an_error(run):
    result = run(HIDE_PEER + COMMON + "ort.InferenceSession('strings.onnx')")
    assert result.stderr.count("tenon exec: Tenon runs 'negate.onnx'.") == 1
    assert "ModelFileError: strings.onnx" in result.stderr
