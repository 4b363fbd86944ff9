"""Repeats what a traced function did to the containers among its arguments.

The function gets copies of those containers. Its changes to them are found here, and applied to the
caller's containers after each run.
"""

import operator
from typing import Any

from tenon.graph.tracing import pytree

# The items of a list by index, of a dict by key, or of a dataclass by field name.
Contents = dict[Any, Any]


class _OldItem:
    """Stands for the item that a container held under `key` before it changed."""

    def __init__(self, key: Any) -> None:
        self.key = key


def list_mutable_containers(value: Any) -> list[Any]:
    """The lists, dicts and dataclasses that `pytree.flatten` takes apart, outermost first."""
    parts = pytree.split(value)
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
