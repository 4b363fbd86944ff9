"""Builds an ONNX model from a function or a graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

import tenon.onnx.exporter.rules  # noqa: F401
from tenon import __version__
from tenon.core.errors import ArgumentError, TraceError
from tenon.core.tensor import Tensor
from tenon.graph.export import to_export_graph
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec, trace_specs
from tenon.importers.registry import ModelWriter
from tenon.onnx.exporter.builder import ModelState, value_info
from tenon.onnx.exporter.composites import composite_hook
from tenon.onnx.exporter.files import OnnxModel, write_onnx
from tenon.onnx.exporter.translation import Translator, find_rule
from tenon.passes import PASSES, optimize

# The first opset that has `Gelu`. ONNX Runtime and OpenVINO both run it.
DEFAULT_OPSET = 20
OPSETS = range(10, 24)
# These passes give only ops that ONNX has. A runtime does the other fusions itself.
_PASSES = (
    "eliminate_dead_code",
    "simplify",
    "eliminate_common_subexpressions",
    "fuse_layer_norm",
    "fuse_gelu",
)
# Shape inference reads small constants, so they always stay in the model's own file.
_MAX_INLINE_BYTES = 1024


def trace_for_onnx(
    function: Callable[..., Any],
    inputs: Mapping[str, Spec | Tensor],
    outputs: Sequence[str] | None,
    opset: int = DEFAULT_OPSET,
    examples: Mapping[str, int] = {},
) -> Graph:
    """Trace a function. `examples` has values for dynamic dimensions that it is known to accept."""

    trace = trace_specs(function, inputs, examples, composite_hook(opset))
    return to_export_graph(trace, len(inputs), outputs, check_op=find_rule)


def _all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _name_outputs(translator: Translator, outputs: Mapping[str, str]) -> None:
    """Name the graph's outputs. `outputs` maps each name to the value's present name."""
    produced = {name for node in translator.nodes for name in node.output}
    renames: dict[str, str] = {}
    for name, present in outputs.items():
        if present in produced and present not in renames:
            renames[present] = name
        elif present != name:
            translator.nodes.append(helper.make_node("Identity", [present], [name]))
    for node in _all_nodes(translator.nodes):
        for names in (node.input, node.output):
            names[:] = [renames.get(name, name) for name in names]


def _check_names(graph: Graph) -> None:
    inputs = {value.name: value for value in graph.inputs}
    if "" in (*inputs, *graph.outputs):
        raise ArgumentError(
            "export: ONNX needs a name for each input and output, got ''. Give one."
        )
    for name, value in graph.outputs.items():
        if inputs.get(name, value) is not value:
            raise ArgumentError(
                f"export: '{name}' names both an input and an output, which ONNX does not allow. "
                "Rename one of them."
            )


def _check_types(proto: onnx.ModelProto, opset: int) -> None:
    """Refuse a model in which an op gets a dtype that it does not take at this opset."""
    try:
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        remedy = "Raise opset_version." if opset < DEFAULT_OPSET else "Compute it in float32."
        raise TraceError(
            f"export: ONNX's opset {opset} cannot express this model: "
            f"{str(error).strip().splitlines()[0]}. {remedy}"
        ) from None


def build_model(graph: Graph, opset: int = DEFAULT_OPSET) -> OnnxModel:
    _check_names(graph)
    graph = optimize(graph, disabled=PASSES.keys() - _PASSES)
    state = ModelState(opset, names_in_use={*(x.name for x in graph.inputs), *graph.outputs})
    translator = Translator(state)
    translator.add_constants(graph.constants)
    guards = []
    for value in graph.inputs:
        translator.names[value] = value.name
        guards += translator.bind_symbols(value.name, value)
    results = translator.translate(graph, guards)
    outputs = dict(zip(graph.outputs, results, strict=True))
    # An output that has the name of an input is that input itself.
    _name_outputs(translator, outputs | {x.name: x.name for x in graph.inputs if x.name in outputs})

    used = {name for node in _all_nodes(translator.nodes) for name in node.input}
    constants = {name: array for name, array in state.constants.items() if name in used}
    weights = {name: x for name, x in constants.items() if x.nbytes > _MAX_INLINE_BYTES}
    initializers = [
        onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        if name in weights
        else numpy_helper.from_array(array, name)
        for name, array in constants.items()
    ]
    graph_proto = helper.make_graph(
        translator.nodes,
        "main",
        [value_info(value.name, value) for value in graph.inputs],
        [value_info(name, value) for name, value in graph.outputs.items()],
        initializers,
    )
    proto = helper.make_model_gen_version(
        graph_proto,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="tenon",
        producer_version=__version__,
    )
    _check_types(proto, opset)
    return OnnxModel(proto, weights)


def _write_graph(path: str | os.PathLike[str], graph: Graph, metadata: Mapping[str, str]) -> None:
    model = build_model(graph)
    helper.set_model_props(model.proto, dict(metadata))
    write_onnx(model, path)


_WRITER = ModelWriter(trace_for_onnx, _write_graph)
