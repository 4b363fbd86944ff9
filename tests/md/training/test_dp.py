"""`tenon dp`. The figures that are called theirs come from DeePMD-kit 3.2.0's `dp`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.md.training.checkpoint import digest
from tenon.md.training.deepmd_files import load_checkpoint, load_model
from tenon.md.training.trainer import Trainer
from tests.md.trained_cases import trained
from tests.md.training.samples import SYSTEMS, random_arrays, write_input, write_system
from tests.needs import deepmd_python

# These are the files that DP-GEN copies from one iteration to the next.
COPIED = {
    "--tf": ["model.ckpt.meta", "model.ckpt.index", "model.ckpt.data-00000-of-00001"],
    "--pt": ["model.ckpt.pt"],
}
THEIR_TEST = """\
# ---------------output of dp test---------------
# testing system : data/a
# number of test data : 3
Energy MAE         : 1.805414e+01 eV
Energy RMSE        : 1.805545e+01 eV
Energy MAE/Natoms  : 1.003008e+00 eV
Energy RMSE/Natoms : 1.003080e+00 eV
Force  MAE         : 7.552570e-01 eV/Å
Force  RMSE        : 9.397799e-01 eV/Å
Force weighted MAE : 7.691451e-01 eV/Å
Force weighted RMSE: 9.618720e-01 eV/Å
Virial MAE         : 1.024351e+00 eV
Virial RMSE        : 1.412483e+00 eV
Virial MAE/Natoms  : 5.690839e-02 eV
Virial RMSE/Natoms : 7.847126e-02 eV
Stress MAE         : 2.986446e-03 eV/Å³
Stress RMSE        : 4.118025e-03 eV/Å³
# -----------------------------------------------
# ----------weighted average of errors-----------
# number of systems : 1
"""


def evaluate(path, system="a"):
    arrays = random_arrays(**SYSTEMS[system])
    names = np.array(["O", "H"])[SYSTEMS[system]["types"]]
    return tn.md.Potential(load_model(Path(path))).evaluate(arrays["coord"], arrays["box"], names)


@pytest.mark.parametrize("backend", COPIED)
def test_the_files_that_dpgen_copies_hold_the_whole_state(backend, dp, monkeypatch):
    write_input({"training.training_data": {"systems": "data/c"}, "training.save_freq": 2})
    original_step = Trainer.step

    def killed_in_step_3(self, number):
        if number == 3:
            raise KeyboardInterrupt
        return original_step(self, number)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", killed_in_step_3)
        dp(backend, "train", "input.json", status=130)
    Path("old").mkdir()
    for name in COPIED[backend]:
        shutil.copy(name, "old")
    dp(backend, "train", "input.json", "--skip-neighbor-stat")
    whole, curve = load_model(Path()), Path("lcurve.out").read_text()
    for path in [*Path().glob("model.ckpt*"), Path("lcurve.out")]:
        path.unlink()
    assert "Resuming from step 2" in dp(backend, "train", "input.json", "-r", "old/model.ckpt")
    assert digest(load_model(Path())) == digest(whole)
    assert Path("lcurve.out").read_text() == curve

    write_input({"training.numb_steps": 0, "model.descriptor.sel": "auto"})
    dp(backend, "train", "input.json", "--init-model", "old/model.ckpt")
    assert load_checkpoint(Path()).step == 0
    assert digest(load_model(Path())) == digest(load_model(Path("old")))
    assert json.loads(Path("out.json").read_text())["model"]["descriptor"]["sel"] == [
        *whole.descriptor.sel
    ]


def test_a_restart_takes_more_steps_and_other_data_and_keeps_the_last_checkpoints(dp):
    keys = {"training.save_ckpt": "run/net", "training.max_ckpt_keep": 2, "training.save_freq": 1}
    write_input(keys | {"training.numb_steps": 2})
    dp("--pt", "train", "input.json")
    keys |= {"training.training_data.systems": ["data/a", "data/c"], "training.numb_steps": 4}
    write_input(keys | {"model.descriptor.trainable": False})
    assert "numb_steps, the training data" in dp(
        "--pt", "train", "input.json", "-r", "run/net-2.pt"
    )
    assert {x.name for x in Path("run").iterdir()} == {
        "checkpoint",
        "net.pt",
        "net-3.pt",
        "net-4.pt",
    }
    assert np.loadtxt("lcurve.out")[:, 0].tolist() == [0, 1, 2, 3, 4]
    write_input(keys | {"model.fitting_net.neuron": [7]})
    assert "fitting_net.neuron gives [7]" in dp("train", "input.json", "-r", "run/net", status=1)


@pytest.mark.parametrize(("backend", "suffix"), [("--tf", ".pb"), ("--pt", ".pth")])
def test_freeze_and_compress_need_no_arguments(backend, suffix, dp):
    write_input({"training.numb_steps": 0})
    assert "there is no checkpoint here" in dp(backend, "freeze", status=1)
    dp(backend, "train", "input.json")
    assert "which DeePMD-kit cannot read" in dp(backend, "freeze")
    dp(backend, "compress")
    assert "tabulated" in repr(tn.md.Potential.load(f"frozen_model_compressed{suffix}"))
    for name in ("frozen_model", "frozen_model_compressed"):
        assert_allclose(evaluate(name + suffix).force, evaluate("model.ckpt").force, atol=1e-9)


def test_a_checkpoint_of_deepmd_kits_own_is_refused_with_the_way_forward(dp):
    write_input()
    Path("model.ckpt.data-00000-of-00001").write_bytes(np.ones(9).tobytes())
    assert "DeePMD-kit's own `dp freeze`" in dp("train", "input.json", "-i", "model.ckpt", status=1)
    assert "Use --tf or --pt" in dp("--jax", "freeze", status=2)


def test_test_prints_their_lines_and_writes_their_files(dp):
    model = trained("parameters.pb")
    printed = dp("test", "-m", model.with_suffix(""), "-s", "data/a", "-d", "out")
    lines = [re.sub(r"^\[.*\] TENON INFO +| $", "", line) for line in printed.splitlines()]
    assert "\n".join(lines).startswith(THEIR_TEST)
    for suffix, title, rmse in [
        ("e", ": data_e pred_e", 18.05545),
        ("e_peratom", ": data_e pred_e", 1.003080),
        ("f", ": data_fx data_fy data_fz pred_fx pred_fy pred_fz", 0.9397799),
        ("v", ": data_vxx data_vxy", 1.412483),
        ("v_peratom", ": data_vxx data_vxy", 7.847126e-2),
        ("s", " (eV/Å³): data_sxx data_sxy", 4.118025e-3),
    ]:
        assert Path(f"out.{suffix}.out").read_text().startswith(f"# data/a{title}")
        labels, predicted = np.hsplit(np.loadtxt(f"out.{suffix}.out"), 2)
        assert np.sqrt(np.square(labels - predicted).mean()) == pytest.approx(rmse, rel=1e-6)

    Path("systems.txt").write_bytes(b"\xef\xbb\xbfdata/c \r\n\r\ndata/b\r\n")
    dp("test", "-m", model, "-f", "systems.txt", "-n", 3, "--shuffle-test", "-r", 1, "-d", "out")
    assert_allclose(np.loadtxt("out.e.out")[:3, 0], [-62.321862528, -65.581796310, -62.244115414])
    # The second system has no virial.
    assert not np.loadtxt("out.v.out")[3:, :9].any()
    assert len(np.loadtxt("out.s.out")) == 3


def test_a_label_in_only_some_sets_counts_there_and_a_default_fparam_fills_in(dp):
    Path("data/a/set.000/fparam.npy").unlink()
    fitting = {"neuron": [6], "numb_fparam": 1, "default_fparam": [2.5]}
    shutil.copytree("data/a", "partial")
    shutil.copytree("partial/set.000", "partial/set.001", ignore=shutil.ignore_patterns("vir*"))
    keys = {"model.fitting_net": fitting, "training.training_data.systems": "partial"}
    write_input(keys | {"training.numb_steps": 2})
    assert "WARNING" not in dp("train", "input.json")
    assert load_model(Path()).fitting.default_fparam == (2.5,)
    whole, partial = (dp("test", "-m", "model.ckpt", "-s", x) for x in ("data/a", "partial"))
    errors = [re.findall(r"\w+ RMSE.*", printed) for printed in (whole, partial)]
    assert errors[0] == errors[1]
    assert "Virial RMSE" in partial


def test_the_real_error_is_theirs(dp):
    model = trained("parameters.pb")
    dp("model-devi", "-m", model, "-s", "data/a", "--real_error", "--relative", 0.5, "--atomic")
    theirs = [2, 9.084446e-2, 3.483536e-3, 4.002108e-2, 0.8304234, 0.6253283, 0.7485748]
    theirs += [1.020052, 0.8002515, 0.8094619]
    assert_allclose(np.loadtxt("model_devi.out")[2, :10], theirs, rtol=1e-6)
    assert "measured from 0" in dp("model-devi", "-m", model, "-s", "data/b", "--real_error")
    theirs = [1, 2.105906e-2, 1.828229e-4, 1.248026e-2, 2.395782, 0.4979892, 1.430153, 1.899226]
    assert_allclose(np.loadtxt("model_devi.out")[1], theirs, rtol=1e-6)


@pytest.mark.parametrize(
    ("flags", "distance", "counts"),
    [
        ("-s data -r 4 -t O H", "1.018813", "[ 9 17]"),
        ("-s data -r 1 -t H O N", "1.018813", "[0 0 0]"),
        ("-s data/b -r 1", "1.824184", "[0 0]"),
        ("-s data -r 4 --mixed-type", "1.018813", "[25]"),
    ],
)
def test_the_neighbour_statistics_are_theirs(flags, distance, counts, dp, md):
    printed = dp("neighbor-stat", *flags.split())
    assert f"min_nbor_dist: {distance}\n" in printed
    assert printed.endswith(f"max_nbor_size: {counts}\n")
    assert distance in md("neighbor-stat", *flags.split())


def test_change_bias_recovers_a_shift_of_each_element(dp, md):
    write_input({"training.numb_steps": 0})
    dp("--pt", "train", "input.json")
    before = load_model(Path()).fitting.energy_bias
    compositions = {"x": [0, 1, 1] * 3, "y": [0, 1] * 4}
    for name, types in compositions.items():
        write_system(f"new/{name}", types, 2)
        arrays = random_arrays(types, 2)
        result = tn.md.Potential(load_model(Path())).evaluate(arrays["coord"], arrays["box"], types)
        np.save(f"new/{name}/set.000/energy", result.energy + np.bincount(types) @ [-400, 7])
    dp("--pt", "change-bias", "model.ckpt.pt", "-s", "new")
    assert_allclose(
        load_checkpoint(Path("model.ckpt_updated.pt")).model.fitting.energy_bias - before, [-400, 7]
    )
    md("change-bias", "model.ckpt", "-s", "new", "-m", "set")
    means = [np.load(f"new/{name}/set.000/energy.npy").mean() for name in compositions]
    assert_allclose([[3, 6], [4, 4]] @ load_model(Path("updated.tenon")).fitting.energy_bias, means)
    dp("change-bias", "model.ckpt", "-b", "-93.5", "2", "-o", "given")
    assert load_model(Path("given.pb")).fitting.energy_bias.tolist() == [-93.5, 2]
    assert "expected 2 biases" in dp("change-bias", "given", "-b", 1, status=1)


WAY_BACK = """
import sys
import numpy as np
from deepmd.infer import DeepPot
from deepmd.main import main
from deepmd.tf.env import tf

for command in sys.argv[1:]:
    main(command.split())
    tf.reset_default_graph()
coord, box = (np.load(f"data/a/set.000/{name}.npy") for name in ("coord", "box"))
np.save("forces", DeepPot("small.pb").eval(coord, box, np.loadtxt("data/a/type.raw", int))[1])
"""


def test_deepmd_kit_converts_compresses_and_runs_a_frozen_model(dp, tenon):
    write_input()
    dp("train", "input.json")
    dp("freeze")
    tenon("convert", "frozen_model.pb", "model.dp")
    commands = "convert-backend model.dp model.pb", "compress -i model.pb -o small.pb -t out.json"
    result = subprocess.run([deepmd_python(), "-c", WAY_BACK, *commands], capture_output=True)
    assert Path("forces.npy").exists(), result.stderr.decode()[-3000:]
    assert_allclose(np.load("forces.npy"), evaluate("frozen_model.pb").force, atol=1e-9)
