"""Converts another framework's model to a `.tenon` file, which runs without its front end."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tenon.core.errors import ArgumentError, ModelFileError, ShapeError, TraceError
from tenon.graph.ir import Graph
from tenon.importers.formats import detect_format
from tenon.importers.model import ImportedModel
from tenon.importers.registry import find_reader
from tenon.importers.tracing import trace_declared_shapes
from tenon.io.model_file import write_model


def _resolve_sizes(model: ImportedModel, sizes: Mapping[str, int]) -> dict[str, int]:
    """Key the user's sizes by the dimensions' identifiers. Their names in the file work too."""
    identifiers = list(model.dimension_names.values())
    fixed = {}
    for name, size in sizes.items():
        identifier = model.dimension_names.get(name, name)
        if identifier not in identifiers or size < 0:
            raise ArgumentError(
                f"{model.name}: expected a size of 0 or more for one of the dynamic dimensions "
                f"{identifiers}, got {name}={size}."
            )
        fixed[identifier] = size
    return fixed


def _size_requirements(model: ImportedModel, graph: Graph, fixed: Mapping[str, int]) -> list[str]:
    """The graph's guards, after the dimensions that the trace fixed or found to be equal."""
    requirements = []
    for info, value in zip(model.inputs.values(), graph.inputs, strict=True):
        for declared, traced in zip(info.shape or (), value.shape, strict=True):
            if declared not in fixed and str(declared) != repr(traced):
                requirements.append(f"{declared} == {traced}")
    requirements += [guard.text for guard in graph.guards]
    return list(dict.fromkeys(requirements))


def convert(
    source: str | os.PathLike[str], target: str | os.PathLike[str], sizes: Mapping[str, int] = {}
) -> list[str]:
    """Write `target` with the inputs and outputs of `source`. `sizes` fixes dynamic dimensions.

    It returns what the file requires of the other dimensions, such as `length <= 512`. Each run
    checks those requirements.
    """
    path = os.fsdecode(source)
    file_format = detect_format(path)
    read = find_reader(path, file_format)
    if read is None:
        raise ModelFileError(f"{path}: {file_format.mismatch('a model to convert')}")
    model = read(path)
    if os.path.realpath(target) in (os.path.realpath(path), *map(str, model.data_files)):
        raise ArgumentError(
            f"{os.fsdecode(target)}: this is one of the model's own files. Choose another name."
        )
    model.check_signature()
    fixed = _resolve_sizes(model, sizes)
    try:
        graph = trace_declared_shapes(model, fixed)
    except TraceError as error:
        raise TraceError(f"{model.name} cannot be converted: {error}") from None
    except ShapeError as error:
        dynamic = [name for name in model.dimension_names.values() if name not in fixed]
        remedy = f" Fix some of {dynamic} with --size NAME=N." if dynamic else ""
        raise ShapeError(f"{model.name} cannot be converted: {error}{remedy}") from None
    write_model(target, graph)
    return _size_requirements(model, graph, fixed)
