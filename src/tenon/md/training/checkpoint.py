"""All that a run needs to go on after a kill, in one file."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.conversion import tensor
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.io.checkpoint import load, save
from tenon.md.description import Description, Layer, Net
from tenon.md.training.data import System
from tenon.md.training.settings import Settings

_FORMAT = "tenon md train 1"
# These may change between the parts of a run. The systems count by their contents.
_FREE = {"file", "disp_file", "disp_freq", "save_freq", "validation_data", "systems"}
_RECORDS = {kind.__name__: kind for kind in (Description, Net, Layer)}


@dataclass(frozen=True)
class Checkpoint:
    # What the run's result depends on, as text, by the name of each setting.
    identity: dict[str, str]
    # A digest of the model that it was given to start from, if any.
    origin: str | None
    seed: int
    steps: int
    step: int
    model: Description
    optimizer: dict[str, Any] | None = None
    drawn: list[int] | None = None
    # The text of the learning curve so far.
    curve: str = ""
    # Whether the model has been written.
    is_finished: bool = False

    def save(self, path: Path) -> None:
        save({"format": _FORMAT, **vars(self), "model": _stored(self.model)}, path)

    @staticmethod
    def load(path: Path) -> Checkpoint:
        stored = load(path)
        try:
            if stored.pop("format") == _FORMAT:
                return Checkpoint(**stored | {"model": _restored(stored["model"])})
        except (AttributeError, KeyError, TypeError):
            pass
        raise ModelFileError(f"{path}: this is no checkpoint of `tenon md train`. Move it away.")


def _stored(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {type(value).__name__: {name: _stored(x) for name, x in vars(value).items()}}
    if isinstance(value, tuple):
        return tuple(map(_stored, value))
    return tensor(value) if isinstance(value, np.ndarray) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        kind, fields = value.popitem()
        return _RECORDS[kind](**{name: _restored(x) for name, x in fields.items()})
    if isinstance(value, tuple):
        return tuple(map(_restored, value))
    return value.numpy() if isinstance(value, Tensor) else value


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value):
        value = {name: x for name, x in vars(value).items() if name not in _FREE}
    if isinstance(value, dict):
        for name, x in value.items():
            yield from _leaves(x, f"{path}.{name}" if path else name)
    else:
        yield path, value


def digest(value: Any) -> str:
    """Of systems or a model."""
    hashed = hashlib.sha256()

    def visit(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            hashed.update(np.ascontiguousarray(part).data)
            return part.shape
        return vars(part) if dataclasses.is_dataclass(part) else repr(part)

    hashed.update(json.dumps(value, default=visit, sort_keys=True).encode())
    return hashed.hexdigest()


def identity_of(settings: Settings, systems: Sequence[System]) -> dict[str, str]:
    data = digest([dataclasses.replace(system, name="") for system in systems])
    return {name: repr(x) for name, x in _leaves(settings)} | {"the training data": data}
