import tracemalloc

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tenon.utils.checkpoint import checkpoint, checkpoint_sequential


def plain(function, *args, **kwargs):
    return function(*args, **kwargs)


def nested(function, *args, **kwargs):
    return checkpoint(checkpoint, function, *args, use_reentrant=False, **kwargs)


def gradients(wrap, use_autocast=False, use_compile=False):
    tn.manual_seed(0)
    block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.ReLU(inplace=True), nn.Linear(4, 4))

    def layer(inputs, *, scale):
        y = block(inputs["x"]).float()
        return {"y": y.tanh() * scale, "sign": y > 0, "same": inputs["x"]}

    def model(x):
        for _ in range(2):
            results = wrap(layer, {"x": x}, scale=2)
            x = results["y"] * results["sign"] + results["same"]
        return x.square().sum()

    with tn.autocast(enabled=use_autocast):
        loss = (tn.compile(model) if use_compile else model)(tn.randn(3, 4))
    tn.rand(1)
    loss.backward(retain_graph=True)
    loss.backward()
    return [*(x.grad.tolist() for x in block.parameters()), tn.rand(1).item()]


@pytest.mark.parametrize("wrap", [checkpoint, nested])
@pytest.mark.parametrize("modes", [(False, False), (True, False), (False, True)], ids=str)
def test_gradients_and_later_random_numbers_equal_those_without_it(wrap, modes):
    assert gradients(wrap, *modes) == gradients(plain, *modes)


def test_first_and_second_derivatives_match_finite_differences():
    def function(x, y):
        return checkpoint(lambda x: (x * y).exp().sin() * x, x * 2)

    inputs = [tn.rand(3, dtype=tn.float64, requires_grad=True) for _ in range(2)]
    assert tn.autograd.gradcheck(function, inputs)
    assert tn.autograd.gradgradcheck(function, inputs)


def test_activations_are_freed_and_recomputed_once():
    """NumPy allocates the activations here, so that tracemalloc sees them."""
    calls = []

    def layer(x):
        calls.append(x)
        return (x * tn.from_numpy(np.ones(250_000, np.float32))).mean()

    tracemalloc.start()
    try:
        x = tn.ones((), requires_grad=True)
        y = checkpoint_sequential([layer] * 8, 4, x, use_reentrant=False)
        megabytes_held = tracemalloc.get_traced_memory()[0] / 1e6
    finally:
        tracemalloc.stop()
    assert round(megabytes_held) == 2
    y.backward()
    assert (len(calls), x.grad.item()) == (8 + 6, pytest.approx(1, rel=1e-4))


def test_a_function_that_would_not_repeat_is_an_error():
    x, block = tn.randn(2, 4), nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh())
    for change, pattern in [
        (x.neg_, "changed in place"),
        (block[0].bias.detach().zero_, "changed in place"),
        (block.eval, "other ops"),
    ]:
        loss = checkpoint(block, x).sum()
        change()
        with pytest.raises(tn.AutogradError, match=pattern):
            loss.backward()
