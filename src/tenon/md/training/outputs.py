"""Where a run keeps its checkpoints and its result: in `tenon md`'s files, or in DeePMD-kit's."""

from __future__ import annotations

import dataclasses
import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from tenon.core.errors import TenonError
from tenon.core.files import replace_atomically
from tenon.md import files
from tenon.md.formats.serialize import serialize
from tenon.md.potential import Potential
from tenon.md.training import deepmd_files
from tenon.md.training.architecture import architecture_keys
from tenon.md.training.checkpoint import TrainingCheckpoint
from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import parse_input_file
from tenon.md.training.settings import TrainingSettings

_MAX_SETTINGS_BYTES = 1 << 26
# Not every backend of DeePMD-kit accepts these keys, so they are not added with these values.
_OMITTED_DEFAULTS = {
    "env_protection": 0,
    "lmax": 1,
    "pair_exclude_types": (),
    "atom_exclude_types": (),
}


def _merge(given: Any, actual: Any) -> Any:
    """Returns a part of the input file, with the values of `actual` in place of its own."""
    if isinstance(actual, list):
        has_same_length = isinstance(given, list) and len(given) == len(actual)
        return list(map(_merge, given, actual)) if has_same_length else actual
    if not isinstance(actual, dict):
        return actual
    aliases = {f"n_{key}" for key in actual} | {"smooth_type_embdding"}
    kept = {key: value for key, value in (given or {}).items() if key not in aliases}
    return kept | {
        key: _merge(kept.get(key), value)
        for key, value in actual.items()
        if key in kept or (key, value) not in _OMITTED_DEFAULTS.items()
    }


class RunOutput(ABC):
    """The files of a run. Only rank 0 uses them."""

    # The name of the latest checkpoint, for messages.
    checkpoint: Path
    backend = deepmd_files.TENSORFLOW

    def state_to_resume(self, restart: Path | None) -> TrainingCheckpoint | None:
        """Returns the state of an earlier attempt at this run, if it resumes without a flag."""
        return None

    def start(self, settings: TrainingSettings, state: TrainingCheckpoint) -> None:  # noqa: B027
        """Prepares the files, before the first step."""

    @abstractmethod
    def save(self, state: TrainingCheckpoint) -> None: ...

    @abstractmethod
    def finish(self, state: TrainingCheckpoint) -> str:
        """Writes the result, and returns a sentence that says where it is."""

    @abstractmethod
    def how_to_resume(self) -> str: ...


class ModelOutput(RunOutput):
    """A model file, and one checkpoint beside it."""

    def __init__(self, model: Path, overwrite: bool) -> None:
        self._model = model
        self._overwrite = overwrite
        self.checkpoint = Path(f"{model}.checkpoint")

    def state_to_resume(self, restart: Path | None) -> TrainingCheckpoint | None:
        self._check_path()
        if self._overwrite:
            return None
        if not self.checkpoint.exists():
            if self._model.exists():
                raise InputError(f"{self._model} exists. Choose another name, or add --overwrite.")
            return None
        if restart and restart.exists() and restart.samefile(self.checkpoint):
            return None
        state = TrainingCheckpoint.load(self.checkpoint)
        return dataclasses.replace(state, is_finished=state.is_finished and self._model.exists())

    def _check_path(self) -> None:
        path = self._model
        if path.is_dir():
            raise InputError(
                f"{path} is a folder. For the output, name a .tenon, .dp or .yaml file."
            )
        if not path.parent.is_dir():
            raise InputError(
                f"{path}: the folder {path.parent} does not exist. Create it, or name a .tenon, "
                ".dp or .yaml file elsewhere."
            )
        if path.suffix.lower() in (".pb", ".pth"):
            raise InputError(
                f"{path}: Tenon does not write {path.suffix} files. For the output, name a "
                ".tenon, .dp or .yaml file."
            )

    def start(self, settings: TrainingSettings, state: TrainingCheckpoint) -> None:
        # DeePMD-kit's formats cannot hold every model, and the user should learn that at once.
        if files.has_deepmd_suffix(self._model):
            try:
                serialize(state.model)
            except TenonError as error:
                raise InputError(f"{self._model}: {error}") from None

    def save(self, state: TrainingCheckpoint) -> None:
        state.save(self.checkpoint)

    def finish(self, state: TrainingCheckpoint) -> str:
        Potential(state.model).save(self._model)
        self.save(dataclasses.replace(state, is_finished=True))
        return f"Wrote {self._model}."

    def how_to_resume(self) -> str:
        return "run the same command without --overwrite"


class DeepmdOutput(RunOutput):
    """The checkpoints that `training.save_ckpt` names, and a copy of the settings."""

    def __init__(self, backend: deepmd_files.Backend, settings_file: Path) -> None:
        self.backend = backend
        self._settings_file = settings_file

    def start(self, settings: TrainingSettings, state: TrainingCheckpoint) -> None:
        self.checkpoint = Path(settings.save_ckpt)
        self._max_kept = settings.max_ckpt_keep
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        if self._settings_file.exists() and self._settings_file.samefile(settings.file):
            return
        self._write_settings(settings.file, state)

    def _write_settings(self, input_file: Path, state: TrainingCheckpoint) -> None:
        """Writes the input file's keys, with the model's own `type_map`, `sel` and nets."""
        keys = parse_input_file(input_file)
        actual = {"type_map": state.model.type_map, **architecture_keys(state.model)}
        keys["model"] = _merge(keys["model"], actual)
        encoder = json.JSONEncoder(indent=4, default=str, skipkeys=True, check_circular=False)
        with replace_atomically(self._settings_file) as file:
            try:
                for part in encoder.iterencode(keys):
                    file.write(part.encode())
                    # With YAML's anchors, a comment or an ignored key can be infinitely long.
                    if file.tell() > _MAX_SETTINGS_BYTES:
                        raise RecursionError
            except RecursionError:
                raise InputError(
                    f"{input_file}: its keys nest too deeply, or take more than "
                    f"{_MAX_SETTINGS_BYTES >> 20} MiB as JSON. Remove the anchors that repeat."
                ) from None

    def save(self, state: TrainingCheckpoint) -> None:
        deepmd_files.save_checkpoint(state, self.checkpoint, self.backend, self._max_kept)

    def finish(self, state: TrainingCheckpoint) -> str:
        return f"Finished, and saved step {state.step} in {self.checkpoint}. Now freeze the model."

    def how_to_resume(self) -> str:
        return f"train with --restart {self.checkpoint}"
