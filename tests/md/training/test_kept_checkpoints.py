"""Checkpoints of version 2, which a release saved after step 2, still resume."""

import json
import shutil
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from tests.md.trained_cases import trained
from tests.md.training.samples import write_input
from tests.md.training.test_commands import CURVE, CURVE_HEADER, train_until, write_input_of_curve
from tests.md.training.test_descriptors import DPA1, RADIAL, SE_E3, SHORT_RANGE, model_keys


def write_input_of_se_e2_a():
    write_input_of_curve(json.loads(trained("parameters.json").read_text()))


def write_input_of_hybrid():
    distances = np.linspace(0, 4, 9)
    np.savetxt("table.txt", np.c_[distances, np.outer(4 - distances, [3, 2, 1])], "%.1f")
    parts = [DPA1 | {"attn_layer": 1}, RADIAL, SE_E3 | {"rcut": 3.0}]
    model = {"descriptor": {"type": "hybrid", "list": parts}, **SHORT_RANGE}
    write_input(model_keys(model) | {"training.save_freq": 2})


def copy_checkpoint(name):
    shutil.copy(Path(__file__).with_name(f"format_2_{name}.checkpoint"), "model.tenon.checkpoint")


def test_se_e2_a_resumes_to_deepmd_kits_curve(md):
    write_input_of_se_e2_a()
    copy_checkpoint("se_e2_a")
    assert "Resuming from step 2" in md("train", "input.json")
    assert Path("lcurve.out").read_text() == CURVE_HEADER + CURVE


def test_a_hybrid_resumes_to_the_curve_of_the_run_that_was_not_interrupted(md, monkeypatch):
    # Eager steps are faster than tracing for so few of them.
    monkeypatch.setattr("tenon.md.training.trainer._MAX_GRAPHS", 0)
    write_input_of_hybrid()
    copy_checkpoint("hybrid")
    assert "Resuming from step 2" in train_until(md, monkeypatch, 4)
    assert_allclose(np.loadtxt("lcurve.out")[:, 1], [295, 289, 180, 179, 113])
