"""Scans and long sums accumulate in float64 or int64, and norms centre their data first."""

from math import inf

import numpy as np
import onnx
import pytest

import tenon as tn

F = tn.nn.functional


def test_cumsum_accumulates_in_float64(runner):
    assert runner(tn.cumsum)(tn.tensor([2.0**24, 1, 1, 1, 1]))[-1].item() == 16777220
    assert runner(tn.cumsum)(tn.full((100_000,), 0.1))[-1].item() == 10000.0
    assert runner(tn.sum)(tn.full((100_000,), 0.1)).item() == 10000.0


@pytest.mark.parametrize("dtype", [tn.float16, tn.bfloat16])
def test_half_precision_sums_accumulate_in_a_wider_dtype(runner, dtype):
    totals = runner(lambda x: (x.sum(), x.cumsum()[-1], x @ x, x.mean()))(
        tn.ones(8192, dtype=dtype)
    )
    assert [x.item() for x in totals] == [8192, 8192, 8192, 1]


def test_cumsum_of_integers_is_int64_unless_a_dtype_is_given(runner):
    ones = tn.ones(260, dtype=tn.uint8)
    cumsum = runner(tn.cumsum)
    assert (cumsum(ones).dtype, cumsum(ones)[-1].item()) == (tn.int64, 260)
    assert cumsum(ones, dtype=tn.uint8)[-1].item() == 4


def test_an_onnx_cumsum_keeps_its_dtype(runner, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 14]>
    scan (int32[n] x) => (int32[n] y) <int64 axis = {0}> { y = CumSum(x, axis) }"""
    path = tmp_path / "scan.onnx"
    onnx.save(onnx.parser.parse_model(text), path)
    y = runner(tn.onnx.load(path))(tn.ones(260, dtype=tn.int32))
    assert (y.dtype, y[-1].item()) == (tn.int32, 260)


def test_cumsum_casts_its_input_before_it_sums(runner):
    assert runner(tn.cumsum)(tn.tensor([0.9, 1.9, 0.9]), dtype=tn.int32).tolist() == [0, 1, 1]


def test_exclusive_and_reverse_cumsum(runner):
    y = runner(tn.cumsum)(tn.tensor([2.0, 3, 5]), reverse=True, exclusive=True)
    assert y.tolist() == [8, 5, 0]
    assert runner(tn.cumsum)(tn.tensor([1, inf, 2]), exclusive=True).tolist() == [0, 1, inf]


def test_cumsum_of_a_scalar_an_empty_tensor_and_a_missing_axis(runner):
    assert runner(tn.cumsum)(tn.tensor(3.0)).tolist() == [3]
    assert runner(tn.cumsum)(tn.ones(2, 0), 1).shape == (2, 0)
    with pytest.raises(tn.ShapeError, match="cumsum: axis 2 is out of range"):
        runner(tn.cumsum)(tn.ones(2, 2), 2)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1_000_003,), 0), ((100_003, 10), 1), ((1001, 999), 0), ((1_000_003, 1), 0)],
)
def test_long_scans_round_once_forward_and_backward(shape, axis, threads):
    x, grad = tn.rand(shape, requires_grad=True), tn.rand(shape)
    with tn.flags(threads=threads):
        y = x.cumsum(axis)
        y.backward(grad)
    expected_grad = np.flip(np.cumsum(np.flip(grad.numpy(), axis), axis, np.float64), axis)
    np.testing.assert_allclose(y.numpy(), np.cumsum(x.numpy(), axis, np.float64), rtol=1.2e-7)
    np.testing.assert_allclose(x.grad.numpy(), expected_grad, rtol=1.2e-7)


def test_the_gradient_of_products_is_right_at_zeros():
    x = tn.tensor([2.0, 0, 3, 0, 5], requires_grad=True)
    assert tn.grad(x.cumprod(0).sum(), x)[0].tolist() == [1, 8, 0, 0, 0]
    assert tn.grad(x[:3].prod(), x)[0].tolist() == [0, 6, 0, 0, 0]


def test_norms_are_accurate_on_data_far_from_zero(runner):
    x = tn.randn(64, 16, 8) + 1e4
    x64 = x.double().numpy()

    def standardized(*axes):
        centred = x64 - x64.mean(axes, keepdims=True)
        return centred / np.sqrt(x64.var(axes, keepdims=True) + 1e-5)

    # The mean is stored in float32, so near 1e4 it can be off by 5e-4.
    for y, axes in [
        (runner(F.batch_norm)(x, None, None, training=True), (0, 2)),
        (runner(F.layer_norm)(x, (16, 8)), (1, 2)),
        (runner(F.group_norm)(x, 1), (1, 2)),
    ]:
        np.testing.assert_allclose(y.numpy(), standardized(*axes), atol=2e-3)
    np.testing.assert_allclose(runner(tn.var)(x).item(), x64.var(ddof=1), rtol=1e-5)
