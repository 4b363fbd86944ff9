"""Times one iteration of DP-GEN on water, under `tenon exec` and with DeePMD-kit.

Run `python -m benchmarks.dpgen` after `make deepmd dpgen`. A classical force field stands in for
DFT, and labels the selected frames in the same way on both sides.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import water
from benchmarks.harness import ROOT
from benchmarks.md_models import training_input

# This is `dpgen run`, except that it checks on its jobs every 0.2 seconds instead of every 30.
DPGEN = [
    str(ROOT / "build/dpgen/bin/python"),
    "-c",
    "import functools, dpdispatcher, dpgen.main\n"
    "cls = dpdispatcher.Submission\n"
    "cls.run_submission = functools.partialmethod(cls.run_submission, check_interval=0.2)\n"
    "dpgen.main.main()",
    *("run", "param.json", "machine.json"),
]
# The line of record.dpgen that ends each stage of the first iteration.
_STAGE_ENDS = {"start": "0 0", "training": "0 2", "exploration": "0 5", "labelling": "0 8"}


def write_campaign(
    folder: Path, training: dict[str, Any], models: int, md_steps: int, iterations: int = 1
) -> None:
    """Writes DP-GEN's two input files, for two jobs at a time with one thread each."""
    system = water.system()
    with (folder / "POSCAR").open("w") as file:
        np.savetxt(file, water.EDGE * np.eye(3), header="water\n1.0", comments="")
        header = "O H\n{} {}\nCartesian".format(*np.bincount(water.TYPES))
        np.savetxt(file, water.frames(system)[0], header=header, comments="")
    job = {"sys_idx": [0], "temps": [300, 330], "ensemble": "nvt", "nsteps": md_steps}
    param = {
        "type_map": ["O", "H"],
        "mass_map": [16, 2],
        "init_data_prefix": str(system.parent),
        "init_data_sys": [system.name],
        "sys_configs": [[str(folder / "POSCAR")]],
        "numb_models": models,
        "default_training_param": training,
        "dp_compress": True,
        "training_reuse_iter": 1,
        "training_reuse_numb_steps": training["training"]["numb_steps"],
        "training_reuse_start_lr": 1e-4,
        "model_devi_dt": 0.0005,
        "model_devi_skip": 0,
        # With these levels every frame is a candidate, however briefly the models have trained.
        "model_devi_f_trust_lo": 0.0,
        "model_devi_f_trust_hi": 1000.0,
        "model_devi_jobs": [job | {"trj_freq": 10}] * iterations,
        "fp_style": "custom",
        "fp_params": {
            **{"input_fn": "frame", "input_fmt": "deepmd/npy"},
            **{"output_fn": "labelled", "output_fmt": "deepmd/npy"},
        },
        "fp_task_min": 1,
        "fp_task_max": 2,
    }

    def stage(command: str, group_size: int) -> dict[str, Any]:
        roots = {"local_root": "./", "remote_root": str(folder / "jobs")}
        threads = "OMP_NUM_THREADS DP_INTRA_OP_PARALLELISM_THREADS DP_INTER_OP_PARALLELISM_THREADS"
        return {
            "command": command,
            "machine": {"batch_type": "Shell", "context_type": "local", **roots},
            "resources": {"group_size": group_size, "envs": dict.fromkeys(threads.split(), "1")},
        }

    label = shlex.join([sys.executable, "-P", water.__file__, "frame", "labelled"])
    machine = {
        "api_version": "1.0",
        "deepmd_version": "3.2.0",
        "train": stage("dp", -(-models // 2)),
        "model_devi": stage("lmp", 1),
        "fp": stage(label, 1),
    }
    (folder / "jobs").mkdir()
    for name, keys in (("param", param), ("machine", machine)):
        (folder / f"{name}.json").write_text(json.dumps(keys, indent=2))


def _time_iteration(prefix: list[str], folder: Path) -> dict[str, float]:
    """Returns the seconds of each stage. DP-GEN is stopped before it trains again."""
    record = folder / "record.dpgen"
    seconds = {}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*prefix, *DPGEN], cwd=folder, stdout=log, stderr=log)
    try:
        for stage, line in _STAGE_ENDS.items():
            start = time.monotonic()
            while not (record.exists() and line in record.read_text()):
                if process.poll() is not None:
                    sys.exit((folder / "log").read_text())
                time.sleep(0.005)
            seconds[stage] = time.monotonic() - start
    finally:
        process.kill()
    del seconds["start"]
    return seconds | {"whole iteration": sum(seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=2, help="Train this many models.")
    parser.add_argument("--steps", type=int, default=80, help="Train each model for this long.")
    parser.add_argument("--md-steps", type=int, default=100, help="Run LAMMPS for this long.")
    arguments = parser.parse_args()
    training = training_input("water", arguments.steps)
    prefixes = {
        "Tenon": [sys.executable, "-m", "tenon", "exec"],
        "DeePMD-kit": ["env", f"PATH={ROOT / 'build/deepmd/bin'}:{os.environ['PATH']}"],
    }
    # This compiles the pair style, which happens only once on a machine.
    subprocess.run([*prefixes["Tenon"], "lmp", "-h"], check=True, stdout=subprocess.DEVNULL)
    for name, prefix in prefixes.items():
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            write_campaign(Path(scratch), training, arguments.models, arguments.md_steps)
            seconds = _time_iteration(prefix, Path(scratch))
        print(name, *(f"{stage}: {x:.1f} s" for stage, x in seconds.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
