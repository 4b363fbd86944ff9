"""Modules that pad the last dimensions of their input."""

from typing import ClassVar

from tenon import ops
from tenon.core.shapes import as_integers
from tenon.core.tensor import Tensor
from tenon.nn.builtin_module import BuiltinModule, SpatialSize


class _Pad(BuiltinModule):
    _mode: ClassVar[str] = "constant"
    _rank: ClassVar[int]

    def __init__(self, padding: SpatialSize) -> None:
        super().__init__()
        sizes = as_integers(padding)
        num_sides = 2 * self._rank
        if len(sizes) not in (1, num_sides):
            raise self._argument_error(
                f"padding is {padding}. Pass one integer, or {num_sides} of them."
            )
        self.padding = sizes * (num_sides // len(sizes))

    def forward(self, input: Tensor) -> Tensor:
        return ops.pad(input, self.padding, self._mode)


class _ConstantPad(_Pad):
    def __init__(self, padding: SpatialSize, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return ops.pad(input, self.padding, "constant", self.value)


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros.

    `padding` is one size for all sides, or (left, right).
    """

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros.

    `padding` is one size for all sides, or (left, right, top, bottom).
    """

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros.

    `padding` is one size for all sides, or (left, right, top, bottom, front, back).
    """

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`.

    `padding` is one size for all sides, or (left, right).
    """

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`.

    `padding` is one size for all sides, or (left, right, top, bottom).
    """

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`.

    `padding` is one size for all sides, or (left, right, top, bottom, front, back).
    """

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last dimension by mirroring the input, without repeating its edge.

    `padding` is one size for all sides, or (left, right).
    """

    _mode = "reflect"
    _rank = 1


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions by mirroring the input, without repeating its edge.

    `padding` is one size for all sides, or (left, right, top, bottom).
    """

    _mode = "reflect"
    _rank = 2


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions by mirroring the input, without repeating its edge.

    `padding` is one size for all sides, or (left, right, top, bottom, front, back).
    """

    _mode = "reflect"
    _rank = 3


class ReplicationPad1d(_Pad):
    """Pads the last dimension by repeating the edge values.

    `padding` is one size for all sides, or (left, right).
    """

    _mode = "replicate"
    _rank = 1


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions by repeating the edge values.

    `padding` is one size for all sides, or (left, right, top, bottom).
    """

    _mode = "replicate"
    _rank = 2


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions by repeating the edge values.

    `padding` is one size for all sides, or (left, right, top, bottom, front, back).
    """

    _mode = "replicate"
    _rank = 3


class CircularPad1d(_Pad):
    """Pads the last dimension by wrapping around to the opposite edge.

    `padding` is one size for all sides, or (left, right).
    """

    _mode = "circular"
    _rank = 1


class CircularPad2d(_Pad):
    """Pads the last two dimensions by wrapping around to the opposite edge.

    `padding` is one size for all sides, or (left, right, top, bottom).
    """

    _mode = "circular"
    _rank = 2


class CircularPad3d(_Pad):
    """Pads the last three dimensions by wrapping around to the opposite edge.

    `padding` is one size for all sides, or (left, right, top, bottom, front, back).
    """

    _mode = "circular"
    _rank = 3
