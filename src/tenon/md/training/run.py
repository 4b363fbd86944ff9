"""What an input file asks for: its settings with their data, checked against each other."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tenon import distributed
from tenon.md.config import PotentialConfig
from tenon.md.training import loss, start, statistics
from tenon.md.training.batches import Batches
from tenon.md.training.checkpoint import TrainingCheckpoint, digest, run_identity
from tenon.md.training.data import System, read_systems
from tenon.md.training.errors import InputError
from tenon.md.training.settings import DataSettings, read_settings

_MAX_LISTED = 20


class Run:
    def __init__(self, file: Path, data_format: str | None = None) -> None:
        self.settings = settings = read_settings(file)
        terms, model = settings.loss.prefactors, settings.model
        labels = ["energy", "numb_copy", *(name for term in terms for name in loss.LABELS[term])]
        parameters = model.numb_fparam, model.numb_aparam

        def read(keys: DataSettings) -> list[System]:
            return read_systems(keys.systems, labels, parameters, file.parent, data_format)

        self._systems = read(settings.training_data)
        self._held_out = read(settings.validation_data) if settings.validation_data else []
        for system in self._systems:
            # Only the virial and the atoms' weights are optional.
            for term in [term for term in terms if term in ("e", "f")] or terms:
                for name in set(loss.LABELS[term]) - set(system.arrays):
                    raise InputError(
                        f"system {system.name}: {name}.npy is missing from its sets. Add it, or "
                        f"set loss.start_pref_{term} and limit_pref_{term} to 0."
                    )

    def batches(self, type_map: tuple[str, ...], seed: int) -> tuple[Batches, Batches | None]:
        """Of the training data, and of the validation data."""

        def of(systems: list[System], keys: DataSettings, name: str) -> Batches:
            place = f"{self.settings.file}: training.{name}"
            return Batches([system.under(type_map) for system in systems], keys, place, seed)

        validation = self.settings.validation_data
        return (
            of(self._systems, self.settings.training_data, "training_data"),
            of(self._held_out, validation, "validation_data") if validation else None,
        )

    def first_checkpoint(
        self, given: PotentialConfig | None, tell: Callable[[str], None]
    ) -> TrainingCheckpoint:
        settings = self.settings
        seed = secrets.randbits(63) if settings.seed is None else settings.seed
        type_map = start.type_map_of(settings, self._systems, given)
        batches, held_out = self.batches(type_map, seed)
        for line in (*_table("training", batches), *_table("validation", held_out)):
            tell(line)
        for term in settings.loss.prefactors:
            if lacking := [s.name for s in batches.systems if not loss.is_labelled(term, s.arrays)]:
                tell(
                    f"Warning: {len(lacking)} of {len(batches.systems)} systems, as {lacking[0]}, "
                    f"have no {loss.LABELS[term][-1]}.npy, and train without that term."
                )
        # Counting also finds the frames that have no energy, as when two atoms coincide.
        counts = [
            statistics.most_neighbours(system, settings.model.rcut, len(type_map))
            for system in (*batches.systems, *(held_out.systems if held_out else ()))
        ]
        most = np.max(counts[: len(batches.systems)], 0).tolist()
        if given:
            model = start.given_model(settings, type_map, given)
        else:
            model = start.new_model(settings, type_map, batches, most)
        tell(f"sel is {list(model.sel)}, for up to {most} neighbours within {model.rcut:g} Å.")
        if np.less(model.sel, most).any():
            tell("Warning: sel leaves neighbours out, which makes the energy jump. Raise it.")
        steps = settings.numb_steps
        if steps is None:
            steps = math.ceil((settings.numb_epoch or 0) * batches.epoch / distributed.size())
        identity = run_identity(settings, self._systems)
        return TrainingCheckpoint(identity, digest(given) if given else None, seed, steps, 0, model)

    def changes_since(self, state: TrainingCheckpoint, given: PotentialConfig | None) -> list[str]:
        """What keeps this run from being the one that saved `state`."""
        identity = run_identity(self.settings, self._systems)
        changed = [name for name, text in identity.items() if state.identity.get(name) != text]
        changed += sorted(state.identity.keys() - identity.keys())
        return changed + ["--init"] * bool(given and digest(given) != state.origin)


def _table(title: str, batches: Batches | None) -> Iterator[str]:
    if batches:
        yield f"   atoms   frames    batch   chance  {title} system"
        rows = [*zip(batches.systems, batches.sizes, batches.probabilities, strict=True)]
        for system, size, share in rows[:_MAX_LISTED]:
            yield f"{system.atoms:8} {system.frames:8} {size:8} {share:8.3f}  {system.name}"
        if len(rows) > _MAX_LISTED:
            yield f"{'':37}and {len(rows) - _MAX_LISTED} more"
