"""Traces the backward pass of a traced call, ahead of any call of `backward`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tenon.autograd.engine import BackwardPass, edge_key
from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import TenonError
from tenon.core.symbols import data_symbols
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.graph.ir import Graph, Value
from tenon.graph.tracing.tracer import Tracer

# What a gradient is computed for: the index of an argument, or a captured tensor.
GradientTarget = int | Tensor


@dataclass
class BackwardTrace:
    """The traced backward pass of a call."""

    # The names of the call's outputs that require a gradient.
    roots: list[str]
    # The target of each output of `graph`.
    targets: list[GradientTarget]
    # The reason that tracing failed, if `graph` is None.
    failure: str = ""
    # The tracer's values for the incoming gradient of each root, and for the resulting gradients.
    seeds: list[Value] = field(default_factory=list)
    gradients: dict[str, Value] = field(default_factory=dict)
    # The backward graph. Its inputs are the call's inputs, followed by the seeds.
    graph: Graph | None = None


def trace_backward(
    tracer: Tracer,
    roots: Mapping[str, Tensor],
    targets: Sequence[tuple[GradientTarget, Tensor]],
    updates_tensors: bool,
) -> BackwardTrace:
    """Add the nodes of the backward pass to the trace.

    A failure is recorded and not raised, because the caller may never ask for a gradient.
    """

    def make_failure(reason: str) -> BackwardTrace:
        return BackwardTrace(list(roots), [target for target, _ in targets], reason)

    has_dynamic_root = any(data_symbols(x.shape) for x in roots.values())
    if tracer.scope.data_symbol_names and (updates_tensors or has_dynamic_root):
        return make_failure(
            "compiled: backward cannot run through this function, because its sizes depend on "
            "data. Call backward() inside the function that you compile."
        )
    seeds = [tracer.new_value("seed", x._layout) for x in roots.values()]
    edges = [x._edge or x for x in roots.values()]
    forward_node_count = len(tracer.nodes)
    try:
        with no_grad(), override_flags(autocast=None):
            walk = BackwardPass(edges, {edge_key(x._edge or x) for _, x in targets}, stores=False)
            walk.runs_target_hooks = False
            for edge, seed in zip(edges, seeds, strict=True):
                walk.send(edge, [tracer.placeholder(seed)])
            walk.run(retain_graph=True)
    except (TenonError, NotImplementedError) as error:
        tracer.truncate(forward_node_count)
        return make_failure(str(error))
    backward = BackwardTrace(list(roots), [], seeds=seeds)
    for target, x in targets:
        if (grad := walk.found.pop(edge_key(x._edge or x), None)) is not None:
            backward.gradients[f"gradient_{len(backward.targets)}"] = tracer.read(grad)
            backward.targets.append(target)
    return backward
