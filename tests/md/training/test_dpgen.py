"""DP-GEN itself runs an iteration under `tenon exec`, and then retrains on what it selected."""

import os
import subprocess
import sys

import numpy as np

import tenon as tn
from benchmarks import water
from benchmarks.dpgen import DPGEN, write_campaign
from tenon.md.training.checkpoint import digest
from tenon.md.training.deepmd_files import load_checkpoint, load_model
from tests.md.training.samples import input_dict
from tests.needs import dpgen_python


def test_an_iteration_trains_explores_selects_labels_and_retrains(tmp_path):
    dpgen_python()
    training = input_dict({"model.descriptor.sel": [24, 48], "learning_rate.stop_lr": 1e-5})
    write_campaign(tmp_path, training, models=2, md_steps=10)
    # DP-GEN writes to the home folder. The usual cache spares compiling the pair style again.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    result = subprocess.run(
        [sys.executable, "-m", "tenon", "exec", *DPGEN],
        cwd=tmp_path,
        env=os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": cache},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    first, second = (tmp_path / f"iter.00000{index}" for index in range(2))

    # LAMMPS ran both compressed models: its first deviation is that of the starting frame.
    models = [tn.md.Potential.load(first / f"00.train/graph.00{index}.pb") for index in range(2)]
    system = water.system()
    frame = [np.load(system / f"set.000/{name}.npy")[:1] for name in ("coord", "box")]
    forces = [
        model.evaluate(*frame, np.loadtxt(system / "type.raw", int)).force for model in models
    ]
    deviations = np.loadtxt(first / "01.model_devi/task.000.000000/model_devi.out")
    assert deviations[:, 0].tolist() == [0, 10]
    expected = np.linalg.norm(np.std(forces, 0), axis=-1).max()
    np.testing.assert_allclose(deviations[0, 4], expected, rtol=1e-4)

    retrained = load_checkpoint(second / "00.train/001")
    assert retrained.origin == digest(load_model(first / "00.train/001/model.ckpt"))
    assert "02.fp/data.000" in (second / "00.train/001/train.log").read_text()
    assert (second / "00.train/graph.001.pb").is_file()
