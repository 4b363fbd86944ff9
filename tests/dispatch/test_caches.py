"""Caches are keyed on the whole call, bounded in bytes, and never stale."""

import concurrent.futures
import gc

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import _runtime
from tests.dispatch.test_flags import run_python
from tests.needs import needs_onednn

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
def test_a_changed_weight_is_seen(backend, double, layer):
    x, weight = tn.ones(2, 32, 8, 8), tn.ones(32, 32, 3, 3)
    for expected in (288, 576, 1152):
        for _ in range(3):
            np.testing.assert_allclose(layer(x, weight), expected, rtol=1e-5)
        double(weight)


def test_a_weight_changed_through_an_array_that_stays_alive_is_seen():
    x, weight = tn.ones(2, 32, 28, 28), tn.ones(32, 32, 3, 3)
    array = weight.numpy()
    for value in range(1, 5):
        array[...] = value
        np.testing.assert_allclose(F.conv2d(x, weight), 288 * value, rtol=1e-5)


@needs_onednn
def test_packed_weights_stay_within_the_budget_and_go_with_their_tensors():
    tn.empty_cache()
    x, weights = tn.ones(1, 64, 14, 14), [tn.ones(64, 64, 3, 3) for _ in range(20)]
    with tn.flags(cache_bytes=1 << 20):
        for weight in weights:
            for _ in range(3):
                np.testing.assert_allclose(F.conv2d(x, weight), 576, rtol=1e-5)
        assert 0 < _runtime.weight_cache_bytes() <= 1 << 20
        del weights, weight
        gc.collect()
        assert _runtime.weight_cache_bytes() == 0


def test_memory_levels_off_with_a_new_width_on_each_call():
    code = """
import resource, tenon as tn
tn.set_flags(cache_bytes=64 << 20, threads=1)
weight = tn.ones(16, 16, 3, 3)
with tn.testing.backend("onednn"):
    for width in range(3, 5003):
        tn.nn.functional.conv2d(tn.ones(1, 16, 3, width), weight, padding=1)
        if width in (1000, 5002):
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    result = run_python(code)
    early, late = map(int, result.stdout.split())
    assert late - early < 32 << 10


def test_calls_that_differ_in_one_attribute_do_not_share_a_kernel(backend):
    x = tn.full((4,), 9.0)
    assert [F.relu6(x, top)[0].item() for top in (6, 2, 6.5, 6)] == [6, 2, 6.5, 6]
    assert [str(tn.full((), zero).item()) for zero in (0.0, -0.0, 0, False)] == [
        "0.0",
        "-0.0",
        "0",
        "False",
    ]


def test_threads_that_share_a_model_get_the_serial_results():
    model = tn.nn.Sequential(tn.nn.Conv2d(8, 16, 3), tn.nn.ReLU(), tn.nn.Conv2d(16, 16, 3))
    inputs = [tn.randn(1, 8, 20 + i % 8, 24) for i in range(64)]
    run = tn.no_grad()(model.forward)
    tn.empty_cache()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, inputs))
    assert all(y.equal(run(x)) for x, y in zip(inputs, results, strict=True))


def test_the_callers_floating_point_mode_is_left_as_found(backend):
    F.conv2d(tn.ones(1, 32, 28, 28), tn.full((32, 32, 3, 3), 1e-41)).relu()
    assert np.float32(1e-38) * np.float32(1e-3) > 0
