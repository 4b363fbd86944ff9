"""The Kullback-Leibler divergence, in closed form for pairs of distributions."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from tenon import ops
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.distributions.continuous import Exponential, Laplace, LogNormal, Normal, Uniform
from tenon.distributions.discrete import Bernoulli, Categorical, OneHotCategorical
from tenon.distributions.distribution import Distribution, Independent, sum_last_dims
from tenon.distributions.gamma import (
    Beta,
    Dirichlet,
    Gamma,
    digamma,
    expected_log,
    lgamma,
    log_beta,
)
from tenon.distributions.multivariate_normal import MultivariateNormal
from tenon.nn import functional

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorate a function that computes `kl_divergence` for these classes and their subclasses."""

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the mean of `p.log_prob(x) - q.log_prob(x)` over `p`, for each item of the batch.

    >>> Normal = tn.distributions.Normal
    >>> tn.distributions.kl_divergence(Normal(1.0, 1.0), Normal(0.0, 1.0))
    tensor(0.5000)
    """
    if p.event_shape != q.event_shape:
        raise ShapeError(
            f"kl_divergence: the event shapes are {p.event_shape} and {q.event_shape}. They must "
            "be equal."
        )
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if rule := _RULES.get((type_p, type_q)):
                return rule(p, q)
    raise NotImplementedError(
        f"kl_divergence: there is no rule for {type(p).__name__} and {type(q).__name__}. Add one "
        "with register_kl, or average log_prob over samples."
    )


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - ratio.log() - 1


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    is_covered = (q.low <= p.low) & (p.high <= q.high)
    return ops.where(is_covered, q.entropy() - p.entropy(), math.inf)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


def _outcome_terms(p_probs: Tensor, q_probs: Tensor, log_ratio: Tensor) -> Tensor:
    """`p_probs * log_ratio`, with its limits where one of the probabilities is 0."""
    is_possible = p_probs != 0
    terms = p_probs * ops.where(is_possible & (q_probs != 0), log_ratio, 0.0)
    return ops.where(is_possible & (q_probs == 0), math.inf, terms)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    log_ratio_of_1 = functional.logsigmoid(p.logits) - functional.logsigmoid(q.logits)
    log_ratio_of_0 = functional.logsigmoid(-p.logits) - functional.logsigmoid(-q.logits)
    term_of_1 = _outcome_terms(p.probs, q.probs, log_ratio_of_1)
    return term_of_1 + _outcome_terms(1 - p.probs, 1 - q.probs, log_ratio_of_0)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _outcome_terms(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration.double(), q.concentration.double()
    ratio = q.rate.double() / p.rate
    result = (a - b) * digamma(a) - lgamma(a) + lgamma(b) - b * ratio.log() + a * (ratio - 1)
    return result.to(p.rate.dtype)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration.double(), q.concentration.double()
    result = log_beta(b) - log_beta(a) + ((a - b) * expected_log(a)).sum(-1)
    return result.to(p.concentration.dtype)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    trace = (q._inverse_factor() @ p._factor).square().sum((-2, -1))
    spread = (trace + q._squared_distance(p.loc) - p.event_shape[0]) / 2
    return spread + q._half_log_det() - p._half_log_det()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    return sum_last_dims(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
