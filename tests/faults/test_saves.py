"""A kill or a full disk during any save leaves the old file whole."""

import contextlib
import io
import resource
import signal

import numpy as np
import onnx.parser
import pytest

import tenon as tn
from tenon.cli import main
from tenon.md import Potential
from tests.faults.children import run_in_child
from tests.md.reference import random_config

ONNX = '<ir_version: 8, opset_import: ["": 14]> m (float[n] x) => (float[n] y) { y = Exp(x) }'


def run_command(*arguments):
    """Runs `tenon`, and raises its output as an `OSError` if it fails."""
    with contextlib.redirect_stderr(io.StringIO()) as text, contextlib.redirect_stdout(text):
        status = main(list(map(str, arguments)))
    if status:
        raise OSError(text.getvalue())


@pytest.fixture(scope="module")
def savers(tmp_path_factory):
    """Maps a file name to a function that writes such a file."""
    folder = tmp_path_factory.mktemp("sources")
    onnx.save(onnx.parser.parse_model(ONNX), model := folder / "m.onnx")
    np.savez(inputs := folder / "x.npz", x=np.ones(999, np.float32))
    potential = Potential(random_config(0, sel=(2,), neuron=(3,), fitting_neuron=(2,)))
    with tn.profile() as profile:
        tn.ones(2).exp()
    return {
        "weights.safetensors": lambda path: tn.save({"x": tn.ones(99_999), "step": 1}, path),
        "exported.tenon": lambda path: tn.export(tn.exp, path, {"x": tn.Spec((1,))}),
        "converted.tenon": lambda path: run_command("convert", model, path),
        "outputs.npz": lambda path: run_command("run", model, inputs, "-o", path),
        "trace.json": profile.save,
        **dict.fromkeys(["potential.tenon", "potential.dp", "potential.yaml"], potential.save),
    }


NAMES = "weights.safetensors exported.tenon converted.tenon outputs.npz trace.json"
NAMES += " potential.tenon potential.dp potential.yaml"


@pytest.mark.parametrize("name", NAMES.split())
def test_the_old_file_stays_whole(savers, name, tmp_path):
    save = savers[name]
    path = tmp_path / name
    save(path)
    half = path.stat().st_size // 2
    old = path.read_bytes() + b"old"
    path.write_bytes(old)

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (half, half))
        with pytest.raises(OSError, match=f"File too large: .*{name}"):
            save(path)

    def be_killed():
        # This signal ends the process within the write that passes the limit, as a kill would.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        fill_the_disk()

    assert run_in_child(fill_the_disk) == 0
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {name: old}
    assert run_in_child(be_killed) == -signal.SIGXFSZ
    assert path.read_bytes() == old
