"""What the built-in layers share."""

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

AnyDevice: TypeAlias = Device | str | None
# One integer for all spatial axes, or one for each.
Sizes: TypeAlias = int | tuple[int, ...] | list[int]


class Layer(Module):
    """A module that keeps its constructor's arguments in attributes of the same names."""

    def extra_repr(self) -> str:
        """The settings that differ from their defaults."""
        built_in = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("tenon."))
        shown = []
        for name, argument in inspect.signature(built_in).parameters.items():
            value = vars(self).get(name, argument.default)
            if name == "bias" and isinstance(value, Tensor | None):
                value = value is not None
            items = value if isinstance(value, tuple) else (value,)
            is_setting = name in vars(self) and not isinstance(value, Tensor | Module)
            if is_setting and any(item != argument.default for item in items):
                shown.append(f"{name}={getattr(value, '__name__', None) or repr(value)}")
        return ", ".join(shown)

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{type(self).__name__}: {message}")

    def _count(self, name: str, value: Any, least: int = 0) -> int:
        if not hasattr(value, "__index__") or value < least:
            raise self._error(f"{name} is {value!r}. Use an integer of {least} or more.")
        return int(value)

    def _choice(self, name: str, value: str, choices: Collection[str]) -> str:
        if value not in choices:
            raise self._error(f"{name} is {value!r}. Use one of {', '.join(map(repr, choices))}.")
        return value

    def _probability(self, name: str, value: float) -> float:
        if not 0 <= value <= 1:
            raise self._error(f"{name} is {value}. Use a probability from 0 to 1.")
        return value

    def _check_divides(self, divisor: str, *counts: str) -> None:
        for count in counts:
            if getattr(self, count) % getattr(self, divisor):
                raise self._error(
                    f"{count} is {getattr(self, count)}, which {divisor} cannot split evenly. "
                    f"Use a multiple of {getattr(self, divisor)}."
                )

    def _add_parameter(
        self, name: str, shape: tuple[int, ...] | None, device: AnyDevice, dtype: DType | None
    ) -> None:
        """Register a parameter that is yet to be initialised, or None if there is no `shape`."""
        values = None if shape is None else ops.empty(shape, dtype=dtype, device=device)
        self.register_parameter(name, None if values is None else Parameter(values))
