"""The logarithm of the gamma function, and its derivative, for positive arguments.

Both shift the argument up by a recurrence, and then use Stirling's series. The results are float64,
because callers subtract large ones from each other.
"""

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.distributions.continuous import LOG_SQRT_TAU

# At this argument, the first term that the series omit is below 1e-15.
_SHIFT = 10
# The Bernoulli numbers B2, B4, ..., B14.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _shift(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return `x + _SHIFT`, and `x`, `x + 1`, ... up to just below it along a new dimension."""
    x = x.double()
    return x + _SHIFT, x.unsqueeze(-1) + ops.arange(_SHIFT, device=x.device)


def lgamma(x: Tensor) -> Tensor:
    z, steps = _shift(x)
    result = (z - 0.5) * z.log() - z + LOG_SQRT_TAU - steps.log().sum(-1)
    for k, number in enumerate(_BERNOULLI, 1):
        result = result + number / (2 * k * (2 * k - 1)) * z ** (1 - 2 * k)
    return result


def digamma(x: Tensor) -> Tensor:
    z, steps = _shift(x)
    result = z.log() - 0.5 / z - steps.reciprocal().sum(-1)
    for k, number in enumerate(_BERNOULLI, 1):
        result = result - number / (2 * k) * z ** (-2 * k)
    return result
