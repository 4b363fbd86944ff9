"""An initializer that is also an input has the caller's value, or else its own."""

import numpy as np
import pytest

import tenon as tn
from tenon.cli import main
from tests.onnx.peer import all_runners, assert_agree, normal, onnx_runtime, parsed, saved

X = normal(2, 3)
CALLS = [
    {"x": X},
    {"x": X, "w": normal(3, 4, seed=1)},
    {"shape": np.int64([4, 2]), "x": X},
    {"x": X, "shape": np.int64([1, -1]), "w": normal(3, 6)},
    {"x": X},
]


def model():
    text = """m (float[3, k] w, float[n, 3] x, int64[2] shape) => (float[a, b] y) {
        product = MatMul(x, w)
        y = Reshape(product, shape) }"""
    return parsed(text, w=normal(3, 4), shape=np.int64([-1, 4]))


def test_the_callers_value_replaces_the_default(tmp_path):
    peer, backend = onnx_runtime(model()), tn.onnx.Backend.prepare(model())
    run_module, run_predictor, run_converted = all_runners(model(), tmp_path)
    for inputs in CALLS:
        for run in (run_module, run_predictor, backend.run):
            assert_agree(run(inputs), peer(inputs))
    assert_agree(run_converted(CALLS[0]), peer(CALLS[0]))
    assert_agree(backend.run(list(CALLS[1].values())), peer(CALLS[1]))


def test_the_commands_take_an_optional_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(model(), tmp_path)
    np.savez("in.npz", **CALLS[1])
    assert main(["run", "m.onnx", "in.npz", "-o", "out.npz"]) == 0
    assert_agree(dict(np.load("out.npz")), onnx_runtime(model())(CALLS[1]))
    assert main(["verify", "m.onnx", "in.npz"]) == 0


def test_a_default_is_a_constant_of_the_graph(tmp_path):
    old = model()
    old.ir_version = 3
    predictor = tn.inference.Predictor(saved(old, tmp_path))
    assert list(predictor.inputs) == ["x"]
    source, tensors = predictor._bind_inputs(CALLS[0])
    original, _ = source.engine_for(tensors).graphs()
    assert "w" in [value.name for value in original.constants]


def test_a_wrong_optional_input_is_refused(tmp_path):
    predictor = tn.inference.Predictor(saved(model(), tmp_path))
    with pytest.raises(tn.ShapeError, match=r"'w' is float32\[4, 4\]"):
        predictor.run({"x": X, "w": normal(4, 4)})
    with pytest.raises(tn.ArgumentError, match="weight"):
        predictor.run({"x": X, "weight": normal(3, 4)})
