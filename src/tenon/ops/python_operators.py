"""Binds Python's operators on tensors, such as `+`, `@` and `[]`, to their ops."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tenon.core.tensor import Tensor
from tenon.dispatch.op import Op, add_method, method
from tenon.dispatch.parameters import Operand
from tenon.ops import arithmetic, comparison, indexing
from tenon.ops.matmul import matmul

_BINARY: dict[str, Op[Tensor]] = {
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "truediv": arithmetic._div,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "matmul": matmul,
    "and": comparison.bitwise_and,
    "or": comparison.bitwise_or,
    "xor": comparison.bitwise_xor,
    "lshift": comparison.bitwise_left_shift,
    "rshift": comparison.bitwise_right_shift,
}
_WITHOUT_REFLECTION: dict[str, Op[Any]] = {
    "lt": comparison.lt,
    "le": comparison.le,
    "gt": comparison.gt,
    "ge": comparison.ge,
    "neg": arithmetic.neg,
    "abs": arithmetic.abs,
    "invert": comparison.bitwise_not,
    "getitem": indexing._getitem,
    "setitem": indexing._setitem,
}


def _add_binary(name: str, op: Op[Tensor]) -> None:
    """Add an operator with its reflected form and, if the op has one, its in-place form."""

    def reflected(x: Tensor, other: Operand) -> Tensor:
        return op(other, x)

    add_method(f"__{name}__", op)
    add_method(f"__r{name}__", reflected)
    if op.in_place:
        add_method(f"__i{name}__", op.in_place)


def _add_equality(name: str, op: Op[Tensor]) -> None:
    def compare(x: Tensor, other: Any) -> Tensor:
        # `tensor == None` and `tensor in ["a"]` must give False rather than raise.
        if not isinstance(other, Tensor | numbers.Real | np.ndarray | np.generic):
            return NotImplemented  # type: ignore[no-any-return]
        return op(x, other)

    add_method(f"__{name}__", compare)


@method
def __pos__(x: Tensor) -> Tensor:
    return x


for _name, _op in _BINARY.items():
    _add_binary(_name, _op)
for _name, _op in _WITHOUT_REFLECTION.items():
    add_method(f"__{_name}__", _op)
_add_equality("eq", comparison.eq)
_add_equality("ne", comparison.ne)
