"""Nothing that is kept between calls goes stale, or is shared by those who must not share it."""

import concurrent.futures
import os

import numpy as np
import pytest
import torch

import tenon as tn

F = tn.nn.functional


def scale_numpy(weight):
    weight.detach().numpy()[...] *= 2


def scale_data(weight):
    weight.data = weight.detach() * 2


@pytest.mark.parametrize(
    "double",
    [
        lambda weight: weight.mul_(2),
        lambda weight: weight.detach().T.mul_(2),
        lambda weight: torch.from_dlpack(weight).mul_(2),
        scale_numpy,
        scale_data,
    ],
)
@pytest.mark.parametrize(
    "layer", [F.conv2d, lambda x, w: F.linear(x[..., :3, :3].flatten(1), w.flatten(1))]
)
def test_a_changed_weight_is_seen(way, double, layer):
    x, weight = tn.ones(2, 32, 8, 8), tn.ones(32, 32, 3, 3)
    run = way(lambda x: layer(x, weight))
    for expected in (288, 576, 1152):
        for _ in range(3):
            np.testing.assert_allclose(run(x), expected, rtol=1e-5)
        double(weight)


@pytest.mark.parametrize("share", [tn.Tensor.numpy, torch.from_dlpack])
def test_a_weight_changed_through_an_array_that_stays_alive_is_seen(way, share):
    x, weight = tn.ones(2, 32, 28, 28), tn.ones(32, 32, 3, 3)
    array, run = share(weight), way(lambda x: F.conv2d(x, weight))
    for value in range(1, 5):
        array[...] = value
        np.testing.assert_allclose(run(x), 288 * value, rtol=1e-5)
    way.ran("conv2d")


def test_layers_that_differ_in_their_activation_do_not_share_a_kernel(way):
    x, weight = tn.ones(1, 32, 14, 14), tn.ones(32, 32, 3, 3)
    for activation, top in [(F.relu, 288), (F.relu6, 6), (lambda y: F.relu6(y, 2), 2)] * 2:
        y = way(lambda x, activation=activation: activation(F.conv2d(x, weight)))(x)
        np.testing.assert_allclose(y, top, rtol=1e-5)
    way.ran("conv2d")


def test_threads_with_shapes_of_their_own_keep_their_outputs(way):
    model = tn.nn.Sequential(tn.nn.Conv2d(8, 16, 3), tn.nn.ReLU(), tn.nn.Conv2d(16, 16, 3))
    inputs, network = [tn.randn(1, 8, 20 + i % 8, 24) for i in range(32)], way(model)

    @tn.no_grad()
    def run(x):
        with way.steered():
            return network(x)

    tn.empty_cache()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, inputs))
    assert all(y.equal(run(x)) for x, y in zip(inputs, results, strict=True))


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_a_child_computes_after_a_threaded_op(way):
    weight = tn.ones(16, 16, 3, 3)
    run = way(lambda x: F.conv2d(x, weight).relu().mean())
    with tn.flags(threads=2):
        run(tn.ones(2, 16, 48, 48))
        if (child := os.fork()) == 0:
            try:
                os._exit(round(run(tn.ones(2, 16, 40, 50)).item()))
            finally:
                os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 144


def test_subnormal_weights_leave_the_callers_floating_point_mode_as_found(way):
    weight = tn.full((32, 32, 3, 3), 1e-41)
    y = way(lambda x: F.conv2d(x, weight).relu())(tn.ones(1, 32, 14, 14))
    np.testing.assert_allclose(y, 0, atol=3e-39)
    assert np.float32(1e-38) * np.float32(1e-3) > 0
    way.ran("conv2d")
