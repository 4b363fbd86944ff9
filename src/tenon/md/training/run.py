"""Loads an input file's settings and data, and checks them against each other."""

from __future__ import annotations

import dataclasses
import math
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tenon import distributed
from tenon.md.config import PotentialConfig
from tenon.md.training import bias, loss, statistics
from tenon.md.training.architecture import with_types_first
from tenon.md.training.batches import FrameSampler
from tenon.md.training.checkpoint import TrainingCheckpoint, digest, run_identity
from tenon.md.training.data import System, read_systems
from tenon.md.training.errors import InputError
from tenon.md.training.initial_model import (
    check_initial_model,
    new_model,
    resolve_type_map,
    with_new_fitting_nets,
)
from tenon.md.training.settings import DataSettings, read_settings
from tenon.md.training.statistics import DataStatistics

_MAX_LISTED_SYSTEMS = 20


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """What the command line adds to the input file. At most one of the three paths is set."""

    # A model or a checkpoint to start from, as it is.
    init: Path | None = None
    # A model or a checkpoint to start from, with the file's order of types and a new energy bias.
    finetune: Path | None = None
    # A checkpoint to continue from, with whatever settings and data the file now has.
    restart: Path | None = None
    # Whether the architecture of `init` replaces the file's, as that of `finetune` always does.
    use_pretrain_script: bool = False
    # Whether `finetune` gives only its descriptor, and the fitting nets start from random weights.
    new_fitting_nets: bool = False
    skip_neighbor_stat: bool = False
    data_format: str | None = None


_DEFAULT_OPTIONS = TrainingOptions()


