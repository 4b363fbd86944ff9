"""Caches are keyed on the whole call, bounded in bytes, and never stale."""

import gc

import numpy as np

import tenon as tn
from tenon import _runtime
from tests.dispatch.test_flags import run_python
from tests.needs import needs_onednn

F = tn.nn.functional


@needs_onednn
def test_packed_weights_stay_within_the_budget_and_are_freed_with_their_tensors():
    tn.empty_cache()
    x = tn.ones(1, 64, 14, 14)
    weights = [tn.ones(64, 64, 3, 3) for _ in range(20)]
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


def test_convolutions_are_correct_after_onednns_jit_cache_is_full():
    code = """
import tenon as tn
F = tn.nn.functional
with tn.testing.backend("onednn"):
    for width in range(3, 600):
        F.conv2d(tn.ones(1, 16, 3, width), tn.ones(16, 16, 3, 3), padding=1)
    for dtype in tn.float32, tn.bfloat16:
        for size, stride, groups in (1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2):
            x = tn.randn(2, 64, 10, 9, dtype=dtype, requires_grad=True)
            weight = tn.randn(64, 64 // groups, size, size, dtype=dtype, requires_grad=True)
            for layer in F.conv2d, F.conv_transpose2d:
                with tn.verify():
                    y = layer(x, weight, x[0, :, 0, 0], stride, size // 2, groups=groups)
                    y.backward(tn.randn_like(y))
print("right")
"""
    # With this setting glibc overwrites freed memory, which exposes a use after free.
    result = run_python(code, MALLOC_PERTURB_="165")
    assert (result.returncode, result.stdout) == (0, "right\n"), result.stderr


def test_calls_that_differ_in_one_attribute_do_not_share_a_kernel(backend):
    x = tn.full((4,), 9.0)
    assert [F.relu6(x, threshold)[0].item() for threshold in (6, 2, 6.5, 6)] == [6, 2, 6.5, 6]
    assert [str(tn.full((), zero).item()) for zero in (0.0, -0.0, 0, False)] == [
        "0.0",
        "-0.0",
        "0",
        "False",
    ]
