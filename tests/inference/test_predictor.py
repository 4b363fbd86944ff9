"""Exported files, as `Predictor` loads and runs them."""

import concurrent.futures
import json
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tenon as tn
from tenon import _runtime, nn
from tenon.inference import Predictor
from tests.capi.runner import run_from_c

F = nn.functional
IMAGE = {"image": tn.Spec(("batch", 3, "height", "width"))}


def assert_close_to(array, x):
    np.testing.assert_allclose(array, x.detach().numpy(), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4)),
    )
    model(tn.randn(4, 3, 8, 8))
    path = tmp_path_factory.mktemp("models") / "un modèle.tenon"
    tn.export(model.eval(), path, IMAGE, ["logits"])
    return model, path


def images(*shape):
    return {"image": tn.randn(shape).numpy()}


def test_a_file_runs_at_any_size_and_lists_its_weights(saved):
    model, path = saved
    predictor = Predictor(path)
    assert (predictor.inputs, predictor.outputs) == (IMAGE, {"logits": tn.Spec(("batch", 4))})
    for shape in [(1, 3, 5, 5), (3, 3, 40, 17), (0, 3, 8, 8)]:
        inputs = images(*shape)
        assert_close_to(predictor.run(inputs)["logits"], model(tn.tensor(inputs["image"])))
    weights = safetensors.numpy.load_file(path)
    np.testing.assert_array_equal(weights["0.weight"], model[0].weight.numpy())
    assert sum(w.size for w in weights.values()) < 1.02 * sum(
        x.numel() for x in model.state_dict().values()
    )


def test_any_intermediate_value_can_be_an_output(saved):
    model, path = saved
    inputs = images(2, 3, 8, 8)
    assert {"0", "1", "4"} <= set(Predictor(path).values)
    results = Predictor(path, outputs=["1", "logits", "0"]).run(inputs)
    assert list(results) == ["1", "logits", "0"]
    for name, part in [("0", model[:1]), ("1", model[:2]), ("logits", model)]:
        assert results[name].flags.c_contiguous
        assert_close_to(results[name], part(tn.tensor(inputs["image"])))
    with pytest.raises(tn.TenonError, match=r"no value 'logit'.*'logits'"):
        Predictor(path, outputs=["logit"])


@pytest.mark.parametrize(
    ("inputs", "error_type", "message"),
    [
        ({"x": np.ones((1, 3, 8, 8), "f")}, ValueError, r"'image': float32\['batch', 3"),
        (np.ones((1, 3, 8, 8), "f"), TypeError, "got an ndarray"),
        ({"image": np.ones((3, 8, 8), "f")}, tn.ShapeError, "batch, 3, height, width"),
        ({"image": np.ones((1, 4, 8, 8), "f")}, tn.ShapeError, "batch, 3, height, width"),
        ({"image": np.ones((1, 3, 8, 8))}, tn.DTypeError, "float32"),
        ({"image": np.ones((1, 3, 4, 8), "f")}, tn.ShapeError, "height"),
    ],
)
def test_a_wrong_input_is_told_what_the_model_expects(saved, inputs, error_type, message):
    with pytest.raises(error_type, match=message):
        Predictor(saved[1]).run(inputs)


