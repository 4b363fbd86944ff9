"""Layers that zero part of their input while training, and scale up the rest."""

from collections.abc import Callable
from typing import ClassVar

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.nn.layer import Layer


class _Dropout(Layer):
    _op: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = self._probability("p", p), inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, self.p, self.training, inplace=self.inplace)


class Dropout(_Dropout):
    """Drops each element with probability `p`."""

    _op = ops.dropout


class Dropout1d(_Dropout):
    """Drops whole channels of (batch, channels, length)."""

    _op = ops.dropout1d


class Dropout2d(_Dropout):
    """Drops whole channels of (batch, channels, height, width)."""

    _op = ops.dropout2d


class Dropout3d(_Dropout):
    """Drops whole channels of (batch, channels, depth, height, width)."""

    _op = ops.dropout3d
