import json
import re
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.md.training.checkpoint import TrainingCheckpoint, digest
from tenon.md.training.trainer import Trainer
from tests.distributed.launching import mpirun
from tests.md.trained_cases import trained
from tests.md.training.samples import SYSTEMS, random_arrays, write_input

ALL = {"training.training_data": {"systems": "data", "batch_size": 2}, "training.save_freq": 2}
CURVE_HEADER = """\
# step       rmse_val    rmse_trn    rmse_e_val  rmse_e_trn    rmse_f_val  rmse_f_trn    \
rmse_v_val  rmse_v_trn   rmse_pf_val rmse_pf_trn   lr      \n\
# If there is no available reference data, rmse_*_{val,trn} will print nan
"""
CURVE = """\
      0      3.26e+01    2.97e+01      1.87e+00    1.00e+00      1.03e+00    9.40e-01           \
nan    7.85e-02      6.45e-01    6.59e-01    1.0e-02
      5      1.40e+01    1.24e+01      1.75e+00    9.22e-01      1.03e+00    9.35e-01           \
nan    8.81e-02      6.49e-01    6.53e-01    1.6e-03
"""
# The model of `format_1.checkpoint`, and DeePMD-kit's curve from the weights that it started with.
FORMAT_1_MODEL = {
    "type_map": ["O", "H"],
    "descriptor": {"type": "se_e2_a", "sel": [50, 50], "rcut": 5.0, "rcut_smth": 0.5, "seed": 1}
    | {"neuron": [4, 8, 16], "axis_neuron": 3, "type_one_side": True, "exclude_types": [[1, 1]]},
    "fitting_net": {"neuron": [12, 12], "seed": 1, "numb_fparam": 2, "numb_aparam": 1},
}
FORMAT_1_CURVE = """\
      0      3.26e+01    3.00e+01      4.01e-01    4.05e-01      1.03e+00    9.49e-01           \
nan    7.81e-02      6.47e-01    6.66e-01    1.0e-02
      5      1.31e+01    1.20e+01      3.05e-01    3.19e-01      1.03e+00    9.41e-01           \
nan    7.80e-02      6.45e-01    6.59e-01    1.6e-03
"""


def load_config(path):
    return tn.md.Potential.load(path).config


def parse_numbers(text):
    return [float(x) for x in re.findall(r"\d\.\d+e[-+]\d+", text)]


def write_input_of_curve(model):
    write_input(
        {
            "model": model,
            "loss.start_pref_pf": 2,
            "loss.limit_pref_pf": 1,
            "training.validation_data": {"systems": ["data/b"], "batch_size": 2},
            "training.disp_freq": 5,
        }
    )


@pytest.mark.parametrize("repeats_init", [False, True])
def test_a_checkpoint_of_the_first_release_resumes_to_deepmd_kits_curve(repeats_init, md):
    flags = ["--init", trained("shared/small/parameters.pb")] if repeats_init else []
    write_input_of_curve(FORMAT_1_MODEL)
    shutil.copy(Path(__file__).with_name("format_1.checkpoint"), "model.tenon.checkpoint")
    assert "Resuming from step 2" in md("train", "input.json", *flags)
    assert Path("lcurve.out").read_text() == CURVE_HEADER + FORMAT_1_CURVE