def test_threads_share_a_predictor_and_keep_earlier_outputs(saved):
    predictor = Predictor(saved[1])
    inputs = [images(1 + i % 3, 3, 20 + i % 8, 24) for i in range(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(predictor.run, inputs))
    np.testing.assert_equal(results, [predictor.run(x) for x in inputs])


def test_a_run_releases_the_gil(saved):
    predictor, inputs, marks = Predictor(saved[1], threads=1), images(8, 3, 200, 200), []

    def run():
        marks.append("start")
        predictor.run(inputs)
        marks.append("end")

    thread = threading.Thread(target=run)
    thread.start()
    while thread.is_alive():
        marks.append("tick")
        time.sleep(0.0001)
    assert marks.index("end") - marks.index("start") > 10


def test_clones_share_weights_and_memory_comes_back(saved):
    tn.empty_cache()
    predictor, inputs = Predictor(saved[1]), images(4, 3, 100, 100)
    idle = _runtime.pooled_bytes_in_use()
    clone = predictor.clone()
    assert _runtime.pooled_bytes_in_use() == idle
    expected = predictor.run(inputs)
    packed = _runtime.weight_cache_bytes()
    np.testing.assert_equal(clone.run(inputs), expected)
    assert _runtime.weight_cache_bytes() == packed
    assert _runtime.pooled_bytes_in_use() > idle + 10e6
    predictor.release_memory(), clone.release_memory()
    assert _runtime.pooled_bytes_in_use() <= idle
    np.testing.assert_equal(clone.run(inputs), expected)


def test_a_warm_run_allocates_only_the_array_that_it_returns(saved):
    predictor, inputs = Predictor(saved[1]), images(2, 3, 32, 32)
    for _ in range(2):
        predictor.run(inputs)
    before = _runtime.blocks_allocated()
    predictor.run(inputs)
    assert _runtime.blocks_allocated() == before + 1


def test_profile_and_verify_see_a_predictors_kernels(saved):
    inputs = images(1, 3, 30, 30)
    with tn.profile() as profile, tn.verify():
        result = Predictor(saved[1], use_onednn=False).run(inputs)
    assert [e.backend for e in profile.events if e.op == "conv2d"] == ["native"] * 2
    assert_close_to(result["logits"], saved[0](tn.tensor(inputs["image"])))


def test_gradients_export_and_outputs_take_a_dicts_keys(tmp_path):
    def forces(x):
        energy = (x.requires_grad_() ** 3).sum()
        return {"energy": energy, "force": -tn.grad(energy, [x])[0]}

    tn.export(forces, tmp_path / "m", {"x": tn.Spec(("atoms", 3), tn.float64)})
    x = np.arange(6.0).reshape(2, 3)
    for results in (Predictor(tmp_path / "m").run({"x": x}), run_from_c(tmp_path / "m", {"x": x})):
        np.testing.assert_equal(results, {"energy": (x**3).sum(), "force": -3 * x**2})


def test_a_transformer_exports_with_a_dynamic_length(tmp_path):
    embedding, positions = nn.Embedding(9, 16), tn.randn(50, 16)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()

    def encode(tokens):
        return layer(embedding(tokens) + positions[: tokens.shape[1]])[:, 0]

    tn.export(encode, tmp_path / "m", {"tokens": tn.Spec(("batch", "length"), tn.int64)})
    predictor = Predictor(tmp_path / "m")
    for shape in [(1, 1), (3, 50), (2, 2)]:
        tokens = tn.randint(9, shape)
        assert_close_to(predictor.run({"tokens": tokens.tolist()})["output_0"], encode(tokens))
    with pytest.raises(tn.ShapeError, match="length"):
        predictor.run({"tokens": np.zeros((1, 51), "int64")})
    with pytest.raises(IndexError, match="index 9 is out of range"):
        predictor.run({"tokens": [[9]]})


def test_the_callers_inputs_are_never_written(tmp_path):
    tn.export(lambda x: x.add_(1), tmp_path / "m", {"x": tn.Spec((2,))})
    x = np.zeros(2, "f")
    assert Predictor(tmp_path / "m").run({"x": x})["output_0"].tolist() == [1, 1]
    assert not x.any()


@pytest.mark.parametrize(
    ("function", "outputs", "message"),
    [
        (nn.BatchNorm1d(2), None, r"state \(.*running_mean.* Call eval\(\)"),
        (lambda x: (x, 3), None, "output 1 is of type int"),
        (lambda x: (x, x), ["a"], "returns 2 tensors"),
    ],
)
def test_a_refused_export_leaves_the_old_file(function, outputs, message, tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(tn.TenonError, match=message):
        tn.export(function, tmp_path / "m", {"x": tn.Spec(("n", 2))}, outputs)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_from_before_an_op_gained_an_attribute_keeps_the_old_behaviour(tmp_path):
    path = tmp_path / "old.tenon"
    tn.export(lambda x: x.cumsum(0, exclusive=True, reverse=True), path, {"x": tn.Spec((3,))})
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    for key in ("tenon.graph", "tenon.plain"):
        graph = json.loads(metadata[key])
        graph["nodes"][0]["attributes"] = {"dim": 0}
        metadata[key] = json.dumps(graph)
    safetensors.numpy.save_file({}, path, metadata)
    for disabled in ([], ["simplify"]):
        result = Predictor(path, disabled_passes=disabled).run({"x": [2, 3, 5]})
        assert result["output_0"].tolist() == [2, 5, 10]


def test_a_predictor_with_chosen_outputs_does_not_read_its_file_again(tmp_path):
    path = tmp_path / "m.tenon"
    tn.export(lambda x: x.exp().sin(), path, {"x": tn.Spec((1,))})
    predictor = Predictor(path, outputs=["exp_0"])
    path.unlink()
    assert predictor.values == ["exp_0", "sin_1"]


def test_a_file_holds_simplified_guards_and_no_source_path(tmp_path):
    path, table = tmp_path / "m.tenon", tn.ones(512)
    tn.export(lambda x: x + table[: x.shape[0]], path, {"x": tn.Spec(("length",))})
    with pytest.raises(tn.ShapeError, match="length <= 512, but length = 513"):
        Predictor(path).run({"x": np.ones(513, "f")})
    assert Path(__file__).name.encode() not in path.read_bytes()


def test_a_view_that_an_exported_function_caches_keeps_its_values(tmp_path):
    features, cached = F.conv2d(tn.randn(1, 4, 5, 5), tn.randn(8, 4, 3, 3)), []

    def function(x):
        cached.append(features.flatten(1))
        return x + cached[0].sum()

    tn.export(function, tmp_path / "m.tenon", {"x": tn.Spec((1,))})
    np.testing.assert_array_equal(cached[0].numpy(), features.numpy().reshape(1, -1))
