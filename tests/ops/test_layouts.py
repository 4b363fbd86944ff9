"""A result does not depend on the layout of any input, weight or incoming gradient."""

import pickle

import numpy as np
import pytest
import torch

import tenon as tn

F = tn.nn.functional


def check(name, *tensors, **options):
    """Compare values and gradients with PyTorch's in float64 on row-major copies."""
    ours = [x if x is None else x.detach().requires_grad_() for x in tensors]
    theirs = [x if x is None else torch.tensor(x.tolist(), dtype=torch.float64) for x in tensors]
    theirs = [x if x is None else x.requires_grad_() for x in theirs]
    y, expected = (
        getattr(F, name)(*ours, **options),
        getattr(torch.nn.functional, name)(*theirs, **options),
    )
    grad = tn.randn(y.shape[::-1]).T
    y.backward(grad)
    expected.backward(torch.tensor(grad.tolist(), dtype=torch.float64))
    pairs = [(a.grad, b.grad) for a, b in zip(ours, theirs, strict=True) if a is not None]
    for a, b in [(y, expected), *pairs]:
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), rtol=1e-4, atol=1e-4)


def test_a_conv_weight_with_swapped_axes(backend):
    check("conv2d", tn.randn(2, 3, 8, 8), tn.randn(3, 4, 3, 3).transpose(0, 1))
    backend("conv2d", "conv_transpose2d", "conv2d_weight_gradient")


def test_one_input_channel_with_a_channels_last_weight(backend):
    check("conv2d", tn.randn(2, 1, 8, 8), tn.randn(4, 3, 3, 1).permute(0, 3, 1, 2))
    backend("conv2d", "conv_transpose2d", "conv2d_weight_gradient")


def test_linear_with_a_transposed_weight(backend):
    check("linear", tn.randn(5, 7), tn.randn(7, 3).T, tn.randn(3))
    backend("linear", "matmul")


def test_training_batch_norm_on_every_second_column(backend):
    x = tn.randn(2, 3, 4, 10)[..., ::2]
    check("batch_norm", x, None, None, tn.randn(3), tn.randn(3), training=True)
    backend("batch_norm_training", "batch_norm_backward")


def test_a_convolution_has_its_channels_last_and_reshapes_to_row_major_values(backend):
    x, weight = tn.randn(2, 3, 5, 5), tn.randn(4, 3, 2, 2)
    y = F.conv2d(x, weight)
    expected = torch.conv2d(torch.from_dlpack(x).double(), torch.from_dlpack(weight).double())
    assert y.is_onednn
    assert y.is_contiguous(tn.channels_last)
    for change in (lambda t: t.view(2, -1), lambda t: t.transpose(1, 3).reshape(-1)):
        np.testing.assert_allclose(change(y).numpy(), change(expected).numpy(), atol=1e-5)
    backend("conv2d")


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (4, 5), (5,)])
def test_a_onednn_tensor_is_used_like_a_dense_one(shape, tmp_path):
    dense = tn.arange(np.prod(shape)).float().reshape(shape)
    marked = dense.to_onednn()
    assert (marked.is_onednn, marked.is_mkldnn, dense.is_onednn) == (True, True, False)
    assert not marked.to_dense().is_onednn
    assert marked.to_dense().is_contiguous()

    def saved(x):
        tn.save({"x": x}, tmp_path / "x.safetensors")
        return tn.load(tmp_path / "x.safetensors")["x"]

    uses = [
        saved,
        tn.clone,
        tn.sum,
        tn.cumsum,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x[1, ...],
        lambda x: x[[1, 0]],
        lambda x: tn.cat([x, dense]),
        lambda x: x.expand(2, *shape) + dense,
        lambda x: dense.to_mkldnn() * x,
    ]
    for use in uses:
        assert use(marked).equal(use(dense))


def test_empty_tensors(backend):
    assert (tn.ones(2, 0) @ tn.ones(0, 3)).tolist() == [[0] * 3] * 2
    weight = tn.ones(4, 3, 3, 3, requires_grad=True)
    y = F.conv2d(tn.ones(0, 3, 8, 8), weight)
    assert y.shape == (0, 4, 6, 6)
    y.sum().backward()
    assert weight.grad.equal(tn.zeros(4, 3, 3, 3))
