"""Folds an inference batch norm, or a constant scale or shift, into the layer before it."""

from tenon.core.dtypes import HALF_DTYPES
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value, is_symbolic
from tenon.ops.creation import zeros
from tenon.passes.activations import match_scalar_affine
from tenon.passes.channel_affine import can_fold_scale, fold_channel_affine, scale_filters
from tenon.passes.rewriter import Rewriter, rewrite

_CONVOLUTIONS = ("conv", "conv_transpose")


def fold_batch_norm(graph: Graph) -> Graph:
    """Move a batch norm with running statistics into the convolution or linear layer before it.

    Before: `batch_norm(conv(x, w), ...)`. After: `conv(x, w * scale, shift)`. The tensor `w` is not
    changed. A convolution likewise absorbs a constant scale or shift, whether a scalar or one for
    each channel. The pass must not fire if the layer's output has another use, if a weight or a
    statistic is not constant, if a scale is infinite, or if the weight is float16 or bfloat16,
    since scaling would round it again. A weight that autocast converted is scaled by a batch norm
    before that conversion.

    A batch norm of a concatenation, as in a DenseNet, has no such layer. It becomes a multiply and
    an add, which fuse with the activation and can read a concatenation that was made in place.
    """
    return rewrite(graph, _rewrite_node)


def _rewrite_node(rewriter: Rewriter, node: Node) -> object:
    if node.op.name == "batch_norm":
        return _fold_batch_norm(rewriter, node) or _to_multiply_add(rewriter, node)
    if not any(rewriter.producer(x, *_CONVOLUTIONS) for x in node.inputs):
        return False
    if affine := match_scalar_affine(rewriter, node):
        return _fold_scalars(rewriter, *affine, node.output)
    if node.op.name not in ("add", "mul") or node.attributes.get("alpha", 1) != 1:
        return False
    for x, operand in (node.inputs, node.inputs[::-1]):
        layer = _match_convolution(rewriter, x, node.output)
        if not layer or not rewriter.is_constant(operand):
            continue
        if inputs := fold_channel_affine(rewriter, layer, node, operand):
            return rewriter.emit(layer.op.name, inputs, node.output, **layer.attributes)
    return False


def _match_layer(rewriter: Rewriter, x: Value, y: Value, *ops: str) -> Node | None:
    """The layer with constant weights that produces `x`, if `x` has one use and `y`'s shape."""
    layer = rewriter.single_use_producer(x, *ops)
    if not layer or not all(map(rewriter.is_constant, layer.inputs[1:])):
        return None
    return layer if statically_equal(x.shape, y.shape) and not is_symbolic([y.shape[1]]) else None


def _match_convolution(rewriter: Rewriter, x: Value, y: Value) -> Node | None:
    is_exact = x.dtype is y.dtype and y.dtype.is_floating_point and y.dtype not in HALF_DTYPES
    return _match_layer(rewriter, x, y, *_CONVOLUTIONS) if is_exact else None


def _fold_scalars(rewriter: Rewriter, x: Value, scale: float, shift: float, y: Value) -> object:
    layer = _match_convolution(rewriter, x, y)
    if not layer:
        return False
    image, weight, *bias = layer.inputs

    def compute_bias(bias: Tensor | None = None) -> Tensor:
        return (zeros(y.shape[1], dtype=y.dtype) if bias is None else bias * scale) + shift

    if scale != 1:
        weight = rewriter.emit_traced(f"{y.name}.weight", lambda w: w * scale, weight)
    new_bias = rewriter.emit_traced(f"{y.name}.shift", compute_bias, *bias)
    return rewriter.emit(layer.op.name, [image, weight, new_bias], y, **layer.attributes)


def _emit_scale(rewriter: Rewriter, norm: Node) -> Value | None:
    """The factor that a batch norm applies to each channel, if that can be folded."""
    _, _, variance, gamma, _ = norm.inputs

    def compute_scale(gamma: Tensor, variance: Tensor) -> Tensor:
        scale: Tensor = gamma / (variance + norm.attributes["eps"]).sqrt()
        return scale

    scale = rewriter.emit_traced(f"{norm.output.name}.scale", compute_scale, gamma, variance)
    return scale if can_fold_scale(rewriter, scale) else None


def _fold_batch_norm(rewriter: Rewriter, node: Node) -> object:
    layer = _match_layer(rewriter, node.inputs[0], node.output, *_CONVOLUTIONS, "linear")
    if not layer or not all(map(rewriter.is_constant, node.inputs[1:])):
        return False
    x, weight, *bias = layer.inputs
    _, mean, _, _, beta = node.inputs
    dtype = weight.dtype
    if dtype in HALF_DTYPES:
        weight, *bias = (_skip_cast(rewriter, value) for value in (weight, *bias))
        if weight.dtype in HALF_DTYPES:
            return False

    def scale_weight(weight: Tensor, scale: Tensor) -> Tensor:
        return scale_filters(layer, weight, scale).to(dtype)

    def compute_shift(
        scale: Tensor, mean: Tensor, beta: Tensor, bias: Tensor | float = 0
    ) -> Tensor:
        return ((bias - mean) * scale + beta).to(dtype)

    name = node.output.name
    scale = _emit_scale(rewriter, node)
    if not scale:
        return False
    new_weight = rewriter.emit_traced(f"{name}.weight", scale_weight, weight, scale)
    shift = rewriter.emit_traced(f"{name}.shift", compute_shift, scale, mean, beta, *bias)
    return rewriter.emit(layer.op.name, [x, new_weight, shift], node.output, **layer.attributes)


def _to_multiply_add(rewriter: Rewriter, node: Node) -> object:
    x, *statistics = node.inputs
    if not rewriter.producer(x, "concat") or not all(map(rewriter.is_constant, statistics)):
        return False
    if x.dtype in HALF_DTYPES or any(value.dtype is not x.dtype for value in statistics):
        return False
    scale = _emit_scale(rewriter, node)
    if not scale:
        return False
    mean, _, _, beta = statistics
    y, shape = node.output, (-1, *[1] * (len(x.shape) - 2))

    def compute_shift(scale: Tensor, mean: Tensor, beta: Tensor) -> Tensor:
        return (beta - mean * scale).reshape(shape)

    shift = rewriter.emit_traced(f"{y.name}.shift", compute_shift, scale, mean, beta)
    scale = rewriter.emit_traced(f"{y.name}.factor", lambda scale: scale.reshape(shape), scale)
    scaled = rewriter.emit("mul", [x, scale], Value(f"{y.name}.scaled", y.dtype, y.shape, y.order))
    return rewriter.emit("add", [scaled, shift], y, alpha=1)


def _skip_cast(rewriter: Rewriter, value: Value) -> Value:
    """The input of the dtype conversion that produces `value`, or else `value`."""
    cast = rewriter.producer(value, "copy")
    return cast.inputs[0] if cast and cast.inputs[0].shape == value.shape else value
