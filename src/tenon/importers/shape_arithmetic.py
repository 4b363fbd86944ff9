"""Ops on `ShapeTensor`s that keep their elements symbolic.

A front end gives a node one of the rules here. When the node has a `ShapeTensor` as an input, the
interpreter tries the rule first. If the rule cannot be exact, the node runs on ordinary tensors,
which is always right, but turns any size that it gives into a size from data.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import copy_to_tensor
from tenon.core.dtypes import DType
from tenon.core.symbols import (
    SymInt,
    data_symbols,
    evaluate,
    statically_equal,
    sym_max,
    sym_min,
    symbol_names,
)
from tenon.core.tensor import Tensor
from tenon.importers.shape_tensors import (
    ShapeTensor,
    SymBool,
    SymFraction,
    make_shape_tensor,
)
from tenon.importers.values import EdgeValue, is_readable, to_list

# Runs the node on other inputs.
RunNode = Callable[[Sequence[EdgeValue]], Sequence[EdgeValue]]
# Maps a node's inputs to its outputs, or raises `_InexactError`.
ShapeRule = Callable[[Sequence[EdgeValue], RunNode], list[EdgeValue]]

# A larger tensor is not shape arithmetic.
MAX_ELEMENTS = 256
_MAX_EXACT_FLOAT32 = 1 << 24
_MAX_DENOMINATOR = 256
_NUMBER_DTYPES = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)


class _InexactError(Exception):
    """The result has no exact symbolic form."""


def _to_integer(x: Any) -> Any:
    if isinstance(x, int | SymInt):
        return x
    if not (isinstance(x, float) and x.is_integer() and abs(x) < _MAX_EXACT_FLOAT32):
        raise _InexactError
    return int(x)


def _is_at_least(size: Any, bound: int) -> bool:
    """Whether `size >= bound`. This may guard an input's dimension, but never a size from data."""
    if data_symbols(size) and not statically_equal(sym_max(size, bound), size):
        raise _InexactError
    return bool(size >= bound)


def _to_fraction(x: Any) -> tuple[Any, int]:
    """Write a float as a size divided by a small power of two, so that arithmetic is exact."""
    if isinstance(x, SymFraction):
        numerator, denominator = x.numerator, x.denominator
    elif type(x) is float and math.isfinite(x):
        numerator, denominator = x.as_integer_ratio()
    else:
        numerator, denominator = x, 1
    is_small = isinstance(denominator, int) and denominator <= _MAX_DENOMINATOR
    if not is_small or denominator.bit_count() != 1:
        raise _InexactError
    return _to_integer(numerator), denominator


def _from_fraction(numerator: Any, denominator: Any) -> Any:
    if not _is_at_least(denominator, 1):
        raise _InexactError
    if isinstance(numerator, int) and isinstance(denominator, int):
        return float(np.float32(numerator / denominator))
    return numerator if statically_equal(denominator, 1) else SymFraction(numerator, denominator)


def _on_fractions(function: Callable[..., tuple[Any, Any]]) -> Callable[[Any, Any], Any]:
    """Lift a function of the fractions a/p and b/q, which takes `a, p, b, q`."""
    return lambda x, y: _from_fraction(*function(*_to_fraction(x), *_to_fraction(y)))


def _floor(x: Any) -> Any:
    if isinstance(x, SymFraction):
        return x.numerator // x.denominator
    return x if isinstance(x, SymInt) else x // 1


def _negate(x: Any) -> Any:
    return SymFraction(-x.numerator, x.denominator) if isinstance(x, SymFraction) else -x


def _divide_toward_zero(a: Any, b: Any) -> Any:
    if not _is_at_least(b, 1):
        raise _InexactError
    return a // b if _is_at_least(a, 0) else -(-a // b)


def _floor_divide(a: Any, b: Any) -> Any:
    if not _is_at_least(b, 1):
        raise _InexactError
    return a // b


def _modulo(a: Any, b: Any) -> Any:
    """The remainder of a nonnegative size, on whose sign all conventions agree."""
    if not _is_at_least(a, 0):
        raise _InexactError
    return a - _divide_toward_zero(a, b) * b


def _truncate(x: Any) -> Any:
    if isinstance(x, SymFraction):
        return _divide_toward_zero(x.numerator, x.denominator)
    return _to_integer(x)


def _check_order_holds_at_zero(a: Any, b: Any) -> None:
    """Symbols are ordered on the assumption that inputs' dimensions are at least 1."""
    zeros = dict.fromkeys(symbol_names((a, b)), 0)
    with contextlib.suppress(ZeroDivisionError):
        if evaluate(sym_min(a, b), zeros) != min(evaluate((a, b), zeros)):
            raise _InexactError


def _min(a: Any, b: Any) -> Any:
    _check_order_holds_at_zero(a, b)
    return sym_min(a, b)


def _max(a: Any, b: Any) -> Any:
    _check_order_holds_at_zero(a, b)
    return sym_max(a, b)


def _where(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, SymBool) and condition.needs_runtime():
        raise _InexactError
    return a if condition else b


