"""A training step of each potential, with Tenon and with DeePMD-kit."""

import functools
import itertools
import os
import shutil
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from benchmarks.harness import TENON, Entrant, Row, Work
from benchmarks.md import DEEPMD, work
from benchmarks.md_models import BACKENDS, CACHE, CELL_ATOMS, installed_backends, write_input

_TITLES = {
    "water": "water",
    "five-elements": "five elements",
    "dpa1": "DPA-1",
    "dpa1-attention": "DPA-1 with attention",
}


def tenon_step(_: ModuleType, model: str) -> Callable[[], object]:
    from tenon.md.training.run import TrainingRun
    from tenon.md.training.trainer import Trainer

    run = TrainingRun(_enter_folder(model, "tenon"))
    state = run.initial_checkpoint(None, print)
    batches = run.make_samplers(state.model.type_map, state.seed)[0]
    trainer = Trainer(run.settings, state.model, batches, state.steps)
    steps = itertools.count()
    return lambda: trainer.step(next(steps))


def _enter_folder(model: str, entrant: str) -> Path:
    """Moves to an empty folder, and returns the model's training input, which it writes there.

    A worker is killed without notice, so the next run clears its folder.
    """
    folder = CACHE / "training" / entrant
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    return write_input(model, folder)


def _set_threads(one_op_at_a_time: bool) -> None:
    threads = os.environ["OMP_NUM_THREADS"]
    os.environ["DP_INTRA_OP_PARALLELISM_THREADS"] = threads
    os.environ["DP_INTER_OP_PARALLELISM_THREADS"] = "1" if one_op_at_a_time else threads


def tensorflow_step(_: ModuleType, model: str, one_op_at_a_time: bool) -> Callable[[], object]:
    """Lets `dp train` build its graph, and returns a function that runs one step."""
    _set_threads(one_op_at_a_time)
    from deepmd.main import main
    from deepmd.tf.train.trainer import DPTrainer

    steps = []

    def capture_step(trainer: DPTrainer, data: Any, *_: object, **__: object) -> None:
        trainer._init_session()
        feed = functools.partial(trainer.get_feed_dict, is_training=True)
        steps.append(lambda: trainer.sess.run(trainer.train_op, feed(data.get_batch())))

    settings = _enter_folder(model, "tensorflow-serial" if one_op_at_a_time else "tensorflow")
    with mock.patch.object(DPTrainer, "train", capture_step):
        main(["--tf", "train", "--skip-neighbor-stat", str(settings)])
    return steps[0]


def pytorch_step(_: ModuleType, model: str) -> Callable[[], object]:
    """Runs `dp train` in a thread that pauses before each batch. A call lets it take one step."""
    _set_threads(one_op_at_a_time=True)
    from deepmd.main import main
    from deepmd.pt.train.training import Trainer

    settings = _enter_folder(model, "pytorch")
    is_paused, may_resume = threading.Semaphore(0), threading.Semaphore(0)
    get_data = Trainer.get_data

    def pause_then_get_data(trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
        # Otherwise some steps would also validate and save.
        trainer.display_in_training, trainer.save_freq = False, trainer.num_steps
        is_paused.release()
        may_resume.acquire()
        return get_data(trainer, *args, **kwargs)

    def train() -> None:
        try:
            with mock.patch.object(Trainer, "get_data", pause_then_get_data):
                main(["--pt", "train", "--skip-neighbor-stat", str(settings)])
        except BaseException:
            traceback.print_exc()
        # The main thread would otherwise wait for ever.
        os._exit(1)

    def step() -> None:
        may_resume.release()
        is_paused.acquire()

    threading.Thread(target=train, daemon=True).start()
    is_paused.acquire()
    return step


def step_work() -> Work:
    """The backward pass repeats each matmul of the energy and the forces twice more."""
    atom = work(tabulated=False, is_float64=True)
    return Work(3 * CELL_ATOMS * atom.flops, CELL_ATOMS * atom.bytes, is_float64=True)


def _entrants(model: str) -> Iterator[Entrant]:
    yield Entrant(TENON, "tenon", tenon_step, {"model": model})
    python = str(BACKENDS["TensorFlow"].python)
    for name, is_serial in (("one op at a time", True), ("ops in parallel", False)):
        options = {"model": model, "one_op_at_a_time": is_serial}
        yield Entrant(DEEPMD, "deepmd", tensorflow_step, options, f"TensorFlow, {name}", python)
    if "PyTorch" in installed_backends():
        python = str(BACKENDS["PyTorch"].python)
        yield Entrant(DEEPMD, "deepmd", pytorch_step, {"model": model}, "PyTorch", python)


def rows() -> Iterator[Row]:
    for model, title in _TITLES.items():
        yield Row(
            f"training step, {title}, {CELL_ATOMS} atoms",
            list(_entrants(model)),
            {DEEPMD: 4},
            weigh_memory=True,
            work=step_work if model == "water" else None,
        )
