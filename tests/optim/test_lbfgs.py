import copy

import numpy as np
import pytest
import torch

import tenon as tn


def rosenbrock(x, y):
    return (100 * (y - x * x) ** 2 + (1 - x) ** 2).sum()


def ripples(x, y):
    return ((3 * x).sin() * y.cos() + 0.05 * (x**4 + y * y)).sum()


def valley(x, y):
    return 1e-3 * (((x - 40) ** 2 + 1).sqrt() + (y + 25) ** 2 / 90).sum()


def minimise(library, function, options, steps=3, reloads=False):
    """Return every loss that the optimizer asked for, the results of step(), and the minimum."""
    start = np.random.default_rng(0).standard_normal((3, 2, 3))
    x, y, unused = (library.tensor(a, requires_grad=True) for a in start)
    losses, results, state = [], [], None
    optimizer = library.optim.LBFGS([x, unused, y], **options)

    def closure():
        optimizer.zero_grad()
        loss = function(x, y)
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        results.append(optimizer.step(closure).item())
        if reloads:
            state = copy.deepcopy(optimizer.state_dict())
            optimizer = library.optim.LBFGS([x, unused, y])
            optimizer.load_state_dict(state)
    return losses, results, x.tolist()


@pytest.mark.parametrize("function", [rosenbrock, ripples, valley])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.3, "max_iter": 5, "history_size": 3},
        {"lr": 0.1, "max_iter": 9, "max_eval": 4},
        {"max_iter": 7, "line_search_fn": "strong_wolfe"},
        {"lr": 30, "max_iter": 4, "max_eval": 30, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 3, "max_eval": 6, "line_search_fn": "strong_wolfe"},
        {"tolerance_change": 1e-2, "tolerance_grad": 1e-2, "line_search_fn": "strong_wolfe"},
    ],
    ids=str,
)
def test_every_evaluation_is_at_pytorchs_point(function, options):
    actual = minimise(tn, function, options, reloads=True)
    for values, expected in zip(actual, minimise(torch, function, options), strict=True):
        np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-9)


def test_it_finds_the_minimum_of_rosenbrocks_function():
    options = {"max_iter": 200, "tolerance_change": 1e-14, "line_search_fn": "strong_wolfe"}
    np.testing.assert_allclose(minimise(tn, rosenbrock, options, steps=1)[2], 1, atol=1e-5)


def test_the_line_search_backs_away_from_nan():
    x = tn.tensor([3.0], requires_grad=True)
    optimizer = tn.optim.LBFGS([x], lr=50, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


def test_wrong_use_is_refused():
    x, y = tn.ones(1, requires_grad=True), tn.ones(1, requires_grad=True)
    with pytest.raises(tn.ArgumentError, match="only one parameter group"):
        tn.optim.LBFGS([{"params": [x]}, {"params": [y]}])
    with pytest.raises(tn.ArgumentError, match="strong_wolfe"):
        tn.optim.LBFGS([x], line_search_fn="armijo")
    with pytest.raises(tn.ArgumentError, match="Pass a function"):
        tn.optim.LBFGS([x]).step()
