"""Flattens nested arguments and results into lists of leaves, as JAX's pytrees do."""

import dataclasses
import operator
from collections.abc import Iterable, Iterator
from typing import Any

# A container's type, its keys and the structures of its items. A leaf has the structure None.
Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None


def _split(value: Any) -> tuple[tuple[Any, ...], Iterable[Any]] | None:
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
    parts = _split(value)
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


# A traced function gets copies of the containers among its arguments. The functions below find what
# it changed in those copies, and repeat that on the caller's containers.

# The items of a list by index, of a dict by key, or of a dataclass by field name.
Contents = dict[Any, Any]


class _OldItem:
    """Stands for the item that a container held under `key` before it changed."""

    def __init__(self, key: Any) -> None:
        self.key = key


def list_mutable_containers(value: Any) -> list[Any]:
    """The lists, dicts and dataclasses that `flatten` takes apart, outermost first."""
    parts = _split(value)
    if parts is None:
        return []
    containers = [] if isinstance(value, tuple) else [value]
    for item in parts[1]:
        containers += list_mutable_containers(item)
    return containers


def copy_contents(container: Any) -> Contents:
    if isinstance(container, list):
        return dict(enumerate(container))
    return dict(container if isinstance(container, dict) else vars(container))


def find_changes(container: Any, old: Contents) -> Contents | None:
    """The new contents of a container, for `apply_changes`. None if they are still `old`."""
    new = copy_contents(container)
    if list(old) == list(new) and all(map(operator.is_, old.values(), new.values())):
        return None
    old_items = {id(item): _OldItem(key) for key, item in old.items()}
    return {key: old_items.get(id(item), item) for key, item in new.items()}


def apply_changes(container: Any, changes: Contents) -> None:
    old = copy_contents(container)
    new = {k: old[item.key] if isinstance(item, _OldItem) else item for k, item in changes.items()}
    if isinstance(container, list):
        container[:] = new.values()
    else:
        items = container if isinstance(container, dict) else vars(container)
        items.clear()
        items.update(new)
