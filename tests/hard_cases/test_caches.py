"""Cached kernels and packed weights never go stale, and are never shared where that is unsafe."""

import concurrent.futures
import os

import numpy as np
import pytest
import torch

import tenon as tn

F = tn.nn.functional


def double_through_numpy(weight):
    weight.detach().numpy()[...] *= 2


def double_through_data(weight):
    weight.data = weight.detach() * 2


@pytest.mark.parametrize(
    "double_in_place",
    [
        lambda weight: weight.mul_(2),
        lambda weight: weight.detach().T.mul_(2),
        lambda weight: torch.from_dlpack(weight).mul_(2),
        double_through_numpy,
        double_through_data,
    ],
)
@pytest.mark.parametrize(
    "layer", [F.conv2d, lambda x, w: F.linear(x[..., :3, :3].flatten(1), w.flatten(1))]
)
def test_a_changed_weight_is_seen(runner, double_in_place, layer):
    x, weight = tn.ones(2, 32, 8, 8), tn.ones(32, 32, 3, 3)
    run = runner(lambda x: layer(x, weight))
    for expected in (288, 576, 1152):
        for _ in range(3):
            np.testing.assert_allclose(run(x), expected, rtol=1e-5)
        double_in_place(weight)


@pytest.mark.parametrize("share", [tn.Tensor.numpy, torch.from_dlpack])
def test_a_weight_changed_through_an_array_that_stays_alive_is_seen(runner, share):
    x, weight = tn.ones(2, 32, 28, 28), tn.ones(32, 32, 3, 3)
    array = share(weight)
    run = runner(lambda x: F.conv2d(x, weight))
    for value in range(1, 5):
        array[...] = value
        np.testing.assert_allclose(run(x), 288 * value, rtol=1e-5)
    runner.assert_ran("conv2d")


def test_layers_that_differ_in_their_activation_do_not_share_a_kernel(runner):
    x, weight = tn.ones(1, 32, 14, 14), tn.ones(32, 32, 3, 3)
    for activation, expected in [(F.relu, 288), (F.relu6, 6), (lambda y: F.relu6(y, 2), 2)] * 2:
        y = runner(lambda x, activation=activation: activation(F.conv2d(x, weight)))(x)
        np.testing.assert_allclose(y, expected, rtol=1e-5)
    runner.assert_ran("conv2d")


def test_threads_with_different_shapes_do_not_overwrite_each_others_outputs(runner):
    model = tn.nn.Sequential(tn.nn.Conv2d(8, 16, 3), tn.nn.ReLU(), tn.nn.Conv2d(16, 16, 3))
    inputs = [tn.randn(1, 8, 20 + i % 8, 24) for i in range(32)]
    network = runner(model)

    @tn.no_grad()
    def run(x):
        with runner.backend_flags():
            return network(x)

    tn.empty_cache()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, inputs))
    assert all(y.equal(run(x)) for x, y in zip(inputs, results, strict=True))


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_a_forked_child_can_compute_after_a_multithreaded_op(runner):
    weight = tn.ones(16, 16, 3, 3)
    run = runner(lambda x: F.conv2d(x, weight).relu().mean())
    with tn.flags(threads=2):
        run(tn.ones(2, 16, 48, 48))
        if (child := os.fork()) == 0:
            try:
                os._exit(round(run(tn.ones(2, 16, 40, 50)).item()))
            finally:
                os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 144


def test_subnormal_weights_leave_the_callers_floating_point_mode_unchanged(runner):
    weight = tn.full((32, 32, 3, 3), 1e-41)
    y = runner(lambda x: F.conv2d(x, weight).relu())(tn.ones(1, 32, 14, 14))
    np.testing.assert_allclose(y, 0, atol=3e-39)
    assert np.float32(1e-38) * np.float32(1e-3) > 0
    runner.assert_ran("conv2d")
