"""The table of ONNX's ops, which the modules in `operators` fill, and their rules for shapes."""

from __future__ import annotations

from collections.abc import Container

from tenon.importers import shape_arithmetic
from tenon.importers.op_table import ImportedNode, OpConverterTable
from tenon.importers.shape_arithmetic import ShapeRule
from tenon.onnx.element_types import DTYPES, STORAGE_DTYPES, type_name

MIN_OPSET = 7
MAX_OPSET = 29

# An op's name starts with its domain, unless that is the default domain.
TABLE = OpConverterTable()
operator = TABLE.operator

# The ops that only move elements, each with the indices of the inputs that hold those elements.
_MOVEMENT_OPS: dict[str, Container[int]] = {
    **dict.fromkeys(["Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape"], (0,)),
    **dict.fromkeys(["Flatten", "Transpose", "Expand", "Tile", "GatherElements"], (0,)),
    **dict.fromkeys(["ScatterND", "ScatterElements"], (0, 2)),
    "Concat": range(shape_arithmetic.MAX_ELEMENTS),
}
_ARITHMETIC_OPS = "Add Sub Mul Div Mod Neg Abs Floor Ceil Max Min Where And Or Not"
_ELEMENTWISE_OPS = {
    **{op: op.lower() for op in _ARITHMETIC_OPS.split()},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
}
_REDUCTION_OPS = {"ReduceProd": "prod", "ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min"}


def find_shape_rule(node: ImportedNode) -> ShapeRule | None:
    """How a trace computes this node symbolically when its inputs are shapes, if it can."""
    op, attributes = node.op, node.attributes
    if op in _MOVEMENT_OPS and attributes.get("reduction", "none") == "none":
        return shape_arithmetic.movement_rule(_MOVEMENT_OPS[op])
    if op in _ELEMENTWISE_OPS:
        return shape_arithmetic.elementwise_rule(_ELEMENTWISE_OPS[op])
    if op in _REDUCTION_OPS and not attributes.get("noop_with_empty_axes"):
        keepdim = bool(attributes.get("keepdims", 1))
        return shape_arithmetic.reduction_rule(_REDUCTION_OPS[op], keepdim)
    if op == "Cast":
        target = type_name(attributes["to"])
        if target in DTYPES and target not in STORAGE_DTYPES:
            return shape_arithmetic.cast_rule(DTYPES[target])
    return None
