"""Quantised linear layers take epilogues and merge, as float ones do."""

import pytest

import tenon as tn
from tenon.ops.quantization import _dynamic_quantize
from tenon.ops.quantized_linear import _linear_4bit, _quantized_linear
from tests.passes.test_passes import kernels

F = tn.nn.functional
WIDTH = 40


def layer_8bit(dtype=tn.int8, per_channel=True):
    shape = (WIDTH,) if per_channel else ()
    weight, zero_point = tn.randint(0, 128, (WIDTH, WIDTH)).to(dtype), tn.randint(50, 70, shape)
    zero_point, scale, bias = zero_point.to(dtype), tn.rand(shape) / 200, tn.randn(WIDTH)

    def layer(x):
        rows, x_scale, x_zero_point = _dynamic_quantize(x.flatten(0, -2), per_row=True)
        y = _quantized_linear(rows, weight, x_zero_point, zero_point, x_scale, scale, bias)
        return y.reshape(x.shape)

    return layer


def layer_4bit(block_size=32, quantize_input=True, is_symmetric=True):
    blocks = (WIDTH, -(-WIDTH // block_size))
    weight = tn.randint(0, 256, (*blocks, block_size // 2)).to(tn.uint8)
    scale, bias = tn.randn(blocks) / 20, tn.randn(WIDTH)
    zero_points = None if is_symmetric else tn.randint(0, 16, blocks).to(tn.uint8)

    def layer(x):
        zero_point = tn.tensor(8, dtype=tn.uint8) if is_symmetric else zero_points
        operands = x.flatten(0, -2), weight, scale, zero_point, bias
        return _linear_4bit(*operands, quantize_input=quantize_input).reshape(x.shape)

    return layer


def layers_run(function):
    names = kernels(function, tn.randn(2, 3, WIDTH))
    return [name for name in names if name != "dynamic_quantize"]


@pytest.mark.parametrize(
    ("make", "name"), [(layer_8bit, "quantized_linear"), (layer_4bit, "linear_4bit")]
)
def test_a_bias_a_residual_and_an_activation_are_fused(make, name):
    layer, bias = make(), tn.randn(WIDTH)
    assert layers_run(lambda x: F.gelu(bias + layer(x) + x)) == [name]
    assert layers_run(lambda x: (y := layer(x)) * y.sigmoid()) == [name]
    assert layers_run(lambda x: layer(x).relu() + x) == [name, "add"]
    assert layers_run(lambda x: layer(x).tanh() * 3 - 1) == [name]
    assert layers_run(lambda x: (y := layer(x)) * F.relu6(y + 3)) == [name]


def test_layers_of_one_format_merge():
    a, b, c = layer_8bit(), layer_8bit(per_channel=False), layer_8bit(tn.uint8)
    assert layers_run(lambda x: (a(x), b(x), c(x))) == ["quantized_linear"] * 2
    formats = [{}, {"block_size": 16}, {"quantize_input": False}, {"is_symmetric": False}]
    layers = [layer_4bit(**options) for options in formats * 2]
    assert layers_run(lambda x: tuple(layer(x) for layer in layers)) == ["linear_4bit"] * 4
