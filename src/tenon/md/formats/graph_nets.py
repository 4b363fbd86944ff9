"""Recognises dense layers, and the nets made of them, in a TensorFlow graph."""

from __future__ import annotations

from tenon.core.arrays import Array
from tenon.md.description import Layer, Net
from tenon.md.formats import parts
from tenon.md.formats.graphdef import Graph, Node

SUMS = ("Add", "AddV2")
# Each activation, by the ops that it is made of.
_ACTIVATIONS = {
    "": "none",
    "Tanh": "tanh",
    "Relu": "relu",
    "Relu6": "relu6",
    "Softplus": "softplus",
    "Sigmoid": "sigmoid",
    "Gelu": "gelu",
    "GeluCustom": "gelu",
    "AddV2 Const Mul Pow Tanh": "gelu",
    "Mul Sigmoid": "silu",
}


def expect(node: Node, *ops: str, when: bool = True) -> None:
    if not when or (ops and node.op not in ops):
        raise parts.unsupported(f"the step {node.name} ({node.op}) in its graph")


class NetGraph(Graph):
    def __init__(self, data: bytes | str) -> None:
        super().__init__(data)
        # Of the weights that were read.
        self.precisions: set[str] = set()

    def operands(self, node: Node, *ops: str) -> list[Node]:
        expect(node, *ops)
        return self.inputs(node)

    def past(self, node: Node, *ops: str) -> Node:
        while node.op in ops:
            node = self.inputs(node)[0]
        return node

    def pieces(self, node: Node, *ops: str) -> list[Node]:
        """What is joined or added up by `ops`, however nested."""
        found, pending = [], [node]
        while pending:
            node = pending.pop()
            if node.op in ops:
                pending += reversed(self.inputs(node)[: -1 if node.op == "ConcatV2" else None])
            else:
                found.append(node)
        return found

    def vector(self, node: Node) -> Array:
        expect(node, "Const")
        return parts.widen(self.array(node)).ravel()

    def is_zero(self, node: Node) -> bool:
        return not self.vector(self.inputs(node)[1] if node.op == "Fill" else node).any()

    def is_affine(self, node: Node) -> bool:
        ops = [each.op for each in self.inputs(node)]
        return node.op in ("BiasAdd", *SUMS) and ops == ["MatMul", "Const"]

    def net(self, node: Node, is_fitting: bool) -> tuple[Net, Node]:
        """The net whose output is `node`, and its input."""
        output, layers, activations = node, list[Layer](), []
        while not layers or node.op not in ("Slice", "ConcatV2", "BatchMatMul", "BatchMatMulV2"):
            layer, activation, node = self._layer(node)
            layers.append(layer)
            activations.append(activation)
        hidden = set(activations[is_fitting:]) or {"none"}
        expect(output, when=len(hidden) == 1)
        return Net(tuple(reversed(layers)), hidden.pop()), node

    def _layer(self, node: Node) -> tuple[Layer, str, Node]:
        skipped = timestep = None
        if node.op in SUMS and not self.is_affine(node):
            skipped, node = self.inputs(node)
        if node.op == "Mul" and self.inputs(node)[1].op == "Const":
            node, factors = self.inputs(node)
            timestep = self.vector(factors)
        activation, affine = self._activation(node)
        product, bias = self.inputs(affine)
        x, weight = self.operands(product, "MatMul")
        expect(weight, "Const")
        if skipped is not None:
            expect(
                skipped, when={each.name for each in self.pieces(skipped, "ConcatV2")} == {x.name}
            )
        matrix = parts.widen(self.array(weight), self.precisions)
        return Layer(matrix, self.vector(bias), timestep, skipped is not None), activation, x

    def _activation(self, output: Node) -> tuple[str, Node]:
        """The activation that gives `output`, and its input."""
        ops, affine, pending = set(), {}, [output]
        for node in pending:
            expect(output, when=len(pending) < 64)
            if self.is_affine(node):
                affine[node.name] = node
            else:
                ops.add(node.op)
                pending += self.inputs(node)
        made_of = " ".join(sorted(ops))
        expect(output, when=len(affine) == 1)
        if made_of not in _ACTIVATIONS:
            raise parts.unsupported(f"an activation_function made of {made_of}")
        return _ACTIVATIONS[made_of], affine.popitem()[1]
