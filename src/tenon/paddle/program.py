"""A Paddle program, in the one form that the readers of both file formats give.

Its variables may be assigned several times. Besides Paddle's own ops it has three: `ALIAS` assigns
its inputs to its outputs all at once, `IF` runs one of two blocks, and `WHILE` repeats one block.
A block assigns its results to variables of the blocks around it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenon.core import dtypes
from tenon.core.errors import ModelFileError

ALIAS = "alias"
IF = "if"
WHILE = "while"
MAX_NESTING = 30

# Paddle's element types, by their codes in a protobuf.
ELEMENT_TYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}
DTYPES = {
    name: dtypes.bool_ if name == "bool" else getattr(dtypes, name)
    for name in ELEMENT_TYPES.values()
    if "complex" not in name
}

# Maps each slot of an op to its variables. A `.pdmodel` names the slots, and PIR numbers them.
Slots = Mapping[Any, Sequence[str]]


class TensorType(NamedTuple):
    element_type: str
    # A dynamic dimension is negative.
    shape: Sequence[int]


class Weight(NamedTuple):
    type: TensorType
    is_trainable: bool


@dataclass(frozen=True)
class Op:
    type: str
    inputs: Slots
    outputs: Slots
    attributes: Mapping[str, Any] = field(default_factory=dict)
    blocks: Sequence[Sequence[Op]] = ()


@dataclass
class Program:
    is_pir: bool
    ops: list[Op] = field(default_factory=list)
    inputs: dict[str, TensorType] = field(default_factory=dict)
    outputs: dict[str, TensorType] = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)


def alias(targets: Sequence[str], sources: Sequence[str]) -> Op:
    return Op(ALIAS, {0: sources}, {0: targets})


def element_type_name(code: int) -> str:
    return ELEMENT_TYPES.get(code, f"the type {code}")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelFileError(
            f"its branches and loops are nested over {MAX_NESTING} deep. Flatten them."
        )
