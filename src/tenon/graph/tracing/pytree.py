"""Flattens nested arguments and results into lists of leaves, as JAX's pytrees do."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

# A container's type, its keys and the structures of its items. A leaf has the structure None.
Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None


def split(value: Any) -> tuple[tuple[Any, ...], Iterable[Any]] | None:
    """The keys and the items of a container, or None for a leaf."""
    cls = type(value)
    if isinstance(value, tuple) or cls is list:
        return (), value
    if isinstance(value, dict) and cls.__name__ in ("dict", "OrderedDict"):
        return tuple(value), value.values()
    if dataclasses.is_dataclass(cls) and not callable(value) and hasattr(value, "__dict__"):
        return tuple(vars(value)), vars(value).values()
    return None


def flatten(value: Any, leaves: list[Any]) -> Structure:
    """Append the leaves of nested tuples, lists, dicts and dataclasses to `leaves`."""
    parts = split(value)
    if parts is None:
        leaves.append(value)
        return None
    keys, items = parts
    return type(value), keys, tuple([flatten(item, leaves) for item in items])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Build new containers with this structure around the next leaves."""
    if structure is None:
        return next(leaves)
    cls, keys, item_structures = structure
    items = [unflatten(item, leaves) for item in item_structures]
    if issubclass(cls, tuple | list):
        return cls(*items) if hasattr(cls, "_fields") else cls(items)
    if issubclass(cls, dict):
        return cls(zip(keys, items, strict=True))
    instance: Any = object.__new__(cls)
    vars(instance).update(zip(keys, items, strict=True))
    return instance
