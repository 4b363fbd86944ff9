"""Pooling modules, which reduce each window to one value, and max unpooling."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.nn.builtin_module import BuiltinModule, SpatialSize

# In an adaptive pool's output size, None keeps the input's size in that dimension.
_OutputSize = int | Sequence[int | None]


class _Pool(BuiltinModule):
    """The window settings that pooling and unpooling modules share."""

    _op: ClassVar[Callable[..., Any]]

    def __init__(
        self, kernel_size: SpatialSize, stride: SpatialSize | None = None, padding: SpatialSize = 0
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.padding = padding
        self.stride = kernel_size if stride is None else stride


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: SpatialSize,
        stride: SpatialSize | None = None,
        padding: SpatialSize = 0,
        dilation: SpatialSize = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._op(input, *window, self.ceil_mode, self.return_indices)


class _MaxUnpool(_Pool):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Any:
        return self._op(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: SpatialSize,
        stride: SpatialSize | None = None,
        padding: SpatialSize = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return self._op(
            input, *window, self.ceil_mode, self.count_include_pad, self.divisor_override
        )


class _AdaptiveAvgPool(BuiltinModule):
    _op: ClassVar[Callable[..., Tensor]]

    def __init__(self, output_size: _OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, self.output_size)


class _AdaptiveMaxPool(BuiltinModule):
    _op: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: _OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return self._op(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    """Takes the maximum of each window of an input of shape (batch, channels, length).

    `stride` defaults to `kernel_size`. With `return_indices`, it also returns the indices of the
    maxima, which `MaxUnpool1d` takes.
    """

    _op = ops.max_pool1d


class MaxPool2d(_MaxPool):
    """Takes the maximum of each window of an input of shape (batch, channels, height, width).

    `stride` defaults to `kernel_size`. With `return_indices`, it also returns the indices of the
    maxima, which `MaxUnpool2d` takes.
    """

    _op = ops.max_pool2d


class MaxPool3d(_MaxPool):
    """Takes the maximum of each window of an input of shape (batch, channels, depth, height,
    width).

    `stride` defaults to `kernel_size`. With `return_indices`, it also returns the indices of the
    maxima, which `MaxUnpool3d` takes.
    """

    _op = ops.max_pool3d


class MaxUnpool1d(_MaxUnpool):
    """Puts the maxima from `MaxPool1d` back at their indices, and fills the rest with zeros."""

    _op = ops.max_unpool1d


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima from `MaxPool2d` back at their indices, and fills the rest with zeros."""

    _op = ops.max_unpool2d


class MaxUnpool3d(_MaxUnpool):
    """Puts the maxima from `MaxPool3d` back at their indices, and fills the rest with zeros."""

    _op = ops.max_unpool3d


class AvgPool1d(_AvgPool):
    """Averages each window of an input of shape (batch, channels, length).

    `stride` defaults to `kernel_size`. The zeros of the padding count towards the average if
    `count_include_pad` is set.
    """

    _op = ops.avg_pool1d


class AvgPool2d(_AvgPool):
    """Averages each window of an input of shape (batch, channels, height, width).

    `stride` defaults to `kernel_size`. The zeros of the padding count towards the average if
    `count_include_pad` is set.
    """

    _op = ops.avg_pool2d


class AvgPool3d(_AvgPool):
    """Averages each window of an input of shape (batch, channels, depth, height, width).

    `stride` defaults to `kernel_size`. The zeros of the padding count towards the average if
    `count_include_pad` is set.
    """

    _op = ops.avg_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Averages over windows that are chosen to give the last dimension `output_size`."""

    _op = ops.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Averages over windows that are chosen to give the last two dimensions `output_size`."""

    _op = ops.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Averages over windows that are chosen to give the last three dimensions `output_size`."""

    _op = ops.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Takes maxima over windows that are chosen to give the last dimension `output_size`."""

    _op = ops.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Takes maxima over windows that are chosen to give the last two dimensions `output_size`."""

    _op = ops.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Takes maxima over windows that are chosen to give the last three dimensions `output_size`."""

    _op = ops.adaptive_max_pool3d
