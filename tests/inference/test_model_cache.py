"""The cache of converted models: when it is used, and that it never gives a stale answer."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import tenon as tn
from tenon.cli import main
from tenon.core import cache
from tenon.inference import Predictor
from tests.onnx.peer import assert_agree, normal, parsed, saved
from tests.paddle.saved_models import assert_matches, recorded_runs, unpack_model

X = normal(3, 64)
EXTERNAL = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """Switches a private cache on, and gives a function that lists its files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TENON_MODEL_CACHE_MB")
    return lambda: sorted(tmp_path.glob("cache/tenon/models/*"))


@pytest.fixture
def forbid_tracing(monkeypatch):
    return lambda: monkeypatch.delattr("tenon.importers.tracing.trace_call")


def write_layer(folder, seed=0, columns="64", **options):
    """Returns the path of a model, and its answer for `X`."""
    weight, bias = normal(64, 512, seed=seed), normal(512, seed=seed)
    text = f"m (float[n, {columns}] x) => (float[n, 512] y) {{ p = MatMul(x, w) y = Add(p, b) }}"
    model = parsed(text, w=weight, b=bias)
    model.metadata_props.add(key="author", value="Ada")
    (folder / "m.data").unlink(missing_ok=True)
    return saved(model, folder, **options), [X @ weight + bias]


@pytest.mark.parametrize("options", [{}, EXTERNAL], ids=["inline", "external"])
def test_a_later_start_needs_no_trace_and_no_copy(options, tmp_path, entries, forbid_tracing):
    path, expected = write_layer(tmp_path, **options)
    first = Predictor(path)
    forbid_tracing()
    later = Predictor(path)
    assert (later.inputs, later.outputs) == (first.inputs, first.outputs)
    assert (later.metadata, later.values) == ({"author": "Ada"}, ["p", "y"])
    assert_agree(later.run({"x": X}), expected)
    np.testing.assert_array_equal(later.run({"x": X})["y"], first.run({"x": X})["y"])
    assert main(["verify", str(path)]) == 0
    (entry,) = entries()
    assert entry.stat().st_size < 10_000


def test_no_start_imports_onnx_and_a_later_one_parses_nothing(tmp_path):
    write_layer(tmp_path)
    program = """
import sys, numpy as np, tenon as tn
session = tn.onnx.InferenceSession("m.onnx")
(y,) = session.run(None, {"x": np.ones((1, 64), np.float32)})
print(y.sum(), session.get_inputs(), session.get_modelmeta())
print("onnx" in sys.modules, "google.protobuf" in sys.modules)
import onnx, tenon.onnx.protos
assert onnx.ModelProto is tenon.onnx.protos.ModelProto"""
    first, later = (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).splitlines()
        for code in (program, program.partition("import onnx,")[0])
    )
    assert (first[0], first[1], later[1]) == (later[0], "False True", "False False")


def test_bytes_and_graphs_for_particular_inputs_are_cached(tmp_path, forbid_tracing):
    path, expected = write_layer(tmp_path, columns="c")
    first = Predictor(path.read_bytes())
    for x in (X, X[:0]):
        first.run({"x": x})
    forbid_tracing()
    later = Predictor(path.read_bytes())
    assert_agree(later.run({"x": X}), expected)
    assert later.run({"x": X[:0]})["y"].shape == (0, 512)


def test_paddles_folder_and_predictor_are_cached(tmp_path, forbid_tracing):
    program = unpack_model("norms.pdmodel", tmp_path)
    inputs, answers = next(iter(recorded_runs("norms.pdmodel")))
    Predictor(program).run(inputs)
    forbid_tracing()
    assert_matches(Predictor(program).run(inputs), answers)
    assert_matches(Predictor(program.parent).run(inputs), answers)
    program.with_suffix(".pdiparams").write_bytes(b"")
    with pytest.raises(tn.ModelFileError, match="its weights"):
        Predictor(program)


@pytest.mark.parametrize("options", [{}, EXTERNAL], ids=["inline", "external"])
def test_new_weights_with_the_old_size_and_time_are_noticed(options, tmp_path):
    for seed in (0, 1, 0):
        path, expected = write_layer(tmp_path, seed, **options)
        for file in tmp_path.glob("m.*"):
            os.utime(file, (0, 0))
        assert_agree(Predictor(path).run({"x": X}), expected)


