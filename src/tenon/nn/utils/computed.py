"""Tensors of a module that are computed from other tensors each time they are read.

Each is a property of a subclass that is made for that one module. So reading it changes no Python
state, which would stop a trace, and the module holds no stale value after an optimizer's step.
"""

from collections.abc import Callable
from typing import Any

from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.nn.module import Module

Getter = Callable[[Any], Tensor]
Setter = Callable[[Any, Tensor], None]


class _HasComputedTensors(Module):
    """A base of the subclasses that have computed tensors."""

    _original_class: type[Module]
    _computed: dict[str, property]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._computed:
            super().__setattr__(name, value)
        elif setter := self._computed[name].fset:
            setter(self, value)
        else:
            raise ArgumentError(
                f"{type(self).__name__}: '{name}' is computed from other tensors, so it cannot be "
                "assigned. Assign those tensors, or remove the normalisation first."
            )

    def __reduce_ex__(self, protocol: Any) -> Any:
        accessors = {name: (each.fget, each.fset) for name, each in self._computed.items()}
        return _rebuild, (self._original_class, accessors), vars(self)


def _rebuild(original: type[Module], accessors: dict[str, Any]) -> Module:
    computed = {name: property(*pair) for name, pair in accessors.items()}
    return object.__new__(_make_class(original, computed))


def _make_class(original: type[Module], computed: dict[str, property]) -> type[Module]:
    if not computed:
        return original
    members = {"_original_class": original, "_computed": computed, **computed}
    # The module of the class tells `extra_repr` to look further for the constructor.
    members["__module__"] = "<computed>"
    return type(original.__name__, (original, _HasComputedTensors), members)


def computed_tensors(module: Module) -> dict[str, property]:
    """Return the property of each computed tensor, by name."""
    return dict(module._computed) if isinstance(module, _HasComputedTensors) else {}


def _set_computed(module: Module, computed: dict[str, property]) -> None:
    original = module._original_class if isinstance(module, _HasComputedTensors) else type(module)
    module.__class__ = _make_class(original, computed)


def stored_tensor(module: Module, name: str) -> Tensor:
    """Return the parameter or buffer `name`, which is about to be replaced by a computed tensor."""
    tensor = module._parameters.get(name, module._buffers.get(name))
    if not isinstance(tensor, Tensor):
        raise ArgumentError(
            f"{type(module).__name__} has no parameter or buffer '{name}', or it is normalised "
            "already. Pass a name that named_parameters() lists."
        )
    return tensor


def add_computed(module: Module, name: str, getter: Getter, setter: Setter | None = None) -> None:
    """Replace the parameter or buffer `name` with the result of `getter(module)`."""
    delattr(module, name)
    _set_computed(module, computed_tensors(module) | {name: property(getter, setter)})


def remove_computed(module: Module, name: str) -> None:
    """Remove the computed tensor `name`, so that a stored one can take its place."""
    _set_computed(module, {key: x for key, x in computed_tensors(module).items() if key != name})
