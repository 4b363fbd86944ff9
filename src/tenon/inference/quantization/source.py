"""Reads the float graph of any model that `Predictor` reads."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import NamedTuple, cast

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ModelFileError, ShapeError
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.graph.encoding import decode, encode
from tenon.graph.interpreter import bind_sizes
from tenon.graph.ir import Graph, Value
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.model import ImportedModel
from tenon.importers.registry import find_front_end, find_main_file, load_reader
from tenon.importers.tracing import trace_for_inputs
from tenon.inference.engine import Engine, PredictorOptions
from tenon.inference.predictor import open_model
from tenon.inference.quantization.samples import Samples, first_batch
from tenon.io.conversion import size_requirements, trace_for_file
from tenon.io.model_file import read_user_metadata, without_reserved_keys

_QUANTIZED_OPS = ("quantize", "integer_", "4bit")


class FloatModel(NamedTuple):
    name: str
    graph: Graph
    metadata: Mapping[str, str]
    # The files that hold the model, and their total size.
    paths: list[str]
    size: int
    # The conditions on the inputs' sizes that the graph adds to the model's.
    requirements: list[str]


def read_float_model(source: str | bytes, samples: Samples | None) -> FloatModel:
    """Read a path or ONNX bytes. The graph of an imported model is valid for `samples`."""
    file_format = FileFormat.ONNX if isinstance(source, bytes) else detect_format(source)
    if file_format is FileFormat.TENON_POTENTIAL:
        raise ModelFileError(
            f"{source!s}: a potential cannot be quantised, because its forces are derivatives. "
            "Use `tenon convert --precision float32`."
        )
    front_end = file_format if isinstance(source, bytes) else find_front_end(source, file_format)
    model = _import(source, front_end, samples) if front_end else _load(str(source))
    if found := sorted(op.name for op in model.graph.ops if _is_quantized(op.name)):
        raise ArgumentError(
            f"{model.name}: the model is quantised already (it has the op {found[0]}). Run it as "
            "it is, or quantise its float original."
        )
    return model


def _is_quantized(op_name: str) -> bool:
    return any(part in op_name for part in _QUANTIZED_OPS)


def _load(path: str) -> FloatModel:
    engine = open_model(path, PredictorOptions.from_flags(None))
    assert isinstance(engine, Engine)
    metadata = without_reserved_keys(read_user_metadata(path))
    return FloatModel(path, engine.graphs()[0], metadata, [path], os.path.getsize(path), [])


def _import(source: str | bytes, front_end: FileFormat, samples: Samples | None) -> FloatModel:
    model = load_reader(front_end)(source)
    model.check_signature()
    graph, requirements = _trace(model, samples)
    # As in a file, every constant is a literal, whose value the passes may use.
    tensors: dict[str, Tensor] = {}
    graph = decode(encode(graph, tensors), tensors)
    main_file = None if isinstance(source, bytes) else find_main_file(front_end, source)
    paths = sorted({os.path.realpath(path) for path in (main_file, *model.data_files) if path})
    size = sum(map(os.path.getsize, paths)) + (len(source) if isinstance(source, bytes) else 0)
    metadata = without_reserved_keys(model.metadata)
    return FloatModel(model.name, graph, metadata, paths, size, requirements)


def _trace(model: ImportedModel, samples: Samples | None) -> tuple[Graph, list[str]]:
    """The graph that `tenon convert` would write, or else one that suits the user's samples."""
    if samples is None:
        return trace_for_file(model, {})
    model = _with_ranks(model.with_inputs(samples.arrays), samples.arrays)
    # The names of the dynamic dimensions stand in for the symbols of a graph.
    inputs = [Value(k, x.dtype, cast(Shape, x.spec.shape), ()) for k, x in model.inputs.items()]
    example = first_batch(inputs, samples)
    try:
        with contextlib.suppress(ShapeError):
            graph, requirements = trace_for_file(model, {})
            # A trace on an empty input would fix its size at 0.
            if all(x.numel() for x in example):
                bind_sizes(graph, example)
            return graph, requirements
        model.check_inputs(example)
        graph = trace_for_inputs(model, example, generalize=True)
    except ShapeError as error:
        raise ShapeError(f"{samples.source}: {error}") from None
    return graph, size_requirements(model, graph, {})


def _with_ranks(model: ImportedModel, example: Mapping[str, Array]) -> ImportedModel:
    """Give each input that is declared without a shape the rank of its example."""
    inputs = dict(model.inputs)
    for index, (name, info) in enumerate(model.inputs.items()):
        if info.shape is None and name in example:
            shape = tuple(f"size_{index}_{axis}" for axis in range(example[name].ndim))
            inputs[name] = dataclasses.replace(info, shape=shape)
    return dataclasses.replace(model, inputs=inputs)
