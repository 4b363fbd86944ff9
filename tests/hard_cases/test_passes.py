"""Constants are immutable, outputs count as uses, and the caller's inputs are never written."""

import pytest
import torch

import tenon as tn
from tenon.testing import assert_close

F = tn.nn.functional


def in_float64(function, *tensors):
    """What PyTorch makes of a function whose first argument is its module of functions."""
    twins = [torch.from_dlpack(x).double() for x in tensors]
    return [tn.tensor(y) for y in function(torch.nn.functional, *twins)]


def test_one_weight_feeds_two_batch_norms(way):
    weight, one, zero = tn.full((1, 1, 1, 1), 2.0), tn.ones(1), tn.zeros(1)

    def branch(x, scale):
        return F.batch_norm(F.conv2d(x, weight), zero, one, one * scale, eps=0)

    both = way(lambda a, b: (branch(a, 3), branch(b, 5)))
    for _ in range(2):
        assert [y.item() for y in both(tn.ones(1, 1, 1, 1), tn.full((1, 1, 1, 1), 2.0))] == [6, 20]
    assert weight.item() == 2
    way.ran("conv2d")


def both_are_outputs(F, x, r, weight, *statistics):
    y = F.conv2d(x, weight, padding=1)
    return y, F.batch_norm(y, *statistics)


def the_residual_is_used_again(F, x, r, weight, *statistics):
    return F.relu(F.batch_norm(F.conv2d(x, weight, padding=1), *statistics) + r), r * 2


@pytest.mark.parametrize(("dtype", "atol"), [(tn.float32, 1e-3), (tn.float64, 1e-10)])
@pytest.mark.parametrize("function", [both_are_outputs, the_residual_is_used_again])
def test_a_fusion_keeps_what_is_still_needed(way, function, dtype, atol):
    x, r = (tn.randn(2, 16, 12, 12, dtype=dtype).to_onednn() for _ in range(2))
    constants = tn.randn(16, 16, 3, 3, dtype=dtype), *(tn.rand(4, 16, dtype=dtype) + 0.5)
    copies = [t.clone() for t in (x, r, *constants)]
    run = way(lambda x, r: function(F, x, r, *constants))
    for _ in range(2):
        for y, expected in zip(run(x, r), in_float64(function, *copies), strict=True):
            assert_close(y, expected.to(dtype), rtol=0, atol=atol)
    assert all(map(tn.equal, (x, r, *constants), copies))
    way.ran("conv2d", unless="no float64")
