"""Gradients through a compiled function."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

from tenon import _runtime
from tenon.core.errors import AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch import tape
from tenon.graph.backward import Backward
from tenon.graph.ir import Graph, Value
from tenon.inference.program import Program

Sizes = tuple[tuple[str, int], ...]


class Gradient:
    """Splits the work of a call between its `forward` graph and its backward one.

    A function that changes state, as a model in training does, saves what backward needs. Any other
    is taken for inference: it saves nothing, and backward computes it again.
    """

    def __init__(
        self, forward: Graph, backward: Backward, disabled_passes: Collection[str]
    ) -> None:
        self.backward, self._disabled = backward, disabled_passes
        self._graph, self._saved = backward.graph, list[Value]()
        if self._graph and forward.updates:
            self._graph, self._saved = _split(forward, self._graph)
        elif not forward.updates:
            nodes = [
                dataclasses.replace(node, attributes={**node.attributes, "training": False})
                if node.op.label.startswith("conv") and self._graph
                else node
                for node in forward.nodes
            ]
            forward = forward.replace(nodes=nodes)
        saved = {f"saved_{place}": value for place, value in enumerate(self._saved)}
        self.forward = forward.replace(outputs={**forward.outputs, **saved})
        used = {v for node in self._graph.nodes for v in node.inputs} if self._graph else set()
        self._read = [i for i, v in enumerate(forward.inputs) if v in used and v not in self._saved]
        constants = self._graph.constants.items() if self._graph else ()
        self._weights = [x for value, x in constants if not value.is_literal]
        self.program = functools.lru_cache(maxsize=8)(self._program)

    def _program(self, sizes: Sizes) -> Program:
        # A saved value may have any shape, and a graph's inputs only plain symbols.
        assert self._graph
        graph, count = self._graph, len(self.forward.inputs)
        inputs = [*(graph.inputs[i] for i in self._read), *self._saved, *graph.inputs[count:]]
        return Program(graph.replace(inputs=inputs).substituted(dict(sizes)), self._disabled)

    def attach(self, inputs: list[Tensor], outputs: dict[str, Tensor], sizes: Sizes) -> None:
        targets = [inputs[t] if isinstance(t, int) else t for t in self.backward.targets]
        roots = [outputs[name] for name in self.backward.roots]
        operands = [inputs[place] for place in self._read]
        operands += [outputs[f"saved_{place}"] for place in range(len(self._saved))]
        node = _CompiledNode(self, sizes, targets, roots, len(operands))
        node.saved = {place: (x, x.version) for place, x in enumerate(operands + self._weights)}
        for index, x in enumerate(roots):
            x._edge, x._requires_grad = (node, index), True


def _split(forward: Graph, backward: Graph) -> tuple[Graph, list[Value]]:
    """`backward` without the kernels of `forward`, and the values that it takes from there."""
    given = {v for node in forward.nodes if not node.op.is_view for v in node.outputs}
    rest = backward.replace(
        nodes=[n for n in backward.nodes if given.isdisjoint(n.outputs)]
    ).pruned()
    used = [*rest.results, *(value for node in rest.nodes for value in node.inputs)]
    return rest, [v for v in dict.fromkeys(used) if v in given or v in forward.updates]


class _CompiledNode(tape.Node):
    __slots__ = ("_count", "_gradient", "_layouts", "_sizes")

    def __init__(
        self,
        gradient: Gradient,
        sizes: Sizes,
        inputs: list[Tensor],
        outputs: list[Tensor],
        count: int,
    ) -> None:
        super().__init__(inputs)
        self._gradient, self._sizes, self._count = gradient, sizes, count
        self._layouts = [x._layout for x in inputs], [x._layout for x in outputs]

    def name(self) -> str:
        return "compiled"

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        if self._gradient.backward.failure:
            raise AutogradError(self._gradient.backward.failure)
        if _runtime.is_grad_enabled():
            raise AutogradError(
                "compiled: create_graph cannot reach into a compiled function. "
                "Call tenon.grad() inside the function that you compile."
            )
        seeds = [
            _runtime.allocate(layout).zero_() if grad is None else grad
            for grad, layout in zip(grads, self._layouts[1], strict=True)
        ]
        operands = list(self.restore().values())[: self._count]
        return self._gradient.program(self._sizes).run(operands + seeds)
