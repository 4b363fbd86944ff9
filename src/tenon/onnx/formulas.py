"""Shape arithmetic in a trace: the ops that keep a `Formula` one, so that its sizes stay known.

Whatever they cannot do exactly becomes a tensor, which is always right.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import tensor_from
from tenon.core.symbols import Symbol, data_symbols, evaluate, least, most, same
from tenon.core.tensor import Tensor
from tenon.onnx.elements import CARRIERS, dtype_of, element_name
from tenon.onnx.values import (
    Formula,
    Question,
    Quotient,
    Value,
    formula,
    is_known,
    items,
    symbol_names,
)

_MOST_ITEMS = 256
# The ops that only move elements, each with the places of the inputs that hold those.
_MOVES: dict[str, Sequence[int]] = {
    **dict.fromkeys(["Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape"], (0,)),
    **dict.fromkeys(["Flatten", "Transpose", "Expand", "Tile", "GatherElements"], (0,)),
    **dict.fromkeys(["ScatterND", "ScatterElements"], (0, 2)),
    "Concat": range(_MOST_ITEMS),
}


class _InexactError(Exception):
    pass


def _is_at_least(size: Any, bound: int) -> bool:
    """Whether `size >= bound`. This may guard the sizes of inputs, but never a size from data."""
    if data_symbols(size) and not same(most(size, bound), size):
        raise _InexactError
    return bool(size >= bound)


def _min(a: Any, b: Any) -> Any:
    """The smaller size, unless finding it assumes that a dimension of an input is not 0."""
    result = least(a, b)
    zeros = dict.fromkeys(symbol_names(a) | symbol_names(b), 0)
    with contextlib.suppress(ZeroDivisionError):
        if evaluate(result, zeros) != min(evaluate((a, b), zeros)):
            raise _InexactError
    return result


def _max(a: Any, b: Any) -> Any:
    _min(a, b)
    return most(a, b)


def _select(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, Question) and needs_runtime(condition):
        raise _InexactError
    return a if condition else b


def needs_runtime(question: Question) -> bool:
    """Whether a graph must compute the answer, because a guard cannot stand in for it."""
    return question.is_data_dependent() or question.tests_for_empty()


def _whole(x: Any) -> Any:
    if isinstance(x, int | Symbol):
        return x
    if not (isinstance(x, float) and x.is_integer() and abs(x) < 1 << 24):
        raise _InexactError
    return int(x)


def _fraction(x: Any) -> tuple[Any, int]:
    """A float as a size over a small power of two. Sums and products of such are not rounded."""
    if isinstance(x, Quotient):
        above, below = x.above, x.below
    else:
        above, below = x.as_integer_ratio() if type(x) is float and math.isfinite(x) else (x, 1)
    if not isinstance(below, int) or below > 256 or below.bit_count() != 1:
        raise _InexactError
    return _whole(above), below


def _quotient(above: Any, below: Any) -> Any:
    if not _is_at_least(below, 1):
        raise _InexactError
    if isinstance(above, int) and isinstance(below, int):
        return float(np.float32(above / below))
    return above if isinstance(below, int) and below == 1 else Quotient(above, below)


def _on_fractions(function: Callable[..., tuple[Any, Any]]) -> Callable[[Any, Any], Any]:
    return lambda a, b: _quotient(*function(*_fraction(a), *_fraction(b)))


def _floor(x: Any) -> Any:
    return x.above // x.below if isinstance(x, Quotient) else x if type(x) is Symbol else x // 1


def _negative(x: Any) -> Any:
    return Quotient(-x.above, x.below) if isinstance(x, Quotient) else -x


def _divide(a: Any, b: Any) -> Any:
    """Toward zero."""
    if not _is_at_least(b, 1):
        raise _InexactError
    return a // b if _is_at_least(a, 0) else -(-a // b)


def _truncated(x: Any) -> Any:
    return _divide(x.above, x.below) if isinstance(x, Quotient) else _whole(x)


def _question(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def ask(a: Any, b: Any) -> Any:
        if isinstance(a, Quotient) or isinstance(b, Quotient):
            raise _InexactError
        is_open = any(isinstance(x, Symbol | Question) for x in (a, b))
        return Question(function, (a, b)) if is_open else function(a, b)

    return ask


_ON_ANY: dict[str, Callable[..., Any]] = {
    "Neg": _negative,
    "Max": lambda *xs: functools.reduce(_max, map(_whole, xs)),
    "Min": lambda *xs: functools.reduce(_min, map(_whole, xs)),
    "Abs": lambda x: abs(_whole(x)),
    "Where": _select,
    "Equal": _question(operator.eq),
    "Less": _question(operator.lt),
    "LessOrEqual": _question(operator.le),
    "Greater": _question(operator.gt),
    "GreaterOrEqual": _question(operator.ge),
    "And": _question(operator.and_),
    "Or": _question(operator.or_),
    "Not": lambda x: _question(operator.xor)(x, True),
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = _ON_ANY | {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": lambda a, b: a - _divide(a, b) * b if _is_at_least(a, 0) else _whole(None),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = _ON_ANY | {
    "Add": _on_fractions(lambda a, p, b, q: (a * q + b * p, p * q)),
    "Sub": _on_fractions(lambda a, p, b, q: (a * q - b * p, p * q)),
    "Mul": _on_fractions(lambda a, p, b, q: (a * b, p * q)),
    "Div": _on_fractions(lambda a, p, b, q: (a * q, b * p)),
    "Floor": _floor,
    "Ceil": lambda x: _negative(_floor(_negative(x))),
}
_REDUCTIONS = {"ReduceProd": operator.mul, "ReduceSum": operator.add}
_REDUCTIONS |= {"ReduceMax": _max, "ReduceMin": _min}
_WIDE = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)


def _elementwise(op: str, inputs: Sequence[Value]) -> Value:
    dtype = inputs[-1].dtype
    table = _ON_FLOATS if dtype.is_floating_point else _ON_INTEGERS
    if op not in table or dtype not in (*_WIDE, dtypes.bool_):
        raise _InexactError
    places = np.broadcast_arrays(*(np.arange(math.prod(x.shape)).reshape(x.shape) for x in inputs))
    columns = [
        [own[i] for i in at.flat] for own, at in zip(map(items, inputs), places, strict=True)
    ]
    is_question = op.startswith(("Equal", "Less", "Greater"))
    results = list(map(table[op], *columns))
    return formula(results, places[0].shape, dtypes.bool_ if is_question else dtype)


def _cast(x: Formula, to: int) -> Value:
    dtype = dtype_of(to)
    if dtype is dtypes.bool_:
        results = [n if x.dtype is dtype else _question(operator.ne)(n, 0) for n in x.items]
    elif dtype not in _WIDE or x.dtype not in _WIDE or element_name(to) in CARRIERS:
        raise _InexactError
    else:
        results = list(x.items if dtype.is_floating_point else map(_truncated, x.items))
    return formula(results, x.shape, dtype)


def _moved(run: Callable[..., Any], inputs: Sequence[Value], data: Sequence[int]) -> list[Value]:
    """The op itself moves the elements' numbers."""
    pool, operands = list[Any](), list(inputs)
    for place, x in enumerate(inputs):
        if place in data:
            numbers = np.arange(math.prod(x.shape)).reshape(x.shape) + len(pool)
            operands[place] = tensor_from(numbers, dtypes.int64)
            pool += items(x)
        elif isinstance(x, Formula):
            raise _InexactError
    results = run(operands)
    if any(x.numel() > _MOST_ITEMS for x in results):
        raise _InexactError
    return [formula([pool[i] for i in items(x)], x.shape, inputs[0].dtype) for x in results]


def follow(
    op: str, attributes: Mapping[str, Any], inputs: Sequence[Value], run: Callable[..., Any]
) -> list[Value] | None:
    """A node's results, if they can be formulas. `run` gives them for a list of other inputs."""
    if op == "CastLike" and isinstance(inputs[0], Formula) and inputs[1].dtype is inputs[0].dtype:
        return [inputs[0]]
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if not all(is_known(x) and x.numel() <= _MOST_ITEMS for x in tensors):
        return None
    try:
        if op in _MOVES and attributes.get("reduction", "none") == "none":
            return _moved(run, inputs, _MOVES[op])
        if op == "Cast":
            return [_cast(inputs[0], attributes["to"])]
        x = inputs[0]
        if op in _REDUCTIONS and len(x.shape) == 1 and not attributes.get("noop_with_empty_axes"):
            total = functools.reduce(_REDUCTIONS[op], map(_whole, items(x)))
            return [formula([total], (1,) * attributes.get("keepdims", 1), x.dtype)]
        return [_elementwise(op, inputs)] if op in _ON_FLOATS or op in _ON_INTEGERS else None
    except _InexactError:
        return None