def test_the_options_and_the_build_are_part_of_the_key(tmp_path, entries, monkeypatch):
    path, _ = write_layer(tmp_path)
    Predictor(path)
    Predictor(path, threads=2, use_onednn=False)
    assert len(entries()) == 1
    assert_agree(Predictor(path, outputs=["p"]).run({"x": X}), [X @ normal(64, 512)])
    Predictor(path, disabled_passes=["fuse_epilogues"])
    monkeypatch.setattr(cache, "build_identity", lambda: "another build")
    Predictor(path)
    assert len(entries()) == 4


def test_a_damaged_entry_is_replaced(tmp_path, entries):
    path, expected = write_layer(tmp_path)
    Predictor(path)
    (entry,) = entries()
    good = entry.read_bytes()
    for damaged in (b"", good[:-9], good.replace(b"512", b"256"), bytes(len(good))):
        entry.write_bytes(damaged)
        assert_agree(Predictor(path).run({"x": X}), expected)
        assert entry.read_bytes() == good


def test_an_entry_with_a_valid_checksum_and_a_malformed_graph_is_ignored(tmp_path):
    path, expected = write_layer(tmp_path)
    Predictor(path)
    ((name, content),) = cache.read_entries("models", "", 1)
    damaged = content.replace(rb"\"plugins\":{}", rb"\"plugins\":[]")
    assert damaged != content
    cache.write_entry("models", name, damaged, 1 << 20)
    assert_agree(Predictor(path).run({"x": X}), expected)


def test_an_unwritable_cache_does_no_harm(tmp_path, monkeypatch):
    path, expected = write_layer(tmp_path)
    (tmp_path / "cache").touch()
    for temporary in (tmp_path, tmp_path / "cache"):
        monkeypatch.setattr(tempfile, "tempdir", str(temporary))
        assert_agree(Predictor(path).run({"x": X}), expected)
    assert len(list(tmp_path.glob("tenon-*/models/*"))) == 1


def test_the_cache_can_be_switched_off(tmp_path, monkeypatch):
    path, _ = write_layer(tmp_path)
    monkeypatch.setenv("TENON_MODEL_CACHE_MB", "0")
    Predictor(path)
    assert not (tmp_path / "cache").exists()
    monkeypatch.setenv("TENON_MODEL_CACHE_MB", "lots")
    with pytest.raises(tn.ArgumentError, match="TENON_MODEL_CACHE_MB is 'lots'"):
        Predictor(path)


def test_the_least_recently_used_entries_are_evicted(entries):
    for time, name in enumerate("abc"):
        cache.write_entry("models", name, bytes(1000), 3500)
        os.utime(entries()[-1], (time, time))
    cache.mark_used("models", "a")
    cache.write_entry("models", "d", bytes(1000), 3500)
    cache.write_entry("models", "too large", bytes(4000), 3500)
    assert [entry.name for entry in entries()] == ["a", "c", "d"]


def test_a_file_that_changes_after_loading_gives_no_wrong_answer(tmp_path):
    path, expected = write_layer(tmp_path)
    predictors = [Predictor(path), Predictor(path)]
    path.unlink()
    write_layer(tmp_path, seed=1)
    overwritten = Predictor(path)
    path.write_bytes(b"")
    for predictor in predictors:
        assert_agree(predictor.run({"x": X}), expected)
        # An empty input needs another graph.
        assert predictor.run({"x": X[:0]})["y"].shape == (0, 512)
    assert overwritten.run({"x": X})["y"].shape == (3, 512)
    with pytest.raises(tn.ModelFileError, match="changed or went missing"):
        overwritten.run({"x": X[:0]})


@pytest.mark.parametrize("change", [os.remove, lambda path: os.chmod(path, 0o400)])
def test_a_model_can_be_profiled_after_its_file_is_deleted(change, tmp_path):
    path, expected = write_layer(tmp_path)
    predictors = Predictor(path), Predictor(path)
    change(path)
    for predictor in predictors:
        with tn.profile():
            assert_agree(predictor.run({"x": X}), expected)
