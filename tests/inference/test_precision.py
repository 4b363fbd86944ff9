"""`Predictor(precision="bfloat16")`."""

import pickle
import warnings

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime, nn
from tenon.cli import main
from tenon.inference import Predictor, precision
from tenon.inference.verify_model import verify_model
from tenon.ops.control import loop
from tests.onnx.peer import normal, parsed, saved
from tests.paddle.saved_models import recorded_runs, unpack_model

pytestmark = pytest.mark.filterwarnings("ignore:bfloat16 is slower")


def rounded(array):
    return tn.tensor(array).bfloat16().float().numpy()


def assert_is_rounded(actual, expected):
    """The error is too large for float32, and small enough for bfloat16."""
    assert actual.dtype == np.float32
    assert 1e-5 < np.abs(actual - expected).max() / np.abs(expected).max() < 3e-2


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(32, 5), nn.Softmax(1)).eval()
    tn.export(model, "m.tenon", {"x": tn.Spec(("batch", 3, 6, 6))}, ["y"])
    return model


def test_layers_run_in_bfloat16_and_softmax_does_not(network):
    x = normal(4, 3, 6, 6)
    predictor = Predictor("m.tenon", precision="bfloat16")
    y = predictor.run({"x": x})["y"]
    assert_is_rounded(y, network(tn.tensor(x)).numpy())
    np.testing.assert_allclose(y.sum(1), 1, atol=1e-6)
    nodes = [node for node in predictor._model.graphs()[1].nodes if not node.constant]
    casts = [node.output.dtype for node in nodes if node.output.dtype is not node.inputs[0].dtype]
    assert casts == [tn.bfloat16, tn.float32]
    assert all(finding.passed for finding in verify_model(predictor, {"x": x}))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor)).run({"x": x})["y"], y)


def test_every_intermediate_value_is_still_available(network):
    assert Predictor("m.tenon", precision="bfloat16").values == Predictor("m.tenon").values
    x = normal(4, 3, 6, 6)
    outputs = Predictor("m.tenon", outputs=["0", "y"], precision="bfloat16").run({"x": x})
    assert_is_rounded(outputs["0"], network[0](tn.tensor(x)).numpy())


def test_the_cache_keeps_the_precisions_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TENON_MODEL_CACHE_MB")
    x, w = normal(3, 64), normal(64, 32, seed=1)
    text = "m (float[n, 64] x) => (float[n, 32] y) { y = MatMul(x, w) }"
    path = saved(parsed(text, w=w), tmp_path)
    for _ in range(2):
        np.testing.assert_allclose(Predictor(path).run({"x": x})["y"], x @ w, atol=1e-4)
        y = Predictor(path, precision="bfloat16").run({"x": x})["y"]
        assert_is_rounded(y, x @ w)
        np.testing.assert_allclose(y, rounded(x) @ rounded(w), rtol=2**-8, atol=1e-4)
        monkeypatch.setattr("tenon.importers.tracing.trace_call", None)


def test_a_paddle_model(tmp_path):
    path = unpack_model("convolutions.json", tmp_path)
    inputs, _ = next(recorded_runs("convolutions.json"))
    expected = Predictor(path).run(inputs)
    actual = Predictor(path, precision="bfloat16").run(inputs)
    assert_is_rounded(*(np.concatenate([*map(np.ravel, y.values())]) for y in (actual, expected)))


def test_a_layer_in_a_loop(tmp_path):
    layer = nn.Linear(16, 16)

    def repeat(x, count):
        return loop(lambda _, state: (None, [layer(*state).tanh()], []), [x], count, None)[0]

    tn.export(repeat, tmp_path / "m.tenon", {"x": tn.Spec(("n", 16)), "count": tn.tensor(3)}, ["y"])
    x = tn.randn(2, 16)
    y = Predictor(tmp_path / "m.tenon", precision="bfloat16").run({"x": x, "count": 3})["y"]
    assert_is_rounded(y, repeat(x, 3)[0].numpy())


def test_a_model_with_nothing_to_convert_says_so(tmp_path):
    tn.export(nn.Linear(16, 4).double(), tmp_path / "m.tenon", {"x": tn.zeros(1, 16).double()})
    with pytest.warns(RuntimeWarning, match="changes nothing"):
        Predictor(tmp_path / "m.tenon", precision="bfloat16")


def test_another_precision_is_refused(network):
    with pytest.raises(tn.TenonError, match=r"None or 'bfloat16', got 'int8'.*tenon quantize"):
        Predictor("m.tenon", precision="int8")


@pytest.mark.parametrize(
    ("vendor", "bfloat16", "amx", "verdict"),
    [
        ("AuthenticAMD", "yes", "no", "faster than float32"),
        ("GenuineIntel", "yes", "yes", "faster than float32"),
        ("GenuineIntel", "yes", "no", "slower than float32: without AMX"),
        ("AuthenticAMD", "no", "no", "slower than float32: this CPU has no bfloat16"),
    ],
)
def test_info_tells_the_speed(vendor, bfloat16, amx, verdict, monkeypatch, capsys):
    monkeypatch.setattr(precision, "cpu_fact", {"vendor_id": vendor}.get)
    monkeypatch.setattr(_runtime, "backend_facts", lambda _: {"bfloat16": bfloat16, "amx": amx})
    with tn.flags(use_onednn=True):
        assert main(["info"]) == 0
    assert verdict in capsys.readouterr().out


def test_the_command_warns_where_it_is_slower(network, capsys):
    x = normal(4, 3, 6, 6)
    np.savez("in.npz", x=x)
    options = ["--precision", "bfloat16", "--no-onednn"]
    with warnings.catch_warnings(action="always"):
        assert main(["run", "m.tenon", "in.npz", "-o", "out.npz", *options]) == 0
    assert capsys.readouterr().err.startswith("tenon: warning: bfloat16 is slower than float32")
    assert_is_rounded(np.load("out.npz")["y"], network(tn.tensor(x)).numpy())
