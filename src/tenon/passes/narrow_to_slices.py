"""Moves slices towards the inputs, so that the ops before them compute less."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from tenon.core.shapes import Shape
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, analyze, rewrite


def narrow_to_slices(graph: Graph) -> Graph:
    """Compute only the rows that a slice keeps, as when a classifier reads a single token.

    Before: `linear(layer_norm(x), w)[:, :1]`. After: `linear(layer_norm(x[:, :1]), w)`. The slice
    moves up through every op that computes each row independently, and through the queries of
    attention. It must not move past a value of which any other use needs a different part.
    """
    plans = _plan_slices(graph)
    # The sliced value that replaces each full one.
    narrowed: dict[Value, Value] = {}

    def rewrite_node(rewriter: Rewriter, node: Node) -> object:
        y = node.output
        if y not in plans:
            x = narrowed.get(node.inputs[0]) if node.op.name == "slice" else None
            return x and rewriter.emit("reshape", [x], y, shape=y.shape)
        output_slice, input_slices = plans[y]
        inputs = list(node.inputs)
        for index, input_slice in input_slices.items():
            x = inputs[index]
            name = f"{y.name}.part_{index}"
            inputs[index] = narrowed.get(x) or input_slice.emit(rewriter, x, name)
        output = replace(y, name=f"{y.name}.part", shape=output_slice.result_shape(y))
        narrowed[y] = output
        attributes = {"shape": output.shape} if node.op.name == "reshape" else node.attributes
        return rewriter.add(Node(node.op, tuple(inputs), (output,), attributes))

    return rewrite(graph, rewrite_node)


class _Slice(NamedTuple):
    """A slice of an axis of size `length`.

    A reshape may have merged that axis with others. Dimension `dim` of the value is then the
    flattened form of the shape `(*outer, length, *inner)`.
    """

    dim: int
    length: int
    # The start, the size and the step.
    attributes: dict[str, Any]
    outer: Shape = ()
    inner: Shape = ()

    def equals(self, other: _Slice) -> bool:
        return statically_equal(self._key(), other._key())

    def _key(self) -> tuple[Any, ...]:
        return self.dim, self.length, self.attributes, math.prod(self.outer), math.prod(self.inner)

    def result_shape(self, x: Value) -> Shape:
        size = math.prod((*self.outer, self.attributes["size"], *self.inner))
        return (*x.shape[: self.dim], size, *x.shape[self.dim + 1 :])

    def emit(self, rewriter: Rewriter, x: Value, name: str) -> Value:
        """Add the nodes that take this slice of `x`."""
        result = Value(name, x.dtype, self.result_shape(x), x.order)
        if not self.outer and not self.inner:
            return rewriter.emit("slice", [x], result, dim=self.dim, **self.attributes)
        leading = x.shape[: self.dim] + self.outer
        trailing = self.inner + x.shape[self.dim + 1 :]
        shape = (*leading, self.length, *trailing)
        unflattened = Value(f"{name}.split", x.dtype, shape, tuple(range(len(shape))))
        rewriter.emit("reshape", [x], unflattened, shape=shape)
        plain_slice = _Slice(len(leading), self.length, self.attributes)
        kept = plain_slice.emit(rewriter, unflattened, f"{name}.kept")
        return rewriter.emit("reshape", [kept], result, shape=result.shape)

    def move_above_reshape(self, x: Value, y: Value) -> _Slice | None:
        """Turn this slice of `y = reshape(x)` into one of `x`, if one dimension of `x` holds it."""
        leading = (*y.shape[: self.dim], *self.outer)
        trailing = (*self.inner, *y.shape[self.dim + 1 :])
        # Look for a dimension of `x` that merges `leading[first:]`, the axis and `trailing[:last]`.
        for first, last, dim in itertools.product(
            range(len(leading), -1, -1), range(len(trailing) + 1), range(len(x.shape))
        ):
            sizes_around_dim = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
            if statically_equal(
                sizes_around_dim, (math.prod(leading[:first]), math.prod(trailing[last:]))
            ):
                return self._replace(dim=dim, outer=leading[first:], inner=trailing[:last])
        return None


# The slice that a node needs of each input, by the input's index. It needs any other input in full.
_InputSlices = dict[int, _Slice]


def _plan_slices(graph: Graph) -> dict[Value, tuple[_Slice, _InputSlices]]:
    """For each value of which only one slice is needed: that slice, and those of its inputs."""
    analysis = analyze(graph)
    # The part of a value that each of its uses needs, where None is all of it.
    needs: dict[Value, list[_Slice | None]] = defaultdict(list)
    needs.update({value: [None] for value in graph.results})
    plans = {}
    for node in reversed(graph.nodes):
        y = node.output
        input_slices = _read_slice_node(node)
        needed, *others = needs[y] or [None]
        if needed and all(other and other.equals(needed) for other in others):
            moved = {} if analysis.is_constant(y) else _move_above(node, needed)
            if moved:
                input_slices = moved
                plans[y] = needed, moved
        for index, value in enumerate(node.inputs):
            needs[value].append(input_slices.get(index))
    return plans


def _read_slice_node(node: Node) -> _InputSlices:
    # A data-dependent size may not be known yet at the point that the slice would move to.
    if node.op.name != "slice" or node.data_symbols:
        return {}
    dim = node.attributes["dim"]
    attributes = {name: node.attributes[name] for name in ("start", "size", "step")}
    return {0: _Slice(dim, node.inputs[0].shape[dim], attributes)}


def _move_above(node: Node, output_slice: _Slice) -> _InputSlices:
    """The slices of a node's inputs that give this slice of its output. Empty if there are none."""
    name = node.op.name
    if name == "reshape":
        moved = output_slice.move_above_reshape(node.inputs[0], node.output)
        return {0: moved} if moved else {}
    if name == "permute":
        return {0: output_slice._replace(dim=node.attributes["dims"][output_slice.dim])}
    if node.op.rowwise_inputs:
        return _move_above_rowwise(node, output_slice)
    if node.op.is_groupable or name == "copy":
        return _move_above_elementwise(node, output_slice)
    return {}


def _move_above_elementwise(node: Node, output_slice: _Slice) -> _InputSlices:
    """Slice each input, except those that are broadcast along the sliced dimension."""
    output_size = node.output.shape[output_slice.dim]
    from_end = len(node.output.shape) - output_slice.dim
    input_slices = {}
    for index, x in enumerate(node.inputs):
        if len(x.shape) < from_end:
            continue
        if statically_equal(x.shape[-from_end], output_size):
            input_slices[index] = output_slice._replace(dim=len(x.shape) - from_end)
        elif not statically_equal(x.shape[-from_end], 1):
            return {}
    return input_slices


def _move_above_rowwise(node: Node, output_slice: _Slice) -> _InputSlices:
    """Slice the inputs of an op that computes each row of its output independently."""
    inputs = dict(zip(node.op.roles, node.inputs, strict=False))
    # In causal attention, a row's result depends on its index.
    rowwise = () if node.attributes.get("is_causal") else node.op.rowwise_inputs
    from_end = len(node.output.shape) - output_slice.dim
    # A batch dimension works like the row dimension, unless the other inputs are batched too.
    others_are_batched = any(len(x.shape) > 2 for name, x in inputs.items() if name not in rowwise)
    if from_end == 1 or (from_end > 2 and others_are_batched):
        return {}
    return {index: output_slice for index, name in enumerate(inputs) if name in rowwise}
