"""`.tenon` files: safetensors whose metadata holds a graph. `docs/format.md` specifies them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tenon import _runtime
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.core.tensor import Tensor
from tenon.graph.encoding import decode, encode
from tenon.graph.export import to_export_graph
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec, trace_specs
from tenon.importers.registry import find_writer
from tenon.io.safetensors import read_metadata, read_tensors, write_tensors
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

    A path that ends in `.onnx` gets an ONNX model, and any other path a `.tenon` file.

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
    if writer := find_writer(path):
        writer.write(path, writer.trace(model, inputs, outputs), {})
    else:
        write_model(path, to_export_graph(trace_specs(model, inputs), len(inputs), outputs))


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


def without_reserved_keys(metadata: Mapping[str, str]) -> dict[str, str]:
    """Drop the entries that would describe the file's graphs, or mark it as a potential."""
    return {key: text for key, text in metadata.items() if not key.startswith(("tenon.", "md."))}


def read_user_metadata(path: str) -> dict[str, str]:
    """The entries that `tenon_model_metadata` gives in C."""
    with open(path, "rb") as file:
        metadata = read_metadata(file)
    return {key: text for key, text in metadata.items() if not key.startswith("tenon.")}


def read_parts(path: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read a file's tensors and metadata. The runtime must have accepted the file first."""
    try:
        with open(path, "rb") as file:
            tensors, metadata = read_tensors(file)
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from None
    # A file may leave out the original graph. The optimised graph is then used instead.
    return tensors, {ORIGINAL: metadata.get(OPTIMIZED, "")} | metadata


@contextlib.contextmanager
def translate_graph_errors(path: str, *passed_on: type[Exception]) -> Iterator[None]:
    """Blame the file for any failure, but those `passed_on`, while Python works on its graphs.

    Nodes are not checked against their ops before the first run, so a damaged one can break a pass.
    """
    try:
        yield
    except passed_on:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path}: its graph is damaged ({error}). Export it again.") from None


def read_graphs(
    path: str, keys: Sequence[str], threads: int, use_onednn: bool, name: str
) -> list[Graph]:
    """Decode the graphs with these metadata keys. Errors call the file `name`."""
    tensors, metadata = read_parts(path)
    with translate_graph_errors(name):
        if metadata["tenon.format"] != str(FORMAT):
            raise ValueError(f"its format is {metadata['tenon.format']!r}, not '{FORMAT}'")
        for key in keys:
            # The runtime validates the graph's structure before Python decodes it.
            _runtime.Model(metadata[key], tensors, threads, use_onednn)
        return [decode(metadata[key], tensors) for key in keys]
