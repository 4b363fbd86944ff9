"""A call of an ONNX function as a graph, and the types of a graph's values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, helper

Types = Mapping[str, TypeProto]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_within(graph: GraphProto) -> Iterator[GraphProto]:
    """`graph`, and all that its nodes hold."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_within(inner)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def element_code(kind: TypeProto | None) -> int:
    """The type of a tensor's elements, or of those of a sequence's tensors. 0 if it is unknown."""
    for holder in ("sequence_type", "optional_type"):
        if kind and kind.HasField(holder):
            return element_code(getattr(kind, holder).elem_type)
    return kind.tensor_type.elem_type if kind else 0


def infer_types(
    graph: GraphProto, opsets: Mapping[str, int], functions: Iterable[FunctionProto]
) -> Types:
    """The type of each value that ONNX can infer, in subgraphs too."""
    small = [x for x in graph.initializer if not x.external_data and x.ByteSize() < 1024]
    named = {x.name for x in small} | {x.name for x in graph.input}
    weights = [
        helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        for x in graph.initializer
        if x.name not in named
    ]
    inputs = [*graph.input, *weights]
    bare = helper.make_graph(
        graph.node, "bare", inputs, graph.output, small, None, graph.value_info
    )
    domains = {node.domain: 1 for inner in graphs_within(graph) for node in inner.node}
    imports = [helper.make_opsetid(*entry) for entry in {**domains, **opsets}.items()]
    model = helper.make_model(bare, opset_imports=imports, functions=list(functions))
    try:
        bare = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        bare = model.graph
    types: dict[str, TypeProto] = {}
    for inner in graphs_within(bare):
        types |= {
            x.name: helper.make_tensor_type_proto(x.data_type, x.dims) for x in inner.initializer
        }
        declared = [*inner.input, *inner.value_info, *inner.output]
        types |= {x.name: x.type for x in declared if element_code(x.type)}
    return types


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def definition(node: NodeProto, opset: int, types: Types) -> FunctionProto | None:
    """The function that ONNX itself gives for an op of the default domain, if there is one."""
    try:
        # Its stubs lack the functions.
        schema: Any = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return None
    if schema.has_function:
        text = schema.get_function_with_opset_version(
            _nearest(schema.function_opset_versions, opset)
        )
    elif schema.has_context_dependent_function and all(n in types for n in node.input if n):
        kinds = [types.get(name, TypeProto()).SerializeToString() for name in node.input]
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        try:
            text = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), kinds
            )
        except (RuntimeError, ValueError, IndexError):
            return None
    else:
        return None
    function = FunctionProto.FromString(text)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function if function.node else None


def called(function: FunctionProto, call: NodeProto, types: Types) -> GraphProto:
    """The body of `function`, with the call's attributes, and the inputs and outputs it names."""
    given = {a.name: a for a in [*function.attribute_proto, *call.attribute]}
    passed = {own: name for own, name in zip(function.input, call.input, strict=False) if name}
    graph = GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=own, type=types.get(name)) for own, name in passed.items()],
        output=[
            onnx.ValueInfoProto(name=own)
            for own, name in zip(function.output, call.output, strict=False)
            if name
        ],
    )
    absent = set(function.input) - passed.keys()
    for node in [node for inner in graphs_within(graph) for node in inner.node]:
        node.input[:] = ["" if name in absent else name for name in node.input]
        _resolve(node.attribute, given)
    return graph


def _resolve(attributes: Sequence[AttributeProto], given: Mapping[str, AttributeProto]) -> None:
    for place, attribute in reversed(list(enumerate(attributes))):
        name, source = attribute.name, attribute.ref_attr_name
        if source in given:
            attribute.CopyFrom(given[source])
            attribute.name = name
        elif source:
            del attributes[place]  # type: ignore[attr-defined]
