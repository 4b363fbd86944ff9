"""Initialisers. Each fills a tensor in place, outside the autograd graph, and returns it."""

import math

import numpy as np

from tenon import ops
from tenon.autograd import no_grad
from tenon.core.arrays import Array
from tenon.core.conversion import from_numpy
from tenon.core.dtypes import float64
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

_LINEAR = ["linear", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))]
_GAINS = dict.fromkeys([*_LINEAR, "sigmoid"], 1.0) | {"tanh": 5 / 3, "relu": 2**0.5, "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that makes up for an activation. `param` is leaky_relu's slope."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ArgumentError(
            f"no gain is known for '{nonlinearity}'. Use one of {', '.join(gains)}."
        )
    return gains[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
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
    """Draw from a normal distribution, given that the value lies in [a, b]."""
    if not (a < b and std > 0):
        raise ArgumentError(f"trunc_normal_: got a={a}, b={b}, std={std}. Use a < b and std > 0.")
    # Rejection from a uniform proposal, which works in a far tail too. The proposal ends where the
    # density has fallen to exp(-18) of its peak in the interval.
    peak = (min(max(mean, a), b) - mean) / std
    reach = math.hypot(peak, 6)
    low, high = max((a - mean) / std, -reach), min((b - mean) / std, reach)
    values, count = np.empty(tensor.numel()), 0
    batch = min(5 * len(values), 1 << 18)
    while count < len(values):
        proposal, chance = ops.rand(2, batch, generator=generator, dtype=float64).numpy()
        proposal = low + (high - low) * proposal
        accepted = proposal[chance < np.exp((peak**2 - proposal**2) / 2)][: len(values) - count]
        values[count : count + len(accepted)] = accepted
        count += len(accepted)
    return _assign(tensor, from_numpy(np.clip(mean + std * values, a, b)))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def eye_(tensor: Tensor) -> Tensor:
    _check_rank(tensor, 2, 2)
    return _assign(tensor, from_numpy(np.eye(tensor.shape[0], tensor.shape[1])))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make filters that pass through as many channels of each group as they can."""
    _check_rank(tensor, 3, 5)
    outputs, inputs, *window = tensor.shape
    if groups < 1 or outputs % groups:
        raise ShapeError(f"dirac_: {outputs} filters do not make {groups} groups. Use a divisor.")
    values: Array = np.zeros((groups, outputs // groups, inputs, *window))
    centre = [size // 2 for size in window]
    values[(..., *centre)] = np.eye(outputs // groups, inputs)
    return _assign(tensor, from_numpy(values))


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Make the rows orthonormal, or the columns if they are fewer. Later axes count as one."""
    _check_rank(tensor, 2)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = ops.randn(max(rows, columns), min(rows, columns), generator=generator, dtype=float64)
    q, r = np.linalg.qr(tall.numpy())
    # The factorisation's own choice of signs would bias the distribution.
    q *= np.copysign(gain, gain * np.diagonal(r))
    return _assign(tensor, from_numpy(q.T if rows < columns else q))


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal, with the fraction `sparsity` of each column set to zero."""
    _check_rank(tensor, 2, 2)
    ranks = ops.rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)
    normal_(tensor, 0.0, std, generator)
    return _assign(
        tensor, tensor.detach().masked_fill(ranks < math.ceil(sparsity * len(tensor)), 0)
    )


def _assign(tensor: Tensor, values: Tensor) -> Tensor:
    with no_grad():
        return tensor.copy_(values.reshape(tensor.shape))


def _check_rank(tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.ndim <= most:
        bound = f"at least {least}" if tensor.ndim < least else f"at most {most}"
        raise ShapeError(
            f"this initialiser needs {bound} axes, and the tensor has shape {tensor.shape}. "
            "Use constant_(), uniform_() or normal_() for it."
        )


def _fans(tensor: Tensor) -> dict[str, int]:
    _check_rank(tensor, 2)
    outputs, inputs, *window = tensor.shape
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(tensor).values()), 1))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ArgumentError(f"mode is {mode!r}. Use 'fan_in' or 'fan_out'.")
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fans[mode], 1))
