"""Reads an ONNX model into an `ImportedModel`, and decides which constants are its weights."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.dtypes import float32
from tenon.core.errors import ModelFileError
from tenon.importers.formats import FileFormat
from tenon.importers.interpreter import ImportedConstant, ImportedGraph
from tenon.importers.model import IN_MEMORY_NAME, DimensionNames, ImportedModel, ValueInfo
from tenon.importers.module import ImportedModule
from tenon.importers.registry import register_reader
from tenon.inference.source import ModelSource
from tenon.onnx.builder import OnnxGraphBuilder, find_half_values
from tenon.onnx.element_types import DTYPES, type_name
from tenon.onnx.functions import element_code
from tenon.onnx.protos import ModelProto, TensorProto, ValueInfoProto
from tenon.onnx.reader import TensorReader, open_model, read_proto

# Exporters write one of these for a dynamic dimension that has no name.
_ANONYMOUS_DIMENSIONS = ("", "?", "*", "-1", "None")
_LAYER_OPS = re.compile(r"Conv(Transpose)?|Gemm|MatMul|PRelu|RNN|GRU|LSTM|.*Normalization")
_QUANTIZED_OPS = re.compile(
    r"(com\.microsoft\.)?(Q[A-Z].*|.*[qQ]uantize.*|MatMul(Integer|NBits|Bnb).*)"
)
# The ops whose last inputs must not be trained, each with the index of the first such input.
_FIRST_FROZEN_INPUT = {"BatchNormalization": 3, "RotaryEmbedding": 1, "STFT": 1}
# A constant with more elements than this is not a list of sizes, scales or options.
_MAX_LITERAL_FLOATS = 8
_MAX_LITERAL_INTEGERS = 256


def _read_value_info(info: ValueInfoProto, dimensions: DimensionNames) -> ValueInfo:
    tensor_type = info.type.tensor_type
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param in _ANONYMOUS_DIMENSIONS:
            shape.append(dimensions.identifier_for(f"{info.name}_{axis}"))
        else:
            shape.append(dimensions.identifier_for(_text(dim.dim_param)))
    element_type = type_name(element_code(info.type))
    return ValueInfo(
        element_type,
        DTYPES.get(element_type, float32),
        tuple(shape) if tensor_type.HasField("shape") else None,
        is_tensor=info.type.WhichOneof("value") in ("tensor_type", None),
    )


def _classify_uses(graphs: Sequence[ImportedGraph]) -> tuple[set[str], set[str]]:
    """The names that layers use as weights or biases, and the names that must stay frozen."""
    layer_inputs: set[str] = set()
    frozen: set[str] = set()
    for graph in graphs:
        nodes = [bound.node for bound in graph.schedule]
        layers = [node for node in nodes if _LAYER_OPS.fullmatch(node.op)]
        layer_inputs.update(name for node in layers for name in node.inputs)
        layer_outputs = {name for node in layers for name in node.outputs}
        quantizers = [node for node in nodes if node.op == "DynamicQuantizeLinear"]
        dynamic_scales = {name for node in quantizers for name in node.outputs[1:]}
        for node in nodes:
            if dynamic_scales.intersection(node.inputs) and node.op == "Mul":
                frozen.update(node.inputs)
            elif node.op == "Add" and layer_outputs.intersection(node.inputs):
                layer_inputs.update(node.inputs)
            elif _QUANTIZED_OPS.fullmatch(node.op):
                frozen.update(node.inputs[1:])
            elif node.op in _FIRST_FROZEN_INPUT:
                frozen.update(node.inputs[_FIRST_FROZEN_INPUT[node.op] :])
    return layer_inputs, frozen


def _assign_roles(builder: OnnxGraphBuilder) -> list[ImportedConstant]:
    """Set each constant's role, and return the parameters and buffers.

    ONNX does not say which constants were trained, so this goes by their size and their use.
    """
    constants = [x for graph in builder.graphs for x in graph.constants.values()]
    layer_inputs, frozen = _classify_uses(builder.graphs)
    floats = {x for x in constants if x.tensor.is_floating_point() and x.tensor.ndim}
    large_floats = {x for x in floats if x.array.size > _MAX_LITERAL_FLOATS}
    # Paddle writes its weights as `Constant` nodes. Exporters that write weights as initializers
    # use those nodes for tables and masks.
    has_weight_initializers = bool(large_floats - builder.node_constants)
    candidates = floats - builder.node_constants if has_weight_initializers else floats
    for x in constants:
        is_weight = x in candidates and (x in large_floats or x.name in layer_inputs)
        if is_weight and x.name not in frozen and np.isfinite(x.array).all():
            x.role = "parameter"
        elif x not in large_floats and x.array.size <= _MAX_LITERAL_INTEGERS:
            x.role = "literal"
    return [x for x in constants if x.role != "literal"]


def read_model(source: str | os.PathLike[str] | bytes | ModelProto) -> ImportedModel:
    if isinstance(source, ModelProto):
        return _import_proto(source, TensorReader(None, io.BytesIO()), IN_MEMORY_NAME)
    model = ModelSource(source).model
    path = model if isinstance(model, str) else None
    name = IN_MEMORY_NAME if path is None else path
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open_model(model))
            proto = read_proto(file)
        except ModelFileError as error:
            raise ModelFileError(f"{name}: {error}") from None
        except ValueError as error:
            raise ModelFileError(f"{path!r}: the path is invalid ({error}). Check it.") from None
        return _import_proto(proto, TensorReader(path, file), name)


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _describe_value(info: ValueInfoProto) -> list[Any]:
    """The fields of a `NodeArg`."""
    tensor_type = info.type.tensor_type
    types = TensorProto.DataType
    code = tensor_type.elem_type if tensor_type.elem_type in types.values() else 0
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else _text(dim.dim_param) or None
        for dim in tensor_type.shape.dim
    ]
    return [info.name, f"tensor({types.Name(code).lower()})", shape]


def _describe_model(proto: ModelProto) -> dict[str, Any]:
    """What `InferenceSession` reports about a model."""
    return {
        "inputs": list(map(_describe_value, proto.graph.input)),
        "outputs": list(map(_describe_value, proto.graph.output)),
        "model": {
            "producer_name": _text(proto.producer_name),
            "graph_name": _text(proto.graph.name),
            "domain": _text(proto.domain),
            "description": _text(proto.doc_string),
            "graph_description": _text(proto.graph.doc_string),
            # ONNX Runtime reports the largest int64 for a model that has no version.
            "version": proto.model_version if proto.HasField("model_version") else 2**63 - 1,
        },
    }


def _import_proto(proto: ModelProto, read_tensor: TensorReader, name: str) -> ImportedModel:
    try:
        builder = OnnxGraphBuilder(proto, read_tensor)
    except ModelFileError as error:
        raise ModelFileError(f"{name}: {error}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ModelFileError(f"{name}: the model is damaged ({error}). Export it again.") from None

    graph, dimensions = builder.main, DimensionNames()
    required = [info for info in proto.graph.input if info.name in graph.inputs]
    optional = [info for info in proto.graph.input if info.name not in graph.inputs]
    inputs = {info.name: _read_value_info(info, dimensions) for info in required}
    # Only the dimensions of the required inputs can be fixed in a conversion.
    input_dimensions = dict(dimensions.identifiers)
    return ImportedModel(
        name=name,
        graph=graph,
        inputs=inputs,
        outputs={info.name: _read_value_info(info, dimensions) for info in proto.graph.output},
        weights=_assign_roles(builder),
        dimension_names=input_dimensions,
        optional_inputs={info.name: _read_value_info(info, dimensions) for info in optional},
        half_values=find_half_values(graph),
        data_files=read_tensor.data_files,
        data_spans=read_tensor.data_spans,
        details=_describe_model(proto),
        metadata={_text(entry.key): _text(entry.value) for entry in proto.metadata_props},
        native_interface="tenon.onnx.Backend",
    )


def load(
    model: str | os.PathLike[str] | ModelProto, outputs: list[str] | None = None
) -> ImportedModule:
    """A module that computes an ONNX model, and whose parameters are the model's weights.

    `outputs` names the values that it returns, which may be any in the graph.
    """
    return ImportedModule(read_model(model).with_outputs(outputs)).eval()


register_reader(FileFormat.ONNX, read_model)
