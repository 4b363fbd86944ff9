"""Recognises dense layers, and the MLPs made of them, in a TensorFlow graph."""

from __future__ import annotations

from tenon.core.arrays import Array
from tenon.md.config import MLP, DenseLayer
from tenon.md.formats import common
from tenon.md.formats.graphdef import FrozenGraph, NodeDef

ADD_OPS = ("Add", "AddV2")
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
    "AddV2 Const Mul Pow Tanh": "gelu",
    "Mul Sigmoid": "silu",
}


def expect(node: NodeDef, *ops: str, when: bool = True) -> None:
    """Refuses the model unless `when` holds and, if `ops` are given, the node is one of them."""
    if not when or (ops and node.op not in ops):
        raise common.unsupported(f"an unexpected node {node.name} ({node.op}) in its graph")


class LayerGraph(FrozenGraph):
    """A frozen graph with methods that match layers, walking from outputs to inputs."""

    def __init__(self, data: bytes | str) -> None:
        super().__init__(data)
        # The dtypes of the weights that have been read.
        self.precisions: set[str] = set()

    def expect_inputs(self, node: NodeDef, *ops: str) -> list[NodeDef]:
        """Returns the inputs of a node, which must be one of `ops`."""
        expect(node, *ops)
        return self.inputs(node)

    def skip_ops(self, node: NodeDef, *ops: str) -> NodeDef:
        """Follows first inputs until it reaches a node that is not one of `ops`."""
        while node.op in ops:
            node = self.inputs(node)[0]
        return node

    def flatten_ops(self, node: NodeDef, *ops: str) -> list[NodeDef]:
        """Returns the leaves of a tree of concatenations or sums made of `ops`, in order."""
        leaves = []
        pending = [node]
        while pending:
            node = pending.pop()
            if node.op in ops:
                inputs = self.inputs(node)
                # The last input of a concatenation is its axis.
                pending += reversed(inputs[:-1] if node.op == "ConcatV2" else inputs)
            else:
                leaves.append(node)
        return leaves

    def vector(self, node: NodeDef) -> Array:
        expect(node, "Const")
        return common.to_float64(self.array(node)).ravel()

    def is_zero(self, node: NodeDef) -> bool:
        return not self.vector(self.inputs(node)[1] if node.op == "Fill" else node).any()

    def is_affine(self, node: NodeDef) -> bool:
        """Returns whether the node adds a constant bias to a matmul."""
        ops = [each.op for each in self.inputs(node)]
        return node.op in ("BiasAdd", *ADD_OPS) and ops == ["MatMul", "Const"]

    def match_net(self, node: NodeDef, is_fitting: bool) -> tuple[MLP, NodeDef]:
        """Returns the net whose output is `node`, and the node that is the net's input."""
        output = node
        layers: list[DenseLayer] = []
        activations = []
        while not layers or node.op not in ("Slice", "ConcatV2", "BatchMatMul", "BatchMatMulV2"):
            layer, activation, node = self._match_layer(node)
            layers.append(layer)
            activations.append(activation)
        # The layers were found last to first, and a fitting net's last layer has no activation.
        hidden = set(activations[1:] if is_fitting else activations) or {"none"}
        expect(output, when=len(hidden) == 1)
        return MLP(tuple(reversed(layers)), hidden.pop()), node

    def _match_layer(self, node: NodeDef) -> tuple[DenseLayer, str, NodeDef]:
        """Returns the layer whose output is `node`, its activation, and its input."""
        residual = timestep = None
        if node.op in ADD_OPS and not self.is_affine(node):
            residual, node = self.inputs(node)
        if node.op == "Mul" and self.inputs(node)[1].op == "Const":
            node, scale = self.inputs(node)
            timestep = self.vector(scale)
        activation, affine = self._match_activation(node)
        matmul, bias = self.inputs(affine)
        x, weight = self.expect_inputs(matmul, "MatMul")
        expect(weight, "Const")
        if residual is not None:
            sources = {each.name for each in self.flatten_ops(residual, "ConcatV2")}
            expect(residual, when=sources == {x.name})
        matrix = common.to_float64(self.array(weight), self.precisions)
        return DenseLayer(matrix, self.vector(bias), timestep, residual is not None), activation, x

    def _match_activation(self, output: NodeDef) -> tuple[str, NodeDef]:
        """Returns the activation that computes `output`, and the affine node that feeds it."""
        ops = set()
        affine = {}
        pending = [output]
        for node in pending:
            expect(output, when=len(pending) < 64)
            if self.is_affine(node):
                affine[node.name] = node
            else:
                ops.add(node.op)
                pending += self.inputs(node)
        signature = " ".join(sorted(ops))
        expect(output, when=len(affine) == 1)
        if signature not in _ACTIVATIONS:
            raise common.unsupported(f"an activation_function made of {signature}")
        return _ACTIVATIONS[signature], affine.popitem()[1]
