"""Winograd's method and merged groups, which the table's small samples do not reach."""

from math import inf, nan

import numpy as np
import pytest

import tenon as tn
from tests.needs import needs_onednn

F = tn.nn.functional
pytestmark = needs_onednn
# Below AVX2, oneDNN lacks the vector code for some of these shapes, and other kernels take them.
HAS_VECTOR_CODE = tn._runtime.instruction_set() != "baseline"


def kernels_of(run, rtol=None):
    with tn.verify(rtol), tn.profile() as profile:
        run()
    return [event.kernel for event in profile.events if event.op.startswith("conv")]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [((3, 64, 29, 31), 64, 1), ((4, 67, 15, 18), 75, 0), ((9, 130, 8, 11), 90, (2, 1))],
)
def test_winograd_matches_the_reference_forward_and_backward(shape, outputs, padding, threads):
    x, bias = tn.randn(shape, requires_grad=True), tn.randn(outputs)
    weight = tn.randn(shape[1], outputs, 3, 3).transpose(0, 1).requires_grad_()
    with tn.flags(threads=threads):
        with tn.no_grad():
            for _ in range(3):
                (kernel,) = kernels_of(lambda: F.conv2d(x, weight, bias, padding=padding), 1e-5)
                assert kernel.startswith("winograd4") or not HAS_VECTOR_CODE
            kernels_of(
                lambda: F.conv_transpose2d(x, weight.transpose(0, 1), bias, 1, padding), 1e-5
            )
        y = lambda: F.conv2d(x, weight, bias, padding=padding)  # noqa: E731
        kernels = kernels_of(lambda: y().backward(tn.randn_like(y())), 2e-6)
    assert all(kernel.startswith("winograd2") for kernel in kernels) or not HAS_VECTOR_CODE


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 4), (8, 8), (2, 4), (1, 2), (4, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_narrow_groups_match_the_reference(inputs, outputs, stride):
    x = tn.randn(2, 16 * inputs, 9, 11, requires_grad=True)
    weight = tn.randn(16 * outputs, inputs, 3, 3)
    kernels = kernels_of(lambda: F.conv2d(x, weight, None, stride, 1, 1, 16).sum().backward())
    assert len(kernels) == 2
    # Whether oneDNN has vector code for a group that is not square depends on the CPU.
    if inputs == outputs and HAS_VECTOR_CODE:
        assert not any("gemm:" in kernel for kernel in kernels)


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("special", [nan, inf])
@pytest.mark.parametrize("poisoned", range(3))
def test_a_special_value_reaches_only_what_depends_on_it(groups, special, poisoned):
    x, weight, grad = operands = [
        tn.randn(2, 64, 16, 16),
        tn.randn(64, 64 // groups, 3, 3),
        tn.randn(2, 64, 16, 16),
    ]
    operands[poisoned][1, 2, 0, 1] = special
    with tn.verify():
        F.conv2d(x, weight, padding=1, groups=groups)
        y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), padding=1, groups=groups)
        y.backward(grad)
    assert all(np.isfinite(result.numpy()).mean() > 0.9 for result in (y, x.grad, weight.grad))
