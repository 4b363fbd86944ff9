"""Dropout modules, which zero part of their input in training and scale up the rest."""

from collections.abc import Callable
from typing import ClassVar

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.nn.builtin_module import BuiltinModule


class _Dropout(BuiltinModule):
    _op: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = self._check_probability("p", p)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, self.p, self.training, inplace=self.inplace)


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p`.

    The remaining elements are scaled by `1 / (1 - p)`. In eval mode the input is returned
    unchanged.
    """

    _op = ops.dropout


class Dropout1d(_Dropout):
    """In training, zeroes each whole channel with probability `p`.

    The input has the shape (batch, channels, length). The remaining channels are scaled by `1 / (1
    - p)`. In eval mode the input is returned unchanged.
    """

    _op = ops.dropout1d


class Dropout2d(_Dropout):
    """In training, zeroes each whole channel with probability `p`.

    The input has the shape (batch, channels, height, width). The remaining channels are scaled by
    `1 / (1 - p)`. In eval mode the input is returned unchanged.
    """

    _op = ops.dropout2d


class Dropout3d(_Dropout):
    """In training, zeroes each whole channel with probability `p`.

    The input has the shape (batch, channels, depth, height, width). The remaining channels are
    scaled by `1 / (1 - p)`. In eval mode the input is returned unchanged.
    """

    _op = ops.dropout3d
