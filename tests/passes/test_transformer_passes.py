"""The parts of a transformer are recognised as exporters spell them, and near misses are not."""

import math

import pytest

import tenon as tn
from tenon import nn
from tenon.passes import optimize
from tenon.testing import assert_close
from tests.passes.test_passes import kernels

F = nn.functional
SLOPE = math.sqrt(2 / math.pi)
WEIGHT, BIAS = tn.rand(2, 12) + 0.5


def centred(x, dim=-1):
    return x - x.mean(dim, keepdim=True)


def variance(x, dim=-1):
    return (centred(x, dim) ** 2).mean(dim, keepdim=True)


def tensorflow_layer_norm(x):
    scale = (variance(x) + 1e-3).rsqrt() * WEIGHT
    return x * scale + (BIAS - x.mean(-1, keepdim=True) * scale)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: centred(x) / (variance(x) + 1e-12).sqrt() * WEIGHT + BIAS,
        lambda x: BIAS + WEIGHT.reshape(1, 1, 12) * ((0.5 + variance(x)).rsqrt() * centred(x)),
        lambda x: (c := centred(x)) * (1 / (c * c).mean(2, keepdim=True).sqrt()) + BIAS,
        lambda x: centred(x) * (variance(x) + 0.1) ** -0.5,
        lambda x: F.layer_norm(x, [12]) * WEIGHT + BIAS,
        tensorflow_layer_norm,
    ],
)
def test_a_layer_norm_is_recognised(norm):
    assert kernels(norm, tn.randn(2, 5, 12) + 3) == ["layer_norm"]


@pytest.mark.parametrize(
    "other",
    [
        lambda x: centred(x, 0) / variance(x, 0).sqrt(),
        lambda x: centred(x) / (centred(x) ** 2).mean(-1).sqrt(),
        lambda x: x / (variance(x) + 0.1).sqrt(),
        lambda x: centred(x) / (variance(x).sqrt() + 0.1),
        lambda x: centred(x) / (variance(x) * 2 + 0.1).sqrt(),
        lambda x: centred(x) / (variance(x.T) + 0.1).sqrt(),
        lambda x: centred(x) / (centred(x) ** 4).mean(-1, keepdim=True).sqrt(),
    ],
)
def test_a_near_miss_of_layer_norm_is_not_fused(other):
    assert "layer_norm" not in kernels(other, tn.randn(12, 12))


def test_a_layer_norm_takes_only_a_weight_and_then_a_bias_along_its_rows():
    x = tn.randn(12, 12)
    assert kernels(lambda x: (F.layer_norm(x, [12]) + BIAS) * WEIGHT, x) == ["layer_norm", "mul"]
    assert kernels(lambda x: F.layer_norm(x, [12], WEIGHT) * BIAS, x) == ["layer_norm", "mul"]
    assert kernels(lambda x: F.layer_norm(x, [12]) * WEIGHT[:, None], x) == ["layer_norm", "mul"]


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: x * ((x / math.sqrt(2)).erf() + 1) * 0.5,
        lambda x: 0.5 * x * (1 + (x * math.sqrt(0.5)).erf()),
        lambda x: x * ((1 + (x / math.sqrt(2)).erf()) / 2),
        lambda x: 0.5 * x * (-x * math.sqrt(0.5)).erfc(),
        lambda x: 0.5 * x * (1 + (SLOPE * (x + 0.044715 * x**3)).tanh()),
        lambda x: 0.5 * x * (1 + (x * SLOPE * (1 + 0.044715 * x * x)).tanh()),
    ],
)
def test_a_gelu_is_recognised(gelu, dtype):
    x, layer = tn.randn(6, 40, dtype=dtype) * 3, nn.Linear(40, 40, dtype=dtype)
    assert kernels(gelu, x) == ["gelu"]
    assert kernels(lambda x: gelu(layer(x)), x) == ["fused_linear"]
    special = tn.tensor([math.inf, -math.inf, math.nan, -1e30, 1e30, 0], dtype=dtype)
    assert_close(tn.compile(gelu)(special), gelu(special), equal_nan=True)


@pytest.mark.parametrize(
    "other",
    [
        lambda x, y: x * ((x / 1.414).erf() + 1) * 0.5,
        lambda x, y: x * ((x / math.sqrt(2)).erf() + 1),
        lambda x, y: y * ((x / math.sqrt(2)).erf() + 1) * 0.5,
        lambda x, y: 0.5 * x * (1 + (SLOPE * (x + 0.044715 * x**2)).tanh()),
        lambda x, y: 0.5 * x * (1 + (x / math.sqrt(2)).tanh()),
    ],
)
def test_a_near_miss_of_gelu_is_not_fused(other):
    assert "gelu" not in str(optimize(tn.trace(other, *tn.randn(2, 9))))


def test_matmuls_of_any_rank_fuse_their_epilogues_and_merge():
    a, b, c = tn.randn(3, 1, 12, 12)
    x = tn.randn(2, 5, 12)
    assert kernels(lambda x: (x @ a + BIAS.reshape(1, 1, 12) + x).tanh(), x) == ["fused_linear"]
    assert kernels(lambda x: (x @ a[0] + BIAS, x @ b[0, :, :7] + WEIGHT[:7]), x) == ["linear"]
    assert kernels(lambda x: (x @ a, (x @ c).relu()), x) == ["linear", "fused_linear"]
    conv = nn.Conv1d(5, 5, 1)
    assert kernels(lambda x: conv(x).sin(), x) == ["conv", "sin"]


