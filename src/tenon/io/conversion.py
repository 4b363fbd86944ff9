"""Converts another framework's model to a `.tenon` file, and a `.tenon` file to ONNX."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from tenon import _runtime
from tenon.core.errors import ArgumentError, ModelFileError, ShapeError, TraceError
from tenon.core.symbols import data_symbols, symbol_names
from tenon.graph.conditions import essential_guards
from tenon.graph.hints import with_valid_hints
from tenon.graph.ir import Graph
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.model import ImportedModel
from tenon.importers.registry import ModelWriter, find_front_end, find_writer, load_reader
from tenon.importers.tracing import trace_declared_shapes
from tenon.io.model_file import (
    ORIGINAL,
    read_graphs,
    read_user_metadata,
    translate_graph_errors,
    without_reserved_keys,
    write_model,
)


def _resolve_sizes(
    model_name: str, dimension_names: Mapping[str, str], sizes: Mapping[str, int]
) -> dict[str, int]:
    """Key the user's sizes by the dimensions' identifiers. Their names in the file work too."""
    identifiers = list(dimension_names.values())
    fixed = {}
    for name, size in sizes.items():
        identifier = dimension_names.get(name, name)
        if identifier not in identifiers or size < 0:
            raise ArgumentError(
                f"{model_name}: expected a size of 0 or more for one of the dynamic dimensions "
                f"{identifiers}, got {name}={size}."
            )
        fixed[identifier] = size
    return fixed


def size_requirements(model: ImportedModel, graph: Graph, fixed: Mapping[str, int]) -> list[str]:
    """The graph's guards, after the dimensions that the trace fixed or found to be equal."""
    requirements = []
    for info, value in zip(model.inputs.values(), graph.inputs, strict=True):
        for declared, traced in zip(info.shape or (), value.shape, strict=True):
            if declared not in fixed and str(declared) != repr(traced):
                requirements.append(f"{declared} == {traced}")
    requirements += [guard.text for guard in graph.guards if not data_symbols(guard.size)]
    return list(dict.fromkeys(requirements))


def trace_for_file(model: ImportedModel, sizes: Mapping[str, int]) -> tuple[Graph, list[str]]:
    """The one graph that a file of this model holds, and what it requires of the inputs' sizes."""
    fixed = _resolve_sizes(model.name, model.dimension_names, sizes)
    try:
        graph = trace_declared_shapes(model, fixed)
    except TraceError as error:
        raise TraceError(f"{model.name} cannot be converted: {error}") from None
    except ShapeError as error:
        dynamic = [name for name in model.dimension_names.values() if name not in fixed]
        remedy = f" Fix some of {dynamic} with `tenon convert --size NAME=N`." if dynamic else ""
        raise ShapeError(f"{model.name} cannot be converted: {error}{remedy}") from None
    return graph, size_requirements(model, graph, fixed)


def _export_file(
    path: str, target: str | os.PathLike[str], writer: ModelWriter, sizes: Mapping[str, int]
) -> list[str]:
    """Write the original graph of a `.tenon` file in another format."""
    # The runtime has the clearest errors for a bad file, so it reads the file first.
    _runtime.Model.load(os.fsencode(path), 1, False)
    (graph,) = read_graphs(path, [ORIGINAL], 1, False, path)
    names = sorted(symbol_names(tuple(value.shape for value in graph.inputs)))
    fixed = _resolve_sizes(path, {name: name for name in names}, sizes)
    with translate_graph_errors(path, TraceError, ArgumentError):
        for guard in graph.guards:
            if not guard.holds(fixed):
                raise ArgumentError(
                    f"{path}: the model requires {guard.text}, got {fixed}. Choose other sizes."
                )
        graph = with_valid_hints(graph.substitute(fixed))
        writer.write(target, graph, without_reserved_keys(read_user_metadata(path)))
    return [guard.text for guard in essential_guards(graph.guards)]


def convert(
    source: str | os.PathLike[str], target: str | os.PathLike[str], sizes: Mapping[str, int] = {}
) -> list[str]:
    """Write `target` with the inputs and outputs of `source`. `sizes` fixes dynamic dimensions.

    A `target` that ends in `.onnx` gets an ONNX model, and any other a `.tenon` file.

    It returns what the file requires of the other dimensions, such as `length <= 512`. Each run
    checks those requirements.
    """
    path = os.fsdecode(source)
    file_format = detect_format(path)
    writer = find_writer(target)
    if writer and file_format is FileFormat.TENON_MODEL:
        return _export_file(path, target, writer, sizes)
    front_end = find_front_end(path, file_format)
    if front_end is None:
        raise ModelFileError(f"{path}: {file_format.mismatch('a model to convert')}")
    model = load_reader(front_end)(path)
    own_files = [os.path.realpath(file) for file in (Path(path), *model.data_files)]
    if os.path.realpath(target) in own_files:
        raise ArgumentError(
            f"{os.fsdecode(target)}: this is one of the model's own files. Choose another name."
        )
    model.check_signature()
    graph, requirements = trace_for_file(model, sizes)
    write = writer.write if writer else write_model
    write(target, graph, without_reserved_keys(model.metadata))
    return requirements
