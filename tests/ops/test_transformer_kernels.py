"""Packed linear layers and attention, at sizes that cross the edges of their blocks."""

import math

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.ops.fusions import _attention, _fused_linear

F = tn.nn.functional
TOLERANCES = {tn.float32: 1e-5, tn.float64: 1e-13}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(5, 33, 70), (301, 810, 37), (20, 1600, 129)])
def test_a_packed_layer_matches_numpy(shape, transposed, dtype):
    rows, inputs, outputs = shape
    x = tn.randn(rows, inputs, dtype=dtype)
    residual = tn.randn(rows, outputs, dtype=dtype)
    weight = tn.randn(outputs, inputs, dtype=dtype) / 30
    bias = tn.randn(outputs, dtype=dtype)
    operands = x, weight.T.contiguous().T if transposed else weight, bias, residual
    a, w, b, r = (value.double().clone().numpy() for value in operands)
    for threads in (1, 3):
        with tn.flags(use_onednn=False, threads=threads), tn.profile() as profile:
            y = _fused_linear(*operands, activation="tanh", threshold=0.0)
        assert profile.events[0].kernel == "packed"
        np.testing.assert_allclose(y.numpy(), np.tanh(a @ w.T + b + r), 0, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_one_packed_weight_serves_every_number_of_rows(dtype):
    x = tn.randn(200, 256, dtype=dtype)
    weight = tn.randn(256, 256, dtype=dtype)
    tn.empty_cache()
    all_rows = F.linear(x, weight)
    for rows in (5, 16, 17, 131):
        assert tn.equal(F.linear(x[:rows], weight), all_rows[:rows])
    assert _runtime.weight_cache_bytes() == weight.numel() * dtype.itemsize
    assert tn.equal(F.linear(x, weight.mul_(2)), all_rows * 2)


@pytest.mark.parametrize("backend", ["native", "onednn"])
@pytest.mark.parametrize("activation", ["tanh", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf, 1e30, -1e30])
def test_a_fused_activation_handles_nan_infinity_and_huge_values(special, activation, backend):
    x = tn.randn(8, 64)
    weight = tn.rand(64, 64)
    bias = tn.randn(64)
    x[3, 5] = special
    with tn.testing.backend(backend), tn.verify():
        y = _fused_linear(x, weight, bias, activation=activation, threshold=0.0)
    assert y[:3].isfinite().all()


def numpy_attention(q, k, v, mask):
    """Attention with a scale of 1/4, in NumPy and in float64."""
    q, k, v, mask = (x.double().numpy() for x in (q, k, v, mask))
    scores = q @ k.swapaxes(-1, -2) / 4 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(1, 300, 19, 8), (9, 1, 4, 70), (131, 300, 70, 33)])
def test_attention_matches_numpy_with_a_sliding_window_mask(shape, dtype):
    queries, keys, features, outputs = shape
    sizes = (queries, features), (keys, features), (keys, outputs)
    q, k, v = (tn.randn(n, 2, width, dtype=dtype).transpose(0, 1) for n, width in sizes)
    centres = tn.arange(queries)[:, None] * keys // queries
    mask = tn.where((tn.arange(keys) - centres).abs() < 90, 0, -1e4).to(dtype).expand(2, -1, -1)
    for threads in (1, 3):
        with tn.flags(threads=threads):
            y = _attention(q, k, v, mask, scale=0.25)
        np.testing.assert_allclose(y.numpy(), numpy_attention(q, k, v, mask), 0, TOLERANCES[dtype])


def test_a_masked_key_is_not_skipped_if_its_score_outweighs_the_mask():
    q = tn.ones(80, 4)
    k = tn.zeros(20, 4)
    v = tn.randn(20, 4)
    mask = tn.zeros(80, 20)
    k[-1] = 2e4
    mask[:, 10:] = -1e4
    assert tn.equal(_attention(q, k, v, mask, scale=0.25), v[-1].expand(80, 4))
