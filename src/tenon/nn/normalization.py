"""Normalisation modules, which standardise their input and then scale and shift it."""

import copy
from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType, int64
from tenon.core.errors import ShapeError
from tenon.core.shapes import Shape, as_integers
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import as_tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike, SpatialSize
from tenon.nn.module import Module
from tenon.nn.parameter import Parameter


class _Norm(BuiltinModule):
    """A normalisation with an optional learned scale (`weight`) and shift (`bias`)."""

    weight: Parameter | None
    bias: Parameter | None

    def _add_affine(
        self, shape: Shape, weight: bool, bias: bool, device: DeviceLike, dtype: DType | None
    ) -> None:
        self._add_parameter("weight", shape if weight else None, device, dtype)
        self._add_parameter("bias", shape if weight and bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _NormWithRunningStats(_Norm):
    """A per-channel normalisation that can track running statistics for eval mode.

    `_ranks` lists the numbers of dimensions that an input may have.
    """

    _optional_buffers = ("num_batches_tracked",)
    _ranks: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)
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
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = self._check_count("num_features", num_features)
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        statistics = {
            "running_mean": ops.empty(num_features, dtype=dtype, device=device),
            "running_var": ops.empty(num_features, dtype=dtype, device=device),
            "num_batches_tracked": ops.empty((), dtype=int64, device=device),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self._add_affine((num_features,), affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        initial_values = (
            (self.running_mean, 0),
            (self.running_var, 1),
            (self.num_batches_tracked, 0),
        )
        for buffer, value in initial_values:
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        if as_tensor(input).ndim not in self._ranks:
            raise ShapeError(
                f"{type(self).__name__}: expected an input with "
                f"{' or '.join(map(str, self._ranks))} dimensions, got the shape {input.shape}."
            )


class _BatchNorm(_NormWithRunningStats):
    def forward(self, input: Tensor) -> Tensor:
        # The inline test spares a valid input the cost of a method call.
        if type(input) is not Tensor or input._layout.rank not in self._ranks:
            self._check_rank(input)
        mean = self.running_mean
        variance = self.running_var
        momentum = self.momentum
        weight = self.weight
        bias = self.bias
        if not self.training and mean is not None:
            return ops.batch_norm(input, mean, variance, weight, bias, False, 0.0, self.eps)
        count = self.num_batches_tracked
        if not self.track_running_stats:
            return ops.batch_norm(input, None, None, weight, bias, True, 0.0, self.eps)
        if momentum is None:
            momentum = 0.0 if count is None else 1 / (int(count) + 1)
        output = ops.batch_norm(input, mean, variance, weight, bias, True, momentum, self.eps)
        if count is not None:
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each channel over the whole batch, then applies a learned scale and shift.

    The input has the shape (batch, channels) or (batch, channels, length). Training uses the
    batch's mean and variance, and moves the running statistics towards them by `momentum`. Eval
    mode uses the running statistics. With `momentum=None`, they are the plain average over all
    batches.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel over the whole batch, then applies a learned scale and shift.

    The input has the shape (batch, channels, height, width). Training uses the batch's mean and
    variance, and moves the running statistics towards them by `momentum`. Eval mode uses the
    running statistics. With `momentum=None`, they are the plain average over all batches.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel over the whole batch, then applies a learned scale and shift.

    The input has the shape (batch, channels, depth, height, width). Training uses the batch's mean
    and variance, and moves the running statistics towards them by `momentum`. Eval mode uses the
    running statistics. With `momentum=None`, they are the plain average over all batches.
    """

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """A batch normalisation for inputs of any rank, which is PyTorch's in a single process.

    It exchanges no statistics, so `distributed.DataParallel` refuses it in a job of several ranks.
    """

    @classmethod
    def convert_sync_batchnorm(cls, module: Module) -> Module:
        """Replace each batch norm in `module` with this class, keeping its tensors."""
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child))
        if not isinstance(module, _BatchNorm):
            return module
        result = copy.copy(module)
        result.__class__ = cls
        return result


class _InstanceNorm(_NormWithRunningStats):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        is_batched = input.ndim == self._ranks[-1]
        output = ops.instance_norm(
            input if is_batched else input[None],
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return output if is_batched else output[0]


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample to zero mean and unit variance.

    The input has the shape (batch, channels, length), and the batch dimension is optional. With
    `affine`, a learned scale and shift follow.
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample to zero mean and unit variance.

    The input has the shape (batch, channels, height, width), and the batch dimension is optional.
    With `affine`, a learned scale and shift follow.
    """

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample to zero mean and unit variance.

    The input has the shape (batch, channels, depth, height, width), and the batch dimension is
    optional. With `affine`, a learned scale and shift follow.
    """

    _ranks = (4, 5)


class GroupNorm(_Norm):
    """Normalises each of `num_groups` groups of channels, separately for each sample.

    With `affine`, a learned scale and shift for each channel follow.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_groups = self._check_count("num_groups", num_groups, minimum=1)
        self.num_channels = self._check_count("num_channels", num_channels)
        self._check_divisible("num_groups", "num_channels")
        self.eps = eps
        self.affine = affine
        self._add_affine((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(_Norm):
    """Normalises over the last dimensions, whose sizes are `normalized_shape`.

    With `elementwise_affine`, a learned scale and shift of that shape follow.
    """

    def __init__(
        self,
        normalized_shape: SpatialSize,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_integers(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides by the root mean square over the last dimensions, of sizes `normalized_shape`.

    With `elementwise_affine`, a learned scale of that shape follows.
    """

    def __init__(
        self,
        normalized_shape: SpatialSize,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_integers(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(BuiltinModule):
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = self._check_count("size", size, minimum=1)
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return ops.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
