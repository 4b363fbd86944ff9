"""Gradients through in-place ops and views are correct, or backward fails and names the op."""

import functools
import random

import numpy as np
import pytest
import torch

import tenon as tn


def test_a_weight_changed_before_backward_is_noticed():
    x, weight = tn.ones(1, 1, 3, 3, requires_grad=True), tn.ones(1, 1, 2, 2, requires_grad=True)
    y = tn.nn.functional.conv2d(x, weight)
    with tn.no_grad():
        weight -= 0.1
    with pytest.raises(tn.AutogradError, match=r"^conv2d: "):
        y.sum().backward()


def test_changing_a_tensor_that_was_not_saved_is_harmless():
    x = tn.ones(2, requires_grad=True)
    hidden = x + 1
    y = hidden * 3
    hidden.zero_()
    y.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_write_attaches_a_tensor_and_its_existing_views_to_the_graph():
    x, table = tn.ones(2, requires_grad=True), tn.zeros(2, 2)
    column = table[:, 0]
    table[1] = x * 3
    column.sum().backward()
    assert x.grad.tolist() == [3, 0]


def test_a_change_of_shape_in_place_keeps_gradients_and_older_views():
    x = tn.arange(6.0, requires_grad=True)
    y = x * 1
    head = y[:2]
    y.reshape_(2, 3).mul_(tn.tensor([[2.0], [3.0]])).unsqueeze_(0)
    (y.sum() + 10 * head.sum()).backward()
    assert x.grad.tolist() == [22, 22, 2, 3, 3, 3]


def test_a_view_made_under_no_grad_cannot_be_written_outside_it():
    y = tn.ones(3, requires_grad=True) * 2
    with tn.no_grad():
        view = y[1:]
    with pytest.raises(tn.AutogradError, match="view made under no_grad"):
        view.mul_(2)


def test_retain_grad_follows_a_change_in_place():
    y = tn.ones(1, requires_grad=True) * 1
    y.retain_grad()
    y.mul_(2)
    (y * 5).backward()
    assert y.grad.item() == 5


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:] if x.ndim and len(x) > 1 else x,
    lambda x: x[..., ::2] if x.ndim else x,
    lambda x: x[0] if x.ndim else x,
    lambda x: x.unsqueeze(0),
    lambda x: x.diagonal() if x.ndim > 1 else x,
]
WRITES = [
    lambda x, y: x.add_(y.mean()),
    lambda x, y: x.mul_(y.mean().sin()),
    lambda x, y: x.copy_(y.sum()),
    lambda x, y: x.zero_(),
    lambda x, y: x.mul_(1.5),
    lambda x, y: x.masked_fill_(x > 0.5, 0.25),
    lambda x, y: x.clamp_(-0.4, 0.4),
]


def run_program(x, seed):
    """Apply random views and in-place writes, and return every tensor involved."""
    choose = random.Random(seed)
    values = [x * 1, x.new_ones(3, 4)]
    for _ in range(12):
        a, b = choose.choice(values), choose.choice(values)
        if choose.random() < 0.5:
            values.append(choose.choice(VIEWS)(a))
        else:
            choose.choice(WRITES)(a, b)
    return [*values, x]


@pytest.mark.parametrize("block", range(4))
def test_random_programs_of_views_and_writes(block):
    for seed in range(50 * block, 50 * block + 50):
        array = np.random.default_rng(seed).normal(size=(3, 4))
        x = tn.tensor(array, requires_grad=True)
        program = functools.partial(run_program, seed=seed)
        for actual, expected in zip(program(x), program(torch.tensor(array)), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-12)
        assert tn.autograd.gradcheck(program, x, rtol=1e-6, fast_mode=True)
        assert tn.autograd.gradgradcheck(program, x, rtol=1e-6, fast_mode=True)
