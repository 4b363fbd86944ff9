"""Nested Python values as JSON beside a flat table of tensors. docs/checkpoints.md has the form."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.io.tensor_file import METADATA, damaged

VERSION = 1


def flatten(value: Any) -> tuple[dict[str, Tensor], str]:
    """The tensors in `value`, each named by its path, and the text that describes the rest."""
    tensors: dict[str, Tensor] = {}
    try:
        description = {"version": VERSION, "value": _encode(value, (), tensors)}
        return tensors, json.dumps(description, separators=(",", ":"))
    except RecursionError:
        raise ArgumentError("save: a list or a dict contains itself. Remove the cycle.") from None


def _encode(value: Any, path: tuple[str | int, ...], tensors: dict[str, Tensor]) -> Any:
    match value.item() if isinstance(value, np.generic) else value:
        case float(number) if not math.isfinite(number):
            return {"float": repr(number)}
        case None | int() | float() | str() as plain:
            return plain
        case Tensor():
            name = ".".join(map(str, path)) or "tensor"
            while name in tensors or name == METADATA:
                name += "_"
            tensors[name] = value
            return {"tensor": name}
        case list() | tuple():
            items = [_encode(item, (*path, place), tensors) for place, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        case Mapping():
            keys = [_checked_key(key, path) for key in value]
            return {"dict": [[key, _encode(value[key], (*path, key), tensors)] for key in keys]}
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    remedy = "Convert it to tensors, numbers, strings, lists, tuples or dicts."
    if hasattr(value, "state_dict"):
        remedy = "Save its state_dict()."
    elif hasattr(value, "__dlpack__"):
        remedy = "Convert it with tenon.tensor()."
    raise ArgumentError(f"save: {_describe(path)} is a {kind}, which a file cannot hold. {remedy}")


def _checked_key(key: Any, path: tuple[str | int, ...]) -> str | int:
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int):
        raise ArgumentError(f"save: {_describe(path)} has the key {key!r}. Use a str or an int.")
    return key


def _describe(path: tuple[str | int, ...]) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)


def unflatten(tensors: dict[str, Tensor], text: str) -> Any:
    """The value that `flatten` took apart."""
    try:
        description = json.loads(text)
        version = description["version"]
        if version <= VERSION:
            return _decode(description["value"], tensors)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged("the checkpoint's structure cannot be read") from None
    raise ModelFileError(
        f"checkpoint format {version} is newer than this Tenon reads (up to {VERSION}). "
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
