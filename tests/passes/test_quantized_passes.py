"""Layers between `dequantize` and `quantize` run on integers, with the results of the floats."""

import numpy as np
import pytest

import tenon as tn
from tenon.nn import functional as F
from tenon.ops.quantization import _dequantize, _quantize
from tests.capi.runner import run_from_c


def parameters(scale, zero_point, dtype=tn.uint8):
    return tn.full((), scale), tn.full((), zero_point, dtype=dtype)


def quantize(x, scale=0.05, zero_point=120, dtype=tn.uint8):
    return _quantize(x, *parameters(scale, zero_point, dtype))


def dequantize(x, scale=0.05, zero_point=120):
    return _dequantize(x, *parameters(scale, zero_point, x.dtype))


def integers(*shape, dtype="uint8"):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape)
    return tn.tensor(values.astype(dtype))


def floats(*shape, low=-1.0, high=1.0):
    return tn.tensor(np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32))


def weight(*shape, axis=0):
    """A function that dequantises an int8 weight, which has a scale for each index along `axis`."""
    each = [size if index == axis else 1 for index, size in enumerate(shape)]
    operands = integers(*shape, dtype="int8"), floats(*each, low=5e-4, high=1e-3)
    zero_point = integers(*each, dtype="int8") // 16
    return lambda: _dequantize(*operands, zero_point)


W, DEPTHWISE, MATRIX = weight(8, 8, 3, 3), weight(8, 1, 3, 3), weight(6, 5, axis=1)
PER_INPUT = weight(8, 8, 3, 3, axis=1)
BIAS, VARIANCE = floats(8), floats(8, low=0.5, high=2)
FLOAT_WEIGHT = floats(8, 8, 1, 1)


def conv(x):
    return F.conv2d(dequantize(x), W(), BIAS, padding=1)


def shared_result(x):
    y = conv(x)
    return dequantize(quantize(y), 0.01) + y * 100


