import gzip
import re

import numpy as np
import pytest
from PIL import Image

import tenon as tn
from examples import fashion_mnist
from tests import needs
from tests.distributed.launching import mpirun


def train(out, *options):
    fashion_mnist.main(["--data", str(needs.fashion_mnist()), "--out", str(out), *options])


def test_a_short_run_learns_and_draws_its_curve(tmp_path, capsys):
    train(tmp_path, "--steps", "40", "--batch-size", "16", "--test-images", "250")
    assert float(re.search(r"test accuracy ([\d.]+)%", capsys.readouterr().out)[1]) > 50
    steps, losses = np.loadtxt(tmp_path / "loss.csv", delimiter=",", skiprows=1).T
    assert steps.tolist() == list(range(1, 41))
    assert losses[-5:].mean() < losses[0] / 2
    with Image.open(tmp_path / "loss.png") as plot:
        assert plot.format == "PNG"


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    options = ["--model", "mobilenet_v2", "--batch-size", "8", "--test-images", "8", "--steps", "8"]
    train(tmp_path / "whole", *options)
    step, taken = fashion_mnist.Trainer.step, []

    def step_or_stop(trainer):
        taken.append(len(trainer.losses))
        if len(taken) == 6:
            raise KeyboardInterrupt
        step(trainer)

    monkeypatch.setattr(fashion_mnist.Trainer, "step", step_or_stop)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", *options, "--save-every", "4")
    train(tmp_path / "broken", *options, "--resume")
    assert taken == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7]

    whole, broken = (
        tn.load(tmp_path / run / "checkpoint.safetensors") for run in ("whole", "broken")
    )
    assert whole["losses"].tolist() == broken["losses"].tolist()
    for key, value in whole["model"].items():
        np.testing.assert_array_equal(broken["model"][key].numpy(), value.numpy())
    with pytest.raises(SystemExit, match="other settings"):
        train(tmp_path / "broken", *options, "--resume", "--rate", "0.1")


FAILING_RANK = """
from examples.fashion_mnist import Trainer, main, rank
step = Trainer.step
Trainer.step = lambda self: 1 / 0 if (rank(), len(self.losses)) == (1, 3) else step(self)
main()
"""


def test_a_run_that_one_rank_ended_resumes_on_another_number_of_ranks(tmp_path):
    options = ["--model", "mobilenet_v2", "--batch-size", "8", "--test-images", "8", "--steps", "8"]
    options += ["--data", needs.fashion_mnist(), "--out", tmp_path, "--save-every", "2", "--resume"]
    job = mpirun(2, "-c", FAILING_RANK, *options)
    assert job.returncode != 0
    assert "ZeroDivisionError" in job.stderr
    assert job.stdout.count("no checkpoint yet") == 1
    saved = tn.load(tmp_path / "checkpoint.safetensors")["losses"].tolist()
    assert len(saved) == 2

    fashion_mnist.main(list(map(str, options)))
    losses = tn.load(tmp_path / "checkpoint.safetensors")["losses"].tolist()
    assert (losses[:2], len(losses)) == (saved, 8)


def test_missing_or_cut_data_is_explained(tmp_path):
    with pytest.raises(SystemExit, match="dataset-fashion-mnist"):
        fashion_mnist.main(["--data", str(tmp_path)])
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(1000))[:20])
    with pytest.raises(SystemExit, match="not a whole IDX file"):
        fashion_mnist.main(["--data", str(tmp_path)])
