"""The gamma distribution, and the Dirichlet and beta distributions, which are built from it.

Their samples are drawn by rejection, and have no gradient.
"""

import math

from tenon import ops
from tenon.core.dtypes import finfo, get_default_dtype
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.distributions.distribution import Distribution, SampleShape, Value, broadcast_all

# The digamma function moves its argument up by this much, where its series is exact to 1e-15.
_DIGAMMA_SHIFT = 10
# The Bernoulli numbers B2, B4, ..., B14.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def lgamma(x: Tensor) -> Tensor:
    """`lgamma` in float64, since the formulas subtract large values of it from each other."""
    return x.double().lgamma()


def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma` at positive arguments, in float64, by Stirling's series."""
    x = x.double()
    z = x + _DIGAMMA_SHIFT
    steps = x.unsqueeze(-1) + ops.arange(_DIGAMMA_SHIFT, device=x.device)
    result = z.log() - 0.5 / z - steps.reciprocal().sum(-1)
    for k, number in enumerate(_BERNOULLI, 1):
        result = result - number / (2 * k) * z ** (-2 * k)
    return result


def _draw_log_gamma(concentration: Tensor) -> Tensor:
    """Draw the logarithms of gamma variates of rate 1, by Marsaglia and Tsang's method (2000).

    The variates themselves underflow at small concentrations.
    """
    concentration = concentration.detach().double()
    if not ((concentration > 0) & (concentration < math.inf)).all():
        raise ArgumentError("sample: a concentration is not a positive, finite number.")
    # The method needs a concentration of 1 or more, so it draws at `concentration + 1`.
    d = concentration + 2 / 3
    variates = ops.full_like(d, math.nan)
    while (is_pending := variates.isnan()).any():
        normal = ops.randn_like(d)
        v = (1 + normal / (9 * d).sqrt()) ** 3
        is_accepted = ops.rand_like(d).log() < normal.square() / 2 + d * (1 - v + v.log())
        variates = ops.where(is_pending & is_accepted, d * v, variates)
    return variates.log() + (-ops.rand_like(d)).log1p() / concentration


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function of the last dimension, in float64."""
    return lgamma(concentration).sum(-1) - lgamma(concentration.double().sum(-1))


def expected_log(concentration: Tensor) -> Tensor:
    """The mean logarithm of each component of a Dirichlet sample, in float64."""
    return digamma(concentration) - digamma(concentration.double().sum(-1, keepdim=True))


class Gamma(Distribution):
    """The gamma distribution, with mean `concentration / rate`."""

    _parameter_names = ("concentration", "rate")

    def __init__(
        self, concentration: Value, rate: Value, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)
        self._require_positive("concentration", self.concentration)
        self._require_positive("rate", self.rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        logs = _draw_log_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        samples = (logs.exp() / self.rate.detach()).to(self.rate.dtype)
        return samples.clamp(min=finfo(samples.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("the value", value, "0 or more", lambda x: x >= 0)
        shape, rate, x = self.concentration.double(), self.rate.double(), value.double()
        result = shape * rate.log() + ops.xlogy(shape - 1, x) - rate * x - lgamma(shape)
        return result.to(self.rate.dtype)

    def entropy(self) -> Tensor:
        shape = self.concentration.double()
        result = shape - self.rate.log() + lgamma(shape) + (1 - shape) * digamma(shape)
        return result.to(self.rate.dtype)


class Dirichlet(Distribution):
    """The Dirichlet distribution, of probability vectors along the last dimension."""

    _parameter_names = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim == 0:
            raise ShapeError("Dirichlet: got one concentration. Pass one for each component.")
        if not concentration.is_floating_point():
            concentration = concentration.to(get_default_dtype())
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)
        self._require_positive("concentration", concentration)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        logs = _draw_log_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        limits = finfo(self.concentration.dtype)
        return logs.softmax(-1).to(self.concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_event_shape(value)
        self._require(
            "the value",
            value,
            "probabilities that sum to 1",
            lambda x: (x >= 0) & ((x.sum(-1, keepdim=True) - 1).abs() < 1e-6),
        )
        weights = self.concentration.double()
        result = ops.xlogy(weights - 1, value.double()).sum(-1) - log_beta(weights)
        return result.to(self.concentration.dtype)

    def entropy(self) -> Tensor:
        weights = self.concentration.double()
        result = log_beta(weights) - ((weights - 1) * expected_log(weights)).sum(-1)
        return result.to(self.concentration.dtype)


class Beta(Distribution):
    """The beta distribution on [0, 1]. A larger `concentration1` moves its mass towards 1."""

    _parameter_names = ("concentration1", "concentration0")

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        pair = broadcast_all(concentration1, concentration0)
        self.concentration1, self.concentration0 = pair
        super().__init__(pair[0].shape, (), validate_args)
        self._dirichlet = Dirichlet(ops.stack(pair, -1), validate_args=False)
        self._require_positive("the concentrations", self._dirichlet.concentration)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self._dirichlet.sample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("the value", value, "from 0 to 1", lambda x: (x >= 0) & (x <= 1))
        return self._dirichlet.log_prob(ops.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
