"""The base class of Tenon's own layers and losses: argument checks, parameters and `repr`."""

import inspect
from collections.abc import Collection
from typing import Any, TypeAlias

from tenon import ops
from tenon.core.device import Device
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.nn.module import Module
from tenon.nn.parameter import Parameter

DeviceLike: TypeAlias = Device | str | None
# One integer for all spatial dimensions, or one integer for each.
SpatialSize: TypeAlias = int | tuple[int, ...] | list[int]


class BuiltinModule(Module):
    """A module that stores its constructor's arguments in attributes of the same names.

    That convention lets `extra_repr` list the settings. Each `_check_` method that takes a value
    returns it, so that a constructor can validate and assign in one statement.
    """

    def extra_repr(self) -> str:
        """Describe the constructor arguments that differ from their defaults."""
        builtin_class = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith("tenon.")
        )
        settings = []
        for name, argument in inspect.signature(builtin_class).parameters.items():
            value = vars(self).get(name, argument.default)
            if name == "bias" and isinstance(value, Tensor | None):
                value = value is not None
            items = value if isinstance(value, tuple) else (value,)
            is_setting = name in vars(self) and not isinstance(value, Tensor | Module)
            if is_setting and any(item != argument.default for item in items):
                text = getattr(value, "__name__", None) or repr(value)
                settings.append(f"{name}={text}")
        return ", ".join(settings)

    def _argument_error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{type(self).__name__}: {message}")

    def _check_count(self, name: str, value: Any, minimum: int = 0) -> int:
        if not hasattr(value, "__index__") or value < minimum:
            raise self._argument_error(f"{name} is {value!r}. Use an integer of {minimum} or more.")
        return int(value)

    def _check_choice(self, name: str, value: str, choices: Collection[str]) -> str:
        if value not in choices:
            raise self._argument_error(
                f"{name} is {value!r}. Use one of {', '.join(map(repr, choices))}."
            )
        return value

    def _check_probability(self, name: str, value: float) -> float:
        if not 0 <= value <= 1:
            raise self._argument_error(f"{name} is {value}. Use a probability from 0 to 1.")
        return value

    def _check_divisible(self, divisor_name: str, *names: str) -> None:
        """Check that the attributes `names` are multiples of the attribute `divisor_name`."""
        divisor = getattr(self, divisor_name)
        for name in names:
            value = getattr(self, name)
            if value % divisor:
                raise self._argument_error(
                    f"{name} is {value}, which is not divisible by {divisor_name}. "
                    f"Use a multiple of {divisor}."
                )

    def _add_parameter(
        self, name: str, shape: tuple[int, ...] | None, device: DeviceLike, dtype: DType | None
    ) -> None:
        """Register an uninitialised parameter, or None if `shape` is None."""
        values = None if shape is None else ops.empty(shape, dtype=dtype, device=device)
        self.register_parameter(name, None if values is None else Parameter(values))
