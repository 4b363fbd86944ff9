"""Distributions of one real number whose samples are differentiable in their parameters."""

import math

from tenon import ops
from tenon.core.dtypes import finfo
from tenon.core.tensor import Tensor
from tenon.distributions.distribution import Distribution, SampleShape, Value, broadcast_all

LOG_SQRT_TAU = math.log(math.tau) / 2


class _LocationScale(Distribution):
    """A symmetric distribution of `loc + scale * noise`."""

    has_rsample = True
    _parameter_names = ("loc", "scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require_not_nan("loc", self.loc)
        self._require_positive("scale", self.scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _standardize(self, value: Tensor) -> Tensor:
        standardized = (value - self.loc) / self.scale
        self._require_not_nan("the value", standardized)
        return standardized


class Normal(_LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        dtype = (self.loc if self.loc.is_floating_point() else self.loc * 1.0).dtype
        noise = ops.randn(self._extended_shape(sample_shape), dtype=dtype, device=self.loc.device)
        return self.loc + self.scale * noise

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardize(value).square() - self.scale.log() - LOG_SQRT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standardize(value) / -math.sqrt(2)).erfc() / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_SQRT_TAU)


def _uniform_noise(distribution: Distribution, sample_shape: SampleShape, like: Tensor) -> Tensor:
    shape = distribution._extended_shape(sample_shape)
    return ops.rand(shape, dtype=like.dtype, device=like.device)


class Laplace(_LocationScale):
    """The Laplace distribution, whose density falls as `exp(-abs(x - loc) / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        signed = 2 * _uniform_noise(self, sample_shape, self.loc) - 1
        # A draw of exactly -1 would give an infinite sample.
        magnitude = signed.abs().clamp(max=1 - finfo(signed.dtype).eps)
        return self.loc - self.scale * signed.sign() * (-magnitude).log1p()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardize(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        standardized = self._standardize(value)
        return (1 - standardized.sign() * (-standardized.abs()).expm1()) / 2

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class LogNormal(Distribution):
    """The distribution of `exp(x)`, where `x` is drawn from `Normal(loc, scale)`."""

    has_rsample = True
    _parameter_names = ("loc", "scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self.base_dist = Normal(loc, scale, validate_args)
        self.loc, self.scale = self.base_dist.loc, self.base_dist.scale
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_positive("the value", value)
        return self.base_dist.log_prob(value.log()) - value.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self.base_dist.cdf(value.log())

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class Uniform(Distribution):
    """The uniform distribution on [low, high)."""

    has_rsample = True
    _parameter_names = ("low", "high")

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require_positive("high - low", self.high - self.low)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self.low + (self.high - self.low) * _uniform_noise(self, sample_shape, self.low)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(
            "the value", value, "between low and high", lambda x: (self.low <= x) & (x <= self.high)
        )
        is_inside = (self.low <= value) & (value < self.high)
        return ops.where(is_inside, -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    """The exponential distribution, with mean `1 / rate`."""

    has_rsample = True
    _parameter_names = ("rate",)

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)
        self._require_positive("rate", self.rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return ops.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("the value", value, "0 or more", lambda x: x >= 0)
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * value).expm1()

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
