"""Probability distributions and the divergences between them, under PyTorch's names."""

from tenon.core.missing_names import add_missing_name_hints as _add_missing_name_hints
from tenon.distributions.continuous import Exponential, Laplace, LogNormal, Normal, Uniform
from tenon.distributions.discrete import Bernoulli, Categorical, OneHotCategorical
from tenon.distributions.distribution import Distribution, Independent
from tenon.distributions.gamma import Beta, Dirichlet, Gamma
from tenon.distributions.kl import kl_divergence, register_kl
from tenon.distributions.multivariate_normal import MultivariateNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "Independent",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Uniform",
    "kl_divergence",
    "register_kl",
]

_add_missing_name_hints(__name__)
