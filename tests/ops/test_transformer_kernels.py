"""Packed linear layers and attention, at sizes that cross the edges of their blocks."""

import math

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.ops.attention import _attention
from tenon.ops.fusions import _fused_linear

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


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "features"), [(1, 300, 32), (2, 129, 19), (70, 70, 16), (133, 290, 24)]
)
def test_causal_grouped_attention_matches_numpy(queries, keys, features, is_masked, dtype):
    q = tn.randn(2, 6, queries, features, dtype=dtype)
    k, v = tn.randn(2, 2, 2, keys + 3, features, dtype=dtype)[..., :keys, :]
    # Left padding, which hides every key that the first queries of a prompt can see.
    padding = tn.where(tn.arange(keys) < tn.tensor([[0], [20]]), -1e4 * is_masked, 0).to(dtype)
    mask = padding[:, None, None].expand(2, 6, queries, keys)
    offset = keys - queries
    causal = tn.where(tn.arange(keys) <= tn.arange(queries)[:, None] + offset, 0, -math.inf)
    expected = numpy_attention(q, *(x.repeat_interleave(3, 1) for x in (k, v)), mask + causal)
    options = {"scale": 0.25, "is_causal": True, "causal_offset": offset}
    results = []
    for threads in (1, 3):
        with tn.flags(threads=threads):
            results.append(_attention(q, k, v, mask if is_masked else None, **options))
    assert tn.equal(*results)
    # Adding -1e4 rounds the scores of the padded queries.
    rows = slice(20 if is_masked and not offset else 0, None)
    np.testing.assert_allclose(results[0][:, :, rows], expected[:, :, rows], 0, TOLERANCES[dtype])
    np.testing.assert_allclose(results[0], expected, 0, 1e3 * TOLERANCES[dtype])


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("zeros", [{}, {"zero_nans": True}, {"zero_masked_rows": True}])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
def test_attention_propagates_special_values_as_its_reference_does(special, zeros, queries):
    q, k, v = tn.randn(5, queries, 8), tn.randn(5, 140, 8), tn.randn(5, 140, 8)
    mask = tn.zeros(5, queries, 140)
    q[0, 0, 1] = k[1, 3, 2] = k[2, 139, 2] = v[3, 139, 2] = special
    mask[4, :, :128] = special
    mask[2, 0] = -math.inf
    with tn.verify():
        for offset in (-1, 20, 200):
            options = {"is_causal": True, "causal_offset": offset, **zeros}
            y = _attention(q, k, v, mask, scale=0.25, **options)
            assert not y[3, :, 2].isfinite().any()


def test_eager_attention_uses_the_kernel_unless_it_needs_a_gradient():
    q, k = tn.randn(2, 9, 4, 8).transpose(1, 2), tn.randn(2, 2, 9, 8)
    with tn.profile() as profile:
        y = F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
    assert [event.op for event in profile.events] == ["attention"]
    trained = F.scaled_dot_product_attention(
        q.detach().requires_grad_(), k, k, is_causal=True, enable_gqa=True
    )
    tn.testing.assert_close(y.view(2, -1), trained.detach().view(2, -1))


class TiedHead(tn.nn.Module):
    """An embedding, a layer that does not fill its last panel, and an output layer."""

    def __init__(self, is_bfloat16, tie):
        super().__init__()
        rounded = (lambda x: x.bfloat16().float()) if is_bfloat16 else (lambda x: x)
        self.table = tn.nn.Parameter(rounded(tn.randn(333, 800) / 30))
        self.bias = tn.nn.Parameter(tn.randn(333))
        other = self.table.detach().T.contiguous()
        other[-1, -1] *= -1 if tie == "differs" else 1
        self.head = None if tie == "shared" else tn.nn.Parameter(other)

    def forward(self, ids):
        x = F.embedding(ids, self.table)
        head = self.table.T if self.head is None else self.head
        return x, (x @ head + self.bias).relu()


@pytest.mark.parametrize("tie", ["shared", "equal", "differs"])
@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_a_model_keeps_one_lossless_copy_of_a_tied_weight(is_bfloat16, tie, tmp_path):
    model = TiedHead(is_bfloat16, tie)
    tn.export(model, tmp_path / "m.tenon", {"ids": tn.Spec(("rows",), tn.int64)})
    ids = tn.tensor([332, 0, 17, 8, 320, 31, 63, 64, 200, 5, 329])
    with tn.no_grad(), tn.flags(use_onednn=False):
        expected = model(ids)
    head = (model.table.T if model.head is None else model.head).detach().double()
    exact = (expected[0].double() @ head + model.bias.detach()).relu()
    before = _runtime.pooled_bytes_in_use()
    predictor = tn.inference.Predictor(tmp_path / "m.tenon", threads=3)
    copies = (_runtime.pooled_bytes_in_use() - before) / model.table.nbytes
    assert copies < (0.5 if is_bfloat16 else 1) + (tie == "differs") + 0.3
    all_rows = list(predictor.run({"ids": ids}).values())
    np.testing.assert_array_equal(all_rows[0], expected[0])
    np.testing.assert_allclose(all_rows[1], exact, 0, 1e-5)
    for rows in range(1, 8):
        for x, y in zip(predictor.run({"ids": ids[:rows]}).values(), all_rows, strict=True):
            np.testing.assert_array_equal(x, y[:rows])
