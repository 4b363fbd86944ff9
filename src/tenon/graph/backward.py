"""Traces the backward pass of a traced call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tenon.autograd.engine import Pass, key_of
from tenon.autograd.modes import no_grad
from tenon.core.errors import TenonError
from tenon.core.symbols import data_symbols
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.graph.ir import Graph, Value
from tenon.graph.tracer import Tracer

# An argument's place, or a tensor from outside the function.
Target = int | Tensor


@dataclass
class Backward:
    """How to differentiate a call. `graph` takes the call's inputs, then a seed for each root."""

    roots: list[str]
    # What each output of `graph` is the gradient of.
    targets: list[Target]
    # Why there is no graph.
    failure: str = ""
    # The further inputs and the outputs, as the tracer knows them.
    seeds: list[Value] = field(default_factory=list)
    gradients: dict[str, Value] = field(default_factory=dict)
    graph: Graph | None = None


def trace_backward(
    tracer: Tracer,
    roots: Mapping[str, Tensor],
    targets: Sequence[tuple[Target, Tensor]],
    changes_state: bool,
) -> Backward:
    """Add the nodes. A failure is kept for later, since nothing may ever ask for a gradient."""

    def failed(reason: str) -> Backward:
        return Backward(list(roots), [target for target, _ in targets], reason)

    if tracer.scope.data and (changes_state or any(data_symbols(x.shape) for x in roots.values())):
        return failed(
            "compiled: backward cannot reach into this function, where sizes depend on data. "
            "Call backward() inside the function that you compile."
        )
    seeds = [tracer.new_value("seed", x._layout) for x in roots.values()]
    edges, length = [x._edge or x for x in roots.values()], len(tracer.nodes)
    try:
        with no_grad(), changed_flags(autocast=None):
            walk = Pass(edges, {key_of(x._edge or x) for _, x in targets}, stores=False)
            walk.hooks_targets = False
            for edge, seed in zip(edges, seeds, strict=True):
                walk.send(edge, [tracer.placeholder(seed)])
            walk.run(retain_graph=True)
    except (TenonError, NotImplementedError) as error:
        tracer.rewind(length)
        return failed(str(error))
    backward = Backward(list(roots), [], seeds=seeds)
    for target, x in targets:
        if (grad := walk.found.pop(key_of(x._edge or x), None)) is not None:
            backward.gradients[f"gradient_{len(backward.targets)}"] = tracer.read(grad)
            backward.targets.append(target)
    return backward
