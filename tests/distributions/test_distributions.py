"""Formulas are compared with PyTorch's, and samples with the distributions' own formulas."""

import math

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import distributions


def real(random, *shape):
    return random.standard_normal(shape)


def positive(random, *shape):
    return np.exp(1.2 * random.standard_normal(shape))


def triangular(random):
    return np.tril(real(random, 2, 3, 3), -1) + np.diag(1 + random.random(3))


def covariance(random):
    factor = triangular(random)[0]
    return factor @ factor.T


CASES = {
    "Normal": lambda r: {"loc": real(r, 2, 3), "scale": positive(r, 3)},
    "Laplace": lambda r: {"loc": real(r, 3), "scale": positive(r, 2, 1)},
    "LogNormal": lambda r: {"loc": real(r, 3), "scale": 0.1 + r.random(3) / 3},
    "Uniform": lambda r: {"low": -positive(r, 9), "high": positive(r, 9)},
    "Exponential": lambda r: {"rate": positive(r, 3)},
    "Bernoulli probs": lambda r: {"probs": r.random((2, 3))},
    "Bernoulli logits": lambda r: {"logits": real(r, 3)},
    "Categorical probs": lambda r: {"probs": positive(r, 2, 3, 4)},
    "Categorical logits": lambda r: {"logits": real(r, 4)},
    "OneHotCategorical": lambda r: {"logits": real(r, 2, 4)},
    "Gamma": lambda r: {"concentration": positive(r, 2, 3), "rate": positive(r, 3)},
    "Beta": lambda r: {"concentration1": 0.5 + positive(r, 3), "concentration0": 1 + r.random(3)},
    "Dirichlet": lambda r: {"concentration": positive(r, 2, 3)},
    "MultivariateNormal tril": lambda r: {"loc": real(r, 3), "scale_tril": triangular(r)},
    "MultivariateNormal": lambda r: {"loc": real(r, 2, 3), "covariance_matrix": covariance(r)},
    "MultivariateNormal inverse": lambda r: {"loc": real(r, 3), "precision_matrix": covariance(r)},
    "Normal independent": lambda r: {"loc": real(r, 2, 3), "scale": positive(r, 3)},
}
each_case = pytest.mark.parametrize("case", CASES)


def build(library, case, seed):
    arrays = CASES[case](np.random.default_rng(seed))
    parameters = {name: library.tensor(a, requires_grad=True) for name, a in arrays.items()}
    distribution = getattr(library.distributions, case.split()[0])(**parameters)
    if case.endswith("independent"):
        distribution = library.distributions.Independent(distribution, 1)
    return distribution, list(parameters.values())


def formulas(library, case, values):
    """The value of each formula, and its gradients with respect to the parameters."""
    (p, p_parameters), (q, q_parameters) = build(library, case, 0), build(library, case, 1)
    values = library.tensor(values)
    results = {
        "log_prob": p.log_prob(values),
        "entropy": p.entropy(),
        "kl": library.distributions.kl_divergence(p, q),
    }
    if not case.startswith("Categorical"):
        results |= {"mean": p.mean, "stddev": p.stddev}
    if case in ("Normal", "Laplace", "LogNormal", "Uniform", "Exponential"):
        results["cdf"] = p.cdf(values)
    for name, result in list(results.items()):
        grads = library.autograd.grad(
            result.sum(), p_parameters + q_parameters, retain_graph=True, materialize_grads=True
        )
        for index, grad in enumerate(grads):
            if case.startswith("MultivariateNormal") and grad.shape[-2:] == (3, 3):
                # Only directions that keep the matrix triangular, or symmetric, are defined.
                grad = grad.tril() if case.endswith("tril") else grad + grad.mT
            results[f"{name} gradient {index}"] = grad
    return {name: x.detach().numpy() for name, x in results.items()}


@each_case
def test_shapes_formulas_and_gradients_equal_pytorchs(case):
    p, expected = build(tn, case, 0)[0], build(torch, case, 0)[0]
    assert (p.batch_shape, p.event_shape) == (expected.batch_shape, expected.event_shape)
    for shape in [(), (5, 2)]:
        values, like = p.sample(shape), expected.sample(shape).numpy()
        assert (values.shape, values.numpy().dtype) == (like.shape, like.dtype)
        assert not values.requires_grad
    actual = formulas(tn, case, values.numpy())
    for name, value in formulas(torch, case, values.numpy()).items():
        np.testing.assert_allclose(actual[name], value, 1e-8, 1e-9, err_msg=name, strict=True)


