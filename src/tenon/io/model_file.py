"""`.tenon` files: safetensors whose metadata holds a graph. `docs/format.md` specifies them."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.core.tensor import Tensor
from tenon.graph.encoding import encode
from tenon.graph.export import to_export_graph
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec, trace_specs
from tenon.io.safetensors import read_tensors, write_tensors
from tenon.passes import optimize

FORMAT = 1
# The metadata keys of the graph after the passes, and of the graph before them.
OPTIMIZED = "tenon.graph"
ORIGINAL = "tenon.plain"


def export(
    model: Callable[..., Any],
    path: str | os.PathLike[str],
    inputs: Mapping[str, Spec | Tensor],
    outputs: Sequence[str] | None = None,
) -> None:
    """Write a module or a function, with its weights, as one file that needs no Python to run.

    `inputs` are passed in order. `outputs` names the results; by default they take a returned
    dict's keys, or else `output_0`, `output_1` and so on. The file is replaced atomically.
    """
    if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
        is_dict = isinstance(inputs, Mapping)
        found = f"the keys {list(inputs)}" if is_dict else f"a {type(inputs).__name__}"
        raise ArgumentError(
            f"export: expected inputs to be a dict with names as its keys, got {found}. "
            "Give {'name': tenon.Spec(...)}."
        )
    trace = trace_specs(model, inputs)
    graph = to_export_graph(trace, len(inputs), outputs)
    if os.fsdecode(path).lower().endswith(".onnx"):
        warnings.warn(
            f"export: {os.fsdecode(path)} is written in Tenon's own format, not as ONNX, so other "
            "runtimes cannot open it. Give the file the suffix .tenon.",
            stacklevel=2,
        )
    write_model(path, graph)


def write_model(
    path: str | os.PathLike[str],
    graph: Graph,
    metadata: Mapping[str, str] | None = None,
    tensors: Mapping[str, Tensor] | None = None,
) -> None:
    """Write a graph and its optimised form. `tensors` are stored even if no graph uses them."""
    tensors = dict(tensors or {})
    metadata = {**(metadata or {}), "tenon.format": str(FORMAT), ORIGINAL: encode(graph, tensors)}
    metadata[OPTIMIZED] = encode(optimize(graph), tensors)
    with replace_atomically(path) as file:
        write_tensors(file, tensors, metadata)


def read_parts(path: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read a file's tensors and metadata. The runtime must have accepted the file first."""
    try:
        with open(path, "rb") as file:
            tensors, metadata = read_tensors(file)
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from None
    # A file may leave out the original graph. The optimised graph is then used instead.
    return tensors, {ORIGINAL: metadata.get(OPTIMIZED, "")} | metadata
