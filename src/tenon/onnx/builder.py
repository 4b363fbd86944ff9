"""Builds runnable graphs from ONNX's protobufs. One error lists everything unsupported."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.dtypes import DType
from tenon.core.errors import ModelFileError
from tenon.importers.interpreter import BoundNode, BoundSubgraph, ImportedConstant, ImportedGraph
from tenon.importers.op_table import ImportedNode, OpConverter
from tenon.importers.values import EdgeValue
from tenon.onnx import element_types, functions, operators  # noqa: F401
from tenon.onnx.blocked_weights import pack_blocked_weights
from tenon.onnx.element_types import DTYPES, HALF_TYPES, type_name
from tenon.onnx.op_table import MAX_OPSET, MIN_OPSET, TABLE, find_shape_rule
from tenon.onnx.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    attribute_value,
    import_onnx,
)
from tenon.onnx.reader import TensorReader

# Functions can call each other so that a small file expands without end.
_MAX_NODES = 1_000_000
_MAX_CALL_DEPTH = 32
# The attributes that hold the code of an element type.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")
# The types of the attributes of `Constant` that hold numbers or strings. Each has a plural too.
_SCALAR_CONSTANTS = {"value_int": "int64", "value_float": "float32", "value_string": "string"}


class _UnsupportedNodeError(Exception):
    """A node is unsupported. The message gives the reason, and is empty for an unknown op."""


def _mentioned_type_codes(graph: GraphProto) -> Iterator[int]:
    """Every type that a graph names. Its other values have one of those types, or a native one."""
    for inner in functions.walk_graphs(graph):
        yield from (functions.element_code(info.type) for info in [*inner.input, *inner.output])
        yield from (tensor.data_type for tensor in inner.initializer)
        for node in inner.node:
            for attribute in node.attribute:
                yield attribute.i if attribute.name in _TYPE_ATTRIBUTES else attribute.t.data_type


class _GraphContext:
    """The state that a model's graph, or a function's body, shares with its subgraphs."""

    def __init__(
        self,
        graph: GraphProto,
        opsets: Mapping[str, int],
        local_functions: Sequence[FunctionProto],
        caller: _GraphContext | None = None,
    ) -> None:
        self._graph = graph
        self.opsets = opsets
        self.local_functions = local_functions
        self.call_depth: int = caller.call_depth + 1 if caller else 0
        mentioned = {type_name(code) for code in set(_mentioned_type_codes(graph)) if code}
        has_own_half_types = not mentioned.isdisjoint(HALF_TYPES)
        self.has_half_types: bool = has_own_half_types or bool(caller and caller.has_half_types)
        # Type inference takes time, so it runs only if a value's dtype may differ from its type.
        self._needs_types = has_own_half_types or not all(map(element_types.is_native, mentioned))

    @functools.cached_property
    def types(self) -> functions.ValueTypes:
        return functions.infer_types(self._graph, self.opsets, self.local_functions)

    def element_types_of(self, names: Sequence[str]) -> list[str]:
        if not self._needs_types:
            return []
        return [type_name(functions.element_code(self.types.get(name))) for name in names]


def _call_function(
    *inputs: EdgeValue, body: BoundSubgraph, node: ImportedNode
) -> tuple[EdgeValue, ...]:
    given = [x for x, name in zip(inputs, node.inputs, strict=True) if name]
    outputs = iter(body(*given))
    return tuple(next(outputs) if name else None for name in node.outputs)


def _strip_trailing_empty(names: Sequence[str]) -> list[str]:
    stripped = list(names)
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def _check_names(names: Iterable[str | bytes]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelFileError(
                f"the name {name!r} is not UTF-8 text. Download or export the model again."
            )


def _is_known_version(op: str, opset: int) -> bool:
    """Whether an op means the same at this opset as at one that Tenon supports."""
    nearest = min(max(opset, MIN_OPSET), MAX_OPSET)
    if nearest == opset:
        return True
    onnx = import_onnx()
    if opset > onnx.defs.onnx_opset_version():
        return False
    try:
        version = onnx.defs.get_schema(op, opset).since_version
        return bool(version == onnx.defs.get_schema(op, nearest).since_version)
    except onnx.defs.SchemaError:
        return False


def _bind_converter(
    converter: OpConverter, node: ImportedNode, context: _GraphContext
) -> BoundNode:
    codes = (node.attributes.get(name, 0) for name in _TYPE_ATTRIBUTES)
    attribute_types = [type_name(code) for code in codes if isinstance(code, int)]
    for element_type in [*node.input_types, *node.output_types, *attribute_types]:
        if element_type != "undefined" and not element_types.is_supported(node.op, element_type):
            raise _UnsupportedNodeError(f"on {element_type}")
    if unsupported := converter.find_unsupported(node):
        raise _UnsupportedNodeError(unsupported)
    function = element_types.round_once(converter.function, node.op)
    return BoundNode(
        node,
        element_types.emulate_types(function, node.op, node.input_types, node.output_types),
        converter.input_converters(node),
        converter.keywords(node),
        find_shape_rule(node),
        widens_half=context.has_half_types and element_types.computes_in_float32(node.op),
    )


def find_half_values(graph: ImportedGraph) -> dict[str, DType]:
    """The outputs of a graph's nodes that are float16 or bfloat16 in the file."""
    found: dict[str, str] = {}
    for node in (bound.node for bound in graph.nodes):
        # ONNX cannot infer the outputs of other domains' ops. They have their inputs' float type.
        input_types = map(found.get, node.inputs, node.input_types)
        fallback = next((each for each in input_types if each and "float" in each), "undefined")
        for name, inferred in zip(node.outputs, node.output_types, strict=False):
            element_type = fallback if inferred == "undefined" else inferred
            if element_type in HALF_TYPES:
                found[name] = element_type
    return {name: DTYPES[element_type] for name, element_type in found.items()}


