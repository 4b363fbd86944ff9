"""A run of training, from an input file to a model, on one rank or many."""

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
from tenon.md.potential import Potential
from tenon.md.training import curve
from tenon.md.training.checkpoint import TrainingCheckpoint
from tenon.md.training.errors import DivergenceError, InputError
from tenon.md.training.interrupts import deferred_signals
from tenon.md.training.run import Run
from tenon.md.training.trainer import Trainer

_SHOWN = {"e": "energy {:.2e} eV/atom", "f": "force {:.2e} eV/Å", "v": "virial {:.2e} eV/atom"}
# A shell reports a process that a signal ended with this plus the signal's number.
_SIGNALLED = 128


def checkpoint_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


def train(
    file: Path,
    output: Path,
    tell: Callable[[str], None],
    *,
    init: Path | None = None,
    overwrite: bool = False,
    data_format: str | None = None,
) -> None:
    """Train, or go on from the checkpoint beside `output`. Only rank 0 writes, and calls `tell`."""
    if distributed.rank():
        if (state := distributed.broadcast(None)) is None:
            raise SystemExit(1)
        run = Run(file, data_format)
    else:
        try:
            run = Run(file, data_format)
            state = _starting_point(run, output, init, overwrite, tell)
        except (TenonError, OSError):
            distributed.broadcast(None)
            raise
        distributed.broadcast(state)
    if not state.is_finished:
        _Loop(run, state, output, tell).finish()


def _starting_point(
    run: Run, output: Path, init: Path | None, overwrite: bool, tell: Callable[[str], None]
) -> TrainingCheckpoint:
    path = checkpoint_of(output)
    if output.is_dir() or not output.parent.is_dir() or output.suffix.lower() in (".pb", ".pth"):
        raise InputError(f"{output}: name a .tenon, .dp or .yaml file, in a folder that exists.")
    given = None if init is None else Potential.load(init).config
    if overwrite or not path.exists():
        if output.exists() and not overwrite:
            raise InputError(f"{output} exists. Choose another name, or add --overwrite.")
        return run.first_checkpoint(given, tell)
    state = TrainingCheckpoint.load(path)
    if changed := run.changes_since(state, given):
        raise InputError(
            f"{path} is from a run that differs in {', '.join(changed)}. Undo that to resume, "
            "choose another output, or add --overwrite to start again."
        )
    if state.is_finished and output.exists():
        tell(f"{output} is already trained. Add --overwrite to start again.")
        return state
    tell(f"Resuming from step {state.step} of {path}.")
    return dataclasses.replace(state, is_finished=False)


class _Loop:
    def __init__(
        self, run: Run, state: TrainingCheckpoint, output: Path, tell: Callable[[str], None]
    ):
        self._settings, self._state, self._output, self._tell = run.settings, state, output, tell
        self._batches, self._held_out = run.batches(state.model.type_map, state.seed)
        self._steps = state.steps
        self._trainer = Trainer(run.settings, state.model, self._batches, self._steps)
        if state.optimizer and state.drawn:
            self._trainer.optimizer.load_state_dict(state.optimizer)
            self._batches.drawn = state.drawn
        self._leads = distributed.rank() == 0
        self._first, self._began = state.step, time.monotonic()

    def finish(self) -> None:
        settings, first = self._settings, self._first
        tqdm = require("tqdm", "md", "Training a potential").tqdm
        if self._leads:
            self._begin()
        hidden = None if self._leads else True
        bar = tqdm(total=self._steps, initial=first, unit="step", leave=False, disable=hidden)
        with bar, deferred_signals() as caught_signal:
            for step in range(first + 1, self._steps + 1):
                if not math.isfinite(self._trainer.step(step - 1)):
                    self._diverged(step)
                bar.update()
                if self._leads and (step % settings.disp_freq == 0 or step == self._steps):
                    bar.clear()
                    self._report(step)
                caught = caught_signal()
                if caught or step % settings.save_freq == 0 or step == self._steps:
                    self._save(step)
                if caught:
                    bar.close()
                    self._pause(caught)
        if self._leads:
            Potential(self._state.model).save(self._output)
            dataclasses.replace(self._state, is_finished=True).save(checkpoint_of(self._output))
            self._tell(f"Wrote {self._output}.")

    def _begin(self) -> None:
        settings, text = self._settings, self._state.curve
        header = curve.header(settings.loss.prefactors, self._held_out is not None)
        self._curve = curve.Curve(Path(settings.disp_file), text, self._tell)
        # The columns change if a resumed run gains or loses its validation data.
        if not text[text.rfind("# step") :].startswith(header):
            self._curve.add(header)
        if not text:
            self._report(0)
            self._save(0)

    def _report(self, step: int) -> None:
        errors: list[Array] = [self._trainer.errors(step, self._batches, 1)]
        if self._held_out and (keys := self._settings.validation_data):
            errors.insert(0, self._trainer.errors(step, self._held_out, keys.numb_btch))
        self._curve.add(curve.row(step, errors, self._trainer.rate(step)))
        terms = zip(self._settings.loss.prefactors, errors[0][1:], strict=True)
        parts = [
            _SHOWN[term].format(x) for term, x in terms if term in _SHOWN and not math.isnan(x)
        ]
        line = f"step {step:{len(str(self._steps))}}/{self._steps}  {'  '.join(parts)}"
        if step:
            pace = (time.monotonic() - self._began) / (step - self._first)
            left = timedelta(seconds=round(pace * (self._steps - step)))
            line += f"  {pace * 1e3:.1f} ms a step, {left} left"
        self._tell(line)

    def _save(self, step: int) -> None:
        if not all(x.isfinite().all() for x in self._trainer.network.parameters()):
            self._diverged(step)
        if self._leads:
            self._state = dataclasses.replace(
                self._state,
                step=step,
                model=self._trainer.network.to_config(),
                optimizer=self._trainer.optimizer.state_dict(),
                drawn=self._batches.drawn,
                curve=self._curve.text,
            )
            self._state.save(checkpoint_of(self._output))

    def _pause(self, caught: int) -> NoReturn:
        if self._leads:
            self._tell(
                f"Stopped, and saved step {self._state.step} in {checkpoint_of(self._output)}. "
                "To resume, give the same command, without --overwrite."
            )
        raise SystemExit(_SIGNALLED + caught)

    def _diverged(self, step: int) -> NoReturn:
        if not self._leads:
            raise SystemExit(1)
        raise DivergenceError(
            f"training diverged at step {step}: the loss or a weight is not finite. "
            f"{checkpoint_of(self._output)} still holds step {self._state.step}. Lower start_lr, "
            "and look in the data for atoms that overlap or labels in other units."
        )
