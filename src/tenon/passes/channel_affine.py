"""Folds a shift or a scale for each output channel into a layer's bias and weight."""

import numpy as np

from tenon.core.arrays import as_numpy
from tenon.core.dtypes import HALF_DTYPES
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node, Value, is_symbolic
from tenon.passes.layers import bias_index, has_residual
from tenon.passes.rewriter import Rewriter

# The product of two numbers below this is finite in float32.
_MAX_FOLDED_SCALE = 1e19


def can_fold_scale(rewriter: Rewriter, scale: Value) -> bool:
    """Whether a constant may multiply each term of a sum instead of the sum.

    An infinite scale, or one that overflows, would give infinite terms of both signs, and so NaN.
    """
    magnitudes = np.abs(as_numpy(rewriter.evaluate(scale)).astype(np.float64))
    return bool((magnitudes < _MAX_FOLDED_SCALE).all())


def fold_channel_affine(
    rewriter: Rewriter, layer: Node, node: Node, operand: Value
) -> tuple[Value, ...] | None:
    """The inputs with which `layer` gives the result of `node`, or None if there are none.

    `node` adds `operand` to the layer's output, or multiplies that by `operand`. The layer must
    have no activation.
    """
    y = node.output
    x, weight, *quantization = layer.inputs[: bias_index(layer)]
    bias = layer.inputs[bias_index(layer) :]
    if has_residual(layer) or operand.dtype is not y.dtype or not is_per_channel(operand, layer):
        return None
    if node.op.name == "add" and not bias:
        return x, weight, rewriter.emit_traced(f"{y.name}.bias", lambda b: b.flatten(), operand)
    # In half precision, the new bias or weight would be rounded again.
    if y.dtype in HALF_DTYPES or not rewriter.is_constant(operand):
        return None
    if node.op.name == "add":
        total = rewriter.emit_traced(f"{y.name}.bias", lambda a, b: a.flatten() + b, operand, *bias)
        return x, weight, *quantization, total
    if quantization or not all(map(rewriter.is_constant, (weight, *bias))):
        return None
    if not can_fold_scale(rewriter, operand):
        return None
    weight = rewriter.emit_traced(
        f"{y.name}.weight", lambda w, scale: scale_filters(layer, w, scale), weight, operand
    )
    if not bias:
        return x, weight
    scaled = rewriter.emit_traced(f"{y.name}.bias", lambda a, b: a.flatten() * b, operand, *bias)
    return x, weight, scaled


def scale_filters(layer: Node, weight: Tensor, scale: Tensor) -> Tensor:
    """A layer's weight, with the filter of each output channel multiplied by its `scale`."""
    if not layer.op.name.endswith("conv_transpose"):
        return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    # The axes of this weight are the inputs, and then the outputs of one group.
    groups = layer.attributes["groups"]
    scale = scale.reshape(groups, 1, weight.shape[1], *[1] * (weight.ndim - 2))
    by_group = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:])
    return (by_group * scale).flatten(0, 1)


def is_per_channel(operand: Value, layer: Node) -> bool:
    """Whether `operand` has one element for each output channel, and broadcasts as a bias does."""
    _, channels, *spatial = layer.output.shape
    shape = (channels, *[1] * len(spatial))
    shape = (*[1] * (len(operand.shape) - len(shape)), *shape)
    return not is_symbolic(shape) and statically_equal(operand.shape, shape)