class OnnxGraphBuilder:
    """Builds a model's graph as `main`, or raises `ModelFileError`."""

    def __init__(self, model: ModelProto, read_tensor: TensorReader) -> None:
        self._read_tensor = read_tensor
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._node_count = 0
        self._unsupported = Counter[str]()
        # Every graph that was built, including subgraphs and the bodies of functions.
        self.graphs: list[ImportedGraph] = []
        # The constants that come from `Constant` nodes and not from initializers.
        self.node_constants: set[ImportedConstant] = set()
        opsets = functions.opsets_by_domain(model.opset_import)
        context = _GraphContext(model.graph, opsets, list(self._functions.values()))
        self.main = self._build_graph(model.graph, context)
        if self._unsupported:
            lines = [
                f"\n  {part}, {count} nodes" if count > 1 else f"\n  {part}"
                for part, count in sorted(self._unsupported.items())
            ]
            raise ModelFileError(
                f"Tenon cannot run these parts of the model:{''.join(lines)}\nExport it without "
                f"them, at an opset from {MIN_OPSET} to {MAX_OPSET}."
            )
        if self.main.captures:
            raise ModelFileError(
                f"the graph uses a value, but nothing defines {self.main.captures[0]!r}. "
                "Export the model again."
            )

    def _build_constant(self, name: str, source: Any) -> ImportedConstant:
        """`source` is a tensor, a sparse tensor, or the attribute of a `Constant` node."""
        if isinstance(source, AttributeProto) and source.name in ("value", "sparse_value"):
            source = attribute_value(source)
        if isinstance(source, TensorProto | SparseTensorProto):
            values = source if isinstance(source, TensorProto) else source.values
            element_type = type_name(values.data_type)
            if element_type in DTYPES:
                return ImportedConstant(name, self._read_tensor(source))
        else:
            attribute_name = getattr(source, "name", "").removesuffix("s")
            element_type = _SCALAR_CONSTANTS.get(attribute_name, "an unknown type")
            array = np.array(attribute_value(source))
        if element_type not in DTYPES:
            self._unsupported[f"a constant of {element_type}"] = 1
            # A placeholder lets the search for other unsupported parts go on.
            element_type, array = "bool", np.array(False)
        return ImportedConstant(name, element_types.tensor_from_array(array, element_type))

    def _build_graph(self, proto: GraphProto, context: _GraphContext) -> ImportedGraph:
        constants = {x.name: self._build_constant(x.name, x) for x in proto.initializer}
        for x in proto.sparse_initializer:
            constants[x.values.name] = self._build_constant(x.values.name, x)
        for info in [*proto.input, *proto.output]:
            element_type = type_name(functions.element_code(info.type))
            if element_type not in (*DTYPES, "undefined") or info.type.HasField("map_type"):
                self._unsupported[f"{info.name!r}, which holds {element_type}"] = 1
        inputs = [info.name for info in proto.input if info.name not in constants]
        nodes = []
        for node in pack_blocked_weights(proto, constants):
            if node.op_type == "Constant" and len(node.attribute) == len(node.output) == 1:
                constant = self._build_constant(node.output[0], node.attribute[0])
                constants[constant.name] = constant
                self.node_constants.add(constant)
            elif bound := self._build_node(node, context):
                nodes.append(bound)
        _check_names([*inputs, *constants, *(name for node in proto.node for name in node.output)])
        graph = ImportedGraph(inputs, [info.name for info in proto.output], constants, nodes)
        self.graphs.append(graph)
        return graph

    def _build_attribute(self, attribute: AttributeProto, context: _GraphContext) -> Any:
        if attribute.type == attribute.GRAPH:
            return self._build_graph(attribute.g, context)
        if attribute.type == attribute.TENSOR:
            return self._build_constant(attribute.name, attribute.t).array
        if attribute.type == attribute.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        value = attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _build_node(self, proto: NodeProto, context: _GraphContext) -> BoundNode | None:
        """Gives None for an unsupported node, and records it."""
        self._node_count += 1
        if self._node_count > _MAX_NODES or context.call_depth > _MAX_CALL_DEPTH:
            raise ModelFileError(
                f"its functions expand without end: past {_MAX_NODES} nodes, or past "
                f"{_MAX_CALL_DEPTH} nested calls. Export the model again."
            )
        domain = functions.normalize_domain(proto.domain)
        op = f"{domain}.{proto.op_type}".lstrip(".")
        opset = context.opsets.get(domain, 1)
        inputs = _strip_trailing_empty(proto.input)
        # The number of outputs of `Split` sets the sizes of its parts.
        outputs = list(proto.output) if op == "Split" else _strip_trailing_empty(proto.output)
        node = ImportedNode(
            op,
            proto.name or (outputs[0] if outputs else ""),
            inputs,
            outputs,
            {each.name: self._build_attribute(each, context) for each in proto.attribute},
            context.element_types_of(inputs),
            context.element_types_of(outputs),
        )
        try:
            return self._bind_node(proto, node, opset, context)
        except _UnsupportedNodeError as reason:
            self._unsupported[f"{op} (opset {opset}) {reason}".rstrip()] += 1
            return None

    def _bind_node(
        self, proto: NodeProto, node: ImportedNode, opset: int, context: _GraphContext
    ) -> BoundNode:
        """Use the model's own function, or else Tenon's table, or else ONNX's function."""
        function = self._functions.get((proto.domain, proto.op_type, proto.overload))
        if not function:
            is_standard = node.op == proto.op_type
            if is_standard and not _is_known_version(node.op, opset):
                raise _UnsupportedNodeError
            converter = TABLE.find(node.op, opset)
            if converter and (not converter.when or converter.when(node)):
                return _bind_converter(converter, node, context)
            if is_standard:
                function = functions.find_standard_function(proto, opset, context.types)
            if not function:
                raise _UnsupportedNodeError("with these inputs and attributes" if converter else "")
        body = functions.expand_call(function, proto, context.types)
        opsets = {**context.opsets, **functions.opsets_by_domain(function.opset_import)}
        body_context = _GraphContext(body, opsets, context.local_functions, caller=context)
        keywords = {"body": self._build_graph(body, body_context), "node": node}
        return BoundNode(node, _call_function, [None] * len(node.inputs), keywords)
