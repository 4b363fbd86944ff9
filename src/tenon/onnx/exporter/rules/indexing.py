"""Gathers, scatters, sorting and `nonzero`."""

from __future__ import annotations

from tenon.core.shapes import replace_axis
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node
from tenon.onnx.exporter.translation import Translator, decomposition, rule
from tenon.ops.gather_scatter import _scatter


@rule("take", widen={})
def _take(graph: Translator, node: Node, x: str, index: str) -> str:
    if len(node.inputs[1].shape) != 1:
        index = graph.emit("Reshape", index, (-1,))
    return graph.emit("Gather", x, index, axis=node.attributes["dim"])


@rule("gather", widen={})
def _gather(graph: Translator, node: Node, x: str, index: str) -> str:
    dim = node.attributes["dim"]
    shape, index_shape = (value.shape for value in node.inputs)
    # OpenVINO needs the index to have the size of `x` along every other axis. It would remove a
    # `Slice` here, and then refuse the model.
    for axis, (size, used) in enumerate(zip(shape, index_shape, strict=True)):
        if axis != dim and not statically_equal(size, used):
            x = graph.emit("Gather", x, graph.arange(used), axis=axis)
    return graph.emit("GatherElements", x, index, axis=dim)


@rule("scatter")
def _scatter_elements(graph: Translator, node: Node, *inputs: str) -> str:
    options = {"reduction": "add"} if node.attributes["accumulate"] else {}
    return graph.emit("ScatterElements", *inputs, axis=node.attributes["dim"], **options)


@decomposition("put")
def _put(
    x: Tensor, index: Tensor, source: Tensor, dim: int, wrap: bool, accumulate: bool
) -> Tensor:
    """ONNX's scatters take negative indices, with or without `wrap`."""
    index = index.reshape(replace_axis([1] * x.ndim, dim, source.shape[dim]))
    return _scatter(x, index.expand(source.shape), source, dim, accumulate)


@rule("argsort")
def _argsort(graph: Translator, node: Node, x: str) -> str:
    dim = node.attributes["dim"]
    options = {} if node.attributes["descending"] else {"largest": 0}
    return graph.emit_many("TopK", 2, x, (node.output.shape[dim],), axis=dim, **options)[1]


@rule("nonzero")
def _nonzero(graph: Translator, node: Node, x: str) -> str:
    return graph.emit("Squeeze", graph.emit("NonZero", graph.emit("Reshape", x, (-1,))), axes=(0,))
