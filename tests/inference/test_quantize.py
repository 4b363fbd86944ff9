"""`tenon quantize` and `tn.inference.quantize`. Expected values come from the float models."""

import itertools
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.cli import main
from tenon.inference import Predictor, quantize
from tenon.inference.quantization import speed
from tenon.inference.quantization.calibration import Histogram
from tenon.inference.quantization.layers import find_layers
from tenon.inference.quantization.rounding import round_to_4bit, round_to_int8
from tenon.inference.quantization.speed import time_graphs
from tenon.inference.verify_model import verify_model
from tenon.ops.control import cond, loop
from tests.capi.runner import run_from_c
from tests.onnx.peer import normal, parsed, saved
from tests.paddle.saved_models import recorded_runs, unpack_model

IMAGES = normal(12, 3, 8, 8)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def use_times(monkeypatch, seconds):
    """Replace every timing by `seconds` of the number of layers that compute in int8."""

    def count(graph):
        nodes = [node for part in graph.walk() for node in part.nodes]
        return sum(node.op.name in ("quantize", "quantized_linear") for node in nodes)

    monkeypatch.setattr(
        speed, "time_graphs", lambda a, b, _: (seconds(count(a)), seconds(count(b)))
    )


@pytest.fixture(autouse=True)
def _every_int8_layer_gains(monkeypatch):
    use_times(monkeypatch, lambda count: 0.5**count)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def precisions(report):
    return [layer.precision for layer in report.layers]


def check_file(inputs, max_error):
    """q.tenon is close to m.tenon, passes `tenon verify`, and gives the same from C."""
    predictor = Predictor("q.tenon")
    y = predictor.run(inputs)["y"]
    assert 0 < relative_error(y, Predictor("m.tenon").run(inputs)["y"]) < max_error
    assert [finding for finding in verify_model(predictor, inputs) if not finding.passed] == []
    np.testing.assert_allclose(run_from_c("q.tenon", inputs)["y"], y, rtol=1e-5, atol=1e-5)
    return {node.op.name for node in predictor._model.graphs()[1].nodes}


class TiedLanguageModel(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embedding, self.hidden = nn.Embedding(words, width), nn.Linear(width, width)

    def forward(self, tokens):
        x = self.embedding(tokens)
        return (x + nn.functional.gelu(self.hidden(x))) @ self.embedding.weight.T


class ResidualNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
        self.block = nn.Sequential(
            *(nn.Conv2d(16, 64, 1), nn.ReLU6()),
            *(nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.ReLU6(), nn.Conv2d(64, 16, 1)),
        )
        self.head = nn.Conv2d(16, 16, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


def export_network(batch="batch"):
    tn.export(ResidualNetwork().eval(), "m.tenon", {"x": tn.Spec((batch, 3, "h", "w"))}, ["y"])


def export_layer(model=None):
    model = model or nn.Linear(64, 32)
    tn.export(model, "m.tenon", {"x": tn.Spec(("batch", 64))}, ["y"])


@pytest.mark.parametrize(("bits", "precision", "max_error"), [(8, "int8", 0.02), (4, "4-bit", 0.2)])
def test_a_language_model_without_data(bits, precision, max_error, monkeypatch):
    monkeypatch.setattr("tenon.inference.quantization.layers._MIN_4BIT_TABLE_ELEMENTS", 0)
    spec = tn.Spec(("batch", "length"), tn.int64)
    tn.export(TiedLanguageModel(1000, 80), "m.tenon", {"tokens": spec}, ["y"])
    report = quantize("m.tenon", "q.tenon", bits=bits)
    assert precisions(report) == [precision] * 3
    # The tied table is stored once.
    assert report.sizes[0] / report.sizes[1] > 3
    tokens = np.random.default_rng(0).integers(1000, size=(3, 7))
    check_file({"tokens": tokens}, max_error)
    predictor = Predictor("q.tenon")
    assert predictor.inputs == Predictor("m.tenon").inputs
    alone = predictor.run({"tokens": tokens[1:2, :4]})["y"]
    in_batch = predictor.run({"tokens": tokens})["y"][1:2, :4]
    np.testing.assert_allclose(alone, in_batch, rtol=1e-5, atol=1e-4)


def test_data_makes_convolutions_run_in_8_bits():
    export_network()
    report = quantize("m.tenon", "q.tenon", data={"x": IMAGES})
    assert precisions(report) == ["int8"] * 5
    ops = check_file({"x": normal(2, 3, 9, 11, seed=1)}, 0.05)
    assert "requantized_conv" in ops
    assert ops.isdisjoint({"conv", "fused_conv", "bottleneck"})
    y, expected = (Predictor(path).run({"x": IMAGES})["y"] for path in ("q.tenon", "m.tenon"))
    error = np.sqrt(np.square(y - expected).mean()) / expected.std()
    assert report.errors["y"] == pytest.approx(error, rel=1e-3)


def test_without_data_convolutions_are_only_stored_in_8_bits():
    export_network()
    report = quantize("m.tenon", "q.tenon")
    assert precisions(report) == ["float", "int8 storage", "float", "int8 storage", "int8 storage"]
    assert "Give sample data" in str(report)
    check_file({"x": IMAGES}, 0.02)


def test_the_same_data_gives_the_same_file_however_it_is_passed(tmp_path):
    export_network(batch=2)
    np.savez("data.npz", x=IMAGES.astype(">f8"))
    quantize("m.tenon", "a.tenon", data=[{"x": tn.tensor(x)} for x in np.split(IMAGES, 6)])
    assert main(["quantize", "m.tenon", "-o", "b.tenon", "--data", "data.npz", "--threads=3"]) == 0
    assert (tmp_path / "a.tenon").read_bytes() == (tmp_path / "b.tenon").read_bytes()


def layers_with_an_outlier():
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 64))
    with tn.no_grad():
        # One huge feature, which the next layer ignores, leaves the others no resolution.
        model[0].bias[0], model[1].weight[:, 0] = 1e4, 0
    return model


