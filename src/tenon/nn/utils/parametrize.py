"""Parametrisations: modules that compute a weight from the tensors that are really trained."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from tenon.autograd import no_grad
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.nn.containers import ModuleDict, ModuleList
from tenon.nn.module import Module
from tenon.nn.parameter import Buffer, Parameter
from tenon.nn.utils.computed import add_computed, remove_computed, stored_tensor

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]

M = TypeVar("M", bound=Module)


class ParametrizationList(ModuleList):
    """The parametrisations of one tensor, which apply in order, and their inputs.

    The input is `original`, or `original0`, `original1` and so on if there are several.
    """

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        originals = self._invert(tensor)
        if isinstance(originals, Tensor):
            # The tensor keeps its identity, so an optimizer that holds it goes on training it.
            tensor.data = originals
            self._names = ["original"]
            self.original = tensor if isinstance(tensor, Parameter) else Buffer(tensor)
            return
        self._names = [f"original{index}" for index in range(len(originals))]
        for name, x in zip(self._names, originals, strict=True):
            is_parameter = isinstance(tensor, Parameter)
            setattr(self, name, Parameter(x, tensor.requires_grad) if is_parameter else Buffer(x))

    def originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    def _invert(self, value: Any) -> Tensor | Sequence[Tensor]:
        with no_grad():
            for module in reversed(list(self)):
                if hasattr(module, "right_inverse"):
                    value = module.right_inverse(value)
        return value  # type: ignore[no-any-return]

    def right_inverse(self, value: Tensor) -> None:
        """Set the inputs so that the parametrised tensor becomes `value`."""
        if not all(hasattr(module, "right_inverse") for module in self):
            raise ArgumentError(
                "a parametrised tensor cannot be assigned, since a parametrisation has no "
                "right_inverse(). Define that method, or assign to the original tensor."
            )
        values = self._invert(value)
        listed = [values] if isinstance(values, Tensor) else values
        for original, new in zip(self.originals(), listed, strict=True):
            original.data = new

    def forward(self) -> Tensor:
        first, *others = self
        result: Tensor = first(*self.originals())
        for module in others:
            result = module(result)
        return result


def _get(name: str, module: Any) -> Tensor:
    result: Tensor = module.parametrizations[name]()
    return result


def _set(name: str, module: Any, value: Tensor) -> None:
    module.parametrizations[name].right_inverse(value)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the tensor `tensor_name` of `module`, or by default any tensor, is parametrised."""
    lists = module._modules.get("parametrizations")
    return isinstance(lists, ModuleDict) and (tensor_name is None or tensor_name in lists)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make reading the tensor `tensor_name` of `module` return `parametrization(original)`.

    If `parametrization` has a method `right_inverse`, that gives the initial original, or several.
    Unless `unsafe` is set, the result must keep the tensor's shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_unchanged(tensor_name, before, parametrization(before))
        module._modules["parametrizations"][tensor_name].append(parametrization)
        return module
    tensor = stored_tensor(module, tensor_name)
    before = tensor.detach()
    chain = ParametrizationList(parametrization, tensor)
    if not unsafe:
        _check_unchanged(tensor_name, before, chain())
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    module._modules["parametrizations"][tensor_name] = chain
    accessors = functools.partial(_get, tensor_name), functools.partial(_set, tensor_name)
    add_computed(module, tensor_name, *accessors)
    return module


def _check_unchanged(name: str, before: Tensor, after: Tensor) -> None:
    if (after.shape, after.dtype) != (before.shape, before.dtype):
        raise ArgumentError(
            f"register_parametrization: '{name}' would change from {before._layout} to "
            f"{after._layout}. Keep its shape and dtype, or pass unsafe=True."
        )


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Store the tensor's current value, or its original if `leave_parametrized` is False."""
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(
            f"remove_parametrizations: '{tensor_name}' of {type(module).__name__} is not "
            "parametrised. Check it with is_parametrized()."
        )
    lists = module._modules["parametrizations"]
    tensor, *others = lists[tensor_name].originals()
    if others and not leave_parametrized:
        raise ArgumentError(
            f"remove_parametrizations: '{tensor_name}' has {len(others) + 1} originals, so none "
            "can take its place. Pass leave_parametrized=True."
        )
    if leave_parametrized:
        value = getattr(module, tensor_name).detach()
        if others:
            is_parameter = isinstance(tensor, Parameter)
            tensor = Parameter(value, tensor.requires_grad) if is_parameter else value
        else:
            tensor.data = value
    remove_computed(module, tensor_name)
    del lists[tensor_name]
    if not len(lists):
        del module._modules["parametrizations"]
    setattr(module, tensor_name, tensor if isinstance(tensor, Parameter) else Buffer(tensor))
    return module
