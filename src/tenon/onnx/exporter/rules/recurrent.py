"""Recurrent layers. A node is one direction of one layer."""

from __future__ import annotations

from typing import Any

from tenon.core import dtypes
from tenon.core.errors import TraceError
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node, is_symbolic
from tenon.onnx.exporter.translation import Translator, rule
from tenon.ops.concat_split import cat

# For each of ONNX's gates in turn, its index among Tenon's, which are in PyTorch's order.
_GATE_ORDERS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}


@rule(*_GATE_ORDERS)
def _recurrent_layer(graph: Translator, node: Node, x: str, *others: str) -> list[str] | None:
    # ONNX Runtime loses the initial state, or crashes, if there are no steps.
    if statically_equal(node.output.shape[0], 0):
        return None
    # ONNX's ops do not return the gates and the history, which the backward pass reads.
    if any(value.name in graph.used for value in node.outputs[1:3]):
        if is_symbolic(node.output.shape[:1]):
            raise TraceError(
                "its gradient can be exported to ONNX only for a fixed number of steps. Give the "
                "sequence a fixed length in the Spec."
            )
        return None
    order = _GATE_ORDERS[node.op.name]
    state_count = 2 if node.op.name == "lstm" else 1

    def reorder(parameter: Tensor) -> Tensor:
        gates = parameter.chunk(len(order))
        return cat([gates[index] for index in order]).unsqueeze(0)

    def to_onnx_layout(
        weight_ih: Tensor, weight_hh: Tensor, bias_ih: Tensor, bias_hh: Tensor, *states: Tensor
    ) -> list[Tensor]:
        biases = cat([reorder(bias_ih), reorder(bias_hh)], 1)
        return [reorder(weight_ih), reorder(weight_hh), biases, *(h.unsqueeze(0) for h in states)]

    w, r, b, *states = graph.trace(to_onnx_layout, *node.inputs[1 : 5 + state_count])
    has_lengths = len(node.inputs) > 5 + state_count
    lengths = graph.cast(others[-1], dtypes.int32) if has_lengths else ""
    attributes: dict[str, Any] = {
        "hidden_size": int(node.output.shape[2]),
        "direction": "reverse" if node.attributes["reverse"] else "forward",
    }
    if node.op.name == "gru":
        attributes["linear_before_reset"] = int(node.attributes["linear_before_reset"])
    if node.op.name == "rnn":
        attributes["activations"] = [node.attributes["nonlinearity"].title()]
    output, *final_states = graph.emit_many(
        node.op.name.upper(), 1 + state_count, x, w, r, b, lengths, *states, **attributes
    )
    if has_lengths:
        # A sequence of length 0 keeps its initial state, where ONNX Runtime gives zeros.
        is_empty = graph.emit("Unsqueeze", graph.emit("Less", others[-1], (1,)), axes=(1,))
        pairs = zip(states, final_states, strict=True)
        final_states = [graph.emit("Where", is_empty, first, last) for first, last in pairs]
    return [
        graph.emit("Squeeze", output, axes=(1,)),
        "",
        "",
        *(graph.emit("Squeeze", state, axes=(0,)) for state in final_states),
    ]
