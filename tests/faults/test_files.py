"""Model and checkpoint files with unusual names, and Git LFS pointers in their place."""

import json
import shutil

import numpy as np
import onnx.parser
import pytest

import tenon as tn
from tenon.cli import main
from tenon.inference import Predictor
from tenon.md import Potential
from tests.capi.runner import CError, run_from_c
from tests.faults.test_saves import ONNX, run_command
from tests.md.formats_cases import ANSWERS, content

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 46807446\n"
X = {"x": np.zeros(2, np.float32)}


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "Modèles d'été [1] 水 100%").mkdir()
    return path


def load_pretrained(path):
    (path.parent / "config.json").write_text(
        json.dumps({"architecture": "resnet18", "num_classes": 2})
    )
    return tn.vision.pretrained(path.parent)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("w.safetensors", tn.load),
        ("model.safetensors", load_pretrained),
        ("m.tenon", Predictor),
        ("m.tenon", lambda path: Predictor(path, outputs=["y"])),
        ("m.tenon", lambda path: run_from_c(path, {})),
        ("m.onnx", Predictor),
        ("m.onnx", lambda path: tn.onnx.load(path)),
        *[(f"p.{suffix}", Potential.load) for suffix in ("pb", "pth", "dp", "yaml", "tenon")],
        ("p.pb", lambda path: tn.md.Calculator(path)),
    ],
)
def test_a_git_lfs_pointer_is_named(name, read, newline, folder):
    (folder / name).write_text(POINTER, newline=newline)
    with pytest.raises((tn.TenonError, CError), match=rf"{name}.*Git LFS pointer.*git lfs pull"):
        read(folder / name)


def test_a_git_lfs_pointer_is_named_in_place_of_a_config_a_photo_or_inputs(folder):
    for name in ("config.json", "cat.jpg", "x.npz"):
        (folder / name).write_text(POINTER)
    with pytest.raises(tn.ModelFileError, match=r"config\.json: this is a Git LFS pointer"):
        tn.vision.pretrained(folder)
    with pytest.raises(tn.TenonError, match=r"cat\.jpg: this is a Git LFS pointer"):
        tn.vision.read_photo(folder / "cat.jpg")
    tn.export(tn.exp, folder / "m.tenon", {"x": tn.Spec((2,))})
    with pytest.raises(OSError, match=r"x\.npz: this is a Git LFS pointer"):
        run_command("run", folder / "m.tenon", folder / "x.npz", "-o", folder / "y.npz")


@pytest.mark.parametrize("name", ["m.tenon", "m.onnx", "m.pb"])
@pytest.mark.parametrize(
    "line",
    [
        "run {} x.npz -o y.npz",
        "verify {}",
        "bench {}",
        "convert {} out.tenon",
        "md test -m {} -s .",
        "md model-devi -m {0} {0} -s .",
    ],
)
def test_each_command_names_a_git_lfs_pointer(line, name, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    (folder / name).write_text(POINTER)
    np.savez("x.npz", **X)
    assert main(line.format(name).split()) == 1
    assert f"{name}: this is a Git LFS pointer" in capsys.readouterr().err


def test_checkpoints_and_models_may_have_any_file_name(folder):
    tn.save({"x": tn.ones(2)}, path := folder / "poids légers.SAFETENSORS")
    assert tn.load(path)["x"].tolist() == [1, 1]

    tn.export(tn.exp, exported := folder / "un modèle.TENON", {"x": tn.Spec((2,))}, ["y"])
    (source := folder / "un modèle.ONNX").write_bytes(
        onnx.parser.parse_model(ONNX).SerializeToString()
    )
    assert tn.onnx.load(source)(tn.zeros(2)).tolist() == [1, 1]
    run_command("convert", source, converted := folder / "à part.Tenon")
    np.savez(folder / "x.npz", **X)
    inputs = shutil.move(folder / "x.npz", folder / "entrée 1.NPZ")
    outputs = folder / "sortie é.NPZ"
    for model in (exported, source, converted):
        assert Predictor(model).run(X)["y"].tolist() == [1, 1]
        run_command("run", model, inputs, "-o", outputs)
        assert np.load(outputs)["y"].tolist() == [1, 1]
    assert run_from_c(converted, X)["y"].tolist() == [1, 1]


@pytest.mark.parametrize(("suffix", "start"), [("TENON", b""), ("DP", b"\x89HDF"), ("YAML", b"")])
def test_potentials_may_have_any_file_name(suffix, start, folder):
    (source := folder / "eau légère.PB").write_bytes(content("composite-activations.pb"))
    run_command("convert", source, target := folder / f"à 300 K.{suffix}")
    assert target.read_bytes().startswith(start)
    assert (b"tenon.graph" in target.read_bytes()) == (suffix == "TENON")
    frame = ANSWERS["coord"][None], ANSWERS["box"][None], ANSWERS["types"].clip(max=1)
    energies = Potential.load(target).evaluate(*frame).atom_energy[0]
    np.testing.assert_allclose(energies, ANSWERS["composite-activations.pb"][:, 0], atol=1e-6)
