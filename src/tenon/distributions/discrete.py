"""Distributions over a finite set, which are given by probabilities or by logits."""

import functools
import math

from tenon import ops
from tenon.autograd.grad_mode import enable_grad
from tenon.core.dtypes import finfo
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.distributions.distribution import Distribution, SampleShape, Value, broadcast_all
from tenon.nn import functional


def _given_parameter(owner: Distribution, probs: Value | None, logits: Value | None) -> Tensor:
    """Return the one of `probs` and `logits` that is given."""
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise ArgumentError(f"{type(owner).__name__}: pass either probs or logits, and not both.")
    return broadcast_all(given[0])[0]


def _clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities away from 0 and 1, so that their logarithms are finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Bernoulli(Distribution):
    """The distribution that gives 1 with probability `probs`, or `sigmoid(logits)`, and else 0."""

    _parameter_names = ("probs",)

    def __init__(
        self,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        parameter = _given_parameter(self, probs, logits)
        super().__init__(parameter.shape, (), validate_args)
        if logits is None:
            self._require("probs", parameter, "from 0 to 1", lambda x: (x >= 0) & (x <= 1))
            self.probs = parameter
        else:
            self._require_not_nan("logits", parameter)
            self.logits = parameter

    # The other form is computed once, perhaps under `no_grad`, and may be differentiated later.

    @functools.cached_property
    @enable_grad()
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @functools.cached_property
    @enable_grad()
    def logits(self) -> Tensor:
        probs = _clamp_probs(self.probs)
        return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        noise = ops.rand(self._extended_shape(sample_shape), device=self.probs.device)
        return (noise < self.probs).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require("the value", value, "0 or 1", lambda x: (x == 0) | (x == 1))
        return -self._cross_entropy(value.to(self.logits.dtype))

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)

    def _cross_entropy(self, target: Tensor) -> Tensor:
        logits, target = broadcast_all(self.logits, target)
        return functional.binary_cross_entropy_with_logits(logits, target, reduction="none")


class Categorical(Distribution):
    """The distribution of an index into the last dimension of `probs` or `logits`.

    Neither needs to be normalised.

    >>> tn.distributions.Categorical(tensor([0.0, 2.0, 0.0])).sample((2,))
    tensor([1, 1])
    """

    _parameter_names = ("probs",)

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        parameter = _given_parameter(self, probs, logits)
        if parameter.ndim == 0:
            raise ShapeError("Categorical: got one number. Pass one for each category.")
        super().__init__(parameter.shape[:-1], (), validate_args)
        self._category_count = parameter.shape[-1]
        if logits is None:
            self.probs = parameter / parameter.sum(-1, keepdim=True)
            self._require("probs", self.probs, "0 or more, with a positive sum", lambda x: x >= 0)
        else:
            self.logits = parameter.log_softmax(-1)
            self._require_not_nan("the normalised logits", self.logits)

    @functools.cached_property
    @enable_grad()
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @functools.cached_property
    @enable_grad()
    def logits(self) -> Tensor:
        return _clamp_probs(self.probs).log()

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        rows = self.probs.reshape(-1, self._category_count)
        indices = rows.multinomial(math.prod(sample_shape), replacement=True)
        return indices.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        count = self._category_count
        self._require(
            "the value",
            value,
            f"an integer from 0 to {count - 1}",
            lambda x: (x >= 0) & (x < count) & (x == x.long()),
        )
        indices, logits = ops.broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, indices[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        # A masked category has a logit of -inf, and 0 * -inf is NaN.
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)


class OneHotCategorical(Distribution):
    """`Categorical`, with one-hot vectors for its values."""

    _parameter_names = ("probs",)

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        event_shape = (self._categorical._category_count,)
        super().__init__(self._categorical.batch_shape, event_shape, validate_args)

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return functional.one_hot(indices, self.event_shape[0]).to(self.probs.dtype)

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_event_shape(value)
        self._require("the value", value, "one-hot", lambda x: x == self._one_hot(x.argmax(-1)))
        return self._categorical.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()