def test_weights_that_layers_share_are_not_merged_once_for_each_layer():
    a, b = tn.randn(12, 12), tn.randn(12, 12)

    def layer(x):
        return (x @ a + BIAS) * (x @ b + BIAS)

    assert kernels(layer, tn.randn(2, 5, 12)).count("linear") == 1
    twice = kernels(lambda x: layer(layer(x)), tn.randn(2, 5, 12))
    assert sum(name.endswith("linear") for name in twice) == 4


def test_a_change_to_a_merged_weight_is_seen():
    first, second, x = nn.Linear(40, 40), nn.Linear(40, 32), tn.randn(8, 40)
    compiled = tn.compile(lambda x: (first(x), second(x)))
    with tn.no_grad():
        for _ in range(3):
            second.weight.add_(1)
            assert_close(compiled(x)[1], second(x), rtol=1e-4, atol=1e-4)


def zero_nans(weights):
    return tn.where(weights.isnan(), 0, weights)


def merge_batch_and_heads(q, k, v, visible):
    """Attention with the batch and the heads as one dimension, except where the mask is added."""
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    scores = (q @ k.mT).unflatten(0, (2, 3)) + visible.log()
    return (scores.flatten(0, 1).softmax(-1) @ v).unflatten(0, (2, 3))


ATTENTIONS = {
    "padding": lambda q, k, v, m: (q @ k.mT / 3 + (1 - m) * -3.4e38).softmax(-1) @ v,
    "both scaled": lambda q, k, v, m: (
        zero_nans(((q * 0.6) @ (k.mT * 0.6) + m.log()).softmax(-1)) @ v
    ),
    "keys regrouped": lambda q, k, v, m: (
        (q @ (0.3 * k).flatten(0, 1).mT.unflatten(0, (2, 3)) + m.log()).softmax(-1) @ v
    ),
    "filled": lambda q, k, v, m: (q @ k.mT).masked_fill(m == 0, -1e9).softmax(-1) @ v,
    "chosen": lambda q, k, v, m: tn.where(m > 0, q @ k.mT, -math.inf).softmax(-1) @ v,
    "by groups": merge_batch_and_heads,
    "boolean": lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, m > 0),
    "additive": lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, m.log()),
    "causal": lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, is_causal=True),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_recognised_and_keeps_special_values(name):
    function = ATTENTIONS[name]
    q, k, v = tn.randn(3, 2, 70, 3, 8).transpose(2, 3)
    visible = tn.ones(2, 1, 1, 70)
    visible[0, ..., 41:], visible[1, ..., :9] = 0, 0
    found = kernels(function, q, k, v, visible)
    assert found.count("attention") == 1
    assert not {"matmul", "softmax"} & set(found)

    # Special values in hidden keys and their values, in a query, and a sequence that is all hidden.
    k[0, 0, 60, 0], v[0, 1, 69, 1], q[0, 2, 5, 2], visible[1] = math.nan, math.inf, math.inf, 0
    expected = function(q, k, v, visible)
    assert_close(
        tn.compile(function)(q, k, v, visible), expected, atol=1e-5, rtol=0, equal_nan=True
    )


def test_attention_whose_weights_are_used_or_changed_is_not_fused():
    q, k, v = tn.randn(3, 6, 6)
    assert "attention" not in kernels(lambda q, k, v: ((p := (q @ k).softmax(1)), p @ v), q, k, v)
    assert "attention" not in kernels(lambda q, k, v: ((q @ k).softmax(1) * (k > 0)) @ v, q, k, v)
    assert "attention" not in kernels(
        lambda q, k, v: (q @ k).masked_fill(k > 0, 0).softmax(1) @ v, q, k, v
    )


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_encoder_layer_is_seven_kernels_and_copies_nothing(batch_first):
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=batch_first).eval()
    compiled, x = tn.compile(layer), tn.randn(3, 7, 32)
    with tn.no_grad():
        compiled(x)
        with tn.profile() as profile:
            y = compiled(x)
        assert_close(y, layer(x), rtol=1e-4, atol=1e-5)
    assert " ".join(event.op for event in profile.events) == (
        "linear attention linear layer_norm linear linear layer_norm"
    )


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("tokens", [slice(0, 1), slice(-1, None), slice(None, None, -3)])
def test_a_layer_computes_only_the_tokens_that_are_read(tokens, batch_first):
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=batch_first, norm_first=True).eval()
    index = (slice(None), tokens) if batch_first else tokens

    def function(x, hidden):
        return layer(x if batch_first else x.transpose(0, 1), src_key_padding_mask=hidden)[index]

    compiled = tn.compile(function)
    for batch, length in [(3, 7), (2, 11)]:
        x, hidden = tn.randn(batch, length, 32), tn.rand(batch, length) < 0.3
        with tn.no_grad():
            expected = function(x, hidden)
            assert_close(compiled(x, hidden), expected, rtol=1e-4, atol=1e-5)
            with tn.profile() as profile:
                compiled(x, hidden)
        rows = [event.shapes[0][0] for event in profile.events if event.op == "linear"]
        assert rows == [batch * length, *[expected.numel() // 32] * 3]


def test_a_slice_is_not_moved_if_other_rows_are_needed():
    layer, x = nn.Linear(12, 12), tn.randn(4, 5, 12)
    assert kernels(lambda x: ((y := layer(x))[:, 0], y[:, 1]), x) == ["linear"]
    assert kernels(lambda x: ((y := x.exp())[:, 0], y), x) == ["exp"]
    assert kernels(lambda x: F.layer_norm(layer(x), [12])[..., :3], x) == ["linear", "layer_norm"]
    assert kernels(lambda x: x.exp().reshape(5, 4, 12)[:, 1:3], x) == ["exp"]
    assert kernels(lambda x: (x + x[:, :1] * BIAS)[:, 2:4], x) == ["mul", "add"]
