"""The names under `torch.nn.modules`: every layer, and the private bases that model files use."""

from collections.abc import Callable, Iterable
from typing import Any

from tenon import nn
from tenon.nn.convolution import _ConvBase as _ConvNd  # noqa: F401
from tenon.nn.linear import Linear as NonDynamicallyQuantizableLinear  # noqa: F401
from tenon.nn.losses import _Loss, _WeightedLoss  # noqa: F401
from tenon.nn.normalization import _BatchNorm, _InstanceNorm  # noqa: F401


def __getattr__(name: str) -> Any:
    return getattr(nn, name)


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """Return a function that makes a tuple of an iterable, or of `n` copies of anything else."""

    def parse(x: Any) -> tuple[Any, ...]:
        return tuple(x) if isinstance(x, Iterable) else (x,) * n

    parse.__name__ = name
    return parse


_single = _ntuple(1, "_single")
_pair = _ntuple(2, "_pair")
_triple = _ntuple(3, "_triple")
_quadruple = _ntuple(4, "_quadruple")
