"""A model's config.json, in the form that timm publishes."""

import json
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon.core.errors import ModelFileError
from tenon.vision.preprocessing import CROP_MODES, INTERPOLATIONS, Preprocessing

_MOST_CLASSES = 1_000_000
_MOST_PIXELS = 8192


@dataclass(frozen=True)
class Config:
    architecture: str
    num_classes: int
    preprocessing: Preprocessing
    labels: list[str] | None


class _Fields:
    """The fields of a config, which stand at its top or under `pretrained_cfg`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            top = json.loads(path.read_bytes(), parse_float=_whole_if_possible)
        except OSError as error:
            raise ModelFileError(f"{path}: {error.strerror}. Check the path.") from None
        except (ValueError, RecursionError) as error:
            raise ModelFileError(f"{path}: not valid JSON ({error}). Correct the file.") from None
        nested = (top.get("pretrained_cfg") or {}) if isinstance(top, dict) else None
        if not isinstance(nested, dict):
            raise ModelFileError(f"{path}: not a model's config. Use one in timm's form.")
        self.values = {k: v for part in (nested, top) for k, v in part.items() if v is not None}

    def get(self, name: str, default: Any, is_valid: Callable[[Any], bool], wanted: str) -> Any:
        value = self.values.get(name, default)
        if not is_valid(value):
            found = json.dumps(value)[:60] if name in self.values else "missing"
            raise ModelFileError(f"{self.path}: {name} is {found}. Tenon needs {wanted}.")
        return value

    def choice(self, name: str, default: str | None, choices: Collection[str]) -> str:
        wanted = f"one of {', '.join(choices)}"
        return str(self.get(name, default, lambda value: value in tuple(choices), wanted))


def _whole_if_possible(text: str) -> float:
    """JSON does not tell 224.0 from 224."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most


def _is_number(value: Any, above: float = -math.inf, most: float = 1e30) -> bool:
    return type(value) in (int, float) and above < value <= most


def _is_list(value: Any, length: int, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and len(value) == length and all(map(is_item, value))


def read_config(path: Path, architectures: Collection[str]) -> Config:
    """Read and check a config. A field that is left out takes ImageNet's usual value."""
    fields = _Fields(path)
    architecture = fields.choice("architecture", None, architectures)
    classes = fields.get(
        "num_classes", 1000, lambda n: _is_count(n, _MOST_CLASSES), "an integer of 1 or more"
    )
    return Config(architecture, classes, _preprocessing(fields), _labels(fields, classes))


def read_labels(path: Path, classes: int) -> list[str] | None:
    """The names of the classes in a config of any architecture, if it has them."""
    return _labels(_Fields(path), classes)


def _preprocessing(fields: _Fields) -> Preprocessing:
    channels, height, width = fields.get(
        "input_size",
        [3, 224, 224],
        lambda size: _is_list(size, 3, lambda n: _is_count(n, _MOST_PIXELS)) and size[0] in (1, 3),
        "[channels, height, width], with 1 or 3 channels",
    )

    def per_channel(name: str, default: list[float], above: float, kind: str) -> tuple[float, ...]:
        def is_valid(values: Any) -> bool:
            return _is_list(values, channels, lambda value: _is_number(value, above))

        return tuple(fields.get(name, default, is_valid, f"a list of {channels} {kind}"))

    return Preprocessing(
        (channels, height, width),
        fields.get("crop_pct", 0.875, lambda v: _is_number(v, 0.01, 1), "a fraction, up to 1"),
        fields.choice("crop_mode", "center", CROP_MODES),
        fields.choice("interpolation", "bicubic", INTERPOLATIONS),
        per_channel("mean", [0.485, 0.456, 0.406], -1e30, "numbers"),
        per_channel("std", [0.229, 0.224, 0.225], 0, "positive numbers"),
    )


def _labels(fields: _Fields, classes: int) -> list[str] | None:
    key = next((key for key in ("label_names", "id2label") if fields.values.get(key)), None)
    if key is None:
        return None

    def in_order(names: Any) -> Any:
        if isinstance(names, dict) and len(names) == classes:
            return [names.get(str(index)) for index in range(classes)]
        return names

    def is_valid(names: Any) -> bool:
        return _is_list(in_order(names), classes, lambda name: type(name) in (str, int))

    names = in_order(fields.get(key, None, is_valid, f"a name for each of {classes} classes"))
    descriptions = fields.get("label_descriptions", {}, lambda v: isinstance(v, dict), "an object")
    return [str(descriptions.get(str(name)) or name) for name in names]
