"""Expands a call of an ONNX function into a graph, and infers the types of a graph's values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tenon.onnx.protos import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    TypeProto,
    ValueInfoProto,
    import_onnx,
)

ValueTypes = Mapping[str, TypeProto]

# Shape inference gets the data of smaller initializers, which may be shapes or axes.
_MAX_INFERENCE_CONSTANT_BYTES = 1024


def walk_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield `graph`, and then all of its subgraphs at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk_graphs(attribute.g)


def walk_nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for inner in walk_graphs(graph) for node in inner.node]


def normalize_domain(domain: str) -> str:
    """The default domain has two spellings. Tenon uses the empty one."""
    return "" if domain == "ai.onnx" else domain


def opsets_by_domain(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {normalize_domain(entry.domain): entry.version for entry in imports}


def element_code(value_type: TypeProto | None) -> int:
    """The code of the element type of a tensor, a sequence or an optional. 0 if it is unknown."""
    if not value_type:
        return 0
    for container in ("sequence_type", "optional_type"):
        if value_type.HasField(container):
            return element_code(getattr(value_type, container).elem_type)
    return value_type.tensor_type.elem_type


def _without_weights(graph: GraphProto) -> GraphProto:
    """A copy of the graph in which the large initializers are inputs, and so cost no memory."""
    helper = import_onnx().helper
    small = [
        x
        for x in graph.initializer
        if not x.external_data and x.ByteSize() < _MAX_INFERENCE_CONSTANT_BYTES
    ]
    declared = {x.name for x in small} | {x.name for x in graph.input}
    weights = [
        helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        for x in graph.initializer
        if x.name not in declared
    ]
    inputs = [*graph.input, *weights]
    return GraphProto(
        node=graph.node,
        name="without weights",
        input=inputs,
        output=graph.output,
        initializer=small,
        value_info=graph.value_info,
    )


def infer_types(
    graph: GraphProto, opsets: Mapping[str, int], functions: Iterable[FunctionProto]
) -> ValueTypes:
    """The type of each value that ONNX can infer, in subgraphs too."""
    onnx = import_onnx()
    helper = onnx.helper
    # Inference refuses a model that uses a domain without importing it.
    used_domains = {node.domain: 1 for node in walk_nodes(graph)}
    imports = [helper.make_opsetid(*entry) for entry in {**used_domains, **opsets}.items()]
    model = helper.make_model(
        _without_weights(graph), opset_imports=imports, functions=list(functions)
    )
    try:
        inferred = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = model.graph
    types: dict[str, TypeProto] = {}
    for inner in walk_graphs(inferred):
        for x in inner.initializer:
            types[x.name] = helper.make_tensor_type_proto(x.data_type, x.dims)
        declared = [*inner.input, *inner.value_info, *inner.output]
        types |= {info.name: info.type for info in declared if element_code(info.type)}
    return types


def _closest_version(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def find_standard_function(node: NodeProto, opset: int, types: ValueTypes) -> FunctionProto | None:
    """The function by which ONNX itself defines an op of the default domain, if there is one."""
    onnx = import_onnx()
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return None
    has_input_types = all(name in types for name in node.input if name)
    if schema.has_function:
        version = _closest_version(schema.function_opset_versions, opset)
        serialized = schema.get_function_with_opset_version(version)
    elif schema.has_context_dependent_function and has_input_types:
        input_types = [types.get(name, TypeProto()).SerializeToString() for name in node.input]
        version = _closest_version(schema.context_dependent_function_opset_versions, opset)
        try:
            serialized = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), input_types
            )
        except (RuntimeError, ValueError, IndexError):
            return None
    else:
        return None
    function = FunctionProto.FromString(serialized)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function if function.node else None


def expand_call(function: FunctionProto, call: NodeProto, types: ValueTypes) -> GraphProto:
    """The function's body, with the call's attributes and only the inputs and outputs it names."""
    attributes = {each.name: each for each in [*function.attribute_proto, *call.attribute]}
    inputs = [
        ValueInfoProto(name=formal, type=types.get(actual))
        for formal, actual in zip(function.input, call.input, strict=False)
        if actual
    ]
    outputs = [
        ValueInfoProto(name=formal)
        for formal, actual in zip(function.output, call.output, strict=False)
        if actual
    ]
    graph = GraphProto(node=function.node, input=inputs, output=outputs)
    omitted = set(function.input) - {info.name for info in inputs}
    for node in walk_nodes(graph):
        node.input[:] = ["" if name in omitted else name for name in node.input]
        _substitute_attributes(node, attributes)
    return graph


def _substitute_attributes(node: NodeProto, values: Mapping[str, AttributeProto]) -> None:
    """Replace each reference to a function's attribute by its value, or drop it if it has none."""
    for index in reversed(range(len(node.attribute))):
        attribute = node.attribute[index]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in values:
            attribute.CopyFrom(values[reference])
            attribute.name = name
        elif reference:
            del node.attribute[index]
