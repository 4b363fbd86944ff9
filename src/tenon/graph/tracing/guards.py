"""The checks that a compiled function makes of Python's state before it reuses a trace."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tenon.core.symbols import SymNumber, data_symbols
from tenon.core.tensor import Tensor

# Everything about a tensor that a graph depends on, apart from the values of its elements.
_tensor_metadata = operator.attrgetter(
    "_storage_id", "_address", "_layout", "_requires_grad", "_edge", "_hooks"
)


def _to_plain_number(value: Any) -> Any:
    """Replace a symbolic size that the function stored by its value, which the trace then needs."""
    return value.freeze() if isinstance(value, SymNumber) and not data_symbols(value) else value


def is_equivalent(a: Any, b: Any) -> bool:
    """Whether two values are the same object, or equal and immutable. It runs no user code."""
    if a is b:
        return True
    a, b = _to_plain_number(a), _to_plain_number(b)
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_equivalent, a, b))
    if isinstance(a, float | complex | np.generic):
        # Unlike ==, this tells 0.0 from -0.0, and finds NaN equal to NaN.
        return np.array(a).tobytes() == np.array(b).tobytes()
    return type(a) in (int, str, bytes, range) and a == b


def _find_difference(actual: list[Any], expected: list[Any]) -> int | None:
    """The index of the first pair that is not equivalent, or None."""
    if len(actual) != len(expected):
        return 0
    if all(map(operator.is_, actual, expected)):
        return None
    for index in itertools.compress(itertools.count(), map(operator.is_not, actual, expected)):
        if not is_equivalent(actual[index], expected[index]):
            return index
    return None


class StateGuards:
    """Probes of Python's state, each with the result that it gave when it was added.

    They run at every call of a compiled function. So nearly all are functions written in C, and
    their results are compared by identity first.
    """

    def __init__(self) -> None:
        self._value_probes: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._value_labels: list[str] = []
        self._sequence_probes: list[Callable[[], Iterable[Any]]] = []
        # The elements of all sequences, end to end, and the label and the elements of each.
        self._elements: list[Any] = []
        self._sequences: list[tuple[str, list[Any]]] = []
        self._tensors: list[Tensor] = []
        self._metadata: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return len(self._values) + len(self._elements)

    def add_value(self, probe: Callable[[], Any], label: str) -> Any:
        """Guard the value that `probe` returns, and return that value."""
        self._value_probes.append(probe)
        self._values.append(probe())
        self._value_labels.append(label)
        return self._values[-1]

    def add_sequence(self, probe: Callable[[], Iterable[Any]], label: str) -> list[Any]:
        """Guard the elements that `probe` returns, and return those elements."""
        elements = list(probe())
        self._sequence_probes.append(probe)
        self._elements += elements
        self._sequences.append((label, elements))
        return elements

    def add_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Guard the memory, the layout and the autograd state of tensors, but not their values."""
        self._tensors += tensors
        self._metadata = list(map(_tensor_metadata, self._tensors))

    def read_values(self) -> list[Any]:
        """The current result of every probe, except the tensor probes."""
        return [[probe()] for probe in self._value_probes] + [
            list(probe()) for probe in self._sequence_probes
        ]

    def find_changed_value(self, earlier: list[Any]) -> str | None:
        """A description of the first probe that differs from an earlier `read_values`, or None."""
        labels = self._value_labels + [label for label, _ in self._sequences]
        for label, old, new in zip(labels, earlier, self.read_values(), strict=True):
            if _find_difference(new, old) is not None:
                return label
        return None

    def find_change(self) -> str | None:
        """A description of the first state that has changed, or None if all guards hold."""
        values = list(map(operator.call, self._value_probes))
        if (index := _find_difference(values, self._values)) is not None:
            return self._value_labels[index]
        if self._sequence_probes and (label := self._find_changed_sequence()):
            return label
        if self._tensors and list(map(_tensor_metadata, self._tensors)) != self._metadata:
            return "the memory, the layout, the hooks or requires_grad of a tensor"
        return None

    def _find_changed_sequence(self) -> str | None:
        elements = list(itertools.chain.from_iterable(map(operator.call, self._sequence_probes)))
        if _find_difference(elements, self._elements) is None:
            return None
        for probe, (label, expected) in zip(self._sequence_probes, self._sequences, strict=True):
            if _find_difference(list(probe()), expected) is not None:
                return label
        return None
