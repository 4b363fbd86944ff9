"""Rewrites the QDQ form of a 4-bit layer as `MatMulNBits`, whose weight stays packed.

Tenon stores an int4 tensor with a byte for each element, and would expand it to floats at load.
"""

from __future__ import annotations

import numpy as np

from tenon.core.arrays import Array, copy_to_tensor
from tenon.core.dtypes import uint8
from tenon.importers.interpreter import ImportedConstant
from tenon.onnx.element_types import type_name
from tenon.onnx.protos import GraphProto, NodeProto, attribute_value, import_onnx
from tenon.ops.quantized_linear import BLOCK_SIZES

# What to add to each 4-bit type to make it unsigned.
_OFFSETS = {"int4": 8, "uint4": 0}


def _pack_columns(values: Array, offset: int, length: int) -> Array:
    """Make each column a row of `length` unsigned numbers, with two in each byte."""
    rows = np.pad((values.T + offset).astype(np.uint8), [(0, 0), (0, length - len(values))])
    return rows[:, 0::2] | rows[:, 1::2] << 4


def _pack_weight(
    dequantize: NodeProto, offset: int, constants: dict[str, ImportedConstant]
) -> tuple[list[str], dict[str, int]] | None:
    """Add the constants of a `MatMulNBits` node, and return their names and its attributes."""
    attributes = {each.name: attribute_value(each) for each in dequantize.attribute}
    block_size = attributes.pop("block_size", 0)
    names = [name for name in dequantize.input if name]
    if block_size not in BLOCK_SIZES or attributes not in ({"axis": 0}, {"axis": -2}):
        return None
    if len(names) < 2 or not constants.keys() >= set(names):
        return None
    weight, scale, *zero_point = (constants[name].array for name in names)
    if weight.ndim != 2 or not weight.size:
        return None
    inputs, outputs = weight.shape
    blocks = -(-inputs // block_size)
    if any(x.shape != (blocks, outputs) for x in (scale, *zero_point)):
        return None

    tensors = {
        "weight": copy_to_tensor(_pack_columns(weight, offset, blocks * block_size), uint8),
        "scales": constants[names[1]].tensor.T.contiguous(),
    }
    zero_points = zero_point[0] if zero_point else np.zeros(scale.shape, np.int8)
    if (zero_points + offset != 8).any():
        packed = _pack_columns(zero_points, offset, blocks + blocks % 2)
        tensors["zero_points"] = copy_to_tensor(packed, uint8)
    added = {f"{dequantize.output[0]}.packed_{role}": x for role, x in tensors.items()}
    constants |= {name: ImportedConstant(name, x) for name, x in added.items()}
    return list(added), {"K": inputs, "N": outputs, "block_size": block_size}


def pack_blocked_weights(
    graph: GraphProto, constants: dict[str, ImportedConstant]
) -> list[NodeProto]:
    """The graph's nodes, with each `MatMul` by a dequantised 4-bit initializer replaced."""
    types = {x.name: type_name(x.data_type) for x in graph.initializer}
    # An initializer that is also an input may be overridden.
    overridable = {info.name for info in graph.input}
    dequantizers = {
        node.output[0]: node
        for node in graph.node
        if (node.domain, node.op_type, len(node.output)) == ("", "DequantizeLinear", 1)
        and node.input
        and types.get(node.input[0]) in _OFFSETS
        and overridable.isdisjoint(node.input)
    }

    def replace(node: NodeProto) -> NodeProto:
        is_matmul = (node.domain, node.op_type, len(node.input)) == ("", "MatMul", 2)
        dequantize = dequantizers.get(node.input[1]) if is_matmul else None
        if not dequantize:
            return node
        packed = _pack_weight(dequantize, _OFFSETS[types[dequantize.input[0]]], constants)
        if not packed:
            return node
        names, attributes = packed
        replacement: NodeProto = import_onnx().helper.make_node(
            "MatMulNBits", [node.input[0], *names], node.output, node.name, **attributes
        )
        replacement.domain = "com.microsoft"
        return replacement

    return list(map(replace, graph.node))
