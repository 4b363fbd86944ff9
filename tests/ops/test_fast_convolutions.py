"""Winograd convolution and merged narrow groups, which the op table's samples are too small for."""

from math import inf, nan

import numpy as np
import pytest

import tenon as tn
from tests.needs import needs_onednn

F = tn.nn.functional
pytestmark = needs_onednn
# Below AVX2, oneDNN has no SIMD kernel for some of these shapes, so other kernels run them.
HAS_SIMD_KERNELS = tn._runtime.instruction_set() != "baseline"


def verified_conv_kernels(run, rtol=None):
    """Call `run` with each kernel verified, and return the names of its convolution kernels."""
    with tn.verify(rtol), tn.profile() as profile:
        run()
    return [event.kernel for event in profile.events if event.op.startswith("conv")]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [((3, 64, 29, 31), 64, 1), ((4, 67, 15, 18), 75, 0), ((9, 130, 8, 11), 90, (2, 1))],
)
def test_winograd_matches_the_reference_forward_and_backward(shape, outputs, padding, threads):
    x = tn.randn(shape, requires_grad=True)
    bias = tn.randn(outputs)
    weight = tn.randn(shape[1], outputs, 3, 3).transpose(0, 1).requires_grad_()
    with tn.flags(threads=threads), tn.testing.backend("onednn"):
        with tn.no_grad():
            for _ in range(3):
                (kernel,) = verified_conv_kernels(
                    lambda: F.conv2d(x, weight, bias, padding=padding), 1e-5
                )
                assert kernel.startswith("winograd4") or not HAS_SIMD_KERNELS
            verified_conv_kernels(
                lambda: F.conv_transpose2d(x, weight.transpose(0, 1), bias, 1, padding), 1e-5
            )

        def forward():
            return F.conv2d(x, weight, bias, padding=padding)

        kernels = verified_conv_kernels(lambda: forward().backward(tn.randn_like(forward())), 2e-6)
    assert all(kernel.startswith("winograd2") for kernel in kernels) or not HAS_SIMD_KERNELS


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 4), (8, 8), (2, 4), (1, 2), (4, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_narrow_groups_match_the_reference(inputs, outputs, stride):
    x = tn.randn(2, 16 * inputs, 9, 11, requires_grad=True)
    weight = tn.randn(16 * outputs, inputs, 3, 3)
    with tn.testing.backend("onednn"):
        kernels = verified_conv_kernels(
            lambda: F.conv2d(x, weight, None, stride, 1, 1, 16).sum().backward()
        )
    assert len(kernels) == 2
    # Whether oneDNN has a SIMD kernel for a group that is not square depends on the CPU.
    if inputs == outputs and HAS_SIMD_KERNELS:
        assert not any("gemm:" in kernel for kernel in kernels)


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("special", [nan, inf])
@pytest.mark.parametrize("operand_index", range(3))
def test_a_nan_or_infinity_affects_only_the_results_that_depend_on_it(
    groups, special, operand_index
):
    x, weight, grad = operands = [
        tn.randn(2, 64, 16, 16),
        tn.randn(64, 64 // groups, 3, 3),
        tn.randn(2, 64, 16, 16),
    ]
    operands[operand_index][1, 2, 0, 1] = special
    with tn.verify(), tn.testing.backend("onednn"):
        F.conv2d(x, weight, padding=1, groups=groups)
        y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), padding=1, groups=groups)
        y.backward(grad)
    assert all(np.isfinite(result.numpy()).mean() > 0.9 for result in (y, x.grad, weight.grad))
