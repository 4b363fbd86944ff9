"""Reads a `.pdmodel` file, which is the `ProgramDesc` message of Paddle's framework.proto."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from tenon.paddle.program import IF, WHILE, Op, Program, TensorType, Weight, check_nesting
from tenon.paddle.protobuf import Message, read_tensor_type


class _Block(enum.IntEnum):
    VARIABLES = 3
    OPS = 4


class _Variable(enum.IntEnum):
    NAME = 1
    TYPE = 2
    IS_PERSISTABLE = 3
    IS_PARAMETER = 5


class _Op(enum.IntEnum):
    INPUTS = 1
    OUTPUTS = 2
    TYPE = 3
    ATTRIBUTES = 4


_DENSE_TENSOR = 7
_TENSOR_ARRAY = 13


def _read_scalar(scalar: Message) -> Any:
    # Only one of the fields for a boolean, an integer and a double is set.
    return [*scalar.integers(2), *scalar.integers(3), *scalar.floats(4, "d")][0]


# How to read an attribute's value, for each code of `AttrType`.
_ATTRIBUTE_READERS: dict[int, Callable[[Message], Any]] = {
    0: lambda attribute: attribute.integer(3),
    1: lambda attribute: attribute.floats(4, "f")[0],
    2: lambda attribute: attribute.string(5),
    3: lambda attribute: attribute.integers(6),
    4: lambda attribute: attribute.floats(7, "f"),
    5: lambda attribute: attribute.strings(8),
    6: lambda attribute: bool(attribute.integer(10)),
    7: lambda attribute: attribute.integers(11),
    8: lambda attribute: attribute.integer(12),
    9: lambda attribute: attribute.integer(13),
    10: lambda attribute: attribute.integers(14),
    11: lambda attribute: attribute.integers(15),
    12: lambda attribute: attribute.floats(16, "d"),
    15: lambda attribute: attribute.floats(19, "d")[0],
    16: lambda attribute: _read_scalar(attribute.message(20)),
    17: lambda attribute: list(map(_read_scalar, attribute.messages(21))),
}
# The codes of the attributes that name variables, each with the field that holds the names.
_VARIABLE_ATTRIBUTES = {13: 17, 14: 18}


def _read_slots(slots: list[Message]) -> dict[str, list[str]]:
    return {slot.string(1): names for slot in slots if (names := slot.strings(2))}


class _PdmodelReader:
    def __init__(self, data: bytes) -> None:
        self.program = Program(is_pir=False)
        # A block leaves this when it is read, so that no block can contain itself or be repeated.
        self._unread_blocks = dict(enumerate(Message(data).messages(1)))
        self._types: dict[str, TensorType] = {}
        for block in self._unread_blocks.values():
            for variable in block.messages(_Block.VARIABLES):
                self._read_variable(variable)
        weights = self.program.weights
        if not any(weight.is_trainable for weight in weights.values()):
            # Old files do not say which of their weights are parameters.
            weights |= {name: Weight(weight.type, True) for name, weight in weights.items()}
        ops = self._read_block(0, 0)
        self.program.ops = [op for op in ops if op.type not in ("feed", "fetch")]
        for op in sorted(ops, key=lambda op: op.attributes.get("col", 0)):
            if op.type == "feed":
                (name,) = op.outputs["Out"]
                self.program.inputs[name] = self._types[name]
            elif op.type == "fetch":
                (name,) = op.inputs["X"]
                self.program.outputs[name] = self._types[name]

    def _read_variable(self, variable: Message) -> None:
        name = variable.string(_Variable.NAME)
        variable_type = variable.message(_Variable.TYPE)
        if variable_type.integer(1) != _DENSE_TENSOR:
            self._types[name] = TensorType("something other than a tensor", ())
            return
        self._types[name] = read_tensor_type(variable_type.message(3).message(1))
        if variable.integer(_Variable.IS_PERSISTABLE):
            is_parameter = bool(variable.integer(_Variable.IS_PARAMETER))
            self.program.weights[name] = Weight(self._types[name], is_parameter)

    def _read_block(self, index: int, depth: int) -> list[Op]:
        check_nesting(depth)
        if index not in self._unread_blocks:
            raise ValueError(f"block {index} is missing, or is used twice")
        block = self._unread_blocks.pop(index)
        arrays = [
            Op("create_array", {}, {"Out": [variable.string(_Variable.NAME)]})
            for variable in block.messages(_Block.VARIABLES)
            if variable.message(_Variable.TYPE).integer(1) == _TENSOR_ARRAY
        ]
        return [*arrays, *(self._read_op(op, depth) for op in block.messages(_Block.OPS))]

    def _read_op(self, op: Message, depth: int) -> Op:
        op_type = op.string(_Op.TYPE)
        inputs = _read_slots(op.messages(_Op.INPUTS))
        outputs = _read_slots(op.messages(_Op.OUTPUTS))
        attributes = {}
        for attribute in op.messages(_Op.ATTRIBUTES):
            name, code = attribute.string(1), attribute.integer(2)
            if code in _VARIABLE_ATTRIBUTES:
                inputs[name] = attribute.strings(_VARIABLE_ATTRIBUTES[code])
            elif not name.startswith("op_"):
                attributes[name] = _ATTRIBUTE_READERS[code](attribute)
        is_branch = op_type.startswith("conditional_block") and attributes["is_scalar_condition"]
        if op_type == "write_to_array":
            inputs["Array"] = outputs["Out"]
        if not is_branch and op_type != "while":
            return Op(op_type, inputs, outputs, attributes)
        block = self._read_block(attributes["sub_block"], depth + 1)
        results = {0: outputs.get("Out", [])}
        if is_branch:
            return Op(IF, {0: inputs["Cond"]}, results, blocks=[block, []])
        return Op(WHILE, {0: inputs["Condition"]}, results, blocks=[block])


def read_pdmodel(data: bytes) -> Program:
    return _PdmodelReader(data).program