# Each function of a uint8 image, and the kernels that it must compile to.
CASES = {
    "a float result": (conv, ["quantized_conv"]),
    "relu6 and no bias": (
        lambda x: quantize(F.relu6(F.conv2d(dequantize(x), DEPTHWISE(), groups=8)), 0.01, 3),
        ["requantized_conv"],
    ),
    "an 8-bit residual": (
        lambda x: quantize((conv(x) + dequantize(x, 0.02, 9)).relu(), 0.1, -100, tn.int8),
        ["requantized_conv"],
    ),
    "a float residual": (
        lambda x: quantize(F.silu(conv(x) + x.float().sin())),
        ["copy", "sin", "requantized_conv"],
    ),
    "a batch norm": (
        lambda x: quantize(F.batch_norm(conv(x), BIAS, VARIANCE, -VARIANCE, BIAS)),
        ["requantized_conv"],
    ),
    "a scale and a shift": (
        lambda x: quantize(F.hardswish(conv(x)) * -1.5 + 0.25),
        ["requantized_conv"],
    ),
    "a scale and a shift that leave the range of relu": (
        lambda x: quantize(conv(x).relu() * -1.5 + 0.25),
        ["requantized_conv"],
    ),
    "a scale and a shift of a float result": (
        lambda x: conv(x).relu() * -1.5 + 0.25,
        ["quantized_conv"],
    ),
    "a scale and a shift after a matmul": (
        lambda x: quantize((dequantize(x) @ MATRIX()).relu() * 2 - 1),
        ["requantized_linear"],
    ),
    "a matmul of a batch": (
        lambda x: quantize(F.gelu(dequantize(x) @ MATRIX() + BIAS[:5])),
        ["requantized_linear"],
    ),
    "max pooling before a layer": (
        lambda x: F.conv2d(F.max_pool2d(dequantize(x), 2), W(), padding=1),
        ["max_pool", "quantized_conv"],
    ),
    "max pooling after a layer": (
        lambda x: quantize(F.max_pool2d(conv(x), 3, 2, 1)),
        ["requantized_conv", "max_pool"],
    ),
    "max pooling with a negative scale": (
        lambda x: quantize(F.max_pool2d(dequantize(x, -0.05), 2), -0.05),
        ["dequantize", "max_pool", "quantize"],
    ),
    "views": (lambda x: quantize(dequantize(x)[:, 2:].transpose(1, 2)), []),
    "padding": (
        lambda x: quantize(F.pad(dequantize(x), (1, 2), value=1.5)),
        ["slice_scatter"],
    ),
    "a concatenation": (
        lambda x: quantize(tn.cat([conv(x), dequantize(x), dequantize(x, 0.03)], 1)),
        ["requantized_conv", "table_lookup", "concat"],
    ),
    "a sum": (
        lambda x: quantize((dequantize(x) + dequantize(x.mT.mT * 3, 0.0213, 7)).relu(), 0.0707, 0),
        ["mul", "quantized_add"],
    ),
    "a sum that broadcasts": (
        lambda x: quantize(dequantize(x) + dequantize(x[:, :1], 0.02)),
        ["dequantize", "dequantize", "add", "quantize"],
    ),
    "average pooling": (
        lambda x: quantize(F.avg_pool2d(dequantize(x), 3, 2, 1), 0.0313),
        ["quantized_avg_pool"],
    ),
    "a global mean": (
        lambda x: quantize(dequantize(x).mean((2, 3)), 0.0113),
        ["quantized_avg_pool"],
    ),
    "an elementwise function": (
        lambda x: quantize((y := dequantize(x)) * y.sigmoid() * 2, 0.07, -90, tn.int8),
        ["table_lookup"],
    ),
    "a function with a quantised step": (
        lambda x: quantize(
            (y := dequantize(x)) * dequantize(quantize(y.sigmoid(), 0.004, 0), 0.004, 0)
        ),
        ["table_lookup"],
    ),
    "a function of two tensors": (
        lambda x: quantize(dequantize(x) * dequantize(x * 3, 0.01)),
        ["dequantize", "mul", "dequantize", "mul", "quantize"],
    ),
    "a result with another use": (
        shared_result,
        ["quantized_conv", "quantize", "dequantize", "elementwise_group"],
    ),
    "a scale for each input channel": (
        lambda x: F.conv2d(dequantize(x), PER_INPUT()),
        ["dequantize", "conv"],
    ),
    "a float weight": (lambda x: F.conv2d(dequantize(x), FLOAT_WEIGHT), ["dequantize", "conv"]),
}


def assert_agree(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    errors = (actual.double() - expected.double()).abs()
    if actual.is_floating_point():
        assert errors.max() <= 1e-4 * expected.abs().max()
    else:
        # Rounding in float32 may move a value that is next to a tie.
        assert errors.max() <= 1
        assert errors.mean() < 0.005
        assert len(np.unique(expected.numpy())) > 10


@pytest.mark.parametrize("name", CASES)
def test_a_pattern_compiles_to_its_kernels_and_keeps_its_result(name):
    function, kernels = CASES[name]
    x = integers(2, 8, 7, 6)
    compiled = tn.compile(function)
    assert_agree(compiled(x), function(x))
    nodes = compiled.graph.nodes
    assert [node.op.name for node in nodes if not node.constant and not node.op.is_view] == kernels


def network(x):
    x = quantize(conv(quantize(x)).relu())
    y = quantize(F.conv2d(dequantize(x), DEPTHWISE(), BIAS, padding=1, groups=8))
    return quantize(F.max_pool2d(dequantize(quantize(dequantize(x) + dequantize(y))), 2))


def test_a_saved_network_runs_at_any_size_also_from_c_and_never_expands_a_weight(tmp_path):
    path = tmp_path / "network.tenon"
    tn.export(network, path, {"x": tn.Spec(("batch", 8, "height", "width"))})
    predictor = tn.inference.Predictor(path)
    for shape in [(1, 8, 9, 12), (3, 8, 20, 5)]:
        x = floats(*shape, low=-5, high=5)
        (y,) = predictor.run({"x": x.numpy()}).values()
        assert_agree(tn.tensor(y), network(x))
        np.testing.assert_array_equal(*run_from_c(path, {"x": x.numpy()}).values(), y)
    compiled = tn.compile(network)
    compiled(x)
    assert "dequantize" not in [node.op.name for node in compiled.graph.nodes]
