"""Graph passes never modify a constant or an input, and never fuse away a value that is needed."""

import pytest
import torch

import tenon as tn
from tenon.testing import assert_close

F = tn.nn.functional


def run_in_pytorch(function, *tensors):
    """Run `function` in PyTorch in float64. Its first argument is the `nn.functional` module."""
    torch_tensors = [torch.from_dlpack(x).double() for x in tensors]
    return [tn.tensor(y) for y in function(torch.nn.functional, *torch_tensors)]


def test_one_weight_feeds_two_batch_norms(runner):
    weight, one, zero = tn.full((1, 1, 1, 1), 2.0), tn.ones(1), tn.zeros(1)

    def branch(x, scale):
        return F.batch_norm(F.conv2d(x, weight), zero, one, one * scale, eps=0)

    both = runner(lambda a, b: (branch(a, 3), branch(b, 5)))
    for _ in range(2):
        assert [y.item() for y in both(tn.ones(1, 1, 1, 1), tn.full((1, 1, 1, 1), 2.0))] == [6, 20]
    assert weight.item() == 2
    runner.assert_ran("conv2d")


def return_conv_and_batch_norm(F, x, residual, weight, *statistics):
    y = F.conv2d(x, weight, padding=1)
    return y, F.batch_norm(y, *statistics)


def use_residual_twice(F, x, residual, weight, *statistics):
    return F.relu(
        F.batch_norm(F.conv2d(x, weight, padding=1), *statistics) + residual
    ), residual * 2


@pytest.mark.parametrize(("dtype", "atol"), [(tn.float32, 1e-3), (tn.float64, 1e-10)])
@pytest.mark.parametrize("function", [return_conv_and_batch_norm, use_residual_twice])
def test_a_fusion_keeps_the_values_that_are_still_needed(runner, function, dtype, atol):
    x, residual = (tn.randn(2, 16, 12, 12, dtype=dtype).to_onednn() for _ in range(2))
    constants = tn.randn(16, 16, 3, 3, dtype=dtype), *(tn.rand(4, 16, dtype=dtype) + 0.5)
    copies = [t.clone() for t in (x, residual, *constants)]
    run = runner(lambda x, residual: function(F, x, residual, *constants))
    for _ in range(2):
        for y, expected in zip(run(x, residual), run_in_pytorch(function, *copies), strict=True):
            assert_close(y, expected.to(dtype), rtol=0, atol=atol)
    assert all(map(tn.equal, (x, residual, *constants), copies))
    runner.assert_ran("conv2d", unless="no float64")