@each_case
def test_samples_have_the_mean_and_the_entropy_of_the_distribution(case):
    p, count = build(tn, case, 0)[0], 4000
    samples = p.sample((count,))
    pairs = [(-p.log_prob(samples), p.entropy())]
    if not case.startswith("Categorical"):
        pairs += [(samples, p.mean), ((samples - p.mean).square(), p.variance)]
    for draws, expected in pairs:
        assert ((draws.mean(0) - expected).abs() <= 5 * draws.std(0) / count**0.5 + 1e-9).all()


def test_rsample_passes_gradients_to_the_parameters():
    loc, scale = tn.zeros(3, requires_grad=True), tn.full((3,), 2.0, requires_grad=True)
    samples = distributions.Normal(loc, scale).rsample()
    samples.sum().backward()
    assert (loc.grad.tolist(), scale.grad.tolist()) == ([1, 1, 1], (samples / 2).tolist())
    with pytest.raises(NotImplementedError, match="Beta has no rsample"):
        distributions.Beta(1.0, 1.0).rsample()


def test_a_masked_category_is_never_drawn_and_gives_finite_gradients():
    scores = tn.zeros(3, requires_grad=True)
    masked = distributions.Categorical(logits=scores + tn.tensor([0, -math.inf, 0]))
    full = distributions.Categorical(logits=tn.zeros(3))
    assert set(masked.sample((200,)).tolist()) == {0, 2}
    assert masked.entropy().item() == pytest.approx(math.log(2))
    assert distributions.kl_divergence(masked, full).item() == pytest.approx(math.log(1.5))
    assert distributions.kl_divergence(full, masked).item() == math.inf
    (masked.entropy() + distributions.kl_divergence(masked, full)).backward()
    assert scores.grad.isfinite().all()


def test_a_tiny_concentration_gives_samples_inside_the_range():
    samples = distributions.Beta(1e-3, 1e-3).sample((500,))
    assert ((samples > 0) & (samples < 1)).all()
    assert 0.4 < samples.mean() < 0.6


def test_a_distribution_works_in_a_compiled_function():
    def log_prob(loc):
        normal = distributions.Normal(loc, 2.0)
        return normal.log_prob(normal.rsample())

    actual = tn.compile(log_prob)(tn.ones(3))
    tn.manual_seed(0)
    assert actual.allclose(log_prob(tn.ones(3)))


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda d: d.Normal(0.0, -1.0), "scale must be positive"),
        (lambda d: d.Normal(math.nan, 1.0), "loc must be free of NaN"),
        (lambda d: d.Uniform(1.0, 0.0), "high - low"),
        (lambda d: d.Bernoulli(0.5, 0.5), "either probs or logits"),
        (lambda d: d.Bernoulli(0.5).log_prob(tn.tensor(0.5)), "0 or 1"),
        (lambda d: d.Categorical(tn.tensor([-1.0, 2.0])), "0 or more"),
        (lambda d: d.Categorical(tn.ones(2)).log_prob(tn.tensor(2)), "from 0 to 1"),
        (lambda d: d.Gamma(-1.0, 1.0, validate_args=False).sample(), "concentration"),
        (lambda d: d.MultivariateNormal(tn.ones(2), tn.eye(3)), "expected shapes"),
        (lambda d: d.Independent(d.Normal(0.0, 1.0), 1), "from 0 to 0"),
    ],
)
def test_an_invalid_argument_is_a_value_error(call, pattern):
    with pytest.raises(ValueError, match=pattern):
        call(distributions)


@pytest.mark.parametrize(
    ("name", "parameters", "value"),
    [("Gamma", (2.5, 3), 1.0), ("Beta", (2, 3), 0.4), ("Dirichlet", ([2, 3],), [0.4, 0.6])],
)
def test_integer_parameters_count_as_floats(name, parameters, value):
    ours = getattr(distributions, name)(*map(tn.tensor, parameters))
    theirs = getattr(torch.distributions, name)(*(torch.tensor(x).float() for x in parameters))
    expected = theirs.log_prob(torch.tensor(value)).item()
    assert ours.log_prob(tn.tensor(value)).item() == pytest.approx(expected, rel=1e-5)
