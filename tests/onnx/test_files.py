"""ONNX files that have external data, are renamed or damaged, or use unsupported ops."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tenon as tn
from tenon.cli import main
from tests.onnx.peer import assert_agree, normal, parsed, saved

WEIGHT, X = normal(3, 4), normal(2, 3)


def linear_model():
    return parsed("m (float[n, 3] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=WEIGHT)


def assert_runs(path):
    assert_agree(tn.inference.Predictor(path).run({"x": X}), [X @ WEIGHT])
    assert_agree([tn.onnx.load(path)(X).detach().numpy()], [X @ WEIGHT])


@pytest.fixture
def refused(capsys, tmp_path):
    """A check that every way to open a file fails, and names the file and the cause."""

    def check(path, cause):
        for open_ in (tn.inference.Predictor, tn.onnx.load):
            with pytest.raises(tn.ModelFileError, match=cause) as caught:
                open_(path)
            assert path.name in str(caught.value)
        for command in (["verify", path], ["convert", path, tmp_path / "out.tenon"]):
            assert main(list(map(str, command))) == 1
            message = capsys.readouterr().err
            assert cause in message
            assert path.name in message
        assert not (tmp_path / "out.tenon").exists()

    return check


@pytest.mark.parametrize("name", ["M.ONNX", "no extension", "modèle 1.onnx", "m.tenon", "m.pb"])
def test_a_model_is_recognised_by_its_content(name, tmp_path):
    assert_runs(saved(linear_model(), tmp_path, name))
    assert main(["convert", str(tmp_path / name), str(tmp_path / "out.tenon")]) == 0
    assert_agree(tn.inference.Predictor(tmp_path / "out.tenon").run({"x": X}), [X @ WEIGHT])


def test_a_file_that_is_cut_short_anywhere_is_refused(tmp_path, refused):
    model = linear_model()
    del model.opset_import[1:]
    content, path = model.SerializeToString(), tmp_path / "M.ONNX"
    for length in [*range(9), *range(9, len(content), 7), len(content) - 1]:
        path.write_bytes(content[:length])
        refused(path, "cut short")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>Not found</title>", "a web page"),
        (b"PK\x03\x04" + bytes(40), "a zip archive"),
        (onnx.numpy_helper.from_array(X).SerializeToString(), "not an ONNX model"),
    ],
    ids=["pointer", "page", "archive", "tensor"],
)
def test_a_file_of_another_format_is_refused(content, cause, tmp_path, refused):
    (tmp_path / "m.onnx").write_bytes(content)
    refused(tmp_path / "m.onnx", cause)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    (tmp_path / "folder.onnx").mkdir()
    for name in ("missing.onnx", "folder.onnx"):
        for open_ in (tn.inference.Predictor, tn.onnx.load):
            with pytest.raises(tn.ModelFileError, match=name):
                open_(tmp_path / name)


def test_a_changed_byte_gives_a_result_or_one_of_tenons_errors(tmp_path):
    text = """m (float[n, 3] x) => (float[m, 2] y) {
        shape = Constant<value = int64[2] {-1, 2}>()
        a = Gemm<alpha = 2.0>(x, w)
        b = Softmax<axis = 1>(a)
        y = Reshape(b, shape) }"""
    content, random = parsed(text, w=WEIGHT).SerializeToString(), np.random.default_rng(0)
    outcomes = set()
    for offset in range(len(content)):
        changed = bytearray(content)
        changed[offset] ^= 1 << random.integers(8)
        (tmp_path / "m.onnx").write_bytes(changed)
        try:
            outcomes.add(type(tn.inference.Predictor(tmp_path / "m.onnx").run({"x": X})))
        except tn.TenonError as error:
            outcomes.add(type(error))
    assert outcomes >= {dict, tn.ModelFileError}


def test_one_message_lists_every_unsupported_part(tmp_path, refused):
    model = parsed("""m (float[2] x, bool c, string[1] text) => (float[2] y, string[1] twice) {
        a = local.Mystery(x)
        b = local.Mystery(a)
        d = com.microsoft.MoE(b)
        e = Pad<mode = "mirror">(d, x)
        twice = StringNormalizer(text)
        y = If(c) <
            then_branch = t () => (float[2] p) { p = Sparkle(e) },
            else_branch = f () => (float[2] q) { q = Relu<glow = 1>(e) }> }""")
    with pytest.raises(tn.ModelFileError) as caught:
        tn.onnx.Backend.prepare(model)
    assert [line.strip() for line in str(caught.value).splitlines()[1:-1]] == [
        "'text', which holds string",
        "'twice', which holds string",
        "Pad (opset 17) with mode='mirror'",
        "Relu (opset 17) with the attribute glow",
        "Sparkle (opset 17)",
        "StringNormalizer (opset 17)",
        "com.microsoft.MoE (opset 1)",
        "local.Mystery (opset 1), 2 nodes",
    ]
    assert not tn.onnx.Backend.is_compatible(model)
    refused(saved(model, tmp_path), "Sparkle")


@pytest.mark.parametrize("opset", [6, 999])
def test_an_opset_whose_meaning_is_unknown_is_refused(opset):
    with pytest.raises(tn.ModelFileError, match=rf"Add \(opset {opset}\)"):
        tn.onnx.load(parsed("m (float[2] x) => (float[2] y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ y = Add(x, z) }", "nothing defines 'z'"),
        ("{ y = Add(x, z) z = Relu(y) }", "depends on its own output"),
        (
            '{ y = local.F(x) } <domain: "local", opset_import: ["local": 1]> '
            "F (a) => (b) { b = local.F(a) }",
            "expand without end",
        ),
    ],
    ids=["undefined", "cycle", "recursion"],
)
def test_an_invalid_graph_is_refused(body, cause, tmp_path, refused):
    refused(saved(parsed(f"m (float[2] x) => (float[2] y) {body}"), tmp_path), cause)


def model_with_external_data(location, folder, **entries):
    """Saves the linear model in a new folder. Its weight is at `location`, which is not written."""
    model = linear_model()
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir()
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch):
    path = saved(
        linear_model(), tmp_path, save_as_external_data=True, location="w", size_threshold=0
    )
    assert_runs(path)
    monkeypatch.chdir(tmp_path)
    assert_runs("m.onnx")
    with pytest.raises(tn.ModelFileError, match="Give the model's path"):
        tn.onnx.load(onnx.load(path, load_external_data=False))


def test_external_data_at_an_offset_in_a_subfolder(tmp_path):
    path = model_with_external_data("data/w", tmp_path / "model", offset=5)
    (path.parent / "data").mkdir()
    (path.parent / "data/w").write_bytes(bytes(5) + WEIGHT.tobytes() + bytes(3))
    assert_runs(path)


def test_external_data_as_a_hubs_cache_links_it(tmp_path):
    model_with_external_data("m.data", tmp_path / "blobs").rename(tmp_path / "blobs/1")
    WEIGHT.tofile(tmp_path / "blobs/2")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/m.data").symlink_to("../blobs/2")
    assert_runs(tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize(
    "location", ["../model2/w", "{}/model2/w", "data/../../model2/w", "link", "linked/w"]
)
def test_external_data_cannot_leave_the_folder(location, tmp_path, refused):
    (tmp_path / "model2").mkdir()
    WEIGHT.tofile(tmp_path / "model2/w")
    path = model_with_external_data(location.format(tmp_path), tmp_path / "model")
    (path.parent / "data").mkdir()
    (path.parent / "link").symlink_to("../model2/w")
    (path.parent / "linked").symlink_to("../model2")
    refused(path, "outside the model's folder")


@pytest.mark.parametrize(
    ("make", "entries", "cause"),
    [
        (lambda path: None, {}, "is missing"),
        (os.mkfifo, {}, "is missing"),
        (lambda path: path.symlink_to(path.name), {}, "is missing"),
        (WEIGHT[:2].tofile, {}, "cut short"),
        (WEIGHT[:2].tofile, {"length": 48}, "cut short"),
        (WEIGHT.tofile, {"offset": -4}, "cut short"),
        (WEIGHT.tofile, {"offset": "four"}, "damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/" * 4), {}, "git lfs"),
    ],
    ids=["none", "pipe", "loop", "short", "length", "negative", "word", "pointer"],
)
def test_missing_or_truncated_external_data_is_refused(make, entries, cause, tmp_path, refused):
    path = model_with_external_data("w", tmp_path / "model", **entries)
    make(path.parent / "w")
    refused(path, cause)


def test_converting_never_replaces_the_models_data(tmp_path, capsys):
    path = model_with_external_data("w", tmp_path / "model")
    WEIGHT.tofile(path.parent / "w")
    assert main(["convert", str(path), str(path.parent / "w")]) == 1
    assert "Choose another" in capsys.readouterr().err
    assert_runs(path)


def test_without_the_extra_the_install_command_is_named_and_converted_files_run(tmp_path):
    assert main(["convert", str(saved(linear_model(), tmp_path)), str(tmp_path / "m.tenon")]) == 0
    program = """
