"""Validates and converts an op's arguments according to the annotations of its function."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from tenon.core.arrays import Array
from tenon.core.conversion import asarray
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, describe_type, qualified_type_name
from tenon.core.shapes import as_integer, as_integers
from tenon.core.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

# Annotations for the parameters of any op.
Operand: TypeAlias = Tensor | float
# One integer or several. The function always receives a tuple.
Ints: TypeAlias = Any
# Numbers, nested lists of them, or an array.
Data: TypeAlias = Any

# Annotations for the inputs of a primitive that take no part in type promotion. A `Statistic`, such
# as a norm's weight, is float32 when the data has a half type. An `AnyTensor`, such as a zero
# point, keeps its dtype, which the op's layout rule must check.
Indices: TypeAlias = Array
Mask: TypeAlias = Array
Statistic: TypeAlias = Tensor
AnyTensor: TypeAlias = Tensor

# Keywords from NumPy and PyTorch, each with the parameter names that it may stand for.
_KEYWORD_ALIASES = {
    "axis": ("dim", "dims"),
    "dim": ("axis", "dims"),
    "keepdims": ("keepdim",),
    "input": ("x", "a"),
    "other": ("b",),
    "y": ("b",),
    "A": ("x",),
    "mat2": ("b",),
    "split_size": ("split_size_or_sections",),
    "exponent": ("b",),
    "start_axis": ("start_dim",),
    "stop_axis": ("end_dim",),
}


# The parameters that name an axis. A bool given for one was meant for another parameter.
_AXIS_NAMES = frozenset({"axis", "dim", "dim0", "dim1", "dim2", "dims", "start_dim", "end_dim"})


def accepts_numpy_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Make a plain function accept `axis` and `keepdims` for `dim` and `keepdim`, as ops do."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
            if alias in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return wrapper


def _translate_legacy_reduction(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Replace a loss's `size_average` and `reduce`, PyTorch's old arguments, with `reduction`."""
    kwargs = dict(kwargs)
    size_average, reduce = kwargs.pop("size_average", None), kwargs.pop("reduce", None)
    if reduce is not None and not reduce:
        kwargs["reduction"] = "none"
    elif size_average is not None or reduce is not None:
        kwargs["reduction"] = "mean" if size_average is None or size_average else "sum"
    return kwargs


def accepts_legacy_reduction(function: Callable[P, R]) -> Callable[P, R]:
    """Make a plain function accept `size_average` and `reduce` for `reduction`, as ops do."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        return function(*args, **_translate_legacy_reduction(kwargs))

    return wrapper


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return asarray(value)
    raise ArgumentError(
        f"expected a tensor, but got a {qualified_type_name(value)}. "
        "Convert it with tenon.tensor()."
    )


def as_operand(value: Any) -> Operand:
    """Convert `value` to a Python number if it is a scalar, and otherwise to a tensor."""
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
        actual = "an empty one" if isinstance(values, list | tuple) else describe_type(values)
        raise ArgumentError(
            f"expected a list of tensors, but got {actual}. Pass a list or tuple of at least one."
        )
    return [as_tensor(value) for value in values]


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Tensor": as_tensor,
    "Indices": as_tensor,
    "Mask": as_tensor,
    "Statistic": as_tensor,
    "AnyTensor": as_tensor,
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


class _SignatureInfo(NamedTuple):
    """The parts of a signature that argument binding needs. It is faster than `inspect`."""

    positional: list[str]
    # The name of the `*args` parameter, if there is one.
    variadic: str | None
    has_var_keywords: bool
    defaults: dict[str, Any]


class Parameters:
    """The parameters of an op's function.

    Annotations are read as strings, so the function's module must import `annotations` from
    `__future__`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.annotations: dict[str, str] = function.__annotations__

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @functools.cached_property
    def _info(self) -> _SignatureInfo:
        parameters = self.signature.parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return _SignatureInfo(
            positional=[p.name for p in named if p.kind is not p.KEYWORD_ONLY],
            variadic=next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None),
            has_var_keywords=any(p.kind is p.VAR_KEYWORD for p in parameters),
            defaults={p.name: p.default for p in named},
        )

    @property
    def variadic(self) -> str | None:
        return self._info.variadic

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return every argument by name, converted. The entry for `*args` is a tuple."""
        positional, variadic, has_var_keywords, defaults = self._info
        given = dict(zip(positional, args, strict=False))
        if variadic:
            given[variadic] = args[len(positional) :]
        elif len(args) > len(positional):
            raise self._usage_error(f"got {len(args)} arguments by position")
        if "reduction" in defaults:
            kwargs = _translate_legacy_reduction(kwargs)
        for name, value in kwargs.items():
            if name not in self.annotations:
                candidates = _KEYWORD_ALIASES.get(name, ())
                name = next((other for other in candidates if other in self.annotations), name)
            if name in given and (name != variadic or given[name]):
                raise self._usage_error(f"got '{name}' twice")
            if name not in defaults and name != variadic and not has_var_keywords:
                raise self._usage_error(f"has no argument '{name}'")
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
                raise self._usage_error(f"needs the argument '{name}'")
        return arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        """Call the function with arguments that `bind` returned."""
        positional, variadic = self._info[:2]
        if not variadic:
            return self._function(**arguments)
        kwargs = dict(arguments)
        args = [kwargs.pop(name) for name in positional]
        args += kwargs.pop(variadic)
        return self._function(*args, **kwargs)

    def _usage_error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{problem}. It takes ({', '.join(self.signature.parameters)}).")
