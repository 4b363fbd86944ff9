import math

import pytest
import torch

import tenon as tn
from tenon import nn
from tests.nn.peer import assert_close, normal


def with_gradients(library):
    parameters = [library.nn.Parameter(library.zeros(n, 3).double()) for n in (1, 2, 4)]
    for parameter in parameters[1:]:
        parameter.grad = library.tensor(normal(*parameter.shape))
    return parameters


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("clip_grad_norm_", (0.5,)),
        ("clip_grad_norm_", (100,)),
        ("clip_grad_norm_", (0.5, 1)),
        ("clip_grad_norm_", (0.5, "inf")),
        ("clip_grad_value_", (0.5,)),
    ],
)
def test_clipping_matches_pytorch(name, args):
    ours, theirs = with_gradients(tn), with_gradients(torch)
    assert_close(
        getattr(nn.utils, name)(iter(ours), *args), getattr(torch.nn.utils, name)(theirs, *args)
    )
    for a, b in zip(ours, theirs, strict=True):
        assert_close(a.grad, b.grad)


def test_no_gradients_have_a_norm_of_zero():
    assert nn.utils.clip_grad_norm_(nn.Linear(2, 2).parameters(), 1).item() == 0


def test_an_infinite_norm_can_be_an_error():
    parameter = nn.Parameter(tn.zeros(2))
    parameter.grad = tn.tensor([1.0, math.inf])
    with pytest.raises(tn.AutogradError, match="norm is inf"):
        nn.utils.clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
    assert parameter.grad.tolist() == [1.0, math.inf]


def test_a_negative_limit_is_refused():
    with pytest.raises(ValueError, match="max_norm is -1"):
        nn.utils.clip_grad_norm_(with_gradients(tn), -1)
