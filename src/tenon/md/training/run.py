"""Loads an input file's settings and data, and checks them against each other."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tenon import distributed
from tenon.md.config import PotentialConfig
from tenon.md.training import loss, statistics
from tenon.md.training.batches import FrameSampler
from tenon.md.training.checkpoint import TrainingCheckpoint, digest, run_identity
from tenon.md.training.data import System, read_systems
from tenon.md.training.errors import InputError
from tenon.md.training.initial_model import check_initial_model, new_model, resolve_type_map
from tenon.md.training.settings import DataSettings, read_settings

_MAX_LISTED_SYSTEMS = 20


class TrainingRun:
    """The settings and systems of one input file."""

    def __init__(self, file: Path, data_format: str | None = None) -> None:
        settings = read_settings(file)
        self.settings = settings
        terms = settings.loss.prefactors
        model = settings.model
        labels = ["energy", "numb_copy", *(name for term in terms for name in loss.LABELS[term])]
        parameters = model.numb_fparam, model.numb_aparam

        def read(data_settings: DataSettings) -> list[System]:
            return read_systems(data_settings.systems, labels, parameters, file.parent, data_format)

        self._systems = read(settings.training_data)
        self._validation_data = read(settings.validation_data) if settings.validation_data else []
        # Virials and atomic weights are optional, unless the loss has no other terms.
        required_terms = [term for term in terms if term in ("e", "f")] or list(terms)
        for system in self._systems:
            for term in required_terms:
                for name in set(loss.LABELS[term]) - set(system.arrays):
                    raise InputError(
                        f"system {system.describe_missing(name)}, which the loss needs. Add it, "
                        f"or set loss.start_pref_{term} and limit_pref_{term} to 0."
                    )

    def make_samplers(
        self, type_map: tuple[str, ...], seed: int
    ) -> tuple[FrameSampler, FrameSampler | None]:
        """Returns the samplers of the training data and, if there is any, the validation data."""

        def make_sampler(
            systems: list[System], data_settings: DataSettings, name: str
        ) -> FrameSampler:
            location = f"{self.settings.file}: training.{name}"
            renumbered = [system.with_type_map(type_map) for system in systems]
            return FrameSampler(renumbered, data_settings, location, seed)

        training = make_sampler(self._systems, self.settings.training_data, "training_data")
        validation_settings = self.settings.validation_data
        if not validation_settings:
            return training, None
        return training, make_sampler(self._validation_data, validation_settings, "validation_data")

    def initial_checkpoint(
        self, initial_model: PotentialConfig | None, log: Callable[[str], None]
    ) -> TrainingCheckpoint:
        """Returns the state at step 0, with a new model or with `initial_model`. Logs a summary."""
        settings = self.settings
        seed = secrets.randbits(63) if settings.seed is None else settings.seed
        type_map = resolve_type_map(settings, self._systems, initial_model)
        batches, validation = self.make_samplers(type_map, seed)
        for line in (
            *_format_systems("training", batches),
            *_format_systems("validation", validation),
        ):
            log(line)
        for term in settings.loss.prefactors:
            lacking = [s for s in batches.systems if not loss.is_labelled(term, s.arrays)]
            if lacking:
                missing = next(name for name in loss.LABELS[term] if name not in lacking[0].arrays)
                log(
                    f"Warning: {lacking[0].describe_missing(missing)}. {len(lacking)} of "
                    f"{len(batches.systems)} systems train without that term of the loss."
                )
        # Counting neighbours also finds invalid frames early, such as those with overlapping atoms.
        counts = [
            statistics.max_neighbours(system, settings.model.rcut, len(type_map))
            for system in (*batches.systems, *(validation.systems if validation else ()))
        ]
        max_counts = np.max(counts[: len(batches.systems)], 0).tolist()
        if initial_model:
            model = check_initial_model(settings, type_map, initial_model)
        else:
            model = new_model(settings, type_map, batches, max_counts)
        log(f"sel is {list(model.sel)}, for up to {max_counts} neighbours within {model.rcut:g} Å.")
        if np.less(model.sel, max_counts).any():
            log("Warning: sel leaves neighbours out, which makes the energy jump. Raise sel.")
        steps = settings.numb_steps
        if steps is None:
            steps = math.ceil(
                (settings.numb_epoch or 0) * batches.steps_per_epoch / distributed.size()
            )
        identity = run_identity(settings, self._systems)
        origin = digest(initial_model) if initial_model else None
        return TrainingCheckpoint(identity, origin, seed, steps, step=0, model=model)

    def changes_since(
        self, state: TrainingCheckpoint, initial_model: PotentialConfig | None
    ) -> list[str]:
        """Returns the names of the settings that have changed since `state` was saved."""
        identity = run_identity(self.settings, self._systems)
        changed = [name for name, text in identity.items() if state.identity.get(name) != text]
        changed += sorted(state.identity.keys() - identity.keys())
        if initial_model and digest(initial_model) != state.origin:
            changed.append("--init")
        return changed


def _format_systems(title: str, batches: FrameSampler | None) -> Iterator[str]:
    """Yields a table of the systems, with their batch sizes and probabilities."""
    if batches:
        yield f"   atoms   frames    batch   chance  {title} system"
        rows = [*zip(batches.systems, batches.sizes, batches.probabilities, strict=True)]
        for system, size, probability in rows[:_MAX_LISTED_SYSTEMS]:
            yield f"{system.atoms:8} {system.frames:8} {size:8} {probability:8.3f}  {system.name}"
        if len(rows) > _MAX_LISTED_SYSTEMS:
            yield f"{'':37}and {len(rows) - _MAX_LISTED_SYSTEMS} more"
