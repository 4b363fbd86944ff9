"""Parses the parts of TensorFlow's GraphDef, binary or text, that a frozen potential uses."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenon.core.arrays import Array
from tenon.core.extras import require
from tenon.md.formats.common import ReadBudget, unsupported

# A node of the graph, with the fields `name`, `op`, `input` and `attr`.
NodeDef: TypeAlias = Any

# The protobuf schema: the name, number and type of each field. A star marks a repeated field.
_MESSAGES = {
    "Graph": "node 1 *Node",
    "Node": "name 1 string, op 2 string, input 3 *string, attr 5 *Attribute",
    "Attribute": "key 1 string, value 2 Value",
    "Value": "list 1 List, s 2 bytes, i 3 int64, f 4 float, b 5 bool, tensor 8 Tensor",
    "List": "i 3 *int64",
    "Tensor": "dtype 1 Type, tensor_shape 2 Shape, tensor_content 4 bytes, float_val 5 *float, "
    "double_val 6 *double, int_val 7 *int32, string_val 8 *bytes, int64_val 10 *int64",
    "Shape": "dim 2 *Size",
    "Size": "size 1 int64",
}
_DTYPE_NUMBERS = dict(
    INVALID=0, FLOAT=1, DOUBLE=2, INT32=3, STRING=7, INT64=9, BOOL=10, BFLOAT16=14, HALF=19
)
# Maps a TensorFlow dtype to its NumPy dtype and to the field that lists its values.
_NUMERIC_DTYPES = {
    1: ("<f4", "float_val"),
    2: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    9: ("<i8", "int64_val"),
}
# Maps each op to the one that stands for all its versions and synonyms.
_CANONICAL_OPS = {
    "AddV2": "Add",
    "BiasAdd": "Add",
    "BatchMatMulV2": "BatchMatMul",
    "BatchMatMulV3": "BatchMatMul",
    "DescrptNorot": "ProdEnvMatA",
    "DescrptSeA": "ProdEnvMatA",
    "DescrptSeR": "ProdEnvMatR",
    "FusedBatchNormV3": "FusedBatchNorm",
    "MatrixDiagV3": "MatrixDiag",
    "SelectV2": "Select",
    "TabInter": "PairTab",
    "TabulateFusion": "TabulateFusionSeA",
}


class Node(NamedTuple):
    """One output of a node of the graph. `op` is canonical: see `_CANONICAL_OPS`."""

    name: str
    op: str
    port: int = 0


def _protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "md", "Reading a TensorFlow graph")


@functools.cache
def _graph_class() -> Any:
    """Builds the protobuf message class of a GraphDef from `_MESSAGES`."""
    file = _protobuf("descriptor_pb2").FileDescriptorProto(name="graph.proto", syntax="proto3")
    types = file.enum_type.add(name="Type")
    for name, number in _DTYPE_NUMBERS.items():
        types.value.add(name=f"DT_{name}", number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, field_number, field_type in map(str.split, fields.split(",")):
            field = message.field.add(name=field_name, number=int(field_number))
            field.label = field.LABEL_REPEATED if field_type[0] == "*" else field.LABEL_OPTIONAL
            if field_type.islower():
                field.type = getattr(field, f"TYPE_{field_type.lstrip('*').upper()}")
            else:
                field.type_name = field_type.lstrip("*")
    pool = _protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return _protobuf("message_factory").GetMessageClass(pool.FindMessageTypeByName("Graph"))


def parse(data: bytes | str) -> Any:
    """Parses a GraphDef: from the text format if `data` is a string, otherwise from binary."""
    message = _graph_class()()
    text_format = _protobuf("text_format")
    try:
        if isinstance(data, str):
            text_format.Parse(data, message, allow_unknown_field=True)
        else:
            message.ParseFromString(data)
    except (_protobuf("message").Error, text_format.Error) as error:
        raise ValueError(error) from None
    return message


def attribute(node: NodeDef, key: str) -> Any:
    for entry in node.attr:
        if entry.key == key:
            return entry.value
    raise KeyError(f"{node.name}.{key}")


class FrozenGraph:
    """The nodes of a frozen graph by name, with access to their inputs and constants."""

    def __init__(self, data: bytes | str) -> None:
        self.nodes: dict[str, NodeDef] = {node.name: node for node in parse(data).node}
        self._budget = ReadBudget(len(data))

    def node(self, name: str) -> Node:
        """Returns the output `name`, which is a node's name and may end in `:port`."""
        name, _, port = name.partition(":")
        op = self.nodes[name].op
        return Node(name, _CANONICAL_OPS.get(op, op), int(port or 0))

    def producer(self, name: str) -> Node:
        """Returns the node that computes the tensor `name`, skipping reshapes, casts and copies."""
        while True:
            self._budget.spend(0)
            node = self.node(name)
            if node.op not in ("Identity", "IdentityN", "Reshape", "Cast"):
                return node
            name = self.nodes[node.name].input[0]

    def inputs(self, node: Node) -> list[Node]:
        """Returns the producers of a node's data inputs. Control inputs start with `^`."""
        names = self.nodes[node.name].input
        return [self.producer(name) for name in names if not name.startswith("^")]

    def attribute(self, node: Node, key: str) -> Any:
        return attribute(self.nodes[node.name], key)

    def flags(self, node: Node) -> set[str]:
        """Returns the names of the node's boolean attributes that are true."""
        return {entry.key for entry in self.nodes[node.name].attr if entry.value.b}

    def text(self, name: str) -> str:
        """Returns a string constant, or "" if the graph has no node of that name."""
        if name not in self.nodes:
            return ""
        return b"".join(attribute(self.nodes[name], "value").tensor.string_val).decode()

    def array(self, node: Node) -> Array:
        """Returns the value of a numeric `Const` node."""
        tensor = self.attribute(node, "value").tensor
        if tensor.dtype not in _NUMERIC_DTYPES:
            raise unsupported(f"a precision other than float64 and float32, in {node.name}")
        dtype, field = _NUMERIC_DTYPES[tensor.dtype]
        shape = [dim.size for dim in tensor.tensor_shape.dim[:8]]
        size = math.prod(shape)
        self._budget.spend(size)
        if content := tensor.tensor_content:
            return np.frombuffer(content, dtype, size).reshape(shape)
        # If fewer values are listed than the shape needs, the last one repeats.
        values = np.array(getattr(tensor, field)[:size] or [0], dtype)[:size]
        return np.append(values, values[-1:].repeat(size - len(values))).reshape(shape)
