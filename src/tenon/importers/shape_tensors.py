"""Small tensors whose elements a trace knows in terms of the dynamic dimensions.

Exported models compute their shapes with ordinary tensor ops. Following those ops symbolically lets
a later `Reshape` or `Slice` know its sizes, without waiting for the graph to run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import copy_to_tensor
from tenon.core.dtypes import DType
from tenon.core.shapes import Shape
from tenon.core.symbols import (
    SymInt,
    data_symbols,
    evaluate,
    hint,
    statically_equal,
    sym_max,
    sym_min,
    symbol_names,
)
from tenon.core.tensor import Tensor
from tenon.ops.concat_split import stack
from tenon.ops.creation import full


@dataclass(frozen=True)
class SymFraction:
    """A float that is one size divided by another."""

    numerator: Any
    denominator: Any


@dataclass(frozen=True)
class SymBool:
    """A comparison of two sizes, or a logical op on two comparisons.

    The graph computes it, unless the trace converts it to `bool`, which adds a guard.
    """

    function: Callable[[Any, Any], Any]
    operands: tuple[Any, Any]

    def __bool__(self) -> bool:
        operands = [bool(x) if isinstance(x, SymBool) else x for x in self.operands]
        return bool(self.function(*operands))

    def needs_runtime(self) -> bool:
        """Whether the graph must compute this value, because a guard cannot stand in for it."""
        return self._is_data_dependent() or self._tests_for_empty()

    def _is_data_dependent(self) -> bool:
        nested = [x for x in self.operands if isinstance(x, SymBool)]
        if nested:
            return any(x._is_data_dependent() for x in nested)
        difference = self.operands[0] - self.operands[1]
        is_positive = statically_equal(sym_min(difference, 1), 1)
        is_negative = statically_equal(sym_max(difference, -1), -1)
        return bool(data_symbols(difference)) and not (is_positive or is_negative)

    def _tests_for_empty(self) -> bool:
        """Whether the value changes between a dimension of 1 and a dimension of 0.

        No guard would notice that, since a trace takes its inputs' dimensions to be at least 1.
        """
        traced = self._evaluate({})
        for name in self._symbol_names():
            with contextlib.suppress(ZeroDivisionError):
                if self._evaluate({name: 1}) == traced != self._evaluate({name: 0}):
                    return True
        return False

    def _symbol_names(self) -> set[str]:
        nested = [x._symbol_names() for x in self.operands if isinstance(x, SymBool)]
        return symbol_names(self.operands).union(*nested)

    def _evaluate(self, sizes: Mapping[str, int]) -> bool:
        """The value with these sizes for some symbols, and the example's sizes for the others."""
        operands = [
            x._evaluate(sizes) if isinstance(x, SymBool) else hint(evaluate(x, sizes))
            for x in self.operands
        ]
        return bool(self.function(*operands))


@dataclass(frozen=True)
class ShapeTensor:
    """A small tensor with at least one symbolic element. `elements` is in row-major order."""

    elements: Sequence[Any]
    shape: Shape
    dtype: DType

    def to_tensor(self) -> Tensor:
        """Add the nodes that compute this tensor to the trace."""
        scalars = [scalar_tensor(element).to(self.dtype) for element in self.elements]
        flat = stack(scalars) if len(scalars) > 1 else scalars[0]
        return flat.reshape(self.shape)


def make_shape_tensor(elements: Sequence[Any], shape: Shape, dtype: DType) -> ShapeTensor | Tensor:
    """A `ShapeTensor` if an element is symbolic, and otherwise a plain tensor."""
    if any(isinstance(element, SymInt | SymFraction | SymBool) for element in elements):
        return ShapeTensor(elements, shape, dtype)
    return copy_to_tensor(np.array(elements).reshape(shape), dtype)


def scalar_tensor(element: Any) -> Tensor:
    """A 0-d tensor that holds one element of a `ShapeTensor`."""
    if isinstance(element, SymFraction):
        numerator = scalar_tensor(element.numerator).double()
        return numerator / scalar_tensor(element.denominator).double()
    if isinstance(element, SymBool):
        result: Tensor = element.function(*map(scalar_tensor, element.operands))
        return result
    return full((), element, dtype=dtypes.float64 if isinstance(element, float) else None)
