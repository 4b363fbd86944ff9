"""Checks and converts an op's arguments, as the annotations of its function say."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from tenon.core.arrays import Array
from tenon.core.conversion import asarray
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError
from tenon.core.shapes import as_integer, as_integers
from tenon.core.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

# What a composite's parameter may be. `Ints` arrives as a tuple, even if one integer was given.
Operand: TypeAlias = Tensor | float
Ints: TypeAlias = Any
# Numbers, nested lists of them, or an array.
Data: TypeAlias = Any

# The operands of a primitive, besides its data. A statistic is float32 beside half data.
Indices: TypeAlias = Array
Mask: TypeAlias = Array
Statistic: TypeAlias = Tensor

# NumPy's and PyTorch's spellings, each with the names that an op here may have for it.
_ALIASES = {
    "axis": ("dim", "dims"),
    "dim": ("axis", "dims"),
    "keepdims": ("keepdim",),
    "input": ("x", "a"),
    "other": ("b",),
    "y": ("b",),
    "mat2": ("b",),
    "split_size": ("split_size_or_sections",),
    "exponent": ("b",),
    "start_axis": ("start_dim",),
    "stop_axis": ("end_dim",),
}


# The parameters that name an axis. A bool given for one was meant for another parameter.
_AXIS_NAMES = frozenset({"axis", "dim", "dim0", "dim1", "dim2", "dims", "start_dim", "end_dim"})


def takes_axis(function: Callable[P, R]) -> Callable[P, R]:
    """Let a function that is no op take `axis` and `keepdims`, as the ops do."""

    @functools.wraps(function)
    def respelt(*args: P.args, **kwargs: P.kwargs) -> R:
        for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
            if alias in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return respelt


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return asarray(value)
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    raise ArgumentError(f"expected a tensor, but got a {kind}. Convert it with tenon.tensor().")


def as_operand(value: Any) -> Operand:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise ArgumentError(f"the integer {value} does not fit 64 bits. Give it as a float.")
    return value if isinstance(value, numbers.Real) else as_tensor(value)  # type: ignore[return-value]


def _as_number(value: Any) -> float:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"expected a number, but got {value!r}. Give an int or a float.")
    return as_operand(value)  # type: ignore[return-value]


def _as_tensors(values: Any) -> list[Tensor]:
    if not isinstance(values, list | tuple) or not values:
        raise ArgumentError("expected a list of tensors. Give a list or a tuple of at least one.")
    return [as_tensor(value) for value in values]


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Tensor": as_tensor,
    "Indices": as_tensor,
    "Mask": as_tensor,
    "Statistic": as_tensor,
    "Array": as_operand,
    "Operand": as_operand,
    "Sequence[Tensor]": _as_tensors,
    "int": as_integer,
    "Ints": as_integers,
    "float": _as_number,
    "bool": bool,
    DType.__name__: as_dtype,
}


def _convert(annotation: str, value: Any) -> Any:
    if annotation.endswith(" | None"):
        return None if value is None else _convert(annotation.removesuffix(" | None"), value)
    converter = _CONVERTERS.get(annotation)
    return converter(value) if converter else value


class Parameters:
    """The parameters of an op's function, whose module must postpone its annotations."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.annotations: dict[str, str] = function.__annotations__

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @functools.cached_property
    def _kinds(self) -> tuple[list[str], str | None, bool, dict[str, Any]]:
        """The positional names, the name of `*args`, whether there is `**kwargs`, the defaults."""
        every = self.signature.parameters.values()
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return (
            [p.name for p in named if p.kind is not p.KEYWORD_ONLY],
            next((p.name for p in every if p.kind is p.VAR_POSITIONAL), None),
            any(p.kind is p.VAR_KEYWORD for p in every),
            {p.name: p.default for p in named},
        )

    @property
    def variadic(self) -> str | None:
        return self._kinds[1]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument by name, converted. The entry for `*args` is a tuple."""
        positional, variadic, takes_any, defaults = self._kinds
        given = dict(zip(positional, args, strict=False))
        if variadic:
            given[variadic] = args[len(positional) :]
        elif len(args) > len(positional):
            raise self._misuse(f"got {len(args)} arguments by position")
        for name, value in kwargs.items():
            if name not in self.annotations:
                name = next((n for n in _ALIASES.get(name, ()) if n in self.annotations), name)
            if name in given and (name != variadic or given[name]):
                raise self._misuse(f"got '{name}' twice")
            if name not in defaults and name != variadic and not takes_any:
                raise self._misuse(f"has no argument '{name}'")
            given[name] = (value,) if name == variadic else value
        for name, value in given.items():
            annotation = self.annotations.get(name, "")
            try:
                if type(value) is bool and name in _AXIS_NAMES and "bool" not in annotation:
                    raise ArgumentError(
                        f"expected an integer, but got {value}. Pass a flag by its name, as in "
                        "keepdim=True."
                    )
                if name == variadic and annotation != "Ints":
                    given[name] = tuple(_convert(annotation, item) for item in value)
                else:
                    given[name] = _convert(annotation, value)
            except ArgumentError as error:
                raise ArgumentError(f"argument '{name}': {error}") from None
        arguments = defaults | given
        for name, value in arguments.items():
            if value is inspect.Parameter.empty:
                raise self._misuse(f"needs the argument '{name}'")
        return arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        """Call the function on what `bind` returned."""
        positional, variadic = self._kinds[:2]
        if not variadic:
            return self._function(**arguments)
        rest = dict(arguments)
        return self._function(*[rest.pop(name) for name in positional], *rest.pop(variadic), **rest)

    def _misuse(self, fault: str) -> ArgumentError:
        return ArgumentError(f"{fault}. It takes ({', '.join(self.signature.parameters)}).")
