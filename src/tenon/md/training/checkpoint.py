"""Training checkpoints: everything that a killed run needs to resume, in one file.

A checkpoint stores the field names of `TrainingCheckpoint` and of the classes of the
settings. Renaming one of those fields would keep older runs from resuming.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.conversion import tensor
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.io.checkpoint import File, load, save
from tenon.md import records
from tenon.md.config import MLP, DenseLayer, PotentialConfig
from tenon.md.descriptors.se_e2_a import flat
from tenon.md.training.data import System
from tenon.md.training.settings import TrainingSettings

_FORMAT = "tenon md train 2"
# These settings may change when a run resumes. Systems are compared by content, not by path.
_CHANGEABLE_SETTINGS = {
    *("file", "location", "overridden", "systems", "use_srtab", "validation_data"),
    *("disp_file", "disp_freq", "save_freq", "save_ckpt", "max_ckpt_keep"),
}
# Older checkpoints lack these fields, so they are stored only when they are set.
_OPTIONAL_FIELDS = {
    *("weight_decay", "decoupled_weight_decay", "gradient_max_norm", "change_bias_after_training"),
    *("default_fparam", "env_protection", "pair_exclude_types", "atom_exclude_types"),
    "short_range",
}
# Format 1 holds the model as the flat record of an se_e2_a potential, with these classes.
_FLAT_FORMAT = "tenon md train 1"
# Its identity has these keys of the descriptor directly under `model`.
_FLAT_DESCRIPTOR_KEYS = (
    *("sel", "rcut", "rcut_smth", "axis_neuron"),
    *("type_one_side", "exclude_types", "set_davg_zero"),
)
_FLAT_CLASSES: dict[str, Any] = {
    "Description": lambda **fields: flat.from_flat(fields),
    "Net": MLP,
    "Layer": DenseLayer,
}


@dataclass(frozen=True)
class TrainingCheckpoint:
    """The state of a run after `step` of its `steps` steps."""

    # The settings and data that determine the run's result, as text, by the setting's name.
    identity: dict[str, str]
    # The digest of the model given with `--init` or `--finetune`, or None.
    origin: str | None
    seed: int
    steps: int
    step: int
    model: PotentialConfig
    optimizer: dict[str, Any] | None = None
    # The number of batches that each system has supplied.
    drawn: list[int] | None = None
    # The text of the learning curve so far.
    curve: str = ""
    # Whether the final model has been written.
    is_finished: bool = False
    # Whether the architecture came from a pretrained model, so that the input file may lack it.
    inherits_architecture: bool = False

    def save(self, file: File) -> None:
        save({"format": _FORMAT, **vars(self), "model": _serialize(self.model)}, file)

    @staticmethod
    def load(path: Path) -> TrainingCheckpoint:
        stored = load(path)
        try:
            read = {_FORMAT: _deserialize, _FLAT_FORMAT: _deserialize_flat}[stored.pop("format")]
            if read is _deserialize_flat:
                stored["identity"] = _upgrade_flat_identity(stored["identity"])
            return TrainingCheckpoint(**stored | {"model": read(stored["model"])})
        except (AttributeError, KeyError, TypeError, json.JSONDecodeError):
            pass
        raise ModelFileError(
            f"{path}: expected a checkpoint of a training run, got a file with other contents. "
            "Use the checkpoint that a run wrote, or move this file away to start a new run."
        )


def _stored_fields(instance: Any) -> dict[str, Any]:
    """Returns a dataclass's fields under the keys that a checkpoint uses for them."""
    if isinstance(instance, PotentialConfig) and (record := flat.to_flat(instance)):
        return record
    return {
        field: value
        for field, value in vars(instance).items()
        if field not in _OPTIONAL_FIELDS or value
    }


def _serialize(model: PotentialConfig) -> dict[str, Any]:
    arrays: dict[str, Array] = {}
    tree = records.encode(model, arrays)
    return {"tree": json.dumps(tree), "arrays": {name: tensor(x) for name, x in arrays.items()}}


def _deserialize(stored: dict[str, Any]) -> PotentialConfig:
    arrays = {name: x.numpy() for name, x in stored["arrays"].items()}
    return records.decode(json.loads(stored["tree"]), arrays)


def _deserialize_flat(value: Any) -> Any:
    if isinstance(value, dict):
        class_name, fields = value.popitem()
        return _FLAT_CLASSES[class_name](**{key: _deserialize_flat(x) for key, x in fields.items()})
    if isinstance(value, tuple):
        return tuple(map(_deserialize_flat, value))
    return value.numpy() if isinstance(value, Tensor) else value


def _upgrade_flat_identity(identity: dict[str, str]) -> dict[str, str]:
    new_names = {f"model.{key}": f"model.descriptor.{key}" for key in _FLAT_DESCRIPTOR_KEYS}
    renamed = {new_names.get(name, name): text for name, text in identity.items()}
    return renamed | {"model.descriptor.type": repr("se_e2_a")}


def _flatten_settings(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the dotted path and value of each setting that must not change on resuming."""
    if dataclasses.is_dataclass(value):
        fields = _stored_fields(value)
        value = {name: x for name, x in fields.items() if name not in _CHANGEABLE_SETTINGS}
    if isinstance(value, dict):
        for name, x in value.items():
            yield from _flatten_settings(x, f"{path}.{name}" if path else name)
    elif isinstance(value, tuple) and any(map(dataclasses.is_dataclass, value)):
        for index, x in enumerate(value):
            yield from _flatten_settings(x, f"{path}[{index}]")
    else:
        yield path, value


def digest(value: Any) -> str:
    """Returns the SHA-256 of a model, or of nested lists and dictionaries of arrays."""
    hasher = hashlib.sha256()

    def encode(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part).data)
            return part.shape
        return _stored_fields(part) if dataclasses.is_dataclass(part) else repr(part)

    hasher.update(json.dumps(value, default=encode, sort_keys=True).encode())
    return hasher.hexdigest()


def run_identity(settings: TrainingSettings, systems: Sequence[System]) -> dict[str, str]:
    """Returns the settings and a digest of the data, which a resumed run must match."""
    identity = {name: repr(value) for name, value in _flatten_settings(settings)}
    # The name is left empty, so that a system may move. Older checkpoints depend on these keys.
    contents = [
        {"name": "", "types": system.types, "names": system.type_map, "arrays": system.arrays}
        for system in systems
    ]
    identity["the training data"] = digest(contents)
    if table := settings.model.short_range:
        identity["the table of use_srtab"] = hashlib.sha256(
            table.use_srtab.read_bytes()
        ).hexdigest()
    return identity
