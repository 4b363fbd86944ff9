"""Weight initialisers. Each fills a tensor in place, without autograd, and returns it."""

import math

import numpy as np

from tenon import ops
from tenon.autograd import no_grad
from tenon.core.arrays import Array
from tenon.core.conversion import from_numpy
from tenon.core.dtypes import compute_dtype, float64
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.ops.generator import Generator

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR_OPS = [
    "linear",
    *(f"conv{variant}{rank}d" for variant in ("", "_transpose") for rank in (1, 2, 3)),
]
_GAINS = dict.fromkeys([*_LINEAR_OPS, "sigmoid"], 1.0) | {
    "tanh": 5 / 3,
    "relu": 2**0.5,
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The recommended scale of the weights before an activation. `param` is leaky_relu's slope."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ArgumentError(
            f"no gain is known for '{nonlinearity}'. Use one of {', '.join(gains)}."
        )
    return gains[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`."""
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones."""
    return constant_(tensor, 1)


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill `tensor` from the uniform distribution between `a` and `b`."""
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill `tensor` from the normal distribution with `mean` and `std`."""
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill `tensor` from a normal distribution that is truncated to [a, b]."""
    if not (a < b and std > 0):
        raise ArgumentError(f"trunc_normal_: got a={a}, b={b}, std={std}. Use a < b and std > 0.")
    if a < mean - std and mean + std < b and tensor.is_floating_point():
        # Most normal numbers fall in the interval, so redrawing the others is the quickest way.
        def draw(count: int) -> Array:
            numbers = ops.randn(count, generator=generator, dtype=compute_dtype(tensor.dtype))
            return numbers.mul_(std).add_(mean).numpy()

        values = draw(tensor.numel())
        outside = np.flatnonzero((values < a) | (values > b))
        while outside.size:
            values[outside] = redrawn = draw(outside.size)
            outside = outside[(redrawn < a) | (redrawn > b)]
        return _assign(tensor, from_numpy(values))
    # This is rejection sampling with a uniform proposal, which also works far out in a tail. The
    # proposal is cut off where the density has fallen to exp(-18) of its peak in the interval.
    peak = (min(max(mean, a), b) - mean) / std
    cutoff = math.hypot(peak, 6)
    low = max((a - mean) / std, -cutoff)
    high = min((b - mean) / std, cutoff)
    values = np.empty(tensor.numel())
    count = 0
    batch = min(5 * len(values), 1 << 18)
    while count < len(values):
        proposal, threshold = ops.rand(2, batch, generator=generator, dtype=float64).numpy()
        proposal = low + (high - low) * proposal
        relative_density = np.exp((peak**2 - proposal**2) / 2)
        accepted = proposal[threshold < relative_density][: len(values) - count]
        values[count : count + len(accepted)] = accepted
        count += len(accepted)
    return _assign(tensor, from_numpy(np.clip(mean + std * values, a, b)))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill `tensor` from a uniform distribution of variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` from a normal distribution of variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill `tensor` from a uniform distribution of variance `gain**2 / fan`.

    `gain` is `calculate_gain(nonlinearity, a)`, and `mode` chooses the fan-in or the fan-out.
    """
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill `tensor` from a normal distribution of variance `gain**2 / fan`.

    `gain` is `calculate_gain(nonlinearity, a)`, and `mode` chooses the fan-in or the fan-out.
    """
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    _check_rank(tensor, 2, 2)
    return _assign(tensor, from_numpy(np.eye(tensor.shape[0], tensor.shape[1])))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it copies as many channels of each group as it can."""
    _check_rank(tensor, 3, 5)
    out_channels, in_channels, *kernel_size = tensor.shape
    if groups < 1 or out_channels % groups:
        raise ShapeError(
            f"dirac_: {out_channels} output channels cannot be split into {groups} groups. "
            f"Use a divisor of {out_channels}."
        )
    values: Array = np.zeros((groups, out_channels // groups, in_channels, *kernel_size))
    centre = [size // 2 for size in kernel_size]
    values[(..., *centre)] = np.eye(out_channels // groups, in_channels)
    return _assign(tensor, from_numpy(values))


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` with a random orthogonal matrix, scaled by `gain`.

    The rows are orthonormal, or the columns if there are fewer of them. All dimensions after the
    first are flattened into the columns.
    """
    _check_rank(tensor, 2)
    rows = tensor.shape[0]
    columns = math.prod(tensor.shape[1:])
    tall = ops.randn(max(rows, columns), min(rows, columns), generator=generator, dtype=float64)
    q, r = np.linalg.qr(tall.numpy())
    # QR's sign convention would bias the distribution, so make R's diagonal positive.
    q *= np.copysign(gain, gain * np.diagonal(r))
    return _assign(tensor, from_numpy(q.T if rows < columns else q))


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fill a matrix from a normal distribution, and zero the fraction `sparsity` of each column."""
    _check_rank(tensor, 2, 2)
    ranks = ops.rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)
    normal_(tensor, 0.0, std, generator)
    zeros_per_column = math.ceil(sparsity * len(tensor))
    return _assign(tensor, tensor.detach().masked_fill(ranks < zeros_per_column, 0))


def _assign(tensor: Tensor, values: Tensor) -> Tensor:
    with no_grad():
        return tensor.copy_(values.reshape(tensor.shape))


def _check_rank(tensor: Tensor, min_rank: int, max_rank: float = math.inf) -> None:
    if not min_rank <= tensor.ndim <= max_rank:
        bound = f"at least {min_rank}" if tensor.ndim < min_rank else f"at most {max_rank}"
        raise ShapeError(
            f"this initialiser needs {bound} dimensions, got a tensor of shape {tensor.shape}. "
            "Use constant_(), uniform_() or normal_() for this tensor."
        )


def _compute_fans(tensor: Tensor) -> dict[str, int]:
    _check_rank(tensor, 2)
    out_channels, in_channels, *kernel_size = tensor.shape
    return {
        "fan_in": in_channels * math.prod(kernel_size),
        "fan_out": out_channels * math.prod(kernel_size),
    }


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Return a weight's fan-in and fan-out. Many models import this private name from PyTorch."""
    fans = _compute_fans(tensor)
    return fans["fan_in"], fans["fan_out"]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_compute_fans(tensor).values()), 1))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _compute_fans(tensor)
    if mode not in fans:
        raise ArgumentError(f"mode is {mode!r}. Use 'fan_in' or 'fan_out'.")
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fans[mode], 1))


# PyTorch's old spellings, which older models still use.
constant = constant_
uniform = uniform_
normal = normal_
xavier_uniform = xavier_uniform_
xavier_normal = xavier_normal_
kaiming_uniform = kaiming_uniform_
kaiming_normal = kaiming_normal_
orthogonal = orthogonal_
