import itertools

import numpy as np
import pytest
import torch

import tenon as tn

F = tn.nn.functional


def test_the_overhang_of_ceil_mode_is_not_counted_as_padding(way):
    x = tn.arange(1.0, 10).reshape(1, 1, 3, 3).requires_grad_()
    y = way(F.avg_pool2d)(x, 2, 2, ceil_mode=True, count_include_pad=True)
    y.sum().backward()
    assert y.flatten().tolist() == [3, 4.5, 7.5, 9]
    assert x.grad.flatten().tolist() == [0.25, 0.25, 0.5, 0.25, 0.25, 0.5, 0.5, 0.5, 1]
    way.ran("avg_pool2d", "avg_pool2d_backward")


def test_ceil_mode_adds_no_window_beyond_the_data(way):
    y = way(F.max_pool2d)(tn.arange(16.0).reshape(1, 1, 4, 4), 1, 2, ceil_mode=True)
    assert y.tolist() == [[[[0, 2], [8, 10]]]]
    way.ran("max_pool2d")


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_indices_are_places_in_the_plane_and_unpooling_puts_maxima_back(way, ceil_mode):
    x = tn.randn(1, 1, 10, 10, requires_grad=True)
    window = (4, 5), (3, 4), (1, 2)
    twin = torch.tensor(x.tolist(), dtype=torch.float64, requires_grad=True)
    expected, places = torch.nn.functional.max_pool2d(twin, *window, 1, ceil_mode, True)
    values, indices = way(F.max_pool2d)(x, *window, 1, ceil_mode, True)
    assert (values.tolist(), indices.tolist()) == (expected.tolist(), places.tolist())
    values.sum().backward()
    expected.sum().backward()
    assert x.grad.tolist() == twin.grad.tolist()
    restored = way(F.max_unpool2d)(values, indices, *window, output_size=x.shape)
    assert restored.equal(tn.where(x.grad > 0, x, 0))
    way.ran("max_pool2d", "max_pool2d_backward")


def test_a_window_that_touches_no_data_is_an_error(way):
    with pytest.raises(tn.ShapeError, match=r"max_pool1d: .* covers only padding"):
        way(F.max_pool1d)(tn.ones(1, 1, 2), 2, 1, padding=1, dilation=3)


def test_every_small_window_agrees_with_pytorch(backend):
    for size, kernel, stride, padding, ceil in itertools.product(
        (1, 4, 7), (1, 2, 3, 4), (1, 2, 3), (0, 1, 2), (False, True)
    ):
        if 2 * padding > kernel or kernel > size + 2 * padding:
            continue
        calls = [("max_pool2d", 1, ceil), ("avg_pool2d", ceil, True), ("avg_pool2d", ceil, False)]
        for name, *rest in calls:
            x = tn.randn(1, 2, size, 5, requires_grad=True)
            twin = torch.tensor(x.tolist(), dtype=torch.float64, requires_grad=True)
            y = getattr(F, name)(x, kernel, stride, padding, *rest)
            expected = getattr(torch.nn.functional, name)(twin, kernel, stride, padding, *rest)
            y.square().sum().backward()
            expected.square().sum().backward()
            np.testing.assert_allclose(y.numpy(), expected.detach().numpy(), atol=1e-5)
            np.testing.assert_allclose(x.grad.numpy(), twin.grad.numpy(), rtol=1e-5, atol=1e-5)
