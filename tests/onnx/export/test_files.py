"""Guards, names, external data and the command that converts a `.tenon` file."""

import os

import numpy as np
import onnx
import pytest

import tenon as tn
from tenon import nn
from tenon.cli import main
from tenon.onnx.exporter import files
from tests.onnx.export.runtimes import RUNTIMES, assert_runtimes_match
from tests.onnx.peer import normal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def in_tenon(path):
    predictor = tn.inference.Predictor(path)
    return lambda inputs: predictor.run(dict(zip(predictor.inputs, inputs, strict=True))).values()


@pytest.mark.parametrize("load", [*RUNTIMES, in_tenon])
def test_a_size_that_violates_a_guard_is_an_error_at_every_run(load, path):
    def function(x, y):
        return x * 2 if x.shape[0] % 2 == 0 else x, y.sum() / y.shape[0]

    spec = tn.Spec(("t",), bounds={"t": (2, 32)})
    tn.export(function, path, {"x": spec, "y": spec})
    run = load(path)
    assert [y.sum() for y in run([np.ones(4, "f")] * 2)] == [8, 1]
    for x, y, text in [(34, 34, "t <= 32"), (5, 5, "t % 2 == 0"), (4, 6, r"y.shape\[0\]")]:
        for _ in range(2):
            with pytest.raises(Exception, match=f"requires .*{text}"):
                run([np.ones(x, "f"), np.ones(y, "f")])


def test_an_output_may_be_an_input_a_weight_or_another_output(path):
    weight = tn.tensor(normal(300))

    def function(x):
        y = x.exp()
        return {"x": x, "copy": x, "weight": weight, "y": y, "again": y, "z": y + 1}

    tn.export(function, path, {"x": tn.Spec(("n",))})
    assert_runtimes_match(path, function, [normal(3)])
    assert [info.name for info in onnx.load(path).graph.output] == list(function(weight))
    with pytest.raises(tn.ArgumentError, match="'x' names both an input and an output"):
        tn.export(tn.exp, path, {"x": tn.Spec((1,))}, ["x"])


def test_weights_keep_their_names_and_a_tied_weight_is_stored_once(path):
    model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50))
    model[1].weight = model[0].weight
    tn.export(model, path, {"tokens": tn.Spec(("n",), tn.int64)})
    assert {x.name for x in onnx.load(path).graph.initializer} == {"0.weight", "1.bias"}
    assert_runtimes_match(path, model, [np.array([3, 49])])


def test_a_large_model_has_its_weights_in_a_second_file(path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MODEL_BYTES", 10_000)
    model = nn.Sequential(nn.Linear(40, 50), nn.Linear(50, 30))
    tn.export(model, path, {"x": tn.Spec(("n", 40))})
    assert sorted(os.listdir(path.parent)) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < 2000
    assert_runtimes_match(path, model, [normal(3, 40)], runtimes=[*RUNTIMES, in_tenon])

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space left"):
        tn.export(nn.Linear(40, 90), path, {"x": tn.Spec(("n", 40))})
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == before


def test_the_command_converts_a_tenon_file(path, capsys):
    source, model = str(path.with_suffix(".tenon")), nn.Conv1d(2, 3, 5)
    tn.export(model, source, {"x": tn.Spec(("batch", 2, "length"))})
    assert main(["convert", source, str(path), "--size", "batch=2"]) == 0
    assert "must satisfy length >= 5" in capsys.readouterr().out
    assert_runtimes_match(path, model, [normal(2, 2, 9)])
    assert onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert main(["convert", source, str(path), "--size", "length=4"]) != 0
    assert "requires length >= 5" in capsys.readouterr().err


def test_a_potential_is_not_written_under_an_onnx_name(path, capsys):
    source = os.path.join(os.path.dirname(__file__), "../../inference/format_1/potential.tenon")
    assert main(["convert", source, str(path)]) != 0
    assert "cannot be written as ONNX" in capsys.readouterr().err
    assert not path.exists()