class TrainingRun:
    """The settings and systems of one input file.

    The architecture of a `pretrained` model replaces the one in the file.
    """

    def __init__(
        self, file: Path, data_format: str | None = None, pretrained: PotentialConfig | None = None
    ) -> None:
        settings = read_settings(file, pretrained)
        self.settings = settings
        self._inherits_architecture = pretrained is not None
        terms = settings.loss.prefactors
        model = settings.model
        labels = ["energy", "numb_copy", *(name for term in terms for name in loss.LABELS[term])]
        parameters = model.numb_fparam, model.numb_aparam

        def read(data_settings: DataSettings) -> list[System]:
            paths, fparam = data_settings.systems, model.default_fparam
            return read_systems(paths, labels, parameters, file.parent, data_format, fparam)

        self._systems = read(settings.training_data)
        self._validation_data = read(settings.validation_data) if settings.validation_data else []
        for system in self._systems:
            if not any(loss.is_labelled(term, system.all_arrays) for term in terms):
                raise InputError(
                    f"system {_describe_missing(system, next(iter(terms)))}, and no label for any "
                    "other term of the loss. Add labels, or leave the system out."
                )

    def _splits(self, systems: list[System]) -> bool:
        """Returns whether some systems mix types, and the descriptor needs batches that do not."""
        parts = self.settings.model.descriptor.parts
        return any(s.is_mixed for s in systems) and not any(part.mixed_types for part in parts)

    def make_samplers(
        self, type_map: tuple[str, ...], seed: int
    ) -> tuple[FrameSampler, FrameSampler | None]:
        """Returns the samplers of the training data and, if there is any, the validation data."""

        def make_sampler(
            systems: list[System], data_settings: DataSettings, name: str
        ) -> FrameSampler:
            location = f"{self.settings.file}: training.{name}"
            renumbered = [system.with_type_map(type_map) for system in systems]
            if self._splits(systems):
                _check_no_keys_by_system(data_settings, location)
                renumbered = [part for system in renumbered for part in system.split_by_formula()]
            return FrameSampler(renumbered, data_settings, location, seed)

        training = make_sampler(self._systems, self.settings.training_data, "training_data")
        validation_settings = self.settings.validation_data
        if not validation_settings:
            return training, None
        return training, make_sampler(self._validation_data, validation_settings, "validation_data")

    def initial_checkpoint(
        self,
        initial_model: PotentialConfig | None,
        log: Callable[[str], None],
        options: TrainingOptions = _DEFAULT_OPTIONS,
    ) -> TrainingCheckpoint:
        """Returns the state at step 0, with a new model or with `initial_model`. Logs a summary."""
        settings = self.settings
        seed = secrets.randbits(63) if settings.seed is None else settings.seed
        type_map = resolve_type_map(settings, self._systems, initial_model)
        batches, validation = self.make_samplers(type_map, seed)
        self._log_data(batches, validation, log)
        data = DataStatistics(settings.model, type_map, batches)
        parts = settings.model.descriptor.parts
        if not options.skip_neighbor_stat:
            # Counting also finds invalid frames early, such as those with overlapping atoms.
            for part in parts:
                data.max_neighbours(part.rcut, part.mixed_types)
            for system in validation.systems if validation else ():
                statistics.max_neighbours(system, max(x.rcut for x in parts), len(type_map), True)
        if initial_model:
            model = self._adapted(initial_model, type_map, log)
        else:
            model = new_model(settings, data)
        if options.finetune and options.new_fitting_nets:
            model = with_new_fitting_nets(settings.model, model, data)
        elif options.finetune:
            model = _with_fitted_bias(model, data, log)
        has_auto_sel = not initial_model and any(isinstance(x.sel, float) for x in parts)
        if has_auto_sel or not options.skip_neighbor_stat:
            _log_sel(model, data, log)
        return TrainingCheckpoint(
            identity=run_identity(settings, self._systems),
            origin=digest(initial_model) if initial_model else None,
            seed=seed,
            steps=self._num_steps(batches),
            step=0,
            model=model,
            inherits_architecture=self._inherits_architecture,
        )

    def restarted(
        self, state: TrainingCheckpoint, log: Callable[[str], None], options: TrainingOptions
    ) -> TrainingCheckpoint:
        """Returns `state` as the start of this run, whose settings and data may differ from its."""
        changed = self.changes_since(state, None)
        state = dataclasses.replace(state, is_finished=False)
        if not changed:
            return state
        start = self.initial_checkpoint(state.model, log, options)
        log(f"These have changed since the checkpoint: {', '.join(changed)}.")
        has_same_weights = start.model.type_map == state.model.type_map and not any(
            ".trainable" in name for name in changed
        )
        if not has_same_weights:
            log("Other weights are trained now, so Adam's running averages start again.")
        has_same_batches = not any("training" in name for name in changed)
        return dataclasses.replace(
            state,
            identity=start.identity,
            steps=start.steps,
            model=start.model,
            seed=start.seed if "seed" in changed else state.seed,
            optimizer=state.optimizer if has_same_weights else None,
            drawn=state.drawn if has_same_batches else None,
        )

    def _log_data(
        self, batches: FrameSampler, validation: FrameSampler | None, log: Callable[[str], None]
    ) -> None:
        if self._splits(self._systems):
            log(
                "The descriptor takes batches of one formula, so the mixed-type systems are split "
                f"into {len(batches.systems)} systems."
            )
        for line in (
            *_format_systems("training", batches),
            *_format_systems("validation", validation),
        ):
            log(line)
        for term in self.settings.loss.prefactors:
            lacking = [s for s in batches.systems if not loss.is_labelled(term, s.all_arrays)]
            if lacking:
                log(
                    f"Warning: {_describe_missing(lacking[0], term)}. {len(lacking)} of "
                    f"{len(batches.systems)} systems train without that term of the loss."
                )

    def _adapted(
        self, model: PotentialConfig, type_map: tuple[str, ...], log: Callable[[str], None]
    ) -> PotentialConfig:
        """Returns an existing model in the order of types and the precision of the settings."""
        if self._inherits_architecture:
            model = with_types_first(model, type_map)
            log(f"The pretrained model gives the architecture. Its types are {' '.join(type_map)}.")
            if self.settings.overridden:
                log(f"Warning: its values replace those of {', '.join(self.settings.overridden)}.")
        if model.pair_terms and not self.settings.model.short_range:
            log("The starting model keeps its short-range table.")
        return check_initial_model(self.settings, type_map, model)

    def final_model(
        self, model: PotentialConfig, batches: FrameSampler, log: Callable[[str], None]
    ) -> PotentialConfig:
        """Returns the result of the run, given the model after the last step."""
        if not self.settings.change_bias_after_training:
            return model
        data = DataStatistics(self.settings.model, model.type_map, batches)
        return _with_fitted_bias(model, data, log)

    def _num_steps(self, batches: FrameSampler) -> int:
        settings = self.settings
        if settings.numb_steps is not None:
            return settings.numb_steps
        return math.ceil((settings.numb_epoch or 0) * batches.steps_per_epoch / distributed.size())

    def changes_since(
        self, state: TrainingCheckpoint, initial_model: PotentialConfig | None
    ) -> list[str]:
        """Returns the names of the settings that have changed since `state` was saved."""
        identity = run_identity(self.settings, self._systems)
        changed = [name for name, text in identity.items() if state.identity.get(name) != text]
        changed += sorted(state.identity.keys() - identity.keys())
        if initial_model and digest(initial_model) != state.origin:
            changed.append("the model of --init or --finetune")
        return changed