def _predicate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if isinstance(a, SymFraction) or isinstance(b, SymFraction):
        raise _InexactError
    is_symbolic = any(isinstance(x, SymInt | SymBool) for x in (a, b))
    return SymBool(function, (a, b)) if is_symbolic else function(a, b)


_COMPARISONS = {
    name: functools.partial(_predicate, getattr(operator, name))
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_ON_ANY_DTYPE: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "neg": _negate,
    "abs": lambda x: abs(_to_integer(x)),
    "max": lambda *xs: functools.reduce(_max, map(_to_integer, xs)),
    "min": lambda *xs: functools.reduce(_min, map(_to_integer, xs)),
    "where": _where,
    "and": functools.partial(_predicate, operator.and_),
    "or": functools.partial(_predicate, operator.or_),
    "not": lambda x: _predicate(operator.xor, x, True),
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = _ON_ANY_DTYPE | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide_toward_zero,
    "floor_divide": _floor_divide,
    "mod": _modulo,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = _ON_ANY_DTYPE | {
    "add": _on_fractions(lambda a, p, b, q: (a * q + b * p, p * q)),
    "sub": _on_fractions(lambda a, p, b, q: (a * q - b * p, p * q)),
    "mul": _on_fractions(lambda a, p, b, q: (a * b, p * q)),
    "div": _on_fractions(lambda a, p, b, q: (a * q, b * p)),
    "floor": _floor,
    "ceil": lambda x: _negate(_floor(_negate(x))),
}
_REDUCTIONS = {"prod": operator.mul, "sum": operator.add, "max": _max, "min": _min}


def _element_indices(x: EdgeValue) -> Any:
    return np.arange(math.prod(x.shape)).reshape(x.shape)


def elementwise_rule(name: str) -> ShapeRule:
    """The rule of a broadcasting op. `name` is a key of `_ON_INTEGERS` or of `_ON_FLOATS`."""

    def rule(inputs: Sequence[EdgeValue], run: RunNode) -> list[EdgeValue]:
        dtype = inputs[-1].dtype
        functions = _ON_FLOATS if dtype.is_floating_point else _ON_INTEGERS
        if name not in functions or dtype not in (*_NUMBER_DTYPES, dtypes.bool_):
            raise _InexactError
        broadcast_indices = np.broadcast_arrays(*map(_element_indices, inputs))
        operands = []
        for x, indices in zip(inputs, broadcast_indices, strict=True):
            elements = to_list(x)
            operands.append([elements[index] for index in indices.flat])
        results = list(map(functions[name], *operands))
        result_dtype = dtypes.bool_ if name in _COMPARISONS else dtype
        return [make_shape_tensor(results, broadcast_indices[0].shape, result_dtype)]

    return rule


def cast_rule(dtype: DType) -> ShapeRule:
    def rule(inputs: Sequence[EdgeValue], run: RunNode) -> list[EdgeValue]:
        (x,) = inputs
        elements = x.elements
        if dtype is dtypes.bool_:
            if x.dtype is not dtype:
                elements = [_predicate(operator.ne, element, 0) for element in elements]
        elif dtype not in _NUMBER_DTYPES or x.dtype not in _NUMBER_DTYPES:
            raise _InexactError
        elif not dtype.is_floating_point:
            elements = list(map(_truncate, elements))
        return [make_shape_tensor(elements, x.shape, dtype)]

    return rule


def reduction_rule(name: str, keepdim: bool) -> ShapeRule:
    """The rule of a reduction of a vector. `name` is prod, sum, max or min."""

    def rule(inputs: Sequence[EdgeValue], run: RunNode) -> list[EdgeValue]:
        x = inputs[0]
        if len(x.shape) != 1:
            raise _InexactError
        total = functools.reduce(_REDUCTIONS[name], map(_to_integer, to_list(x)))
        return [make_shape_tensor([total], (1,) if keepdim else (), x.dtype)]

    return rule


def movement_rule(data_inputs: Container[int]) -> ShapeRule:
    """The rule of an op that only moves the elements of the inputs at `data_inputs`.

    The op itself runs, on tensors that hold the elements' indices.
    """

    def rule(inputs: Sequence[EdgeValue], run: RunNode) -> list[EdgeValue]:
        elements: list[Any] = []
        operands = list(inputs)
        for index, x in enumerate(inputs):
            if index in data_inputs:
                operands[index] = copy_to_tensor(_element_indices(x) + len(elements), dtypes.int64)
                elements += to_list(x)
            elif isinstance(x, ShapeTensor):
                raise _InexactError
        results = []
        for moved in run(operands):
            if moved.numel() > MAX_ELEMENTS:
                raise _InexactError
            selected = [elements[index] for index in to_list(moved)]
            results.append(make_shape_tensor(selected, moved.shape, inputs[0].dtype))
        return results

    return rule


def try_shape_rule(
    rule: ShapeRule, inputs: Sequence[EdgeValue], run: RunNode
) -> list[EdgeValue] | None:
    """A node's outputs in symbolic form, or None if they have none."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if not all(is_readable(x) and x.numel() <= MAX_ELEMENTS for x in tensors):
        return None
    try:
        return rule(inputs, run)
    except _InexactError:
        return None
