"""Views, copies and the ops that create tensors."""

from __future__ import annotations

from typing import Any

from tenon.core import dtypes
from tenon.core.symbols import SymInt, statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node
from tenon.onnx.exporter.translation import MOVEMENT_DTYPES, Translator, decomposition, rule
from tenon.ops.concat_split import _concat
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _put
from tenon.ops.views import _slice

_END_OF_AXIS = (1 << 63) - 1


@rule("copy", widen={})
def _copy(graph: Translator, node: Node, x: str) -> str:
    dtype = node.output.dtype
    return x if dtype is node.inputs[0].dtype else graph.cast(x, dtype)


@rule("reshape", widen={})
def _reshape(graph: Translator, node: Node, x: str) -> str:
    """The target is a constant where ONNX's 0 (copy) and -1 (infer) can express it."""
    old, new = node.inputs[0].shape, node.output.shape
    dynamic = [axis for axis, size in enumerate(new) if isinstance(size, SymInt)]
    if len(dynamic) <= 1:
        return graph.emit("Reshape", x, tuple(-1 if isinstance(n, SymInt) else n for n in new))
    if all(statically_equal(old[axis : axis + 1], new[axis : axis + 1]) for axis in dynamic):
        return graph.emit("Reshape", x, tuple(0 if isinstance(n, SymInt) else n for n in new))
    options = {"allowzero": 1} if graph.has("Reshape", "allowzero") else {}
    return graph.emit("Reshape", x, new, **options)


@rule("permute", widen={})
def _permute(graph: Translator, node: Node, x: str) -> str:
    dims = list(node.attributes["dims"])
    return x if dims == sorted(dims) else graph.emit("Transpose", x, perm=dims)


@rule("expand", widen=MOVEMENT_DTYPES)
def _expand(graph: Translator, node: Node, x: str) -> str:
    return graph.emit("Expand", x, node.output.shape)


@rule("slice", widen={})
def _strided_slice(graph: Translator, node: Node, x: str) -> str:
    dim, start, step = (node.attributes[name] for name in ("dim", "start", "step"))
    length, size = node.inputs[0].shape[dim], node.output.shape[dim]
    end = start + size * step
    if isinstance(step, SymInt) or step == 0:
        indices = graph.trace(lambda: _arange(size) * step + start)[0]
        return graph.emit("Gather", x, indices, axis=dim)
    if step < 0:
        # ONNX counts a negative index from the end, so an end of -1 must be written as that too.
        start, end = start - length, end - length
    elif statically_equal(end, length):
        end = _END_OF_AXIS
    return graph.emit("Slice", x, (start,), (end,), (dim,), (step,))


@decomposition("slice_scatter")
def _slice_scatter(x: Tensor, source: Tensor, dim: int, start: Any, step: Any) -> Tensor:
    size = source.shape[dim]
    if not statically_equal(step, 1):
        return _put(x, _arange(size) * step + start, source, dim)
    before = _slice(x, dim, 0, start)
    after = _slice(x, dim, start + size, x.shape[dim] - start - size)
    return _concat(before, source, after, dim=dim)


@decomposition("diagonal")
def _diagonal(x: Tensor) -> Tensor:
    size = x.shape[-1]
    return x.flatten(-2).index_select(-1, _arange(size) * (size + 1))


@rule("concat", widen={})
def _concatenate(graph: Translator, node: Node, *inputs: str) -> str:
    dim = node.attributes["dim"]
    pairs = zip(inputs, node.inputs, strict=True)
    parts = [name for name, value in pairs if not statically_equal(value.shape[dim], 0)]
    return graph.emit("Concat", *parts, axis=dim) if len(parts) > 1 else parts[0]


@rule("full", widen=MOVEMENT_DTYPES)
def _full(graph: Translator, node: Node) -> str:
    value = graph.scalar(node.attributes["value"], node.output.dtype)
    return graph.emit("Expand", value, node.output.shape) if node.output.shape else value


@rule("arange", widen={})
def _range(graph: Translator, node: Node) -> str:
    start, step, dtype = node.attributes["start"], node.attributes["step"], node.output.dtype
    result = graph.arange(node.output.shape[0])
    # With fractions, `Range` itself would accumulate errors, and might miscount the elements.
    wide = dtypes.int64
    if isinstance(start, float) or isinstance(step, float):
        wide = dtypes.float64
        result = graph.cast(result, wide)
    if not statically_equal(step, 1):
        result = graph.emit("Mul", result, graph.scalar(step, wide))
    if not statically_equal(start, 0):
        result = graph.emit("Add", result, graph.scalar(start, wide))
    return result if dtype is wide else graph.cast(result, dtype)
