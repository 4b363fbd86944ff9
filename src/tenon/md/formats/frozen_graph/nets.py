"""Recognises dense layers, and the MLPs made of them, in a frozen graph."""

from __future__ import annotations

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP, DenseLayer, EmbeddingTable
from tenon.md.formats import common
from tenon.md.formats.frozen_graph.patterns import PatternGraph, expect
from tenon.md.formats.graphdef import Node

# Maps the sorted op types of an activation's subgraph to the activation's name.
_ACTIVATIONS = {
    "": "none",
    "Tanh": "tanh",
    "Relu": "relu",
    "Relu6": "relu6",
    "Softplus": "softplus",
    "Sigmoid": "sigmoid",
    "Gelu": "gelu",
    "GeluCustom": "gelu",
    "Add Const Mul Pow Tanh": "gelu",
    "Mul Sigmoid": "silu",
}
# No layer ends in one of these, so they are where a net starts.
_NET_INPUT_OPS = ("Slice", "ConcatV2", "BatchMatMul", "Einsum", "OneHot", "Const")
_MAX_ACTIVATION_NODES = 64


class LayerGraph(PatternGraph):
    """A frozen graph with methods that match layers, walking from outputs to inputs."""

    def __init__(self, data: bytes | str) -> None:
        super().__init__(data)
        # The dtypes of the weights that have been read.
        self.precisions: set[str] = set()

    def is_zero(self, node: Node) -> bool:
        if node.op == "Fill":
            node = self.inputs(node)[1]
        return node.op == "ZerosLike" or (node.op == "Const" and not self.array(node).any())

    def is_affine(self, node: Node) -> bool:
        """Returns whether the node is a matmul, with or without a constant bias."""
        ops = [each.op for each in self.inputs(node)]
        return node.op == "MatMul" or (node.op == "Add" and ops == ["MatMul", "Const"])

    def match_affine(self, node: Node) -> tuple[DenseLayer, Node]:
        """Returns the weight and bias of a layer without an activation, and its input."""
        biased = self.match(node, "Add(matmul, bias)")
        found = self.require(biased["matmul"] if biased else node, "MatMul(x, weight)")
        expect(found["weight"], "Const")
        weight = common.to_float64(self.array(found["weight"]), self.precisions)
        expect(found["weight"], when=weight.ndim == 2 and weight.size > 0)
        bias = self.vector(biased["bias"]) if biased else np.zeros(weight.shape[1])
        return DenseLayer(weight, bias), found["x"]

    def match_net(self, node: Node, is_fitting: bool = False) -> tuple[MLP, Node]:
        """Returns the net whose output is `node`, and the node that is the net's input."""
        output = node
        layers: list[DenseLayer] = []
        activations = []
        while not layers or node.op not in _NET_INPUT_OPS:
            layer, activation, node = self._match_layer(node)
            layers.append(layer)
            activations.append(activation)
        # The layers were found last to first, and a fitting net's last layer has no activation.
        hidden = set(activations[1:] if is_fitting else activations) or {"none"}
        expect(output, when=len(hidden) == 1)
        return MLP(tuple(reversed(layers)), hidden.pop()), node

    def _match_layer(self, node: Node) -> tuple[DenseLayer, str, Node]:
        """Returns the layer whose output is `node`, its activation, and its input."""
        residual = timestep = None
        if node.op == "Add" and not self.is_affine(node):
            residual, node = self.inputs(node)
        if node.op == "Mul" and self.inputs(node)[1].op == "Const":
            node, scale = self.inputs(node)
            timestep = self.vector(scale)
        activation, affine = self._match_activation(node)
        layer, x = self.match_affine(affine)
        if residual is not None and residual != x:
            self.require(residual, "ConcatV2(x, x, _)", x=x)
        return DenseLayer(layer.weight, layer.bias, timestep, residual is not None), activation, x

    def _match_activation(self, output: Node) -> tuple[str, Node]:
        """Returns the activation that computes `output`, and the affine node that feeds it."""
        ops = set()
        affine = set()
        pending = [output]
        for node in pending:
            expect(output, when=len(pending) < _MAX_ACTIVATION_NODES)
            if self.is_affine(node):
                affine.add(node)
            else:
                ops.add(node.op)
                pending += self.inputs(node)
        signature = " ".join(sorted(ops))
        expect(output, when=len(affine) == 1)
        if signature not in _ACTIVATIONS:
            raise common.unsupported(f"an activation_function made of {signature}")
        return _ACTIVATIONS[signature], affine.pop()


def _field_values(embedding: MLP | EmbeddingTable) -> list[Array]:
    if isinstance(embedding, EmbeddingTable):
        return list(vars(embedding).values())
    values = [value for layer in embedding.layers for value in vars(layer).values()]
    return [*values, embedding.activation]


def are_equal(a: MLP | EmbeddingTable, b: MLP | EmbeddingTable) -> bool:
    if a is b:
        return True
    left, right = _field_values(a), _field_values(b)
    return len(left) == len(right) and all(map(np.array_equal, left, right))
