"""Finds a graph's layers, and the precisions at which each of them may gain from quantisation.

These rules look only at shapes, so they are the same on every CPU. `speed` narrows them by timing.
"""

import dataclasses
import enum
import math
from collections.abc import Iterator, Mapping

import numpy as np

from tenon.core.arrays import Array, as_numpy
from tenon.core.dtypes import float32
from tenon.core.tensor import Tensor
from tenon.graph.interpreter import evaluate_graph
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.quantized_linear import MAX_INPUT_FEATURES
from tenon.passes.rewriter import Rewriter


class Precision(enum.Enum):
    """How a layer is stored and computed. The value is its name in the report."""

    BLOCKS_4BIT = "4-bit"
    INT8 = "int8"
    # The weight is expanded to float when the model is loaded, so only the file is smaller.
    INT8_STORAGE = "int8 storage"
    FLOAT = "float"


class Kind(enum.Enum):
    LINEAR = "linear"
    CONVOLUTION = "convolution"
    TRANSPOSED_CONVOLUTION = "transposed convolution"
    EMBEDDING = "embedding"
    RECURRENT = "recurrent"


# The kind of each op that has weights, and the positions of those weights among its inputs.
_LAYER_OPS = {
    **dict.fromkeys(["linear", "fused_linear"], (Kind.LINEAR, (1,))),
    **dict.fromkeys(["conv", "fused_conv"], (Kind.CONVOLUTION, (1,))),
    **dict.fromkeys(
        ["conv_transpose", "fused_conv_transpose"], (Kind.TRANSPOSED_CONVOLUTION, (1,))
    ),
    **dict.fromkeys(["lstm", "gru", "rnn"], (Kind.RECURRENT, (1, 2))),
    "take": (Kind.EMBEDDING, (0,)),
}
# Below these sizes, converting a layer's activations costs what its integer matmuls save.
_MIN_FAN_IN = 32
_MIN_OUTPUTS = 16
# A smaller weight saves fewer bytes than its extra nodes take.
_MIN_STORED_ELEMENTS = 1024
# A smaller table, such as one of positions, adds little to the file but its error to every token.
_MIN_4BIT_TABLE_ELEMENTS = 1 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    name: str
    node: Node
    kind: Kind
    # The float weights, by their positions among the node's inputs.
    weights: Mapping[int, Tensor]

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return tuple(next(iter(self.weights.values())).shape)

    def float32_weight(self, position: int) -> Array:
        return as_numpy(self.weights[position].float())


def find_layers(graph: Graph) -> tuple[Graph, list[Layer]]:
    """Return the graph with its layers' constant operands evaluated, and those layers.

    The passes must have run, since they move all constant nodes out of branches and loops.
    """
    analysis = Rewriter(graph)
    for node in graph.nodes:
        analysis.add(node)
    nodes = [node for part in graph.walk() for node in part.nodes if _is_layer(analysis, node)]
    operands = dict.fromkeys(x for node in nodes for x in node.inputs if analysis.is_constant(x))
    outputs = {str(index): value for index, value in enumerate(operands)}
    constant_nodes = [node for node in graph.nodes if analysis.is_constant(node.output)]
    tensors = evaluate_graph(Graph([], graph.constants, constant_nodes, outputs).prune(), [])
    producers = {value: node for node in constant_nodes for value in node.outputs}
    layers = []
    for node in nodes:
        kind, positions = _LAYER_OPS[node.op.name]
        name = _name_layer(node, node.inputs[positions[0]], producers)
        layers.append(Layer(name, node, kind, {i: tensors[node.inputs[i]] for i in positions}))
    return _with_constants(graph, tensors), layers


def _is_layer(analysis: Rewriter, node: Node) -> bool:
    if node.op.name not in _LAYER_OPS or analysis.is_constant(node.output):
        return False
    kind, positions = _LAYER_OPS[node.op.name]
    weights = [node.inputs[position] for position in positions]
    if kind is Kind.EMBEDDING and (node.attributes["dim"] != 0 or len(weights[0].shape) != 2):
        return False
    return all(analysis.is_constant(w) and w.dtype.is_floating_point for w in weights)


def _name_layer(node: Node, weight: Value, producers: Mapping[Value, Node]) -> str:
    """The name of the stored weight if that is a module's path, or else that of the output."""
    while weight in producers and producers[weight].inputs:
        weight = producers[weight].inputs[0]
    return weight.name if "." in weight.name else node.output.name.removesuffix(".rows")


def _with_constants(graph: Graph, tensors: Mapping[Value, Tensor]) -> Graph:
    """Replace the nodes that compute `tensors`. A view stays a node, so that it is stored once."""
    stored = {x._storage_id for x in graph.constants.values()}
    single = {node.output for node in graph.nodes if len(node.outputs) == 1}
    computed = {v: x for v, x in tensors.items() if x._storage_id not in stored and v in single}
    nodes = [node for node in graph.nodes if node.output not in computed]
    return graph.replace(constants={**graph.constants, **computed}, nodes=nodes).prune()


def gains_from_calibration(layer: Layer) -> bool:
    """Whether the layer is a convolution that is faster on 8-bit activations."""
    node, (outputs, *window) = layer.node, layer.weight_shape
    if layer.kind is not Kind.CONVOLUTION or node.output.dtype is not float32:
        return False
    # On a single pixel, as in squeeze-and-excitation, there is too little work.
    is_single_pixel = all(isinstance(size, int) and size == 1 for size in node.output.shape[2:])
    return not is_single_pixel and outputs >= 8 and math.prod(window) <= MAX_INPUT_FEATURES


def candidate_precisions(layer: Layer, bits: int, is_calibrated: bool) -> Iterator[Precision]:
    """The precisions that make this layer faster or smaller, from the lowest to float."""
    if all(np.isfinite(layer.float32_weight(position)).all() for position in layer.weights):
        yield from _quantized_precisions(layer, bits, is_calibrated)
    yield Precision.FLOAT


def _quantized_precisions(layer: Layer, bits: int, is_calibrated: bool) -> Iterator[Precision]:
    outputs, fan_in = layer.weight_shape[0], math.prod(layer.weight_shape[1:])
    if is_calibrated:
        yield Precision.INT8
    if outputs * fan_in < _MIN_STORED_ELEMENTS:
        return
    if layer.kind is Kind.EMBEDDING:
        if bits == 4 and fan_in >= _MIN_FAN_IN and outputs * fan_in >= _MIN_4BIT_TABLE_ELEMENTS:
            yield Precision.BLOCKS_4BIT
        if fan_in >= _MIN_OUTPUTS:
            yield Precision.INT8
        return
    if layer.kind is Kind.LINEAR and fan_in >= _MIN_FAN_IN and outputs >= _MIN_OUTPUTS:
        if bits == 4:
            yield Precision.BLOCKS_4BIT
        if fan_in <= MAX_INPUT_FEATURES:
            yield Precision.INT8
    yield Precision.INT8_STORAGE
