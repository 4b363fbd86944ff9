"""Layers that standardise their input, and then scale and shift it."""

from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType, int64
from tenon.core.errors import ShapeError
from tenon.core.shapes import Shape, as_integers
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import as_tensor
from tenon.nn import init
from tenon.nn.layer import AnyDevice, Layer, Sizes
from tenon.nn.parameter import Parameter


class _Norm(Layer):
    weight: Parameter | None
    bias: Parameter | None

    def _add_affine(
        self, shape: Shape, weight: bool, bias: bool, device: AnyDevice, dtype: DType | None
    ) -> None:
        self._add_parameter("weight", shape if weight else None, device, dtype)
        self._add_parameter("bias", shape if weight and bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _RunningNorm(_Norm):
    """A norm over channels that can keep running statistics, for use outside training."""

    _optional = ("num_batches_tracked",)
    _ranks: ClassVar[tuple[int, int] | tuple[int]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = self._count("num_features", num_features)
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": ops.empty(num_features, dtype=dtype, device=device),
            "running_var": ops.empty(num_features, dtype=dtype, device=device),
            "num_batches_tracked": ops.empty((), dtype=int64, device=device),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self._add_affine((num_features,), affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, value in starts:
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        if as_tensor(input).ndim not in self._ranks:
            raise ShapeError(
                f"{type(self).__name__}: the input has shape {input.shape}. "
                f"Give it {' or '.join(map(str, self._ranks))} axes."
            )


class _BatchNorm(_RunningNorm):
    def forward(self, input: Tensor) -> Tensor:
        if type(input) is not Tensor or input._layout.rank not in self._ranks:
            self._check_rank(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        weight, bias = self.weight, self.bias
        if not self.training and mean is not None:
            return ops.batch_norm(input, mean, variance, weight, bias, False, 0.0, self.eps)
        count = self.num_batches_tracked
        if not self.track_running_stats or count is None:
            return ops.batch_norm(input, None, None, weight, bias, True, 0.0, self.eps)
        if momentum is None:
            momentum = 1 / (int(count) + 1)
        output = ops.batch_norm(input, mean, variance, weight, bias, True, momentum, self.eps)
        count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Batch norm of (batch, channels) or (batch, channels, length). See `BatchNorm2d`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of (batch, channels, height, width).

    Training uses the batch's statistics, and moves the running ones towards them by `momentum`.
    With `momentum=None` the running ones are the plain average over all batches.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm of (batch, channels, depth, height, width). See `BatchNorm2d`."""

    _ranks = (5,)


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        is_batch = input.ndim == self._ranks[-1]
        output = ops.instance_norm(
            input if is_batch else input[None],
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return output if is_batch else output[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample, over its length."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each sample, over its height and width."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each sample, over its depth, height and width."""

    _ranks = (4, 5)


class GroupNorm(_Norm):
    """Standardises each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_groups = self._count("num_groups", num_groups, least=1)
        self.num_channels = self._count("num_channels", num_channels)
        self._check_divides("num_groups", "num_channels")
        self.eps, self.affine = eps, affine
        self._add_affine((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(_Norm):
    """Standardises over the last axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_integers(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides by the root mean square over the last axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_integers(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.rms_norm(input, self.normalized_shape, self.weight, self.eps)
