"""Containers that hold modules or parameters, by index or by name."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from tenon.core.errors import ArgumentError, IndexingError, describe_type
from tenon.core.tensor import Tensor
from tenon.nn.module import Module, Role
from tenon.nn.parameter import Parameter

T = TypeVar("T")


class _ListContainer(Module, Generic[T]):
    """The list interface of the containers. Each item is registered under its index as a name."""

    _role: ClassVar[Role] = Role.MODULE

    def _items(self) -> dict[str, T]:
        return self._members(self._role)

    def _check_item(self, item: Any) -> Any:
        if not isinstance(item, Module):
            raise ArgumentError(
                f"{type(self).__name__}: got {describe_type(item)}, which is not a module. "
                "Pass instances of Module, and unpack a list of them with *."
            )
        return item

    def _name_at(self, index: int) -> str:
        names = list(self._items())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexingError(
                f"{type(self).__name__}: index {index} is out of range for {len(names)} items. "
                "Use an index below the length."
            )
        return names[index]

    def _renumber(self, items: list[T]) -> None:
        """Replace the contents with `items`, named from 0 again."""
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def _slice(self, items: dict[str, T]) -> Self:
        return type(self)().extend(items.values())

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[T]:
        return iter(self._items().values())

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> T | Self:
        if isinstance(index, slice):
            named_items = list(self._items().items())
            return self._slice(dict(named_items[index]))
        item: T = vars(self)[self._name_at(index)]
        return item

    def __setitem__(self, index: int, item: T) -> None:
        self._set_member(self._name_at(index), self._check_item(item), self._role)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, items: Iterable[T]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[T]) -> Self:
        return type(self)().extend([*self, *items])

    def append(self, item: T) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[T]) -> Self:
        position = len(self)
        for item in [self._check_item(item) for item in items]:
            while str(position) in self._roles:
                position += 1
            self._set_member(str(position), item, self._role)
        return self

    def insert(self, index: int, item: T) -> Self:
        items = list(self)
        items.insert(index, self._check_item(item))
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> T:
        item = self[index]
        del self[index]
        return item


class Sequential(_ListContainer[Module]):
    """Runs its modules in order, passing the output of each one to the next.

    Pass the modules as separate arguments, or as one dict to give them names.
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(map(self._check_item, modules))

    def _slice(self, items: dict[str, Module]) -> Sequential:
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        members = vars(self)
        module_role = self._role
        for name, role in self._roles.items():
            if role is module_role:
                input = members[name](input)
        return input


class ModuleList(_ListContainer[Module]):
    """Holds modules in a list, and registers them so that `parameters()` and `to()` reach them."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _items(self) -> dict[str, Module]:
        # An item that is None keeps its index.
        return {name: vars(self)[name] for name, role in self._roles.items() if role is self._role}

    def _check_item(self, item: Any) -> Any:
        return None if item is None else super()._check_item(item)


class ParameterList(_ListContainer[Tensor]):
    """Holds and registers parameters in a list. A plain tensor is wrapped in a `Parameter`."""

    _role = Role.PARAMETER

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _check_item(self, item: Any) -> Parameter:
        return item if isinstance(item, Parameter) else Parameter(item)

    def extra_repr(self) -> str:
        return "\n".join(f"({name}): {x._layout}" for name, x in self._items().items())


class _DictContainer(Module, Generic[T]):
    """The dict interface of the containers. Each item is registered under its key as a name."""

    _role: ClassVar[Role] = Role.MODULE

    def __len__(self) -> int:
        return len(self._members(self._role))

    def __iter__(self) -> Iterator[str]:
        return iter(self._members(self._role))

    def __contains__(self, key: str) -> bool:
        return self._roles.get(key) is self._role

    def __getitem__(self, key: str) -> T:
        if key not in self:
            raise KeyError(key)
        item: T = vars(self)[key]
        return item

    def __setitem__(self, key: str, item: T) -> None:
        self._register(key, item, self._role)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        return self._members(self._role).keys()

    def values(self) -> ValuesView[T]:
        return self._members(self._role).values()

    def items(self) -> ItemsView[str, T]:
        return self._members(self._role).items()

    def update(self, modules: Mapping[str, T] | Iterable[tuple[str, T]]) -> None:
        for key, item in dict(modules).items():
            self[key] = item

    def pop(self, key: str) -> T:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self:
            del self[key]


class ModuleDict(_DictContainer[Module]):
    """Holds modules in a dict, and registers them so that `parameters()` and `to()` reach them."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_DictContainer[Tensor]):
    """Holds and registers parameters in a dict. A plain tensor is wrapped in a `Parameter`."""

    _role = Role.PARAMETER

    def __init__(
        self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        super().__init__()
        if type(parameters) is dict:
            # PyTorch sorts the keys of a plain dict, which decides the order of `parameters()`.
            parameters = sorted(parameters.items())
        self.update(() if parameters is None else parameters)

    def __setitem__(self, key: str, item: Tensor) -> None:
        super().__setitem__(key, item if isinstance(item, Parameter) else Parameter(item))

    def extra_repr(self) -> str:
        return "\n".join(f"({name}): {x._layout}" for name, x in self.items())
