"""Splits a nested Python value into a flat dict of tensors and a JSON description of the rest.

`docs/checkpoints.md` specifies the description.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.io.safetensors import METADATA_KEY, damaged_file_error

_FORMAT_VERSION = 1


def flatten(value: Any) -> tuple[dict[str, Tensor], str]:
    """Return the tensors in `value`, each named by its path, and the JSON for everything else."""
    tensors: dict[str, Tensor] = {}
    try:
        description = {"version": _FORMAT_VERSION, "value": _encode(value, (), tensors)}
        return tensors, json.dumps(description, separators=(",", ":"))
    except RecursionError:
        raise ArgumentError("save: a list or a dict contains itself. Remove the cycle.") from None


def _encode(value: Any, path: tuple[str | int, ...], tensors: dict[str, Tensor]) -> Any:
    match value.item() if isinstance(value, np.generic) else value:
        case float(number) if not math.isfinite(number):
            return {"float": repr(number)}
        case None | int() | float() | str() as scalar:
            return scalar
        case Tensor():
            name = ".".join(map(str, path)) or "tensor"
            while name in tensors or name == METADATA_KEY:
                name += "_"
            tensors[name] = value
            return {"tensor": name}
        case list() | tuple():
            items = [_encode(item, (*path, index), tensors) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        case Mapping():
            keys = [_validate_key(key, path) for key in value]
            return {"dict": [[key, _encode(value[key], (*path, key), tensors)] for key in keys]}
    type_name = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    remedy = "Convert it to tensors, numbers, strings, lists, tuples or dicts."
    if hasattr(value, "state_dict"):
        remedy = "Save its state_dict()."
    elif hasattr(value, "__dlpack__"):
        remedy = "Convert it with tenon.tensor()."
    raise ArgumentError(
        f"save: {_format_path(path)} is a {type_name}, which a file cannot hold. {remedy}"
    )


def _validate_key(key: Any, path: tuple[str | int, ...]) -> str | int:
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int):
        raise ArgumentError(
            f"save: {_format_path(path)} has the key {key!r}, but a key must be a str or an int. "
            "Convert it."
        )
    return key


def _format_path(path: tuple[str | int, ...]) -> str:
    """Write a path as the expression that reaches it from the argument of `save`."""
    return "obj" + "".join(f"[{key!r}]" for key in path)


def unflatten(tensors: dict[str, Tensor], text: str) -> Any:
    """Rebuild the value that `flatten` split."""
    try:
        description = json.loads(text)
        version = description["version"]
        if version <= _FORMAT_VERSION:
            return _decode(description["value"], tensors)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged_file_error("the checkpoint's structure cannot be read") from None
    raise ModelFileError(
        f"checkpoint format {version} is newer than this Tenon reads (up to {_FORMAT_VERSION}). "
        "Upgrade Tenon."
    )


def _decode(node: Any, tensors: dict[str, Tensor]) -> Any:
    match node:
        case None | int() | float() | str():
            return node
        case [*items]:
            return [_decode(item, tensors) for item in items]
        case {"tuple": [*items]}:
            return tuple(_decode(item, tensors) for item in items)
        case {"dict": [*pairs]}:
            return {key: _decode(item, tensors) for key, item in pairs}
        case {"tensor": name}:
            return tensors[name]
        case {"float": "inf" | "-inf" | "nan" as word}:
            return float(word)
    raise ValueError
