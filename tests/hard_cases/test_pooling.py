"""Pooling windows at the edge of the data behave as they do in PyTorch."""

import itertools

import numpy as np
import pytest
import torch

import tenon as tn

F = tn.nn.functional


def test_the_overhang_of_ceil_mode_is_not_counted_as_padding(runner):
    x = tn.arange(1.0, 10).reshape(1, 1, 3, 3).requires_grad_()
    y = runner(F.avg_pool2d)(x, 2, 2, ceil_mode=True, count_include_pad=True)
    y.sum().backward()
    assert y.flatten().tolist() == [3, 4.5, 7.5, 9]
    assert x.grad.flatten().tolist() == [0.25, 0.25, 0.5, 0.25, 0.25, 0.5, 0.5, 0.5, 1]
    runner.assert_ran("avg_pool2d", "avg_pool2d_backward")


def test_ceil_mode_adds_no_window_beyond_the_data(runner):
    y = runner(F.max_pool2d)(tn.arange(16.0).reshape(1, 1, 4, 4), 1, 2, ceil_mode=True)
    assert y.tolist() == [[[[0, 2], [8, 10]]]]
    runner.assert_ran("max_pool2d")


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_indices_are_offsets_in_the_plane_and_unpooling_restores_the_maxima(runner, ceil_mode):
    x = tn.randn(1, 1, 10, 10, requires_grad=True)
    window = (4, 5), (3, 4), (1, 2)
    torch_x = torch.tensor(x.tolist(), dtype=torch.float64, requires_grad=True)
    expected, expected_indices = torch.nn.functional.max_pool2d(
        torch_x, *window, 1, ceil_mode, True
    )
    values, indices = runner(F.max_pool2d)(x, *window, 1, ceil_mode, True)
    assert (values.tolist(), indices.tolist()) == (expected.tolist(), expected_indices.tolist())
    values.sum().backward()
    expected.sum().backward()
    assert x.grad.tolist() == torch_x.grad.tolist()
    restored = runner(F.max_unpool2d)(values, indices, *window, output_size=x.shape)
    assert restored.equal(tn.where(x.grad > 0, x, 0))
    runner.assert_ran("max_pool2d", "max_pool2d_backward")


def test_a_window_that_touches_no_data_is_an_error(runner):
    with pytest.raises(tn.ShapeError, match=r"max_pool1d: .* covers only padding"):
        runner(F.max_pool1d)(tn.ones(1, 1, 2), 2, 1, padding=1, dilation=3)


def test_every_small_window_agrees_with_pytorch(backend):
    for size, kernel, stride, padding, ceil in itertools.product(
        (1, 4, 7), (1, 2, 3, 4), (1, 2, 3), (0, 1, 2), (False, True)
    ):
        if 2 * padding > kernel or kernel > size + 2 * padding:
            continue
        calls = [("max_pool2d", 1, ceil), ("avg_pool2d", ceil, True), ("avg_pool2d", ceil, False)]
        for name, *rest in calls:
            x = tn.randn(1, 2, size, 5, requires_grad=True)
            torch_x = torch.tensor(x.tolist(), dtype=torch.float64, requires_grad=True)
            y = getattr(F, name)(x, kernel, stride, padding, *rest)
            expected = getattr(torch.nn.functional, name)(torch_x, kernel, stride, padding, *rest)
            y.square().sum().backward()
            expected.square().sum().backward()
            np.testing.assert_allclose(y.numpy(), expected.detach().numpy(), atol=1e-5)
            np.testing.assert_allclose(x.grad.numpy(), torch_x.grad.numpy(), rtol=1e-5, atol=1e-5)
