"""Values and gradients match PyTorch for any layout of the input, weight or output gradient."""

import pickle

import numpy as np
import pytest
import torch

import tenon as tn
from tests.capi.runner import run_from_c

F = tn.nn.functional


def assert_matches_pytorch(runner, name, *tensors, **options):
    """Compare values and gradients with PyTorch's in float64 on row-major copies."""
    ours = [x if x is None else x.detach().requires_grad_() for x in tensors]
    theirs = [x if x is None else torch.tensor(x.tolist(), dtype=torch.float64) for x in tensors]
    theirs = [x if x is None else x.requires_grad_() for x in theirs]
    y = runner(getattr(F, name))(*ours, **options)
    expected = getattr(torch.nn.functional, name)(*theirs, **options)
    grad = tn.randn(y.shape[::-1]).T
    y.backward(grad)
    expected.backward(torch.tensor(grad.tolist(), dtype=torch.float64))
    pairs = [(a.grad, b.grad) for a, b in zip(ours, theirs, strict=True) if a is not None]
    for a, b in [(y, expected), *pairs]:
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), rtol=1e-4, atol=1e-4)


def test_a_conv_weight_with_swapped_axes(runner):
    assert_matches_pytorch(
        runner, "conv2d", tn.randn(2, 3, 8, 8), tn.randn(3, 4, 3, 3).transpose(0, 1)
    )
    runner.assert_ran("conv2d", "conv_transpose2d", "conv2d_weight_gradient")


def test_one_input_channel_with_a_channels_last_weight(runner):
    assert_matches_pytorch(
        runner, "conv2d", tn.randn(2, 1, 8, 8), tn.randn(4, 3, 3, 1).permute(0, 3, 1, 2)
    )
    runner.assert_ran("conv2d", "conv_transpose2d", "conv2d_weight_gradient")


def test_linear_with_a_transposed_weight(runner):
    assert_matches_pytorch(runner, "linear", tn.randn(5, 7), tn.randn(7, 3).T, tn.randn(3))
    runner.assert_ran("linear", "matmul")


def test_training_batch_norm_on_every_second_column(runner):
    x = tn.randn(2, 3, 4, 10)[..., ::2]
    assert_matches_pytorch(
        runner, "batch_norm", x, None, None, tn.randn(3), tn.randn(3), training=True
    )
    runner.assert_ran("batch_norm_training", "batch_norm_backward")


def test_a_convolution_is_channels_last_and_reshapes_to_row_major_values(runner):
    x, weight = tn.randn(2, 3, 5, 5), tn.randn(4, 3, 2, 2)
    y = runner(F.conv2d)(x, weight)
    expected = torch.conv2d(torch.from_dlpack(x).double(), torch.from_dlpack(weight).double())
    assert y.is_onednn or runner.mode != "eager"
    assert y.is_contiguous(tn.channels_last)
    for change in (lambda t: t.view(2, -1), lambda t: t.transpose(1, 3).reshape(-1)):
        changed = runner(lambda x, w, change=change: change(F.conv2d(x, w)))(x, weight)
        np.testing.assert_allclose(changed.numpy(), change(expected).numpy(), atol=1e-5)
    runner.assert_ran("conv2d")


@pytest.mark.parametrize("change", [lambda y: y.reshape(2, -1), lambda y: y.transpose(1, 3)])
def test_c_programs_and_custom_ops_receive_a_convolutions_output_in_row_major_order(
    runner, change, tmp_path
):
    x, weight = tn.randn(2, 16, 9, 9), tn.randn(16, 16, 2, 2)
    expected = change(torch.conv2d(*(torch.from_dlpack(t).double() for t in (x, weight)))).numpy()

    @tn.op
    def in_memory_order(x):
        return x.ravel("K").reshape(x.shape)

    y = runner(lambda x: in_memory_order(change(F.conv2d(x, weight))))(x)
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-4)
    tn.export(lambda x: change(F.conv2d(x, weight)), tmp_path / "m", {"x": x}, ["y"])
    np.testing.assert_allclose(run_from_c(tmp_path / "m", {"x": x})["y"], expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (4, 5), (5,)])
def test_a_onednn_tensor_is_used_like_a_dense_one(runner, shape, tmp_path):
    dense = tn.arange(np.prod(shape)).float().reshape(shape)
    onednn_tensor = dense.to_onednn()
    assert (onednn_tensor.is_onednn, onednn_tensor.is_mkldnn, dense.is_onednn) == (
        True,
        True,
        False,
    )
    assert not onednn_tensor.to_dense().is_onednn
    assert onednn_tensor.to_dense().is_contiguous()

    def save_and_load(x):
        tn.save({"x": x}, tmp_path / "x.safetensors")
        return tn.load(tmp_path / "x.safetensors")["x"]

    uses = [
        tn.clone,
        tn.sum,
        tn.cumsum,
        lambda x: x[1, ...],
        lambda x: x[[1, 0]],
        lambda x: tn.cat([x, dense]),
        lambda x: x.expand(2, *shape) + dense,
        lambda x: dense.to_mkldnn() * x,
    ]
    for use in [save_and_load, lambda x: pickle.loads(pickle.dumps(x)), *map(runner, uses)]:
        assert use(onednn_tensor).equal(use(dense))


def test_empty_operands_give_zeros_or_empty_results(runner):
    assert runner(tn.matmul)(tn.ones(2, 0), tn.ones(0, 3)).tolist() == [[0] * 3] * 2
    weight = tn.ones(4, 3, 3, 3, requires_grad=True)
    y = runner(F.conv2d)(tn.ones(0, 3, 8, 8), weight)
    assert y.shape == (0, 4, 6, 6)
    y.sum().backward()
    assert weight.grad.equal(tn.zeros(4, 3, 3, 3))
