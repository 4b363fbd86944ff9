"""A scale that is infinite, or that would overflow a weight, is not folded into its layer."""

import math

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.ops.quantized_linear import _integer_linear

F = nn.functional
# Each output is 3 * 1 + 1 * -2, so a folded infinity gives infinite terms of both signs.
X = tn.tensor([3.0, 1.0]).reshape(1, 2, 1, 1)
WEIGHT = tn.tensor([[1.0, -2.0], [1.0, -2.0]])
LAYERS = {
    "conv": lambda x: F.conv2d(x, WEIGHT.reshape(2, 2, 1, 1)),
    "conv_transpose": lambda x: F.conv_transpose2d(x, WEIGHT.T.reshape(2, 2, 1, 1)),
    "linear": lambda x: F.linear(x.flatten(1), WEIGHT),
}


def run_compiled(function, x):
    with tn.no_grad():
        return tn.compile(function)(x).flatten().numpy()


@pytest.mark.parametrize("factor", [math.inf, -math.inf, 3e38])
@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_for_each_channel_multiplies_the_sum(name, factor):
    scale = tn.tensor([factor, 2.0]).reshape(LAYERS[name](X).shape)
    y = run_compiled(lambda x: LAYERS[name](x) * scale, X)
    np.testing.assert_array_equal(y, np.float32([factor, 2]))


@pytest.mark.parametrize(
    "layer", [*LAYERS.values(), lambda x: tn.cat([x[:, 1:], x[:, 1:]], 1)], ids=[*LAYERS, "concat"]
)
@pytest.mark.parametrize(("variance", "weight"), [(0.0, 1.0), (1.0, math.inf)])
def test_a_batch_norm_with_an_infinite_scale_gives_infinity(layer, variance, weight):
    statistics = [tn.tensor(x) for x in ([0.5, 0.0], [variance, 1.0], [weight, 2.0], [0.0, 0.0])]
    y = run_compiled(lambda x: F.batch_norm(layer(x), *statistics, eps=0.0), X)
    np.testing.assert_array_equal(y, [math.inf, 2])


def test_an_integer_bias_is_added_before_an_infinite_scale():
    weight, bias = WEIGHT.to(tn.int8), tn.tensor([-3, 1], dtype=tn.int32)
    scale = tn.tensor([math.inf, 2.0])

    def layer(x):
        sums = _integer_linear(x, weight, x.new_zeros(()), weight.new_zeros(()))
        return (sums + bias).float() * scale

    np.testing.assert_array_equal(run_compiled(layer, X.flatten(1).to(tn.uint8)), [-math.inf, 4])
