"""What flows along the edges of an ONNX graph, and the forms in which its ops ask for it.

A value is a tensor, a list of them for a sequence, or None for an optional that is empty. In a
trace it may also be a `Formula`.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import array_of, tensor_from
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError, TraceError
from tenon.core.shapes import Shape
from tenon.core.symbols import Atom, Symbol, data_symbols, evaluate, hint, least, most, same
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import control
from tenon.ops.creation import full
from tenon.ops.joining import stack

Value: TypeAlias = Any


@dataclass(frozen=True)
class Quotient:
    """A float that is one size over another."""

    above: Any
    below: Any


@dataclass(frozen=True)
class Question:
    """A boolean about sizes. A graph computes it, unless the trace needs it: that adds a guard."""

    function: Callable[[Any, Any], Any]
    operands: tuple[Any, Any]

    def __bool__(self) -> bool:
        return bool(self.function(*(bool(x) if type(x) is Question else x for x in self.operands)))

    def evaluate(self, sizes: Mapping[str, int]) -> bool:
        """The answer with these values for some symbols, and the example's for the others."""
        operands = [
            x.evaluate(sizes) if isinstance(x, Question) else hint(evaluate(x, sizes))
            for x in self.operands
        ]
        return bool(self.function(*operands))

    def is_data_dependent(self) -> bool:
        """Whether the answer needs a size that is known only while the graph runs."""
        left, right = self.operands
        if any(isinstance(x, Question) for x in self.operands):
            return any(isinstance(x, Question) and x.is_data_dependent() for x in self.operands)
        gap = left - right
        is_positive, is_negative = same(least(gap, 1), 1), same(most(gap, -1), -1)
        return bool(data_symbols(gap)) and not (is_positive or is_negative)

    def tests_for_empty(self) -> bool:
        """Whether the answer is another only if a dimension is 0. No guard would notice that,
        since a trace takes the dimensions of its inputs to be at least 1.
        """
        usual = self.evaluate({})
        for name in symbol_names(self):
            with contextlib.suppress(ZeroDivisionError):
                if self.evaluate({name: 0}) != usual == self.evaluate({name: 1}):
                    return True
        return False


def symbol_names(item: Any) -> set[str]:
    """The names of all symbols in a size or a question."""
    if isinstance(item, Symbol):
        parts = [atom for atoms in item.terms for atom in atoms]
    elif isinstance(item, Atom) and not item.operands:
        return {item.text}
    else:
        parts = getattr(item, "operands", [])
    return {name for part in parts for name in symbol_names(part)}


@dataclass(frozen=True)
class Formula:
    """A small tensor whose elements the trace knows in terms of the open sizes."""

    items: Sequence[Any]
    shape: Shape
    dtype: DType


def formula(items: Sequence[Any], shape: Shape, dtype: DType) -> Formula | Tensor:
    if any(isinstance(item, Symbol | Quotient | Question) for item in items):
        return Formula(items, shape, dtype)
    return tensor_from(np.array(items).reshape(shape), dtype)


def _element(item: Any) -> Tensor:
    if isinstance(item, Quotient):
        return _element(item.above).double() / _element(item.below).double()
    if isinstance(item, Question):
        answer: Tensor = item.function(*map(_element, item.operands))
        return answer
    return full((), item, dtype=dtypes.float64 if isinstance(item, float) else None)


def tensor(value: Value) -> Tensor:
    if isinstance(value, Formula):
        elements = [_element(item).to(value.dtype) for item in value.items]
        return (stack(elements) if len(elements) > 1 else elements[0]).reshape(value.shape)
    if not isinstance(value, Tensor):
        raise TypeError("an input that must be a tensor is none")
    return value


def is_known(value: Value) -> bool:
    """Whether the elements can be read, as numbers or in terms of the open sizes."""
    return not (current.tracer and isinstance(value, Tensor)) or current.tracer.is_literal(value)


def is_from_data(value: Value) -> bool:
    """Whether an op must get its sizes with `size_of`, as it would in a trace."""
    is_rehearsal = examples.seen is not None and not current.tracer
    return isinstance(value, Tensor) and (is_rehearsal or not is_known(value))


def items(value: Value) -> list[Any]:
    """The elements of an input, or of the attribute that it was in older opsets."""
    if not is_known(value):
        raise TraceError(
            "an input that sets its axes or its options is computed from data, which a graph "
            "cannot follow. Make it a constant, or run the ONNX file itself."
        )
    if isinstance(value, Tensor):
        return list(array_of(value).ravel().tolist())
    return list(value.items if isinstance(value, Formula) else np.ravel(value).tolist())


class _Examples(threading.local):
    """A size that comes from data is traced at what it was in an eager run."""

    seen: dict[tuple[int, int], int] | None = None
    rehearse: Callable[[], None] | None = None
    # The node that is running, and how many sizes it has asked for.
    place = (0, 0)


examples = _Examples()


@contextlib.contextmanager
def rehearsed(seen: dict[tuple[int, int], int], rehearse: Callable[[], None]) -> Iterator[None]:
    """`rehearse` runs the model eagerly, which fills `seen`. It is called if a trace needs that."""
    examples.seen, examples.rehearse = seen, rehearse
    try:
        yield
    finally:
        examples.seen = examples.rehearse = None


def size_of(x: Tensor) -> Any:
    """The size that a tensor of one element holds."""
    x, place, seen = x.reshape(()).long(), examples.place, examples.seen
    examples.place = place[0], place[1] + 1
    if not current.tracer and seen is not None:
        seen.setdefault(place, int(x))
    if is_known(x):
        return int(x)
    if rehearse := examples.rehearse:
        examples.rehearse, resumed = None, examples.place
        rehearse()
        examples.place = resumed
    return control.size_from(x, max((seen or {}).get(place, 2), 1))


def sizes(value: Value) -> list[Any]:
    if is_from_data(value):
        return [size_of(x) for x in value.flatten().unbind()]
    return [size_of(_element(n)) if isinstance(n, Quotient) else n for n in items(value)]


def only(values: Sequence[Any]) -> Any:
    if len(values) != 1:
        raise ShapeError(f"an input has {len(values)} elements. Give it one.")
    return values[0]


def _integers(value: Value) -> list[int]:
    return [int(item) for item in items(value)]


# The annotations that make an op's input arrive as numbers. Sizes may be symbols.
Sizes: TypeAlias = Annotated[list[Any], sizes]
Size: TypeAlias = Annotated[Any, lambda value: only(sizes(value))]
Ints: TypeAlias = Annotated[list[int], _integers]
Int: TypeAlias = Annotated[int, lambda value: only(_integers(value))]
