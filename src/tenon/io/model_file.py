"""`.tenon` files: safetensors whose metadata holds a graph. `docs/format.md` specifies them."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenon import _runtime
from tenon.core.errors import ArgumentError, ModelFileError, TraceError
from tenon.core.files import replace_atomically
from tenon.core.tensor import Tensor
from tenon.graph.encoding import encode
from tenon.graph.ir import Control, Graph
from tenon.graph.outputs import Slot
from tenon.graph.specs import Spec, trace_specs
from tenon.graph.traces import Trace
from tenon.io.tensor_file import read_tensors, write_tensors
from tenon.passes import optimize

FORMAT = 1
OPTIMIZED, PLAIN = "tenon.graph", "tenon.plain"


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
        raise ArgumentError("export: inputs is no dict of names. Give {'name': tenon.Spec(...)}.")
    trace = trace_specs(model, inputs)
    graph = standing_alone(trace, len(inputs), outputs)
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
    """`tensors` are stored under their names, whether or not the graph uses them."""
    tensors = dict(tensors or {})
    metadata = {**(metadata or {}), "tenon.format": str(FORMAT), PLAIN: encode(graph, tensors)}
    metadata[OPTIMIZED] = encode(optimize(graph), tensors)
    with replace_atomically(path) as file:
        write_tensors(file, tensors, metadata)


def has_kernel(op: Any) -> bool:
    kernels = _runtime.kernel_names(_runtime.Backend.native)
    return bool(op.is_view or op.plugin or isinstance(op, Control) or op.name in kernels)


def standing_alone(trace: Trace, count: int, names: Sequence[str] | None) -> Graph:
    """The graph of a trace with `count` inputs, if a file can hold it."""
    graph = trace.graph
    if state := [value.name for value in graph.inputs[count:]]:
        raise TraceError(
            f"export: the function changes or relies on state ({', '.join(state[:3])}), and a file "
            "has none. Call eval() on the model, draw no random numbers, and use tenon.grad()."
        )
    if not trace.leaves or not all(isinstance(leaf, Slot) for leaf in trace.leaves):
        raise TraceError("export: the function returns what is no tensor. Return tensors alone.")
    keys = trace.structure[1] if trace.structure else ()
    if names is None:
        is_keyed = len(keys) == len(trace.leaves)
        names = (
            list(map(str, keys)) if is_keyed else [f"output_{i}" for i in range(len(trace.leaves))]
        )
    names = [names] if isinstance(names, str) else list(names)
    if (
        len(set(names)) != len(names)
        or len(names) != len(trace.leaves)
        or not all(isinstance(n, str) for n in names)
    ):
        raise ArgumentError(
            f"export: outputs is {names}, and the function returns {len(trace.leaves)} tensors. "
            "Give each a name of its own."
        )
    values = [graph.outputs[leaf.source] for leaf in trace.leaves]
    if set(names) == set(keys):
        values = [values[keys.index(name)] for name in names]
    # The caller's inputs are never written.
    graph = graph.replace(outputs=dict(zip(names, values, strict=True)), updates={}).pruned()
    for op in graph.ops:
        if not has_kernel(op):
            raise TraceError(
                f"export: the op '{op.name}' exists only in Python, which a file cannot use. "
                "Write it in Tenon's ops, or as a plug-in."
            )
    return graph


def read_parts(path: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and metadata. The runtime must have accepted the file first."""
    try:
        with open(path, "rb") as file:
            tensors, metadata = read_tensors(file)
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from None
    return tensors, {PLAIN: metadata.get(OPTIMIZED, "")} | metadata
