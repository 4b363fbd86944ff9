"""Splits a nested Python value into a flat dict of tensors and a JSON description of the rest.

`docs/checkpoints.md` specifies the description.
"""

import json
import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tenon.core.conversion import tensor
from tenon.core.dtypes import DTYPES
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.io.safetensors import METADATA_KEY
from tenon.io.tensor_reader import damaged_file_error

# Version 2 adds NumPy arrays. A file that holds none is written as version 1.
_FORMAT_VERSION = 2
_TENSOR_DTYPES = {dtype.name for dtype in DTYPES}


def state_dict_recipe(library: str) -> str:
    """The two lines that replace saving and loading a whole model, where `library` saves it."""
    return (
        f"    {library}.save(model.state_dict(), path)\n"
        "    model.load_state_dict(tenon.load(path))  # after building the model"
    )


def module_versions(state: object) -> dict[str, Any]:
    """The entries of a state dict's `_metadata` that say more than that a module has version 1."""
    metadata = getattr(state, "_metadata", None) if isinstance(state, dict) else None
    return {name: entry for name, entry in (metadata or {}).items() if entry != {"version": 1}}


def flatten(value: Any) -> tuple[dict[str, Tensor], str]:
    """Return the tensors in `value`, each named by its path, and the JSON for everything else."""
    tensors: dict[str, Tensor] = {}
    try:
        text = json.dumps(_encode(value, (), tensors), separators=(",", ":"))
        # A quote inside a string is escaped, so only an array's node can match.
        version = 2 if '{"array":' in text else 1
        return tensors, f'{{"version":{version},"value":{text}}}'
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
        case np.ndarray() if value.dtype.kind in "biufc":
            values = value
            if value.dtype.name not in _TENSOR_DTYPES:
                values = value.ravel().view(np.uint8).reshape(*value.shape, value.itemsize)
            return {"array": _encode(tensor(values), path, tensors), "dtype": value.dtype.str}
        case list() | tuple():
            items = [_encode(item, (*path, index), tensors) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        case Mapping():
            keys = [_validate_key(key, path) for key in value]
            node = {"dict": [[key, _encode(value[key], (*path, key), tensors)] for key in keys]}
            if versions := module_versions(value):
                node["metadata"] = _encode(versions, (*path, "_metadata"), tensors)
            return node
    type_name = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    remedy = "Convert it to tensors, numbers, strings, lists, tuples or dicts."
    if hasattr(value, "state_dict"):
        remedy = "Save its state_dict()."
        if hasattr(value, "forward"):
            remedy += "\n" + state_dict_recipe("tenon")
    elif hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        remedy = "Convert it with tenon.tensor()."
    raise ArgumentError(
        f"save: {format_path(path)} is a {type_name}, which a file cannot hold. {remedy}"
    )


def _validate_key(key: Any, path: tuple[str | int, ...]) -> str | int:
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int):
        raise ArgumentError(
            f"save: {format_path(path)} has the key {key!r}, but a key must be a str or an int. "
            "Convert it."
        )
    return key


def format_path(path: Iterable[Any]) -> str:
    """Write a path as the expression that reaches it from the saved object."""
    return "obj" + "".join(f"[{key!r}]" for key in path)


def unflatten(tensors: dict[str, Tensor], text: str) -> Any:
    """Rebuild the value that `flatten` split."""
    try:
        description = json.loads(text)
        version = description["version"]
        if version <= _FORMAT_VERSION:
            return _decode(description["value"], tensors)
    except (ValueError, KeyError, TypeError, SyntaxError, RecursionError):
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
        case {"array": {"tensor": name}, "dtype": str(code)} if np.dtype(code).kind in "biufc":
            values, dtype = tensors[name].cpu().numpy(), np.dtype(code)
            return values if dtype.name in _TENSOR_DTYPES else values.view(dtype).squeeze(-1)
        case {"dict": [*pairs], "metadata": versions}:
            result = OrderedDict(_decode({"dict": pairs}, tensors))
            vars(result)["_metadata"] = _decode(versions, tensors)
            return result
        case {"dict": [*pairs]}:
            return {key: _decode(item, tensors) for key, item in pairs}
        case {"tensor": name}:
            return tensors[name]
        case {"float": "inf" | "-inf" | "nan" as word}:
            return float(word)
    raise ValueError
