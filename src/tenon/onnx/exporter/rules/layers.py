"""Matmuls, normalisations and softmax."""

from __future__ import annotations

from tenon.core import dtypes
from tenon.graph.ir import Node
from tenon.onnx.exporter.translation import LAYER_DTYPES, Translator, rule


@rule("matmul", widen=LAYER_DTYPES)
def _matmul(graph: Translator, node: Node, a: str, b: str) -> str:
    return graph.emit("MatMul", a, b)


@rule("linear", widen=LAYER_DTYPES)
def _linear(graph: Translator, node: Node, *inputs: str) -> str | None:
    # The bias is optional from opset 11 on.
    if len(inputs) < 3 and graph.model.opset < 11:
        return None
    return graph.emit("Gemm", *inputs, transB=1)


@rule("batch_norm")
def _batch_norm(
    graph: Translator, node: Node, x: str, mean: str, variance: str, weight: str, bias: str
) -> str:
    epsilon = float(node.attributes["eps"])
    return graph.emit("BatchNormalization", x, weight, bias, mean, variance, epsilon=epsilon)


@rule("layer_norm")
def _layer_norm(graph: Translator, node: Node, *inputs: str) -> str | None:
    # LayerNormalization computes its statistics in float32.
    if node.output.dtype is dtypes.float64 or not graph.has("LayerNormalization"):
        return None
    return graph.emit("LayerNormalization", *inputs, epsilon=float(node.attributes["eps"]))


@rule("softmax", "log_softmax")
def _softmax(graph: Translator, node: Node, x: str) -> str | None:
    dim = node.attributes["dim"]
    # Before opset 13, these ops work on all the axes from `axis` on.
    if graph.model.opset < 13 and dim != len(node.output.shape) - 1:
        return None
    return graph.emit("Softmax" if node.op.name == "softmax" else "LogSoftmax", x, axis=dim)
