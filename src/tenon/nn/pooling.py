"""Layers that reduce each window to one value, and the inverse of the maximum."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.nn.layer import Layer, Sizes

# In an adaptive pool's output size, None keeps the input's size on that axis.
_OutputSize = int | Sequence[int | None]


class _Windows(Layer):
    _op: ClassVar[Callable[..., Any]]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride


class _MaxPool(_Windows):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._op(input, *window, self.ceil_mode, self.return_indices)


class _MaxUnpool(_Windows):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Any:
        return self._op(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _AvgPool(_Windows):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return self._op(input, *window, self.ceil_mode, self.count_include_pad)


class _AdaptiveAvgPool(Layer):
    _op: ClassVar[Callable[..., Tensor]]

    def __init__(self, output_size: _OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, self.output_size)


class _AdaptiveMaxPool(Layer):
    _op: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: _OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._op(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPool):
    _op = ops.max_pool1d


class MaxPool2d(_MaxPool):
    _op = ops.max_pool2d


class MaxPool3d(_MaxPool):
    _op = ops.max_pool3d


class MaxUnpool1d(_MaxUnpool):
    _op = ops.max_unpool1d


class MaxUnpool2d(_MaxUnpool):
    _op = ops.max_unpool2d


class MaxUnpool3d(_MaxUnpool):
    _op = ops.max_unpool3d


class AvgPool1d(_AvgPool):
    _op = ops.avg_pool1d


class AvgPool2d(_AvgPool):
    _op = ops.avg_pool2d


class AvgPool3d(_AvgPool):
    _op = ops.avg_pool3d


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    _op = ops.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    _op = ops.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    _op = ops.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    _op = ops.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    _op = ops.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    _op = ops.adaptive_max_pool3d
