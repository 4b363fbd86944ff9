"""Operands that are narrower than the result lose no precision, and empty ones get gradients."""

import pytest

import tenon as tn


def test_three_operands_are_promoted_before_any_arithmetic():
    zero, hundred = tn.zeros(1, dtype=tn.float64), tn.tensor([100], dtype=tn.int8)
    assert tn.addcmul(zero, hundred, hundred).item() == 10_000
    assert tn.addcdiv(zero, tn.ones(1).half(), tn.full((1,), 3).half()).item() == 1 / 3
    assert tn.lerp(-hundred, hundred, zero + 0.75).item() == 50


@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_an_empty_part_of_a_concatenation_gets_an_empty_gradient(shape):
    part = tn.zeros(shape, requires_grad=True)
    tn.cat([part, tn.ones(2, 3)], 1).sum().backward()
    assert part.grad.shape == shape