import sys
sys.modules["onnx"] = sys.modules["google"] = None
import tenon as tn
from tenon.cli import main
for attempt in (lambda: tn.onnx.load("m.onnx"), lambda: tn.inference.Predictor("m.onnx")):
    try:
        attempt()
    except ImportError as error:
        print(error, file=sys.stderr)
assert main(["convert", "m.onnx", "n.tenon"]) == main(["verify", "m.onnx"]) == 1
assert main(["verify", "m.tenon"]) == 0
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count('pip install ".[onnx]"') == 4


def with_invalid_text(name):
    """A model's bytes, in which the first letter of `name` is not UTF-8."""
    text = """g (float[size] input) => (float[size] out) {
        inner = Neg(input)
        out = Mul(inner, gain)
    }"""
    data = parsed(text, gain=np.float32([2])).SerializeToString()
    return data.replace(name, b"\xff" + name[1:])


@pytest.mark.parametrize("name", [b"input", b"inner", b"gain", b"out"])
def test_a_value_name_that_is_not_text_is_refused(name):
    with pytest.raises(tn.ModelFileError, match="is not UTF-8 text"):
        tn.inference.Predictor(with_invalid_text(name))


def test_a_dimension_name_need_not_be_text():
    predictor = tn.inference.Predictor(with_invalid_text(b"size"))
    assert predictor.run({"input": np.float32([1, 2])})["out"].tolist() == [-2, -4]
