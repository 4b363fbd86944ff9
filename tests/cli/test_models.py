"""`tenon run`, `tenon verify` and `tenon bench`."""

import dataclasses

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.cli import main
from tenon.passes import PASSES


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 1), nn.Softmax(1)
    )
    model(tn.randn(2, 3, 5, 5) + 1)
    export(model.eval())
    np.savez("in.npz", image=tn.randn(2, 3, 9, 9).numpy())
    return model


def export(model):
    tn.export(model, "m.tenon", {"image": tn.Spec(("batch", 3, "side", "side"))}, ["file"])


def test_run_writes_outputs_and_intermediate_values(model, capsys):
    x = tn.tensor(np.load("in.npz")["image"])
    assert main(["run", "m.tenon", "in.npz", "-o", "out.npz"]) == 0
    assert "file: float32[2, 2, 7, 7]" in capsys.readouterr().out
    np.testing.assert_allclose(np.load("out.npz")["file"], model(x).numpy(), atol=1e-5)
    assert main(["run", "m.tenon", "in.npz", "-o", "out.npz", "--value", "1", "--no-onednn"]) == 0
    np.testing.assert_allclose(np.load("out.npz")["1"], model[:2](x).numpy(), atol=1e-5)


def test_bench_prints_latency_throughput_and_time_by_op(model, capsys):
    assert main(["bench", "m.tenon", "--seconds", "0.01", "--size", "side=12"]) == 0
    text = capsys.readouterr().out
    assert all(word in text for word in ("[1, 3, 12, 12]", "latency", "throughput", "conv2d"))


@pytest.mark.parametrize("inputs", [[], ["in.npz"]])
def test_verify_passes_a_sound_model(model, capsys, inputs):
    assert main(["verify", "m.tenon", *inputs]) == 0
    text = capsys.readouterr().out
    assert all(f"ok    pass {name}" in text for name in PASSES)
    assert "ok    the runtime's plan" in text


def test_verify_says_where_a_nan_starts(model, capsys):
    model[3].bias.detach()[0] = np.nan
    export(model)
    assert main(["verify", "m.tenon", "in.npz"]) == 0
    assert "'3' is the first value with a NaN" in capsys.readouterr().out


def test_verify_names_a_wrong_kernel(model, capsys):
    with tn.testing.override_kernel("relu", np.abs):
        assert main(["verify", "m.tenon", "in.npz"]) == 1
    text = capsys.readouterr().out
    assert "FAIL  kernels of the original graph\nrelu: the " in text
    assert "It computes '2'." in text


def test_verify_names_a_wrong_pass_and_a_file_that_one_made(model, capsys, monkeypatch):
    def forget_activations(graph, sound=PASSES["fuse_epilogues"]):
        graph = sound(graph)
        nodes = [
            dataclasses.replace(node, attributes={**node.attributes, "activation": "none"})
            if "activation" in node.attributes
            else node
            for node in graph.nodes
        ]
        return graph.replace(nodes=nodes)

    with monkeypatch.context() as patch:
        patch.setitem(PASSES, "fuse_epilogues", forget_activations)
        assert main(["verify", "m.tenon", "in.npz"]) == 1
        export(model)
    text = capsys.readouterr().out
    assert "ok    pass fold_batch_norm" in text
    assert "FAIL  pass fuse_epilogues\n'2', float32[2, 8, 7, 7], is the first value" in text
    assert main(["verify", "m.tenon", "in.npz"]) == 1
    assert "FAIL  the saved graph" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.tenon in.npz -o o", "missing.tenon"),
        ("run in.npz in.npz -o o", "in.npz: "),
        ("run m.tenon m.tenon -o o", "m.tenon: expected an .npz file"),
        ("run m.tenon cut.npz -o o", "cut.npz: expected an .npz file"),
        ("run m.tenon objects.npz -o o", "objects.npz: expected an .npz file"),
        ("run m.tenon other.npz -o o", "The model expects the inputs {'image'"),
        ("verify m.tenon double.npz", "float32"),
        ("run m.tenon in.npz -o m.tenon", "would replace this file"),
        ("run m.tenon in.npz -o cut.npz", "would replace a file that is not an .npz"),
        ("run m.tenon in.npz -o nowhere/o", "nowhere/o"),
        ("run m.tenon in.npz -o o --plugin none.so", "none.so"),
        ("bench m.tenon --size width=3", "['batch', 'side']"),
        ("bench m.tenon --size side=2", "side"),
        ("bench m.tenon --disable-pass all", "no pass 'all'"),
        ("verify m.tenon --threads 0", "threads is 0"),
    ],
)
def test_a_mistake_gets_one_line(model, capsys, tmp_path, line, message):
    (tmp_path / "cut.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:300])
    np.savez("objects.npz", image=np.array([{}]))
    np.savez("other.npz", x=np.ones(1))
    np.savez("double.npz", image=np.ones((1, 3, 4, 4)))
    assert main(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run m.tenon no.npz -o o.npz", "no.npz: No such file or directory. Check the path."),
        ("run m.tenon in.npz -o .", ".: Is a directory. Give the path of a file."),
        (f"bench m.tenon --size side={10**30}", "Choose smaller sizes with --size NAME=N."),
    ],
)
def test_a_wrong_path_or_size_gets_a_remedy(model, capsys, command, message):
    assert main(command.split()) == 1
    assert capsys.readouterr().err.endswith(f"{message}\n")


def test_convert_does_not_replace_a_checkpoint(model, capsys):
    tn.save(model.state_dict(), "weights.onnx")
    assert main(["convert", "m.tenon", "weights.onnx"]) == 1
    assert "would replace a safetensors file" in capsys.readouterr().err
    assert tn.load("weights.onnx").keys() == model.state_dict().keys()
