"""The parts of a decoder are recognised as exporters spell them, and near misses are not."""

import pytest

import tenon as tn
from tests.passes.test_passes import kernels

F = tn.nn.functional
WEIGHT = tn.rand(12) + 0.5
COS, SIN = tn.randn(2, 5, 12)


def mean_square(x, dim=-1):
    return (x**2).mean(dim, keepdim=True)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: WEIGHT * (x * (1 / (mean_square(x) + 1e-5).sqrt())),
        lambda x: x / (x * x).mean(-1, keepdim=True).sqrt() * WEIGHT.reshape(1, 1, 12),
        lambda x: (0.5 + mean_square(x)).rsqrt() * x,
        lambda x: F.rms_norm(x, [12]) * WEIGHT,
    ],
)
def test_an_rms_norm_is_recognised(norm):
    assert kernels(norm, tn.randn(2, 5, 12) + 3) == ["rms_norm"]


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x / mean_square(x, 0).sqrt(),
        lambda x: x / (mean_square(x).sqrt() + 0.1),
        lambda x: x / mean_square(x.T).sqrt(),
        lambda x: x * (2 * mean_square(x)).rsqrt(),
    ],
)
def test_a_near_miss_of_rms_norm_is_not_fused(other):
    assert "rms_norm" not in kernels(other, tn.randn(12, 12))


def test_an_rms_norm_takes_only_one_weight():
    x = tn.randn(3, 12)
    assert kernels(lambda x: F.rms_norm(x, [12], WEIGHT) * WEIGHT, x) == ["rms_norm", "mul"]


def halves(x):
    return tn.cat([-x[..., 6:], x[..., :6]], -1)


def neighbours(x):
    return tn.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


@pytest.mark.parametrize("rotate", [halves, neighbours])
def test_a_rotary_embedding_is_recognised(rotate):
    x = tn.randn(2, 5, 3, 12).transpose(1, 2)
    assert kernels(lambda x: x * COS + rotate(x) * SIN, x) == ["rotary_embedding"]
    assert kernels(lambda x: SIN[0] * rotate(x) + COS[None, None] * x, x) == ["rotary_embedding"]


@pytest.mark.parametrize(
    "other",
    [
        lambda x, y: x * COS + tn.cat([x[..., 6:], -x[..., :6]], -1) * SIN,
        lambda x, y: x * COS + tn.cat([-x[..., :6], x[..., 6:]], -1) * SIN,
        lambda x, y: x * COS + tn.cat([-x[..., 7:], x[..., :7]], -1) * SIN,
        lambda x, y: x * COS + tn.cat([-x[..., 1::2], x[..., ::2]], -1) * SIN,
        lambda x, y: x * COS + tn.cat([-y[..., 6:], x[..., :6]], -1) * SIN,
        lambda x, y: y * COS + halves(x) * SIN,
        lambda x, y: x * COS - halves(x) * SIN,
        lambda x, y: x * COS[:, :1] + halves(x) * SIN,
        lambda x, y: x[0] * y + halves(x[0]) * SIN,
    ],
)
def test_a_near_miss_of_rotary_embedding_is_not_fused(other):
    assert "rotary_embedding" not in kernels(other, *tn.randn(2, 3, 5, 12))


def repeat_kv(x):
    return x[:, :, None].expand(2, 2, 3, 7, 8).reshape(2, 6, 7, 8)


def spelled_out(q, k, v):
    return (q @ k.mT / 3).softmax(-1) @ v


@pytest.mark.parametrize("attend", [spelled_out, F.scaled_dot_product_attention])
def test_attention_reads_repeated_heads_only_once(attend):
    q, (k, v) = tn.randn(2, 6, 5, 8), tn.randn(2, 2, 2, 7, 8)

    def run(repeat_keys, repeat_values):
        return kernels(lambda q, k, v: attend(q, repeat_keys(k), repeat_values(v)), q, k, v)

    def one_head(x):
        return x[:, :1].expand(2, 6, 7, 8)

    def tiled(x):
        return x[:, None].expand(2, 3, 2, 7, 8).reshape(2, 6, 7, 8)

    assert run(repeat_kv, repeat_kv) == run(one_head, one_head) == ["attention"]
    for near_miss in [(tiled, tiled), (repeat_kv, tiled), (repeat_kv, one_head)]:
        assert run(*near_miss)[-1] == "attention"


def test_a_slice_does_not_move_above_causal_attention():
    def last_row(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)[:, -1:]

    assert kernels(last_row, tn.randn(2, 6, 8)) == ["attention"]
