"""Convolution and transposed convolution modules."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.shapes import Shape, as_integers, expand_per_axis
from tenon.core.tensor import Tensor
from tenon.nn.builtin_module import DeviceLike, SpatialSize
from tenon.nn.linear import WeightedModule


class _ConvBase(WeightedModule):
    """The settings and weights of a convolution. `_rank` is the number of spatial dimensions."""

    _conv_weights = ("weight",)
    _op: ClassVar[Callable[..., Tensor]]
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: SpatialSize,
        stride: SpatialSize,
        dilation: SpatialSize,
        groups: int,
    ) -> None:
        super().__init__()
        self.in_channels = self._check_count("in_channels", in_channels)
        self.out_channels = self._check_count("out_channels", out_channels)
        self.kernel_size = expand_per_axis(kernel_size, self._rank, "kernel_size")
        self.stride = expand_per_axis(stride, self._rank, "stride")
        self.dilation = expand_per_axis(dilation, self._rank, "dilation")
        self.groups = self._check_count("groups", groups, minimum=1)
        self._check_divisible("groups", "in_channels", "out_channels")

    def _add_weights(
        self,
        dim0_channels: int,
        dim1_channels: int,
        bias: bool,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        shape = (dim0_channels, dim1_channels // self.groups, *self.kernel_size)
        self._add_parameter("weight", shape, device, dtype)
        self._add_parameter("bias", (self.out_channels,) if bias else None, device, dtype)
        self.reset_parameters()

    def _kernel_spans(self) -> list[int]:
        """The distance from the dilated kernel's first element to its last, in each dimension."""
        return [(n - 1) * step for n, step in zip(self.kernel_size, self.dilation, strict=True)]


class _Conv(_ConvBase):
    padding: Shape | str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: SpatialSize,
        stride: SpatialSize = 1,
        padding: SpatialSize | str = 0,
        dilation: SpatialSize = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if isinstance(padding, str):
            self.padding = self._check_choice("padding", padding, ("same", "valid"))
        else:
            self.padding = expand_per_axis(padding, self._rank, "padding", minimum=0)
        if padding == "same" and max(self.stride) > 1:
            raise self._argument_error(
                f"padding='same' needs a stride of 1, got {self.stride}. "
                "Pass the padding as a number."
            )
        modes = ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = self._check_choice("padding_mode", padding_mode, modes)
        self._add_weights(out_channels, in_channels, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Convolve with the given weights. Subclasses written for PyTorch override or call this."""
        padding = self.padding
        if self.padding_mode != "zeros":
            input = ops.pad(input, self._explicit_padding(), self.padding_mode)
            padding = (0,)
        return self._op(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def _explicit_padding(self) -> list[int]:
        """The padding in `pad`'s order: before and after each dimension, from the last one."""
        if isinstance(self.padding, str):
            totals = self._kernel_spans() if self.padding == "same" else [0] * self._rank
        else:
            totals = [2 * size for size in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class Conv1d(_Conv):
    """Applies a 1D convolution to an input of shape (batch, channels, length).

    The weight has the shape (out_channels, in_channels / groups, kernel_size). `padding` is a size,
    "same" or "valid". `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _op = ops.conv1d
    _rank = 1


class Conv2d(_Conv):
    """Applies a 2D convolution to an input of shape (batch, channels, height, width).

    The weight has the shape (out_channels, in_channels / groups, *kernel_size). `padding` is a
    size, "same" or "valid". `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _op = ops.conv2d
    _rank = 2


class Conv3d(_Conv):
    """Applies a 3D convolution to an input of shape (batch, channels, depth, height, width).

    The weight has the shape (out_channels, in_channels / groups, *kernel_size). `padding` is a
    size, "same" or "valid". `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _op = ops.conv3d
    _rank = 3


class _ConvTranspose(_ConvBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: SpatialSize,
        stride: SpatialSize = 1,
        padding: SpatialSize = 0,
        output_padding: SpatialSize = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: SpatialSize = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = expand_per_axis(padding, self._rank, "padding", minimum=0)
        self.output_padding = expand_per_axis(
            output_padding, self._rank, "output_padding", minimum=0
        )
        self.padding_mode = self._check_choice("padding_mode", padding_mode, ("zeros",))
        self._add_weights(in_channels, out_channels, bias, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Apply the layer. With a stride, several output sizes fit; `output_size` picks one."""
        output_padding = (
            self.output_padding
            if output_size is None
            else self._output_padding_for(input, output_size)
        )
        return self._op(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            output_padding,
            self.groups,
            self.dilation,
        )

    def _output_padding_for(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        """The `output_padding` with which `input` gives an output of `output_size`."""
        input_sizes = input.shape[-self._rank :]
        requested = as_integers(output_size)[-self._rank :]
        dimensions = zip(input_sizes, self.stride, self.padding, self._kernel_spans(), strict=False)
        valid_ranges = []
        for size, stride, padding, span in dimensions:
            min_size = (size - 1) * stride - 2 * padding + span + 1
            valid_ranges.append(range(min_size, min_size + stride))
        pairs = list(zip(requested, valid_ranges, strict=False))
        if len(pairs) != self._rank or any(size not in valid for size, valid in pairs):
            raise ShapeError(
                f"{type(self).__name__}: an input of shape {input.shape} cannot give the output "
                f"size {requested}. Use a size from {tuple(valid[0] for valid in valid_ranges)} "
                f"to {tuple(valid[-1] for valid in valid_ranges)}."
            )
        return tuple(size - valid.start for size, valid in pairs)


class ConvTranspose1d(_ConvTranspose):
    """Applies a transposed convolution to an input of shape (batch, channels, length).

    This is the gradient of `Conv1d` with respect to its input, so a stride upsamples. The weight
    has the shape (in_channels, out_channels / groups, kernel_size).
    """

    _op = ops.conv_transpose1d
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """Applies a transposed convolution to an input of shape (batch, channels, height, width).

    This is the gradient of `Conv2d` with respect to its input, so a stride upsamples. The weight
    has the shape (in_channels, out_channels / groups, *kernel_size).
    """

    _op = ops.conv_transpose2d
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """Applies a transposed convolution to an input of shape (batch, channels, depth, height,
    width).

    This is the gradient of `Conv3d` with respect to its input, so a stride upsamples. The weight
    has the shape (in_channels, out_channels / groups, *kernel_size).
    """

    _op = ops.conv_transpose3d
    _rank = 3
