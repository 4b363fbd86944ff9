"""`profile` reports each kernel, and `verify` catches a kernel that is wrong."""

import json
import math

import numpy as np
import pytest

import tenon as tn
from tests.needs import needs_onednn

F = tn.nn.functional


def conv_relu(dtype=tn.float32):
    x = tn.ones(1, 32, 26, 26, dtype=dtype)
    return F.conv2d(x, tn.full((16, 32, 1, 1), 9, dtype=dtype)).relu()


def conv_event(**flags):
    with tn.flags(**flags), tn.profile() as profile:
        conv_relu()
    return next(event for event in profile.events if event.op == "conv2d")


@needs_onednn
def test_the_profile_says_which_backend_ran_and_why():
    assert (conv_event().backend, conv_event().reason) == ("onednn", "")
    assert conv_event().seconds > 0
    off, reference = conv_event(use_onednn=False), conv_event(reference=True)
    assert (off.backend, off.reason) == ("native", "oneDNN is switched off")
    assert (reference.backend, reference.reason) == ("reference", "reference=True")
    with tn.profile() as profile:
        conv_relu(tn.float64)
    row = next(line for line in str(profile).splitlines() if line.startswith("conv2d"))
    assert row.split()[1:3] == ["native", "1"]
    assert "float64" in row


def test_the_profile_saves_a_chrome_trace(tmp_path):
    with tn.profile() as profile:
        conv_relu()
    conv_relu()
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["full", "full", "conv2d", "relu"]
    assert all(event["ph"] == "X" and event["dur"] > 0 for event in events)
    assert events[2]["ts"] + events[2]["dur"] <= events[3]["ts"]


def relu_with_error(error):
    """Override `relu` with a kernel that adds `error` to one element."""

    def relu(x):
        x[0, 3, 2, 1] += error
        return np.maximum(x, 0)

    return tn.testing.override_kernel("relu", relu)


def test_verify_names_the_first_wrong_kernel_and_its_worst_element():
    with relu_with_error(1), tn.verify(), pytest.raises(tn.MismatchError) as caught:
        conv_relu().sum()
    assert str(caught.value).startswith("relu: ")
    for part in ("float32 (1, 16, 26, 26)", "(0, 3, 2, 1): 289.0", "the reference has 288.0"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("error", "rtol", "passes"),
    [
        (0.02, None, True),
        (0.04, None, False),
        (0.02, 1e-5, False),
        (1, 1e-2, True),
        (math.nan, 1, False),
    ],
)
def test_the_tolerance_is_relative_to_the_largest_value(error, rtol, passes):
    try:
        with relu_with_error(error), tn.verify(rtol):
            conv_relu()
    except tn.MismatchError:
        assert not passes
    else:
        assert passes


def test_verify_notices_a_dropped_nan_and_a_wrong_backward_kernel():
    drop_nan = tn.testing.override_kernel("relu", lambda x: np.fmax(x, 0))
    with drop_nan, tn.verify(), pytest.raises(tn.MismatchError, match="the reference has nan"):
        tn.tensor([1, math.nan]).relu_()
    y = tn.randn(9, requires_grad=True).tanh().sum()
    wrong = tn.testing.override_kernel("tanh_backward", lambda grad, y: grad)
    with wrong, tn.verify(), pytest.raises(tn.MismatchError, match=r"^tanh_backward: "):
        y.backward()


def test_verify_allows_for_a_sum_that_cancels():
    a = tn.rand(1, 1000) + 1
    with tn.verify():
        result = tn.cat([a, -a.flip(1)], 1) @ tn.full((2000, 1), 0.3)
    assert abs(result.item()) < 1e-3