def test_the_layer_that_loses_too_much_is_named_and_kept_at_a_higher_precision(capsys):
    export_layer(layers_with_an_outlier())
    assert precisions(quantize("m.tenon", "q.tenon")) == ["int8", "int8 storage", "int8"]
    check_file({"x": normal(5, 64)}, 0.02)
    assert main(["quantize", "m.tenon", "-o", "q.tenon", "--max-error", "inf"]) == 0
    text = capsys.readouterr().out
    assert all(f"\n{word} " in text for word in ("size", "time", "error"))
    assert text.partition("own error.\n")[2].split()[1] == "1.weight"
    assert precisions(quantize("m.tenon", "q.tenon", max_error=1e-9)) == ["float"] * 3


def test_layers_that_gain_no_time_are_only_stored_in_8_bits(monkeypatch, capsys):
    export_network()
    use_times(monkeypatch, lambda count: 1 - count / 1000)
    report = quantize("m.tenon", "q.tenon", data={"x": IMAGES})
    assert precisions(report) == ["float", "int8 storage", "float", "int8 storage", "int8 storage"]
    assert "gains no time on this CPU in 5 of the layers" in str(report)
    assert not any("quantized" in op for op in check_file({"x": IMAGES}, 0.02))
    np.savez("data.npz", x=IMAGES)
    assert main(["quantize", "m.tenon", "-o", "q.tenon", "--data=data.npz", "--no-autotune"]) == 0
    assert "\nlayers   5 int8\n" in capsys.readouterr().out


def test_int8_is_dropped_if_the_layers_that_are_accurate_enough_gain_no_time(monkeypatch):
    export_layer(layers_with_an_outlier())
    use_times(monkeypatch, lambda count: [1, 1.2, 1.1, 0.5][count])
    assert precisions(quantize("m.tenon", "q.tenon", max_error=np.inf)) == ["int8"] * 3
    assert precisions(quantize("m.tenon", "q.tenon")) == ["int8 storage"] * 3


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        # Each number is the change in the model's time when that layer computes in int8.
        ([-0.1] * 5, [0, 1, 2, 3, 4]),
        ([-0.1, -0.1, 0.3, -0.1, -0.1], [0, 1, 3, 4]),
        ([0.2, -0.1, -0.1, -0.1, 0.2], [1, 2, 3]),
        ([-0.1, -0.1, 0.005, -0.1, -0.1], [0, 1, 2, 3, 4]),
        ([-0.002] * 5, []),
        ([0.01] * 5, []),
    ],
)
def test_only_a_clear_difference_in_time_decides(changes, expected):
    export_network()
    _, layers = find_layers(Predictor("m.tenon")._model.graphs()[0])

    def timer(*choices):
        return tuple(1 + sum(changes[layers.index(x)] for x in chosen) for chosen in choices)

    assert sorted(map(layers.index, speed.choose_int8_layers(layers, timer))) == expected


@pytest.mark.parametrize("share", [0.3, 1])
def test_the_report_says_if_the_cpu_was_busy(share, monkeypatch):
    clocks = SimpleNamespace(
        perf_counter=itertools.count().__next__, process_time=itertools.count(0, share).__next__
    )
    monkeypatch.setattr(speed, "time", clocks)
    export_layer()
    assert ("The CPU was busy" in str(quantize("m.tenon", "q.tenon"))) == (share < 1)


