import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from tenon.core.shapes import Shape
from tenon.core.symbols import same
from tenon.graph.ir import Graph, Node, Value
from tenon.passes.rewriter import Rewriter, rewrite


def narrow_to_slices(graph: Graph) -> Graph:
    """Compute only the rows that a slice keeps, as where a classifier reads one token.

    Before: `linear(layer_norm(x), w)[:, :1]`. After: `linear(layer_norm(x[:, :1]), w)`. It goes
    back through what treats each row alone, attention's queries included. It must not fire on a
    value of which anything needs another part.
    """
    survey = Rewriter(graph)
    for node in graph.nodes:
        survey.add(node)
    # From the end: what each use needs of a value, where None is all of it.
    needs: dict[Value, list[_Cut | None]] = defaultdict(list, {v: [None] for v in graph.results})
    plans: dict[Value, tuple[_Cut, dict[int, _Cut]]] = {}
    for node in reversed(graph.nodes):
        y, cuts = node.output, _own_cut(node)
        cut, *others = needs[y] or [None]
        is_agreed = cut and all(other and other.equals(cut) for other in others)
        if cut and is_agreed and not survey.is_constant(y) and (found := _through(node, cut)):
            plans[y], cuts = (cut, found), found
        for place, value in enumerate(node.inputs):
            needs[value].append(cuts.get(place))
    narrowed: dict[Value, Value] = {}

    def rule(rewriter: Rewriter, node: Node) -> object:
        y = node.output
        if y not in plans:
            x = narrowed.get(node.inputs[0]) if node.op.name == "slice" else None
            return x and rewriter.emit("reshape", [x], y, shape=y.shape)
        (cut, cuts), inputs = plans[y], list(node.inputs)
        for place, part in cuts.items():
            x = inputs[place]
            inputs[place] = narrowed.get(x) or part.take(rewriter, x, f"{y.name}.part_{place}")
        z = narrowed[y] = replace(y, name=f"{y.name}.part", shape=cut.shape_of(y))
        attributes = {"shape": z.shape} if node.op.name == "reshape" else node.attributes
        return rewriter.add(Node(node.op, tuple(inputs), (z,), attributes))

    return rewrite(graph, rule)


class _Cut(NamedTuple):
    """A slice of an axis of `length`, which lies within axis `dim` between the merged axes `outer`
    and `inner`.
    """

    dim: int
    length: int
    attributes: dict[str, Any]
    outer: Shape = ()
    inner: Shape = ()

    def equals(self, other: "_Cut") -> bool:
        a, b = ((*cut[:3], math.prod(cut.outer), math.prod(cut.inner)) for cut in (self, other))
        return same(a, b)

    def shape_of(self, x: Value) -> Shape:
        size = math.prod((*self.outer, self.attributes["size"], *self.inner))
        return (*x.shape[: self.dim], size, *x.shape[self.dim + 1 :])

    def take(self, rewriter: Rewriter, x: Value, name: str) -> Value:
        part = Value(name, x.dtype, self.shape_of(x), x.order)
        if not self.outer and not self.inner:
            return rewriter.emit("slice", [x], part, dim=self.dim, **self.attributes)
        before, after = x.shape[: self.dim] + self.outer, self.inner + x.shape[self.dim + 1 :]
        shape = (*before, self.length, *after)
        split = Value(f"{name}.split", x.dtype, shape, tuple(range(len(shape))))
        rewriter.emit("reshape", [x], split, shape=shape)
        kept = _Cut(len(before), self.length, self.attributes).take(rewriter, split, f"{name}.kept")
        return rewriter.emit("reshape", [kept], part, shape=part.shape)

    def before_reshape(self, x: Value, y: Value) -> "_Cut | None":
        """The same cut of `x`, where this is one of `y`, if one axis of `x` holds it."""
        before = (*y.shape[: self.dim], *self.outer)
        after = (*self.inner, *y.shape[self.dim + 1 :])
        splits = itertools.product(range(len(before), -1, -1), range(len(after) + 1))
        for (first, last), dim in itertools.product(splits, range(len(x.shape))):
            outside = math.prod(x.shape[:dim]), math.prod(x.shape[dim + 1 :])
            if same(outside, (math.prod(before[:first]), math.prod(after[last:]))):
                return self._replace(dim=dim, outer=before[first:], inner=after[:last])
        return None


def _own_cut(node: Node) -> dict[int, _Cut]:
    # A size from data may not be known yet where the cut would begin.
    if node.op.name != "slice" or node.data_symbols:
        return {}
    dim = node.attributes["dim"]
    attributes = {name: node.attributes[name] for name in ("start", "size", "step")}
    return {0: _Cut(dim, node.inputs[0].shape[dim], attributes)}


def _through(node: Node, cut: _Cut) -> dict[int, _Cut]:
    """The cuts of the operands, by their places, that give this cut of the result, if any do."""
    name, y = node.op.name, node.output
    from_end = len(y.shape) - cut.dim
    if name == "reshape":
        found = cut.before_reshape(node.inputs[0], y)
        return {0: found} if found else {}
    if name == "permute":
        return {0: cut._replace(dim=node.attributes["dims"][cut.dim])}
    if node.op.rowwise_inputs:
        return _cut_rows(node, cut)
    if not node.op.is_groupable and name != "copy":
        return {}
    sizes = [x.shape[-from_end] if len(x.shape) >= from_end else 1 for x in node.inputs]
    if not all(same(size, 1) or same(size, y.shape[cut.dim]) for size in sizes):
        return {}
    return {
        place: cut._replace(dim=len(x.shape) - from_end)
        for place, x in enumerate(node.inputs)
        if len(x.shape) >= from_end and same(sizes[place], y.shape[cut.dim])
    }


def _cut_rows(node: Node, cut: _Cut) -> dict[int, _Cut]:
    """Pass a cut through an op that computes each row of its output alone."""
    inputs = dict(zip(node.op.roles, node.inputs, strict=False))
    rowwise = node.op.rowwise_inputs
    from_end = len(node.output.shape) - cut.dim
    # A batch axis is as good as the row axis, unless the other inputs have batch axes too.
    others_are_batched = any(len(x.shape) > 2 for name, x in inputs.items() if name not in rowwise)
    if from_end == 1 or (from_end > 2 and others_are_batched):
        return {}
    return {index: cut for index, name in enumerate(inputs) if name in rowwise}
