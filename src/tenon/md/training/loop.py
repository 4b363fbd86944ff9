"""The training loop, from an input file to a saved model, on one rank or many."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import NoReturn

from tenon import distributed
from tenon.core.arrays import Array
from tenon.core.errors import TenonError
from tenon.core.extras import require
from tenon.md.training import curve
from tenon.md.training.checkpoint import TrainingCheckpoint
from tenon.md.training.deepmd_files import load_checkpoint, load_model
from tenon.md.training.errors import DivergenceError, InputError
from tenon.md.training.initial_model import check_has_nets
from tenon.md.training.interrupts import deferred_signals
from tenon.md.training.outputs import RunOutput
from tenon.md.training.run import TrainingOptions, TrainingRun
from tenon.md.training.trainer import Trainer

_PROGRESS_FORMATS = {
    "e": "energy {:.2e} eV/atom",
    "f": "force {:.2e} eV/Å",
    "v": "virial {:.2e} eV/atom",
}
# By the shell's convention, a process that a signal ended exits with this plus the signal's number.
_SIGNAL_EXIT_BASE = 128


def train(
    file: Path, output: RunOutput, log: Callable[[str], None], options: TrainingOptions
) -> None:
    """Trains a model, or continues a run. Only rank 0 writes files and calls `log`."""
    if distributed.rank():
        # Rank 0 sends the starting state, or None if it has failed and is reporting why.
        state = distributed.broadcast(None)
        if state is None:
            raise SystemExit(1)
        run = _run_of(state, file, options)
    else:
        try:
            run, state = _prepare(file, output, log, options)
            output.start(run.settings, state)
        except (TenonError, OSError):
            distributed.broadcast(None)
            raise
        distributed.broadcast(state)
    if not state.is_finished:
        _TrainingLoop(run, state, output, log).run()


def _run_of(state: TrainingCheckpoint, file: Path, options: TrainingOptions) -> TrainingRun:
    pretrained = state.model if state.inherits_architecture else None
    return TrainingRun(file, options.data_format, pretrained)


def _prepare(
    file: Path, output: RunOutput, log: Callable[[str], None], options: TrainingOptions
) -> tuple[TrainingRun, TrainingCheckpoint]:
    """Returns the run, and the state from which it resumes, restarts or starts."""
    state = output.state_to_resume(options.restart)
    model_path = options.init or options.finetune
    initial_model = check_has_nets(load_model(model_path, output.backend)) if model_path else None
    if state:
        run = _run_of(state, file, options)
        if changed := run.changes_since(state, initial_model):
            raise InputError(
                f"{output.checkpoint} is from a run that differs in {', '.join(changed)}. Undo "
                f"the change to resume, use --restart {output.checkpoint} to continue with it, "
                "choose another output, or add --overwrite to start again."
            )
        if state.is_finished:
            log("The model is already trained. Add --overwrite to start again.")
        else:
            log(f"Resuming from step {state.step} of {output.checkpoint}.")
        return run, state
    if options.restart:
        state = load_checkpoint(options.restart, output.backend)
        run = _run_of(state, file, options)
        state = run.restarted(state, log, options)
        log(f"Resuming from step {state.step} of {options.restart}.")
        return run, state
    inherits = options.finetune or options.use_pretrain_script
    run = TrainingRun(file, options.data_format, initial_model if inherits else None)
    return run, run.initial_checkpoint(initial_model, log, options)


class _TrainingLoop:
    def __init__(
        self,
        run: TrainingRun,
        state: TrainingCheckpoint,
        output: RunOutput,
        log: Callable[[str], None],
    ):
        self._run = run
        self._settings = run.settings
        self._state = state
        self._output = output
        self._log = log
        self._batches, self._validation_data = run.make_samplers(state.model.type_map, state.seed)
        self._steps = state.steps
        self._trainer = Trainer(run.settings, state.model, self._batches, self._steps)
        if state.optimizer:
            self._trainer.load_optimizer(state.optimizer)
        if state.drawn:
            self._batches.drawn = state.drawn
        self._is_root = distributed.rank() == 0
        self._first_step = state.step
        self._start_time = time.monotonic()

    def run(self) -> None:
        settings = self._settings
        first = self._first_step
        tqdm = require("tqdm", "md", "Training a potential").tqdm
        if self._is_root:
            self._start_curve()
        # With None, tqdm shows the bar only on a terminal.
        disable_bar = None if self._is_root else True
        bar = tqdm(total=self._steps, initial=first, unit="step", leave=False, disable=disable_bar)
        with bar, deferred_signals() as caught_signal:
            for step in range(first + 1, self._steps + 1):
                if not math.isfinite(self._trainer.step(step - 1)):
                    self._raise_divergence(step)
                bar.update()
                if self._is_root and (step % settings.disp_freq == 0 or step == self._steps):
                    bar.clear()
                    self._report(step)
                caught = caught_signal()
                if caught or step % settings.save_freq == 0 or step == self._steps:
                    self._save(step)
                if caught:
                    bar.close()
                    self._exit_on_signal(caught)
        if self._is_root:
            self._log(self._output.finish(self._state))

    def _start_curve(self) -> None:
        """Opens the learning curve, and saves the starting state. A new run also reports it."""
        settings = self._settings
        text = self._state.curve
        header = curve.format_header(settings.loss.prefactors, self._validation_data is not None)
        self._curve = curve.LearningCurve(Path(settings.disp_file), text, self._log)
        # The columns change if a resumed run gains or loses its validation data.
        if not text[text.rfind("# step") :].startswith(header):
            self._curve.add(header)
        if not text:
            self._report(0)
        self._save(self._first_step)

    def _report(self, step: int) -> None:
        errors: list[Array] = [self._trainer.errors(step, self._batches, 1)]
        validation_settings = self._settings.validation_data
        if self._validation_data and validation_settings:
            count = validation_settings.numb_btch
            errors.insert(0, self._trainer.errors(step, self._validation_data, count))
        self._curve.add(curve.format_row(step, errors, self._trainer.rate(step)))
        terms = zip(self._settings.loss.prefactors, errors[0][1:], strict=True)
        parts = [
            _PROGRESS_FORMATS[term].format(x)
            for term, x in terms
            if term in _PROGRESS_FORMATS and not math.isnan(x)
        ]
        line = f"step {step:{len(str(self._steps))}}/{self._steps}  {'  '.join(parts)}"
        if step:
            seconds_per_step = (time.monotonic() - self._start_time) / (step - self._first_step)
            remaining = timedelta(seconds=round(seconds_per_step * (self._steps - step)))
            line += f"  {seconds_per_step * 1e3:.1f} ms a step, {remaining} left"
        self._log(line)

    def _save(self, step: int) -> None:
        if not all(x.isfinite().all() for x in self._trainer.network.parameters()):
            self._raise_divergence(step)
        if self._is_root:
            model = self._trainer.network.to_config()
            if step == self._steps:
                model = self._run.final_model(model, self._batches, self._log)
            self._state = dataclasses.replace(
                self._state,
                step=step,
                model=model,
                optimizer=self._trainer.optimizer.state_dict(),
                drawn=self._batches.drawn,
                curve=self._curve.text,
            )
            self._output.save(self._state)

    def _exit_on_signal(self, caught: int) -> NoReturn:
        if self._is_root:
            self._log(
                f"Stopped, and saved step {self._state.step} in {self._output.checkpoint}. "
                f"To resume, {self._output.how_to_resume()}."
            )
        raise SystemExit(_SIGNAL_EXIT_BASE + caught)

    def _raise_divergence(self, step: int) -> NoReturn:
        if not self._is_root:
            raise SystemExit(1)
        raise DivergenceError(
            f"training diverged at step {step}: the loss or a weight is not finite. "
            f"{self._output.checkpoint} still holds step {self._state.step}. Lower start_lr, "
            "and look in the data for atoms that overlap or labels in other units."
        )
