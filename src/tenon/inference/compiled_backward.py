"""Connects the results of a compiled function to autograd."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

from tenon import _runtime
from tenon.core.errors import AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch import tape
from tenon.graph.ir import Graph, Value
from tenon.graph.tracing.backward import BackwardTrace
from tenon.inference.program import Program

# The number of input shapes for which a backward program is kept.
_MAX_PROGRAMS = 8

# The value of each symbol, in a form that can be hashed.
SymbolValues = tuple[tuple[str, int], ...]


class CompiledBackward:
    """Divides the work of a call between its `forward` graph and its backward graph.

    A function that updates tensors, as a model in training mode does, saves the activations that
    the backward graph needs. Any other function is assumed to be for inference. It saves nothing,
    and the backward graph recomputes the forward pass.
    """

    def __init__(
        self, forward: Graph, trace: BackwardTrace, disabled_passes: Collection[str]
    ) -> None:
        self.trace = trace
        self._disabled_passes = disabled_passes
        self._graph = trace.graph
        self._saved: list[Value] = []
        if self._graph and forward.updates:
            self._graph, self._saved = _remove_forward_nodes(forward, self._graph)
        elif self._graph:
            forward = _use_inference_convolutions(forward)
        saved_outputs = {f"saved_{index}": value for index, value in enumerate(self._saved)}
        self.forward = forward.replace(outputs={**forward.outputs, **saved_outputs})
        # The forward inputs and the weights that the backward graph reads.
        self._input_indices: list[int] = []
        self._weights: list[Tensor] = []
        if self._graph:
            used = {value for node in self._graph.nodes for value in node.inputs} - {*self._saved}
            self._input_indices = [i for i, value in enumerate(forward.inputs) if value in used]
            self._weights = [
                x for value, x in self._graph.constants.items() if not value.is_literal
            ]
        self.program = functools.lru_cache(maxsize=_MAX_PROGRAMS)(self._build_program)

    def _build_program(self, sizes: SymbolValues) -> Program:
        # A graph's input may have only plain symbols in its shape, but a saved value may have any
        # expression. So the backward graph is specialised for each set of sizes.
        assert self._graph
        forward_inputs = [self._graph.inputs[index] for index in self._input_indices]
        seeds = self._graph.inputs[len(self.forward.inputs) :]
        graph = self._graph.replace(inputs=[*forward_inputs, *self._saved, *seeds])
        return Program(graph.substitute(dict(sizes)), self._disabled_passes)

    def attach(self, inputs: list[Tensor], outputs: dict[str, Tensor], sizes: SymbolValues) -> None:
        """Give the outputs of a forward run the `grad_fn` that runs the backward graph."""
        targets = [inputs[t] if isinstance(t, int) else t for t in self.trace.targets]
        roots = [outputs[name] for name in self.trace.roots]
        operands = [inputs[index] for index in self._input_indices]
        operands += [outputs[f"saved_{index}"] for index in range(len(self._saved))]
        node = _CompiledNode(self, sizes, targets, roots, len(operands))
        # The weights are saved only so that autograd notices if they change in place.
        node.saved = {index: (x, x.version) for index, x in enumerate(operands + self._weights)}
        for index, x in enumerate(roots):
            x._edge = node, index
            x._requires_grad = True


def _use_inference_convolutions(graph: Graph) -> Graph:
    nodes = [
        dataclasses.replace(node, attributes={**node.attributes, "training": False})
        if node.op.label.startswith("conv")
        else node
        for node in graph.nodes
    ]
    return graph.replace(nodes=nodes)


def _remove_forward_nodes(forward: Graph, backward: Graph) -> tuple[Graph, list[Value]]:
    """The backward graph without the forward kernels, and the values that it needs from them."""
    computed = {value for node in forward.nodes if not node.op.is_view for value in node.outputs}
    remaining_nodes = [node for node in backward.nodes if computed.isdisjoint(node.outputs)]
    backward = backward.replace(nodes=remaining_nodes).prune()
    used = dict.fromkeys([*backward.results, *(v for node in backward.nodes for v in node.inputs)])
    return backward, [value for value in used if value in computed or value in forward.updates]


class _CompiledNode(tape.GradNode):
    """The `grad_fn` of one call of a compiled function."""

    __slots__ = ("_backward", "_layouts", "_operand_count", "_sizes")

    def __init__(
        self,
        backward: CompiledBackward,
        sizes: SymbolValues,
        inputs: list[Tensor],
        outputs: list[Tensor],
        operand_count: int,
    ) -> None:
        super().__init__(inputs)
        self._backward = backward
        self._sizes = sizes
        self._operand_count = operand_count
        self._layouts = [x._layout for x in inputs], [x._layout for x in outputs]

    def name(self) -> str:
        return "compiled"

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        if self._backward.trace.failure:
            raise AutogradError(self._backward.trace.failure)
        if _runtime.is_grad_enabled():
            raise AutogradError(
                "compiled: create_graph is not supported through a compiled function. "
                "Call tenon.grad() inside the function that you compile."
            )
        seeds = [
            _runtime.allocate(layout).zero_() if grad is None else grad
            for grad, layout in zip(grads, self._layouts[1], strict=True)
        ]
        operands = list(self.restore().values())[: self._operand_count]
        return self._backward.program(self._sizes).run(operands + seeds)
