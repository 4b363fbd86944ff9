"""Nested arguments and results, as flat lists of leaves."""

import dataclasses
from collections.abc import Iterator
from typing import Any

# A container's type, its keys and the structures of its items. A leaf's is None.
Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None


def flatten(value: Any, leaves: list[Any]) -> Structure:
    """Append the leaves of tuples, lists, dicts and dataclasses to `leaves`."""
    kind = type(value)
    if isinstance(value, tuple) or kind is list:
        keys, items = (), value
    elif isinstance(value, dict) and kind.__name__ in ("dict", "OrderedDict"):
        keys, items = tuple(value), value.values()
    elif dataclasses.is_dataclass(kind) and not callable(value) and hasattr(value, "__dict__"):
        keys, items = tuple(vars(value)), vars(value).values()
    else:
        leaves.append(value)
        return None
    return kind, keys, tuple([flatten(item, leaves) for item in items])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, inner = structure
    items = [unflatten(item, leaves) for item in inner]
    if issubclass(kind, tuple | list):
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if issubclass(kind, dict):
        return kind(zip(keys, items, strict=True))
    result: Any = object.__new__(kind)
    vars(result).update(zip(keys, items, strict=True))
    return result
