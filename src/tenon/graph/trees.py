"""Nested arguments and results, as flat lists of leaves."""

import dataclasses
import operator
from collections.abc import Iterable, Iterator
from typing import Any

# A container's type, its keys and the structures of its items. A leaf's is None.
Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None


def _split(value: Any) -> tuple[tuple[Any, ...], Iterable[Any]] | None:
    """The keys and the items of a container. None for a leaf."""
    cls = type(value)
    if isinstance(value, tuple) or cls is list:
        return (), value
    if isinstance(value, dict) and cls.__name__ in ("dict", "OrderedDict"):
        return tuple(value), value.values()
    if dataclasses.is_dataclass(cls) and not callable(value) and hasattr(value, "__dict__"):
        return tuple(vars(value)), vars(value).values()
    return None


def flatten(value: Any, leaves: list[Any]) -> Structure:
    """Append the leaves of tuples, lists, dicts and dataclasses to `leaves`."""
    parts = _split(value)
    if parts is None:
        leaves.append(value)
        return None
    keys, items = parts
    return type(value), keys, tuple([flatten(item, leaves) for item in items])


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


def get_contents(container: Any) -> list[Any] | dict[Any, Any]:
    """A shallow copy of the items of a list or a dict, or of the fields of a dataclass."""
    if isinstance(container, list):
        return list(container)
    return dict(container if isinstance(container, dict) else vars(container))


def has_contents(container: Any, contents: list[Any] | dict[Any, Any]) -> bool:
    """Whether a container still holds the very objects that `get_contents` returned."""
    old, new = contents, get_contents(container)
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = [*old, *old.values()], [*new, *new.values()]
    return len(old) == len(new) and all(map(operator.is_, old, new))


def set_contents(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
        return
    items = container if isinstance(container, dict) else vars(container)
    items.clear()
    items.update(contents)


def list_mutable_containers(value: Any) -> list[Any]:
    """The lists, dicts and dataclasses that `flatten` takes apart, outermost first."""
    parts = _split(value)
    if parts is None:
        return []
    containers = [] if isinstance(value, tuple) else [value]
    for item in parts[1]:
        containers += list_mutable_containers(item)
    return containers
