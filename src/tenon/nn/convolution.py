"""Convolutions, and their transposes."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.shapes import Shape, as_integers, per_axis
from tenon.core.tensor import Tensor
from tenon.nn.layer import AnyDevice, Sizes
from tenon.nn.linear import Affine


class _Filters(Affine):
    _filters = ("weight",)
    _op: ClassVar[Callable[..., Tensor]]
    _rank: ClassVar[int]

    def __init__(
        self, inputs: int, outputs: int, window: Sizes, stride: Sizes, dilation: Sizes, groups: int
    ) -> None:
        super().__init__()
        self.in_channels = self._count("in_channels", inputs)
        self.out_channels = self._count("out_channels", outputs)
        self.kernel_size = per_axis(window, self._rank, "kernel_size")
        self.stride = per_axis(stride, self._rank, "stride")
        self.dilation = per_axis(dilation, self._rank, "dilation")
        self.groups = self._count("groups", groups, least=1)
        self._check_divides("groups", "in_channels", "out_channels")

    def _add_weights(
        self, outer: int, inner: int, bias: bool, device: AnyDevice, dtype: DType | None
    ) -> None:
        shape = (outer, inner // self.groups, *self.kernel_size)
        self._add_parameter("weight", shape, device, dtype)
        self._add_parameter("bias", (self.out_channels,) if bias else None, device, dtype)
        self.reset_parameters()

    def _spans(self) -> list[int]:
        """On each axis, the distance from the window's first tap to its last."""
        return [(n - 1) * step for n, step in zip(self.kernel_size, self.dilation, strict=True)]


class _Conv(_Filters):
    padding: Shape | str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if isinstance(padding, str):
            self.padding = self._choice("padding", padding, ("same", "valid"))
        else:
            self.padding = per_axis(padding, self._rank, "padding", least=0)
        if padding == "same" and max(self.stride) > 1:
            raise self._error("padding='same' needs a stride of 1. Give the padding as a number.")
        modes = ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = self._choice("padding_mode", padding_mode, modes)
        self._add_weights(out_channels, in_channels, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = ops.pad(input, self._margins(), self.padding_mode), (0,)
        return self._op(
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )

    def _margins(self) -> list[int]:
        """The padding as `pad` takes it: before and after each axis, from the last axis back."""
        if isinstance(self.padding, str):
            totals = self._spans() if self.padding == "same" else [0] * self._rank
        else:
            totals = [2 * size for size in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class Conv1d(_Conv):
    """Convolves (batch, channels, length). `padding` may also be "same" or "valid"."""

    _op, _rank = ops.conv1d, 1


class Conv2d(_Conv):
    """Convolves (batch, channels, height, width). `padding` may also be "same" or "valid"."""

    _op, _rank = ops.conv2d, 2


class Conv3d(_Conv):
    """Convolves (batch, channels, depth, height, width). `padding` may be "same" or "valid"."""

    _op, _rank = ops.conv3d, 3


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = per_axis(padding, self._rank, "padding", least=0)
        self.output_padding = per_axis(output_padding, self._rank, "output_padding", least=0)
        self.padding_mode = self._choice("padding_mode", padding_mode, ("zeros",))
        self._add_weights(in_channels, out_channels, bias, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that a strided convolution maps to the input's."""
        extra = self.output_padding if output_size is None else self._extra(input, output_size)
        return self._op(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )

    def _extra(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        sizes, wanted = input.shape[-self._rank :], as_integers(output_size)[-self._rank :]
        axes = zip(sizes, self.stride, self.padding, self._spans(), strict=False)
        ranges = [
            range(least := (size - 1) * stride - 2 * padding + span + 1, least + stride)
            for size, stride, padding, span in axes
        ]
        pairs = list(zip(wanted, ranges, strict=False))
        if len(pairs) != self._rank or any(size not in allowed for size, allowed in pairs):
            raise ShapeError(
                f"{type(self).__name__}: an input of shape {input.shape} cannot give the size "
                f"{wanted}. Use one from {tuple(allowed[0] for allowed in ranges)} "
                f"to {tuple(allowed[-1] for allowed in ranges)}."
            )
        return tuple(size - allowed.start for size, allowed in pairs)


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`. Its weight has the input channels first."""

    _op, _rank = ops.conv_transpose1d, 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`. Its weight has the input channels first."""

    _op, _rank = ops.conv_transpose2d, 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`. Its weight has the input channels first."""

    _op, _rank = ops.conv_transpose3d, 3
