"""Converts a `Record`, such as a potential's config, to JSON and named arrays, and back.

A record becomes `{"ClassName": {field: value}}`, a tuple a list, and an array `{"array": name}`.
"""

from __future__ import annotations

import dataclasses
import functools
import reprlib
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.md import descriptors, pair_terms  # noqa: F401
from tenon.md.config import PotentialConfig, Record

_field_types: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def encode(value: Any, arrays: dict[str, Array], name: str = "") -> Any:
    """Returns the JSON form of `value`, and adds its arrays to `arrays`, named by their paths."""
    prefix = f"{name}." if name else ""
    if isinstance(value, Record):
        names = [field.name for field in dataclasses.fields(value)]  # type: ignore[arg-type]
        fields = {key: encode(getattr(value, key), arrays, prefix + key) for key in names}
        return {type(value).__name__: fields}
    if isinstance(value, tuple | list):
        return [encode(x, arrays, f"{prefix}{index}") for index, x in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    return value.item() if isinstance(value, np.generic) else value


def decode(tree: Any, arrays: Mapping[str, Array]) -> PotentialConfig:
    """Rebuilds a potential from what `encode` gave, and checks each field against its type."""
    # Importing a kind defines its records, as importing `pair_terms` did for the pair terms.
    for folder in descriptors.FOLDERS:
        descriptors.load_kind(folder)
    config = _decode(tree, arrays)
    _check_type("the potential", config, PotentialConfig)
    return typing.cast(PotentialConfig, config)


def _decode(tree: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(tree, list):
        return tuple(_decode(x, arrays) for x in tree)
    if not isinstance(tree, dict):
        return tree
    ((class_name, content),) = tree.items()
    if class_name == "array":
        return arrays[content]
    cls = Record.classes.get(class_name)
    if cls is None:
        raise _needs_upgrade(class_name)
    fields = {key: _decode(x, arrays) for key, x in dict(content).items()}
    hints = _field_types(cls)
    for key, value in fields.items():
        if key not in hints:
            raise _needs_upgrade(f"{class_name}.{key}")
        _check_type(f"{class_name}.{key}", value, hints[key])
    return cls(**fields)


def _needs_upgrade(name: str) -> ModelFileError:
    return ModelFileError(
        f"the potential has a part named {name!r:.80}, which this Tenon does not know. "
        "Upgrade Tenon."
    )


def _check_type(name: str, value: Any, hint: Any) -> None:
    if not _has_type(value, hint):
        raise TypeError(
            f"expected {getattr(hint, '__name__', hint)} for {name}, got {reprlib.repr(value)}"
        )


def _has_type(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Array:
        return isinstance(value, np.ndarray)
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        hints = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(hints) == len(value) and all(map(_has_type, value, hints))
    return isinstance(value, int | float if hint is float else hint)