def test_real_timings_give_a_valid_file(monkeypatch):
    monkeypatch.setattr(speed, "time_graphs", time_graphs)
    monkeypatch.setattr(speed, "_MAX_TURNS", 1)
    export_layer()
    assert min(quantize("m.tenon", "q.tenon").seconds) > 0
    check_file({"x": normal(5, 64)}, 0.02)


def test_slow_commands_show_their_progress(monkeypatch, capsys):
    monkeypatch.setattr("tenon.inference.progress._INTERVAL", 0)
    export_layer()
    assert main(["quantize", "m.tenon", "-o", "q.tenon"]) == main(["verify", "q.tenon"]) == 0
    out, err = capsys.readouterr()
    assert "measuring the error of layer 1 of 1\n" in err
    assert "checking kernels of the original graph, node 1 of " in err
    assert "..." not in out


def test_small_and_infinite_weights_stay_in_float():
    model = nn.Sequential(nn.Linear(64, 32), nn.Linear(32, 2))
    model[0].weight.detach()[0, 0] = np.inf
    export_layer(model)
    report = quantize("m.tenon", "q.tenon")
    assert precisions(report) == ["float", "float"]
    assert "No layer was quantised" in str(report)


def test_layers_in_branches_and_loops():
    repeated, used, unused = (nn.Conv2d(16, 16, 3, padding=1) for _ in range(3))

    def model(x, flag):
        (x,), _ = loop(lambda _, state: (None, [repeated(*state).relu()], []), [x], 2, None)
        return cond(flag, lambda: [used(x)], lambda: [unused(x)])

    tn.export(model, "m.tenon", {"x": tn.Spec(("n", 16, 5, 5)), "flag": tn.tensor(True)}, ["y"])
    x = normal(4, 16, 5, 5)
    report = quantize("m.tenon", "q.tenon", data={"x": x, "flag": True})
    assert precisions(report)[:2] == ["int8", "int8"]
    for flag in (True, False):
        check_file({"x": x, "flag": np.array(flag)}, 0.05)


@pytest.mark.parametrize(("element_type", "dtype"), [("float", "f4"), ("float16", "f2")])
def test_an_onnx_model_keeps_its_interface(element_type, dtype, tmp_path):
    x, w = normal(3, 64).astype(dtype), normal(64, 32, seed=1).astype(dtype)
    text = f"m ({element_type}[n, 64] x) => ({element_type}[n, 32] y) {{ y = MatMul(x, w) }}"
    model = parsed(text, w=w)
    model.metadata_props.add(key="author", value="Ada")
    for source in (saved(model, tmp_path), model.SerializeToString()):
        assert precisions(quantize(source, "q.tenon")) == ["int8"]
        predictor = Predictor("q.tenon")
        assert predictor.metadata == {"author": "Ada"}
        y = predictor.run({"x": x})["y"]
        assert y.dtype == dtype
        assert relative_error(y, x.astype("f4") @ w) < 0.02


def test_a_paddle_folder_is_read_and_never_replaced(tmp_path):
    program = unpack_model("convolutions.json", tmp_path)
    inputs, _ = next(recorded_runs("convolutions.json"))
    assert quantize(program.parent, "q.tenon", data=inputs).layers
    expected = Predictor(program).run(inputs)
    for name, y in Predictor("q.tenon").run(inputs).items():
        assert relative_error(y, expected[name]) < 0.05
    with pytest.raises(tn.TenonError, match="would replace the model"):
        quantize(program.parent, program.with_suffix(".pdiparams"))


def test_random_inputs_get_sizes_on_which_the_model_runs():
    layer = nn.Linear(64, 32)

    def model(x, mask, offset):
        return layer(x) * mask[tn.arange(x.shape[0]) + x.shape[0] * offset].unsqueeze(1)

    inputs = {"x": tn.Spec(("n", 64)), "mask": tn.Spec(("total",)), "offset": tn.tensor(1)}
    tn.export(model, "m.tenon", inputs, ["y"])
    assert 0 < quantize("m.tenon", "q.tenon").errors["y"] < 0.02
    tn.export(lambda x, mask, offset: model(x, mask, offset * 999), "m.tenon", inputs, ["y"])
    report = quantize("m.tenon", "q.tenon")
    assert (precisions(report), report.errors) == (["int8"], {})
    assert "its error is unchecked" in str(report)


def test_a_decoder_is_not_judged_on_random_past_keys():
    model = TiedLanguageModel(100, 32)
    inputs = {"tokens": tn.Spec((1, "new"), tn.int64), "past": tn.Spec((1, 2, "old", 8))}
    tn.export(lambda tokens, past: model(tokens) + past.sum(), "m.tenon", inputs, ["y"])
    report = quantize("m.tenon", "q.tenon")
    assert (precisions(report), report.errors) == (["int8"] * 3, {})


