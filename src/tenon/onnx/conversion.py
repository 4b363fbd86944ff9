"""From an ONNX file to a `.tenon` file, which runs without Python and without the onnx package."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tenon.core.errors import ArgumentError, ShapeError, TraceError
from tenon.graph.ir import Graph
from tenon.io.model_file import write_model
from tenon.onnx.model import Model
from tenon.onnx.tracing import trace_open


def _conditions(model: Model, graph: Graph, fixed: Mapping[str, int]) -> list[str]:
    merged = [
        f"{declared} == {size}"
        for port, value in zip(model.inputs.values(), graph.inputs, strict=True)
        for declared, size in zip(port.shape or (), value.shape, strict=True)
        if declared not in fixed and str(declared) != repr(size)
    ]
    return list(dict.fromkeys([*merged, *(guard.text for guard in graph.guards)]))


def convert(
    source: str | os.PathLike[str], target: str | os.PathLike[str], sizes: Mapping[str, int] = {}
) -> list[str]:
    """Write `target`, with the inputs and outputs of `source`. `sizes` fixes some open sizes.

    It returns the conditions on the open sizes, such as `length <= 512`. A run checks them.
    """
    model = Model(source)
    if os.path.realpath(target) in (os.path.realpath(source), *map(str, model.data_files)):
        raise ArgumentError(f"{os.fsdecode(target)}: this is a file of the model. Choose another.")
    model.check_ports()
    known, fixed = model.size_names, {}
    for name, size in sizes.items():
        if known.get(name, name) not in known.values() or size < 0:
            raise ArgumentError(
                f"{model.name}: {name}={size} fixes no open size. Give 0 or more for some of "
                f"{list(known.values())}."
            )
        fixed[known.get(name, name)] = size
    try:
        graph = trace_open(model, fixed)
    except TraceError as error:
        raise TraceError(f"{model.name} cannot be converted: {error}") from None
    except ShapeError as error:
        still_open = [name for name in known.values() if name not in fixed]
        advice = f" Fix some of {still_open} with --size NAME=N." * bool(still_open)
        raise ShapeError(f"{model.name} cannot be converted: {error}{advice}") from None
    write_model(target, graph)
    return _conditions(model, graph, fixed)
