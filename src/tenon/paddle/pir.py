"""Reads the JSON form of PIR, the programs of Paddle 3.

The file's keys are short. "#" is the type of an op, a type or an attribute, and "D" is its data.
An op has the inputs "I", the outputs "O" and the attributes "A". A value has the number "%" and
the type "TT".
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from tenon.paddle.program import IF, WHILE, Op, Program, TensorType, Weight, alias, check_nesting

_ELEMENT_TYPES = {
    "bool": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
# The prefix of the ops that compute, as opposed to those that give a program its structure.
_OPERATOR_DIALECT = "1."
# The input that an in-place op changes, and the output that it becomes, unless both are the first.
_IN_PLACE_OPERANDS = {
    "assign_out": (1, 0),
    "rnn": (4, 1),
    "batch_norm": (1, 1),
    "sync_batch_norm": (1, 1),
}
# The attributes whose names Python reserves.
_ATTRIBUTE_RENAMES = {"lambda": "threshold"}


def _read_type(description: Any) -> TensorType:
    if description["#"] != "0.t_dtensor":
        return TensorType("something other than a tensor", ())
    element, shape, *_ = description["D"]
    name = element["#"].partition(".t_")[2]
    return TensorType(_ELEMENT_TYPES.get(name, name), [int(size) for size in shape])


def _read_attribute(attribute: Any) -> Any:
    if "VD" in attribute:
        # JSON has no infinity and no NaN, so those are text.
        return float(attribute["VD"])
    if attribute["#"] == "0.a_array":
        return list(map(_read_attribute, attribute["D"]))
    return attribute["D"][1] if attribute["#"] == "1.a_scalar" else attribute.get("D")


class _PirReader:
    def __init__(self, document: Any) -> None:
        self.program = Program(is_pir=True)
        # The variables of each value. A vector has several, and the number 0 stands for no value.
        self._variables: dict[int, Sequence[str]] = {0: []}
        self._types: dict[int, Any] = {}
        self.program.ops, _ = self._read_block(document["program"]["regions"][0], 0)

    def _define(self, number: int, stem: str, description: Any) -> Sequence[str]:
        if number:
            name = f"{stem}_{number}"
            self._types[number] = description
            self._variables[number] = [name]
            if description["#"] == "0.t_vec":
                self._variables[number] = [f"{name}_{i}" for i in range(len(description["D"]))]
        return self._variables[number]

    def _read_block(self, region: Any, depth: int) -> tuple[list[Op], list[str]]:
        """The ops of a region's block, and the variables that it yields."""
        check_nesting(depth)
        (block,) = region["blocks"]
        ops: list[Op] = []
        for op in block["ops"]:
            if op["#"] == "p":
                self._read_parameter(op)
                continue
            inputs = [self._variables[value["%"]] for value in op["I"]]
            if op["#"] == "2.yield":
                return ops, [name for (name,) in inputs]
            ops += self._read_op(op, inputs, depth)
        return ops, []

    def _read_parameter(self, op: Any) -> None:
        name, value = str(op["A"][3]), op["O"]
        is_persistable, _, is_trainable = op.get("OA", (True, True, True))
        # The others, such as the state of a recurrent layer's dropout, have no saved value.
        if is_persistable:
            self.program.weights[name] = Weight(_read_type(value["TT"]), bool(is_trainable))
        self._variables[value["%"]] = [name] if is_persistable else []
        self._types[value["%"]] = value["TT"]

    def _read_op(self, op: Any, inputs: list[Sequence[str]], depth: int) -> list[Op]:
        op_type = op["#"].removeprefix(_OPERATOR_DIALECT)
        attributes = {
            _ATTRIBUTE_RENAMES.get(each["N"], each["N"]): _read_attribute(each["AT"])
            for each in op["A"]
        }
        numbers = [value["%"] for value in op["O"]]
        outputs = [self._define(value["%"], op_type, value["TT"]) for value in op["O"]]
        flat_inputs = [name for names in inputs for name in names]
        flat_outputs = [name for names in outputs for name in names]
        if op_type in ("data", "feed"):
            name = str(attributes["name"])
            self.program.inputs[name] = _read_type(self._types[numbers[0]])
            self._variables[numbers[0]] = [name]
        elif op_type == "fetch":
            name = str(attributes["name"])
            self.program.outputs[name] = _read_type(self._types[op["I"][0]["%"]])
            return [alias([name], flat_inputs)]
        elif op_type == "0.combine":
            self._variables[numbers[0]] = flat_inputs
        elif op_type == "0.split":
            self._variables |= {n: [name] for n, name in zip(numbers, flat_inputs, strict=True)}
        elif op_type == "0.slice":
            self._variables[numbers[0]] = [flat_inputs[attributes["index"]]]
        elif op_type == "if":
            return [self._read_if(op, flat_inputs, flat_outputs, depth)]
        elif op_type == "while":
            return self._read_while(op, flat_inputs, flat_outputs, depth)
        else:
            if op_type.endswith("_"):
                # An in-place op assigns to its input, and later ops may use either value.
                op_type = op_type.removesuffix("_")
                source, result = _IN_PLACE_OPERANDS.get(op_type, (0, 0))
                outputs[result] = self._variables[numbers[result]] = inputs[source]
            return [Op(op_type, dict(enumerate(inputs)), dict(enumerate(outputs)), attributes)]
        return []

    def _read_if(self, op: Any, condition: list[str], results: list[str], depth: int) -> Op:
        blocks = []
        for region in op["regions"]:
            ops, yielded = self._read_block(region, depth + 1)
            blocks.append([*ops, alias(results, yielded)])
        return Op(IF, {0: condition}, {0: results}, blocks=blocks)

    def _read_while(self, op: Any, inputs: list[str], results: list[str], depth: int) -> list[Op]:
        """The inputs, and what the body yields, are a condition followed by the loop's state."""
        (region,) = op["regions"]
        arguments = region["blocks"][0]["args"]
        state = [self._define(each["#"], "state", each["TT"])[0] for each in arguments]
        variables = [f"condition_{len(self._variables)}_{depth}", *state]
        ops, yielded = self._read_block(region, depth + 1)
        loop = Op(WHILE, {0: variables[:1]}, {}, blocks=[[*ops, alias(variables, yielded)]])
        return [alias(variables, inputs), loop, alias(results, state)]


def read_pir(data: bytes) -> Program:
    return _PirReader(json.loads(data)).program