def test_training_testing_and_deviation_give_deepmd_kits_figures(md):
    start = trained("parameters.pb")
    write_input_of_curve(json.loads(start.with_suffix(".json").read_text()))
    md("train", "input.json", "--init", start)
    assert Path("lcurve.out").read_text() == CURVE_HEADER + CURVE

    printed = md("test", "-m", "model.tenon", "-s", "data")
    theirs = [22.13269, 22.58800, 1.080677, 1.122830, 0.8044306, 1.009941, 1.664892, 2.392710]
    theirs += [6.817590e-2, 9.563387e-2, 4.853912e-3, 6.975832e-3]
    ours = parse_numbers(printed.partition("All 3 systems")[2].partition("weighted")[0])
    # TensorFlow's Adam keeps the powers of its betas in float32, which changes a step by 2e-5.
    assert ours == pytest.approx(theirs, rel=2e-6)
    assert Path("parity.png").read_bytes().startswith(b"\x89PNG")

    md("model-devi", "-m", "model.tenon", start, "-s", "data/a", "-f", 10)
    title, columns, *rows = Path("model_devi.out").read_text().splitlines()
    names = "step max_devi_v min_devi_v avg_devi_v max_devi_f min_devi_f avg_devi_f devi_e"
    assert (title, columns.split()[1:], len(rows)) == ("# data/a", names.split(), 3)
    theirs = [20, 0.1026858, 1.222046e-4, 3.863943e-2, 9.342310e-2, 3.360181e-2, 6.208155e-2]
    assert_allclose(np.loadtxt(rows)[2], [*theirs, 3.960546e-2], rtol=2e-5)

    md("model-devi", "-m", "model.tenon", start, "-s", "data/b", "--relative", 0.5, "--atomic")
    theirs = [0.1090463, 1.579492e-2, 5.207448e-2, 5.623272e-2, 7.444698e-2, 4.934374e-2]
    assert_allclose(np.loadtxt("model_devi.out")[1, 4:10], theirs, rtol=2e-5)

    plain = np.loadtxt("model_devi.out")
    md("model-devi", "-m", "model.tenon", start, "-s", "data/b", "--relative_v", 0.1)
    b = random_arrays(**SYSTEMS["b"])
    frames = b["coord"].reshape(2, 10, 3), None, SYSTEMS["b"]["types"]
    given = {"fparam": b["fparam"], "aparam": b["aparam"][..., None]}
    virials = [
        tn.md.Potential.load(x).evaluate(*frames, **given).virial for x in ("model.tenon", start)
    ]
    sizes = np.linalg.norm(np.mean(virials, 0) / 10, axis=1, keepdims=True)
    assert_allclose(np.loadtxt("model_devi.out")[:, 1:4], plain[:, 1:4] / (sizes + 0.1), rtol=2e-6)


def train_until(md, monkeypatch, step, *arguments):
    """Trains, and interrupts the run when step `step` (counting from 0) begins."""
    original_step = Trainer.step

    def until(self, number):
        if number == step:
            raise KeyboardInterrupt
        return original_step(self, number)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", until)
        return md("train", "input.json", *arguments, status=130)


def test_a_killed_run_resumes_to_the_very_same_model_and_curve(md, monkeypatch):
    write_input(ALL | {"training.seed": None, "training.numb_steps": 7})
    train_until(md, monkeypatch, 0, "-o", "whole.tenon")
    shutil.copy("whole.tenon.checkpoint", "model.tenon.checkpoint")
    md("train", "input.json", "-o", "whole.tenon")
    whole = Path("lcurve.out").read_text()
    train_until(md, monkeypatch, 3)
    with open("lcurve.out", "a") as curve:
        curve.write("      4      1.2")
    assert "step 2 of 7" in md("freeze", "model.tenon.checkpoint", "-o", "early.dp")
    assert "Resuming from step 2" in md("train", "input.json")
    assert digest(load_config("model.tenon")) == digest(load_config("whole.tenon"))
    assert Path("lcurve.out").read_text() == whole
    assert np.loadtxt("lcurve.out")[:, 0].tolist() == list(range(8))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
