"""The first run of each oneDNN kernel is checked, and a wrong kernel does no harm."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.nn import functional as F
from tests.capi import building
from tests.needs import needs_onednn

pytestmark = needs_onednn
NO_WORKAROUNDS = {"TENON_ONEDNN_WORKAROUNDS": "0"}
NO_CHECK = {"TENON_SPOT_CHECK": "0"}


def run(program, *arguments, **variables):
    """Return a program's worst relative error, its Python warnings and its standard error."""
    command = [sys.executable, "-m", "tests.hard_cases.spot_check_programs", program, *arguments]
    result = subprocess.run(
        command, cwd=building.ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    return report["error"], report["warnings"], result.stderr


@pytest.fixture(scope="module")
def faulty_onednn(tmp_path_factory):
    """The environment in which oneDNN's results are all 1% too large."""
    library = tmp_path_factory.mktemp("faulty") / "faulty_onednn.so"
    source = building.ROOT / "tests/hard_cases/faulty_onednn.c"
    building.run("cc", "-shared", "-fPIC", source, "-o", library, "-ldl")
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()}


@pytest.mark.parametrize("op", ["matmul", "conv_transpose"])
def test_a_known_bug_is_avoided_without_the_check(op):
    error, warnings, _ = run(op, **NO_CHECK)
    assert error < 1e-5
    assert not warnings


@pytest.mark.parametrize("op", ["matmul", "conv_transpose"])
def test_a_known_bug_is_caught_without_its_workaround(op):
    # Whether the bug shows depends on the CPU and on oneDNN's version.
    unguarded_error, _, _ = run(op, **NO_WORKAROUNDS, **NO_CHECK)
    error, warnings, _ = run(op, **NO_WORKAROUNDS)
    assert error < 1e-5
    assert len(warnings) == (unguarded_error > 1e-5)
    assert all(text.startswith(f"{op}: oneDNN") and "float32 (" in text for text in warnings)


def test_every_onednn_op_is_checked_and_warns_once(faulty_onednn):
    error, warnings, _ = run("every_op", **faulty_onednn)
    assert error < 1e-5
    offered = _runtime.kernel_names(_runtime.Backend.onednn)
    assert {text.partition(":")[0] for text in warnings} == set(offered)
    assert any("winograd" in text for text in warnings)
    assert len(set(warnings)) == len(warnings)


def test_the_check_can_be_switched_off(faulty_onednn):
    error, warnings, _ = run("after_zeros", **faulty_onednn, **NO_CHECK)
    assert error == pytest.approx(0.01, rel=0.01)
    assert not warnings


def test_a_warm_up_on_zeros_does_not_use_up_the_check(faulty_onednn):
    error, warnings, _ = run("after_zeros", **faulty_onednn)
    assert error < 1e-5
    assert len(warnings) == 1


def test_a_c_program_gets_the_right_result_and_one_warning(faulty_onednn, tmp_path):
    error, _, printed = run("from_c", tmp_path / "model.tenon", **faulty_onednn)
    assert error < 1e-5
    assert printed.count("tenon: warning: conv_transpose: oneDNN") == 1
    assert "float32 (1, 1024, 8, 8), float32 (1024, 256, 4, 4)" in printed


def with_rare(value):
    return lambda x, random: np.where(random.random(x.shape) < 0.002, value, x)


def cancelling(x, random):
    """Equal values, whose sign changes halfway along each axis."""
    x = np.full(x.shape, 0.1)
    for axis, size in enumerate(x.shape):
        np.moveaxis(x, axis, 0)[size // 2 :] *= -1.0001
    return x


HARD_DATA = {
    "cancelling": cancelling,
    "constant": lambda x, random: np.full(x.shape, 0.3),
    "offset": lambda x, random: x + 1e4,
    "large": lambda x, random: x * 1e18,
    "overflowing": lambda x, random: x * 5e37,
    "tiny": lambda x, random: x * 1e-20,
    "denormal": lambda x, random: x * 1e-39,
    "any magnitude": lambda x, random: x * 10.0 ** random.uniform(-42, 18, x.shape),
    "sparse outliers": lambda x, random: with_rare(1e6)(x * 1e-6, random),
    "NaN": with_rare(np.nan),
    "infinite": with_rare(-np.inf),
}
LAYERS = [
    (lambda x, w, b: F.conv2d(x, w, b, 1, 1), (2, 32, 24, 24), (32, 32, 3, 3), (32,)),
    (lambda x, w: F.conv2d(x, w, None, 2, 2, groups=16), (4, 16, 64, 64), (16, 1, 5, 5)),
    (lambda x, w, b: F.conv_transpose1d(x, w, b, 3), (2, 40, 30), (40, 20, 5), (20,)),
    (tn.matmul, (2, 8, 16384), (2, 16384, 9)),
    (F.linear, (3, 3000), (50, 3000), (50,)),
    (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), (2, 9, 8, 8), (9,), (9,)),
    (lambda x, m, v: F.batch_norm(x, m, v.abs(), m, v), (2, 9, 8, 8), (9,), (9,)),
    (lambda x: F.avg_pool2d(x, 3, 2, 1) + F.max_pool2d(x, 3, 2, 1), (2, 17, 9, 9)),
    (lambda x: F.adaptive_avg_pool2d(x, 1), (1, 5, 64, 64)),
    (lambda x: x.softmax(-1), (3, 40000)),
    (lambda x: x.sigmoid() + x.tanh() + x.relu(), (50, 50)),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [tn.float32, tn.bfloat16])
@pytest.mark.parametrize("data", HARD_DATA)
def test_hard_data_raises_no_false_alarm(data, dtype):
    random = np.random.default_rng(0)
    with tn.testing.backend("onednn"), tn.profile() as profile:
        for layer, *shapes in LAYERS:
            # New kernels are checked anew. The first pass, with no gradient, takes larger tiles.
            tn.empty_cache()
            arrays = [HARD_DATA[data](random.standard_normal(shape), random) for shape in shapes]
            inputs = [tn.tensor(array).to(dtype) for array in arrays]
            layer(*inputs)
            y = layer(*(x.requires_grad_() for x in inputs))
            y.backward(
                tn.tensor(HARD_DATA[data](random.standard_normal(y.shape), random)).to(dtype)
            )
    assert not [event for event in profile.events if "spot check" in event.reason]
    assert dtype is tn.bfloat16 or any(event.backend == "onednn" for event in profile.events)