def _check_no_keys_by_system(settings: DataSettings, location: str) -> None:
    by_system = {
        "batch_size": isinstance(settings.batch_size, tuple),
        "sys_probs": settings.sys_probs is not None,
        "auto_prob": ";" in settings.auto_prob,
    }
    for key in filter(by_system.__getitem__, by_system):
        raise InputError(
            f"{location}.{key} refers to single systems, and this descriptor needs the mixed-type "
            "systems split by formula. Use one setting for all systems, or a DPA-1 descriptor."
        )


def _with_fitted_bias(
    model: PotentialConfig, data: DataStatistics, log: Callable[[str], None]
) -> PotentialConfig:
    if not any("energy" in system.all_arrays for system in data.sample):
        return model
    fitted = bias.fit_bias(model, data.sample)
    for line in bias.describe_change(model, fitted):
        log(line)
    return fitted


def _log_sel(model: PotentialConfig, data: DataStatistics, log: Callable[[str], None]) -> None:
    for part in getattr(model.descriptor, "parts", [model.descriptor]):
        rcut, sel, mixed_types, _ = part.layout
        counts = data.max_neighbours(round(rcut, 5), mixed_types)
        log(f"sel is {list(sel)}, for up to {counts} neighbours within {rcut:g} Å.")
        if np.less(sel, counts).any():
            log("Warning: sel leaves neighbours out, which makes the energy jump. Raise sel.")


def _describe_missing(system: System, term: str) -> str:
    missing = next(name for name in loss.LABELS[term] if name not in system.all_arrays)
    return system.describe_missing(missing)


def _format_systems(title: str, batches: FrameSampler | None) -> Iterator[str]:
    """Yields a table of the systems, with their batch sizes and probabilities."""
    if batches:
        yield f"   atoms   frames    batch   chance  {title} system"
        rows = [*zip(batches.systems, batches.sizes, batches.probabilities, strict=True)]
        for system, size, probability in rows[:_MAX_LISTED_SYSTEMS]:
            yield f"{system.atoms:8} {system.frames:8} {size:8} {probability:8.3f}  {system.name}"
        if len(rows) > _MAX_LISTED_SYSTEMS:
            yield f"{'':37}and {len(rows) - _MAX_LISTED_SYSTEMS} more"
        if batches.num_joined > 1:
            yield f"Each {title} batch joins {batches.num_joined} frames from any of these systems."
