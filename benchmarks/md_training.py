"""A training step of the standard water model, with Tenon and with DeePMD-kit."""

import contextlib
import functools
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from benchmarks.harness import TENON, Entrant, Row, Work
from benchmarks.md import CELL_ATOMS, DEEPMD, DEEPMD_PYTHON, WATER, work


def tenon_step(_: ModuleType) -> Callable[[], object]:
    from tenon.md.training.run import TrainingRun
    from tenon.md.training.trainer import Trainer

    run = TrainingRun(WATER / "input.json")
    state = run.initial_checkpoint(None, print)
    batches = run.make_samplers(state.model.type_map, state.seed)[0]
    trainer = Trainer(run.settings, state.model, batches, state.steps)
    steps = itertools.count()
    return lambda: trainer.step(next(steps))


def deepmd_step(_: ModuleType, one_op_at_a_time: bool) -> Callable[[], object]:
    """Lets `dp train` build its graph, and returns a function that runs one step."""
    threads = os.environ["OMP_NUM_THREADS"]
    os.environ["DP_INTRA_OP_PARALLELISM_THREADS"] = threads
    os.environ["DP_INTER_OP_PARALLELISM_THREADS"] = "1" if one_op_at_a_time else threads
    from deepmd.main import main
    from deepmd.tf.train.trainer import DPTrainer

    keys = json.loads((WATER / "input.json").read_text())
    for name in ("training_data", "validation_data"):
        data = keys["training"][name]
        data["systems"] = [str(WATER / path) for path in data["systems"]]
    steps = []

    def capture_step(trainer: DPTrainer, data: Any, *_: object, **__: object) -> None:
        trainer._init_session()
        feed = functools.partial(trainer.get_feed_dict, is_training=True)
        steps.append(lambda: trainer.sess.run(trainer.train_op, feed(data.get_batch())))

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("input.json").write_text(json.dumps(keys))
        with mock.patch.object(DPTrainer, "train", capture_step):
            main(["--tf", "train", "input.json"])
    return steps[0]


def step_work() -> Work:
    """The backward pass repeats each matmul of the energy and the forces twice more."""
    atom = work(tabulated=False, is_float64=True)
    return Work(3 * CELL_ATOMS * atom.flops, CELL_ATOMS * atom.bytes, is_float64=True)


def rows() -> Iterator[Row]:
    theirs = [
        Entrant(
            DEEPMD, "deepmd", deepmd_step, {"one_op_at_a_time": is_serial}, name, str(DEEPMD_PYTHON)
        )
        for name, is_serial in (("one op at a time", True), ("ops in parallel", False))
    ]
    entrants = [Entrant(TENON, "tenon", tenon_step), *theirs]
    name = f"training step, water, {CELL_ATOMS} atoms"
    yield Row(name, entrants, {DEEPMD: 4}, weigh_memory=True, work=step_work)
