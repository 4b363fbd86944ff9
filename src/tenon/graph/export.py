"""Turns a trace into a self-contained graph, which a `.tenon` file can hold."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tenon import _runtime
from tenon.core.errors import ArgumentError, TraceError
from tenon.graph.ir import ControlFlowOp, Graph, Node
from tenon.graph.tracing.call import Trace
from tenon.graph.tracing.outputs import ResultSlot


def has_kernel(op: Any) -> bool:
    """Whether the C++ runtime can run an op without Python."""
    kernels = _runtime.kernel_names(_runtime.Backend.native)
    return bool(op.is_view or op.plugin or isinstance(op, ControlFlowOp) or op.name in kernels)


def _check_returns_tensors(trace: Trace) -> None:
    if not trace.leaves:
        raise TraceError("export: the function returns nothing. Return at least one tensor.")
    for index, leaf in enumerate(trace.leaves):
        if not isinstance(leaf, ResultSlot):
            found = "None" if leaf is None else f"of type {type(leaf).__name__}"
            raise TraceError(
                f"export: output {index} is {found}. An exported function must return only tensors."
            )


def _output_names(names: Sequence[str] | None, keys: Sequence[Any], count: int) -> list[str]:
    """The caller's names, or else the keys of a returned dict, or else numbered names."""
    if names is None:
        is_keyed = len(keys) == count
        names = list(map(str, keys)) if is_keyed else [f"output_{i}" for i in range(count)]
    names = [names] if isinstance(names, str) else list(names)
    are_strings = all(isinstance(name, str) for name in names)
    if not are_strings or len(names) != count or len(set(names)) != count:
        raise ArgumentError(
            f"export: outputs is {names}, and the function returns {count} tensors. "
            "Give each a name of its own."
        )
    return names


def _check_has_kernel(op: Any) -> None:
    if not has_kernel(op):
        raise TraceError(
            f"export: the op '{op.name}' exists only in Python, which a file cannot use. "
            "Write it in Tenon's ops, or as a plug-in."
        )


def _use_inference_kernels(graph: Graph) -> Graph:
    """Clear the attribute `training`, which a layer sets if its weights require a gradient."""

    def for_inference(node: Node) -> Node:
        cleared = {"training": False} if "training" in node.attributes else {}
        graphs = tuple(map(_use_inference_kernels, node.graphs))
        return dataclasses.replace(node, attributes={**node.attributes, **cleared}, graphs=graphs)

    return graph.replace(nodes=list(map(for_inference, graph.nodes)))


def to_export_graph(
    trace: Trace,
    input_count: int,
    output_names: Sequence[str] | None,
    check_op: Callable[[Any], object] = _check_has_kernel,
) -> Graph:
    """The graph of a trace, with named outputs. It raises if a file cannot hold that graph.

    `check_op` raises for an op that the file's format lacks.
    """
    graph = trace.graph
    state = [value.name for value in graph.inputs[input_count:]]
    if state:
        raise TraceError(
            f"export: the function changes or relies on state ({', '.join(state[:3])}), and a file "
            "has none. Call eval() on the model, use tenon.grad(), and neither seed a "
            "generator nor pass one."
        )
    _check_returns_tensors(trace)
    keys = trace.structure[1] if trace.structure else ()
    names = _output_names(output_names, keys, len(trace.leaves))
    values = [graph.outputs[leaf.source] for leaf in trace.leaves]
    if set(names) == set(keys):
        values = [values[keys.index(name)] for name in names]
    # A run never writes the caller's inputs, so the graph keeps no updates.
    graph = graph.replace(outputs=dict(zip(names, values, strict=True)), updates={}).prune()
    ops = graph.ops
    for op in ops:
        check_op(op)
    trains_weights = any(op.name == "conv_weight_gradient" for op in ops)
    return graph if trains_weights else _use_inference_kernels(graph)
