"""Layers that pad the last axes. `padding` is one size, or two for each axis from the last back."""

from typing import ClassVar

from tenon import ops
from tenon.core.shapes import as_integers
from tenon.core.tensor import Tensor
from tenon.nn.layer import Layer, Sizes


class _Pad(Layer):
    _mode: ClassVar[str] = "constant"
    _rank: ClassVar[int]

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        sizes, sides = as_integers(padding), 2 * self._rank
        if len(sizes) not in (1, sides):
            raise self._error(f"padding is {padding}. Give one integer, or {sides} of them.")
        self.padding = sizes * (sides // len(sizes))

    def forward(self, input: Tensor) -> Tensor:
        return ops.pad(input, self.padding, self._mode)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return ops.pad(input, self.padding, "constant", self.value)


class ZeroPad1d(_Pad):
    _rank = 1


class ZeroPad2d(_Pad):
    _rank = 2


class ZeroPad3d(_Pad):
    _rank = 3


class ConstantPad1d(_ConstantPad):
    _rank = 1


class ConstantPad2d(_ConstantPad):
    _rank = 2


class ConstantPad3d(_ConstantPad):
    _rank = 3


class ReflectionPad1d(_Pad):
    _mode, _rank = "reflect", 1


class ReflectionPad2d(_Pad):
    _mode, _rank = "reflect", 2


class ReflectionPad3d(_Pad):
    _mode, _rank = "reflect", 3


class ReplicationPad1d(_Pad):
    _mode, _rank = "replicate", 1


class ReplicationPad2d(_Pad):
    _mode, _rank = "replicate", 2


class ReplicationPad3d(_Pad):
    _mode, _rank = "replicate", 3


class CircularPad1d(_Pad):
    _mode, _rank = "circular", 1


class CircularPad2d(_Pad):
    _mode, _rank = "circular", 2


class CircularPad3d(_Pad):
    _mode, _rank = "circular", 3