def test_a_saturated_softmax_does_not_hide_the_error_of_its_scores():
    layer = nn.Linear(64, 32)
    layer.bias.detach()[0] = 30
    export_layer(lambda x: layer(x).softmax(1))
    report = quantize("m.tenon", "q.tenon", data={"x": normal(8, 64)}, bits=4)
    assert report.errors["y"] < 1e-6 < 1e-3 < report.errors["y (scores)"]
    assert list(Predictor("q.tenon").outputs) == ["y"]


def test_a_recurrent_layer_is_stored_in_8_bits():
    lstm = nn.LSTM(64, 32)
    export_layer(lambda x: lstm(x)[0])
    assert precisions(quantize("m.tenon", "q.tenon")) == ["int8 storage"]
    check_file({"x": normal(5, 64)}, 0.02)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": normal(2, 64)}, "got the arrays ['image'], but the model's inputs are {'x'"),
        ({"x": normal(2, 63)}, "the input 'x' is float32[2, 63], but the model expects"),
        ({"x": normal(0, 64)}, "'x' has no samples"),
        ({"x": np.full((2, 64), np.nan)}, "finite float32 values, got nan at [0, 0]"),
        ({"x": np.full((2, 64), 1e300)}, "finite float32 values, got 1e+300"),
        ({"x": np.ones((2, 64), np.uint8)}, "expected 'x' as float32, got uint8"),
        ({"x": np.array([{}], object)}, "expected an .npz file of numeric arrays"),
    ],
)
def test_bad_data_is_refused_and_the_old_output_stays(arrays, message, tmp_path, capsys):
    export_layer()
    np.savez("data.npz", **arrays)
    (tmp_path / "q.tenon").write_text("old")
    assert main(["quantize", "m.tenon", "-o", "q.tenon", "--data", "data.npz"]) == 1
    error = capsys.readouterr().err
    assert error.startswith("tenon: data.npz: ")
    assert message in error
    assert (tmp_path / "q.tenon").read_text() == "old"


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("q.onnx", {}, "is a .tenon file"),
        ("m.tenon", {}, "would replace the model"),
        ("text.zip", {}, "would replace a file that is not a .tenon model"),
        ("absent/q.tenon", {}, "a folder that exists"),
        ("q.tenon", {"bits": 2}, "8 or 4, got 2"),
        ("q.tenon", {"max_error": float("nan")}, "positive fraction"),
        ("q.tenon", {"data": []}, "it is empty"),
        ("q.tenon", {"data": normal(2, 64)}, "expected a dict of arrays by input name"),
        ("q.tenon", {"data": "text.zip"}, "its member 'x' is not one"),
    ],
)
def test_bad_arguments_are_refused(output, options, message):
    export_layer()
    with zipfile.ZipFile("text.zip", "w") as archive:
        archive.writestr("x", "text")
    with pytest.raises(tn.TenonError, match=message):
        quantize("m.tenon", output, **options)


def test_a_quantised_model_is_refused():
    export_layer()
    quantize("m.tenon", "q.tenon", bits=4)
    with pytest.raises(tn.TenonError, match="quantised already"):
        quantize("q.tenon", "twice.tenon")


def test_weights_are_rounded_to_the_nearest_level():
    weight = normal(6, 70) * np.array([[1], [1e-30], [1e30], [0], [1e-44], [-3]], np.float32)
    integers, scale = round_to_int8(weight)
    assert (np.abs(integers * scale - weight) <= scale * 0.5001).all()
    packed, scale = round_to_4bit(weight)
    levels = np.stack([packed & 15, packed >> 4], -1).reshape(6, 3, 32) - 8.0
    restored = (levels * scale[..., None]).reshape(6, 96)[:, :70]
    np.testing.assert_array_equal(tn.tensor(scale).bfloat16().float().numpy(), scale)
    assert max(relative_error(restored[i], weight[i].astype("f8")) for i in (0, 1, 2, 5)) < 0.1
    assert not restored[3:5].any()


def test_calibration_clips_a_rare_outlier_and_keeps_a_full_range():
    def best_scale(values):
        histogram = Histogram()
        histogram.add(np.float32(values))
        return histogram.best_scale()

    assert best_scale(np.linspace(0, 6, 1000)) == pytest.approx((6 / 255, 0))
    assert best_scale(np.linspace(-1, 4, 1000)) == pytest.approx((5 / 255, 51))
    assert best_scale([*np.linspace(0, 1, 10**6), 4]).scale < 2.5 / 255
    assert best_scale([0, 0]) is None
    assert best_scale([1, np.inf]) is None