@pytest.mark.usefixtures("with_series")
def test_a_signal_finishes_and_saves_the_current_step(number, md, monkeypatch, request):
    # A shell starts a background job with SIGINT ignored.
    earlier = signal.signal(number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(number, earlier))
    write_input()
    original_step = Trainer.step

    def signalled(self, step):
        if step == 2:
            signal.raise_signal(number)
        return original_step(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", signalled)
        assert "saved step 3" in md("train", "input.json", status=128 + number)
    assert signal.getsignal(number) is signal.default_int_handler
    assert "Resuming from step 3" in md("train", "input.json")
    md("train", "input.json", "-o", "whole.tenon")
    assert digest(load_config("model.tenon")) == digest(load_config("whole.tenon"))


def test_a_full_disk_leaves_the_last_checkpoint(md, monkeypatch):
    write_input({"training.save_freq": 2})
    train_until(md, monkeypatch, 3)
    before, names = Path("model.tenon.checkpoint").read_bytes(), sorted(Path().iterdir())
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), TrainingCheckpoint.save

    def save_on_full_disk(self, path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
        try:
            save(self, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(TrainingCheckpoint, "save", save_on_full_disk)
    assert "model.tenon.checkpoint" in md("train", "input.json", status=1)
    assert Path("model.tenon.checkpoint").read_bytes() == before
    assert sorted(Path().iterdir()) == names


def test_a_checkpoint_of_other_settings_or_data_is_refused(md, monkeypatch):
    write_input()
    train_until(md, monkeypatch, 0)
    write_input({"learning_rate.start_lr": 0.02, "loss.limit_pref_v": 2})
    message = md("train", "input.json", status=1)
    assert "differs in learning_rate.start_lr, loss.prefactors.v." in message
    write_input({"training.disp_freq": 2, "training.training_data.systems": "moved"})
    Path("data/a").rename("moved")
    train_until(md, monkeypatch, 0)
    np.save("moved/set.000/energy", np.zeros(3))
    assert "differs in the training data" in md("train", "input.json", status=1)
    Path("model.tenon.checkpoint").write_bytes(b"")
    assert "model.tenon.checkpoint" in md("train", "input.json", status=1)


def test_a_restart_trains_a_finished_model_further(md):
    write_input({"training.numb_steps": 0})
    md("train", "input.json")
    write_input({"training.numb_steps": 1})
    assert "use --restart model.tenon.checkpoint" in md("train", "input.json", status=1)
    assert "Wrote model.tenon" in md("train", "input.json", "--restart", "model.tenon.checkpoint")
    assert TrainingCheckpoint.load(Path("model.tenon.checkpoint")).step == 1


def test_finished_work_is_replaced_only_on_request(md):
    Path("lcurve.out").write_text("of another run")
    write_input({"training.numb_steps": 0})
    md("train", "input.json")
    assert Path("lcurve.out.1").read_text() == "of another run"
    written = Path("model.tenon").stat().st_ino
    assert "already trained" in md("train", "input.json")
    Path("model.tenon.checkpoint").unlink()
    assert "model.tenon exists" in md("train", "input.json", status=1)
    assert Path("model.tenon").stat().st_ino == written
    md("train", "input.json", "--overwrite")
    assert Path("model.tenon").stat().st_ino != written
    for output in ("absent/model.tenon", "model.pb", "data"):
        assert "name a .tenon" in md("train", "input.json", "-o", output, status=1)


def test_a_diverged_run_stops_and_keeps_its_checkpoint(md):
    write_input({"learning_rate.start_lr": 1e200, "training.save_freq": 3})
    assert "diverged at step 2" in md("train", "input.json", status=1)
    assert TrainingCheckpoint.load(Path("model.tenon.checkpoint")).step == 0
    assert not Path("model.tenon").exists()


def train_on_two_ranks(folder, *arguments):
    paths = folder / "input.json", "-o", folder / "shared.tenon"
    return mpirun(2, "-m", "tenon", "md", "train", *paths, *arguments, TENON_THREADS="1")


def test_two_ranks_resume_a_run_and_reach_the_weights_of_the_joined_batch(md, monkeypatch, folder):
    # Each step of either run takes both frames of the system.
    keys = {"training.training_data.systems": "data/b", "training.disp_file": f"{folder}/curve"}
    write_input(keys | {"training.numb_steps": 0})
    md("train", "input.json", "-o", "start.tenon")
    write_input(keys)
    md("train", "input.json", "--init", "start.tenon")
    write_input(
        keys | {"training.training_data.batch_size": 1, "learning_rate.scale_by_worker": "none"}
    )
    train_until(md, monkeypatch, 0, "--init", "start.tenon", "-o", "shared.tenon")
    job = train_on_two_ranks(folder)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("Resuming") == job.stdout.count("Wrote") == 1
    assert np.loadtxt("curve")[:, 0].tolist() == list(range(6))
    for ours, theirs in zip(
        *(load_config(x).descriptor.embeddings for x in ("shared.tenon", "model.tenon")),
        strict=True,
    ):
        assert_allclose(ours.layers[1].weight, theirs.layers[1].weight, rtol=0, atol=1e-10)


ON_RANK_1 = """
import signal, sys
from tenon import cli, distributed
from tenon.md.training.trainer import Trainer

def step(self, number, take=Trainer.step):
    if number == 2 and distributed.rank() == 1:
        {}
    return take(self, number)

Trainer.step = step
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("event", "message", "saved"),
    [
        ("signal.raise_signal(signal.SIGTERM)", "saved step 3", 3),
        ("raise OSError('the node lost its disk')", "the node lost its disk", 2),
    ],
    ids=["signal", "failure"],
)
def test_one_rank_stops_all_ranks_and_a_single_process_resumes(event, message, saved, md, folder):
    write_input(ALL | {"training.disp_file": f"{folder}/curve"})
    paths = folder / "input.json", "-o", folder / "model.tenon"
    job = mpirun(2, "-c", ON_RANK_1.format(event), "md", "train", *paths, TENON_THREADS="1")
    assert job.returncode != 0
    assert (job.stdout + job.stderr).count(message) == 1
    assert f"Resuming from step {saved}" in md("train", "input.json")
    assert np.loadtxt("curve")[:, 0].tolist() == list(range(6))


def test_ranks_report_an_error_once(folder):
    write_input({"loss.start_pref_x": 1})
    job = train_on_two_ranks(folder)
    assert job.returncode != 0
    assert job.stderr.count("tenon:") == job.stderr.count("start_pref_x") == 1
