"""What `tenon verify` allows where a model rounds floats to integers.

A float that lies near a tie may round either way, and the layers after it amplify that flip. So a
quantised value may be one step off in a few elements, and an output by as much as flips move it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tenon.core.arrays import Array, as_numpy, copy_to_tensor
from tenon.core.tensor import Tensor
from tenon.dispatch.verify import max_abs_finite, undo_rounding_flips
from tenon.graph.interpreter import ValueObserver
from tenon.graph.ir import ControlFlowOp, Graph, Node, Value
from tenon.ops.quantization import BYTES

_QUANTIZERS = ("quantize", "dynamic_quantize")


def _rounds_input(node: Node) -> bool:
    return node.op.name in _QUANTIZERS or bool(node.attributes.get("quantize_input"))


def _rounds_output(node: Node) -> bool:
    if isinstance(node.op, ControlFlowOp):
        return False
    return node.op.name in _QUANTIZERS or bool(node.op.options.get("requantizes"))


class RoundingFlips:
    """Knows which values of an original graph are rounded, and from which floats."""

    def __init__(self, graph: Graph, rtol: float) -> None:
        self._rtol = rtol
        self._constants = {value.name: x for value, x in graph.constants.items()}
        # The producer of each value that is quantised, or that is made of quantised values.
        self._producers: dict[str, Node] = {}
        nodes = [node for inner in graph.walk() for node in inner.nodes]
        for node in nodes:
            if _rounds_output(node) or any(x.name in self._producers for x in node.inputs):
                self._producers |= {y.name: node for y in node.outputs if y.dtype in BYTES}
        self._rounded_floats = {node.inputs[0].name for node in nodes if _rounds_input(node)}
        self.are_possible = bool(self._producers or self._rounded_floats)

    def undo(
        self, name: str, actual: Array, expected: Array, values: Mapping[str, Tensor]
    ) -> Array:
        """`actual` without the differences that flips explain. `values` are the original's."""
        # In a loop, a name ends with the iteration.
        node = self._producers.get(name) or self._producers.get(name.partition("[")[0])
        if not node:
            return actual
        operands = [values.get(x.name, self._constants.get(x.name)) for x in node.inputs]
        arrays = [as_numpy(x) for x in operands if x is not None]
        if node.op.name == "quantize" and len(arrays) == len(operands):
            # Ties can be common, as in the mean of four integers, so any number of them may flip.
            x, scale, _ = arrays
            with np.errstate(all="ignore"):
                from_tie = abs(x.astype(np.float64) / scale % 1 - 0.5) * abs(scale)
            is_tie = from_tie <= self._rtol * max_abs_finite(x)
            actual = np.where(is_tie & (abs(actual.astype(int) - expected) == 1), expected, actual)
        return undo_rounding_flips(actual, expected)

    def provoke(self) -> ValueObserver:
        """An observer that moves each float by up to the tolerance, before it is rounded."""
        random = np.random.default_rng(0)

        def perturb(value: Value, x: Tensor) -> Tensor | None:
            if self._rounded_floats.isdisjoint([value.name, value.name.partition("[")[0]]):
                return None
            array = as_numpy(x)
            noise = random.uniform(-1, 1, array.shape) * self._rtol * max_abs_finite(array)
            return copy_to_tensor(np.asarray(array + noise, array.dtype), x.dtype)

        return perturb
