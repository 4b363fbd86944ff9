import numpy as np
import pytest

import tenon as tn
from tenon.cli import main
from tenon.md.ops import plugin
from tests.md.reference import random_config
from tests.md.test_potential import cell


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    potential = tn.md.Potential(random_config(0))
    potential.save("model.dp")
    return potential


def test_convert_goes_both_ways(model, capsys):
    assert main(["convert", "model.dp", "a.tenon"]) == 0
    assert main(["convert", "a.tenon", "back.DP"]) == 0
    assert main(["convert", "back.DP", "b.tenon", "--tabulate", "--precision", "float32"]) == 0
    assert capsys.readouterr().out.endswith("within 4 Å, float32, tabulated\n")
    expected = model.evaluate(*cell()).force
    for name, error in (("a.tenon", 1e-14), ("back.DP", 1e-14), ("b.tenon", 1e-4)):
        force = tn.md.Potential.load(name).evaluate(*cell()).force
        np.testing.assert_allclose(force, expected, rtol=0, atol=error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.dp ./model.dp", "the same file as IN"),
        ("absent.pb a.tenon", "absent.pb"),
        ("model.dp a.pb", "dp convert-backend"),
        ("model.dp a.dp --tabulate", "dp compress"),
        ("model.dp a.tenon --size n=1", "for ONNX"),
        ("pointer.PB a.tenon", "git lfs pull"),
    ],
)
def test_convert_refuses_and_writes_nothing(model, tmp_path, capsys, arguments, message):
    (tmp_path / "pointer.PB").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert main(["convert", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.dp", "pointer.PB"]


@pytest.mark.filterwarnings("default::RuntimeWarning")
def test_a_warning_is_one_line_without_python_source(model, capsys):
    tn.md.Potential(random_config(0, activation="relu")).save("relu.dp")
    assert main(["convert", "relu.dp", "a.tenon", "--tabulate"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tenon: warning: ")


def test_a_converted_file_keeps_the_choice_of_tables_or_nets(model, capsys):
    for source, target, flags, has_tables in (
        ("model.dp", "a.tenon", [], True),
        ("a.tenon", "b.tenon", ["--exact"], False),
        ("b.tenon", "c.tenon", [], False),
        ("c.tenon", "d.tenon", ["--tabulate"], True),
        ("d.tenon", "e.dp", [], False),
    ):
        assert main(["convert", source, target, *flags]) == 0
        assert ("tabulated" in capsys.readouterr().out) == has_tables


def test_verify_finds_a_table_that_differs_from_its_net(model, capsys):
    potential = tn.md.Potential.load("model.dp")
    potential._network.fast.descriptor.embeddings.series[1].coefficients[2, 1] += 1e-6
    potential.save("a.tenon")
    assert main(["verify", "a.tenon"]) == 1
    assert "run its nets with --exact" in capsys.readouterr().out


def test_verify_passes_a_potential_and_finds_a_faulty_kernel(model, capsys, monkeypatch):
    main(["convert", "model.dp", "a.tenon", "--tabulate", "--precision", "float32"])
    np.savez("frame.npz", **dict(zip(("coord", "box", "types"), cell(), strict=True)))
    assert main(["verify", "model.dp"]) == 0
    assert main(["verify", "a.tenon", "frame.npz"]) == 0
    assert "against the exact nets" in capsys.readouterr().out
    original = plugin.prod_force.decomposition
    monkeypatch.setattr(plugin.prod_force, "decomposition", lambda *args: -original(*args))
    assert main(["verify", "a.tenon"]) == 1
    assert "prod_force" in capsys.readouterr().out
