"""Reductions and scans."""

from __future__ import annotations

from typing import Any

from tenon.core import dtypes
from tenon.core.shapes import replace_axis
from tenon.core.symbols import SymInt, data_symbols, statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node
from tenon.onnx.exporter.translation import Translator, decomposition, rule
from tenon.ops.control import Tensors, loop
from tenon.ops.creation import _arange, full
from tenon.ops.gather_scatter import _take

_REDUCTIONS = {
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "prod": "ReduceProd",
    "amax": "ReduceMax",
    "amin": "ReduceMin",
}


@rule(*_REDUCTIONS)
def _reduce(graph: Translator, node: Node, x: str) -> str | list[str]:
    dims, (value,) = tuple(node.attributes["dims"]), node.inputs
    if value.dtype is not node.output.dtype:
        x = graph.cast(x, node.output.dtype)
    sizes = tuple(value.shape[dim] for dim in dims)
    may_be_empty = data_symbols(sizes) or any(statically_equal(size, 0) for size in sizes)
    if node.op.name == "mean" and may_be_empty:
        # The mean of no elements is NaN, where ONNX leaves it undefined.
        return graph.trace(lambda x: x.sum(dims, True) / x.new_ones(sizes).sum(), value)
    return graph.emit(_REDUCTIONS[node.op.name], x, axes=dims) if dims else x


@rule("argmax", "argmin")
def _arg_extremum(graph: Translator, node: Node, x: str) -> str:
    op_type = "ArgMax" if node.op.name == "argmax" else "ArgMin"
    return graph.emit(op_type, x, axis=node.attributes["dim"])


@rule("cumsum")
def _cumsum(graph: Translator, node: Node, x: str) -> str:
    options = {name: int(node.attributes[name]) for name in ("exclusive", "reverse")}
    return graph.emit("CumSum", x, graph.scalar(node.attributes["dim"], dtypes.int64), **options)


@decomposition("cumprod")
def _cumprod(x: Tensor, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    """Multiply by copies that are shifted by 1, 2, 4 and so on: Hillis and Steele's scan."""
    size = x.shape[dim]

    def shifted(y: Tensor, distance: Any) -> Tensor:
        indices = _arange(size) + (distance if reverse else -distance)
        clamped = indices.clamp(0, size - 1)
        is_inside = (clamped == indices).reshape(replace_axis([1] * x.ndim, dim, size))
        return _take(y, clamped, dim).where(is_inside, 1)

    def step(_: Tensor, carried: Tensors) -> tuple[Tensor, Tensors, Tensors]:
        y, distance = carried
        return 2 * distance < size, (y * shifted(y, distance), 2 * distance), ()

    result = shifted(x, 1) if exclusive else x
    if isinstance(size, SymInt):
        return loop(step, (result, full((), 1)), None, None)[0][0]
    for exponent in range((size - 1).bit_length()):
        result = result * shifted(result, 1 << exponent)
    return result
