"""What passes ask about the node of a convolution or a linear layer, float or quantised."""

from typing import Any

from tenon.core.symbols import statically_equal
from tenon.graph.ir import Node

# The index of the bias of each quantised layer with a float result. It always has a bias.
QUANTIZED_BIAS = {"quantized_linear": 6, "quantized_conv": 6, "linear_4bit": 4}
LINEAR_LAYERS = ("linear", "fused_linear", "quantized_linear", "linear_4bit")

_NO_EPILOGUE: dict[str, Any] = {"activation": "none", "threshold": 0.0, "scale": 1.0, "shift": 0.0}


def bias_index(layer: Node) -> int:
    """The position of a layer's bias among its inputs. Only a residual follows it."""
    return QUANTIZED_BIAS.get(layer.op.name, 2)


def has_residual(layer: Node) -> bool:
    return len(layer.inputs) > bias_index(layer) + 1


def epilogue_attributes(layer: Node) -> dict[str, Any]:
    """The attributes of `activation(...) * scale + shift`, even for a layer with no epilogue."""
    return {name: layer.attributes.get(name, default) for name, default in _NO_EPILOGUE.items()}


def has_activation(layer: Node) -> bool:
    """Whether a layer does anything after it has added its bias and residual."""
    return epilogue_attributes(layer) != _NO_EPILOGUE


def has_symmetric_padding(conv: Node) -> bool:
    """Whether a convolution's output size is that of equal padding on both sides."""
    x, weight, *_ = conv.inputs
    window = (conv.attributes[name] for name in ("padding", "dilation", "stride"))
    axes = zip(x.shape[2:], weight.shape[2:], *window, strict=True)
    size = tuple(
        (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, padding, dilation, stride in axes
    )
    return statically_equal(size, conv.output.shape[2:])
