"""Convolutions and poolings. Unlike Tenon's, ONNX's may pad an axis's two ends differently."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack

from tenon import ops
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import Shape, per_axis
from tenon.core.symbols import least, most, same
from tenon.core.tensor import Tensor
from tenon.dispatch.tape import is_recording
from tenon.onnx.operators.elementwise import wide
from tenon.onnx.operators.shapes import along, padded
from tenon.onnx.table import Node, operator
from tenon.onnx.values import Sizes
from tenon.ops.convolution import _check, _conv, _conv_transpose
from tenon.ops.creation import _arange
from tenon.ops.pooling import _avg_pool, _max_pool
from tenon.ops.views import _slice

AutoPad: TypeAlias = Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Sliding(TypedDict, total=False):
    """The attributes that place a window."""

    auto_pad: AutoPad
    dilations: list[int]
    kernel_shape: list[int]
    pads: list[int]
    strides: list[int]


class Axis(NamedTuple):
    size: Any
    kernel: int
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def windows(self, ceil_mode: int = 0) -> Any:
        room = self.size + self.before + self.after - self.span
        count = (room + (self.stride - 1) * bool(ceil_mode)) // self.stride + 1
        # The last window must start before the padding at the end.
        count = (
            least(count, (self.size + self.before - 1) // self.stride + 1) if ceil_mode else count
        )
        if count < 1:
            raise ShapeError(
                f"a window of {self.span} does not fit an axis of {self.size}. Give a larger input."
            )
        return count

    def sharing(self, total: Any, auto_pad: str) -> Axis:
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


def axes_of(
    sizes: Sequence[int], kernel: Sequence[int], window: Sliding, most_axes: int = 3
) -> list[Axis]:
    rank, auto_pad = len(sizes), window.get("auto_pad", "")
    if not 1 <= rank <= most_axes or len(kernel) != rank:
        raise ShapeError(f"a window of {kernel} does not suit images of {sizes}. Use 1 to 3 axes.")
    pads = per_axis(window.get("pads", 0) if auto_pad != "VALID" else 0, 2 * rank, "pads", least=0)
    steps = [per_axis(window.get(name, 1), rank, name) for name in ("strides", "dilations")]  # type: ignore[arg-type]
    axes = list(map(Axis, sizes, per_axis(kernel, rank, "the kernel"), *steps, pads, pads[rank:]))
    if not auto_pad.startswith("SAME"):
        return axes
    return [a.sharing(most(a.span - 1 - (a.size - 1) % a.stride, 0), auto_pad) for a in axes]


def _column(axes: Sequence[Axis], name: str) -> Shape:
    return tuple(getattr(axis, name) for axis in axes)


def _steps(axes: Sequence[Axis]) -> dict[str, Shape]:
    names = {"stride": "stride", "padding": "before", "dilation": "dilation"}
    return {option: _column(axes, name) for option, name in names.items()}


def _with_padding(x: Tensor, axes: Sequence[Axis], value: float) -> tuple[Tensor, list[Axis]]:
    for dim, axis in enumerate(axes, 2):
        x = padded(x, dim, axis.before, axis.after, value)
    return x, [
        a._replace(size=n, before=0, after=0) for a, n in zip(axes, x.shape[2:], strict=True)
    ]


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **window: Unpack[Sliding],
) -> Tensor:
    _check(x.ndim - 2, x, weight, bias, group, transposed=False)
    axes = axes_of(x.shape[2:], weight.shape[2:], window)
    if any(isinstance(a.after, int) and a.after > a.before + a.kernel for a in axes):
        x, axes = _with_padding(x, axes, 0)
    size, training = tuple(axis.windows() for axis in axes), is_recording([x, weight])
    return _conv(x, weight, bias, size=size, **_steps(axes), groups=group, training=training)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (0,),
    output_shape: Sequence[int] = (),
    **window: Unpack[Sliding],
) -> Tensor:
    rank, auto_pad = x.ndim - 2, window.get("auto_pad", "")
    _check(rank, x, weight, bias, group, transposed=True)
    axes = axes_of(x.shape[2:], weight.shape[2:], window)
    extras = per_axis(output_padding, rank, "output_padding", least=0)
    reaches = [(axis.size - 1) * axis.stride + axis.span for axis in axes]
    for place, (axis, reach, extra) in enumerate(zip(axes, reaches, extras, strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[place - rank] if output_shape else axis.size * axis.stride
            axis = axis.sharing(most(reach + extra - size, 0), auto_pad)
        else:
            size = reach + extra - axis.before - axis.after
        axes[place] = axis._replace(size=size, after=reach - axis.before - size)
    options = {**_steps(axes), "groups": group, "training": is_recording([x, weight])}
    if any(axis.size < 1 for axis in axes):
        raise ShapeError(f"an input of shape {x.shape} leaves no output. Give a larger one.")
    if all(-a.stride < a.after <= a.before + a.kernel for a in axes):
        return _conv_transpose(x, weight, bias, size=_column(axes, "size"), **options)
    y = _conv_transpose(x, weight, size=tuple(reaches), **options | {"padding": (0,) * rank})
    for dim, axis in enumerate(axes, 2):
        y = padded(y, dim, -axis.before, -axis.after)
    return y if bias is None else y + along(bias, 1, y.ndim)


def _taps(x: Tensor, axes: Sequence[Axis], counts: Shape) -> Iterator[Tensor]:
    """For each place of the window, what it meets of a padded image."""
    for tap in itertools.product(*(range(axis.kernel) for axis in axes)):
        met = x
        for dim, (place, axis, count) in enumerate(zip(tap, axes, counts, strict=True), 2):
            met = _slice(met, dim, place * axis.dilation, count, axis.stride)
        yield met


class _Pooling:
    def __init__(self, x: Tensor, ceil_mode: int, window: Sliding) -> None:
        if "kernel_shape" not in window:
            raise ArgumentError("it has no kernel_shape. Export the model again.")
        self.axes = axes_of(x.shape[2:], window["kernel_shape"], window)
        is_automatic = window.get("auto_pad", "").startswith("SAME")
        self.counts = tuple(axis.windows(ceil_mode and not is_automatic) for axis in self.axes)
        self.is_dilated = any(axis.dilation > 1 for axis in self.axes)
        # Whether the kernels can pad.
        self.is_even = not self.is_dilated and all(
            same(a.before, a.after) and isinstance(a.before, int) and 2 * a.before <= a.kernel
            for a in self.axes
        )
        # The padding that makes the last window end where the image does.
        self.exact = [
            a._replace(after=(count - 1) * a.stride + a.span - a.size - a.before)
            for a, count in zip(self.axes, self.counts, strict=True)
        ]

    def run(
        self, kernel: Any, x: Tensor, axes: Sequence[Axis], include_pad: bool = False
    ) -> Tensor:
        options = {"kernel": _column(axes, "kernel"), **_steps(axes)}
        result: Tensor = kernel(x, size=self.counts, **options, count_include_pad=include_pad)
        return result

    def means(self, x: Tensor) -> Tensor:
        """Each window's sum over the kernel's size."""
        x, axes = _with_padding(x, self.exact, 0)
        if not self.is_dilated:
            return self.run(_avg_pool, x, axes)
        return functools.reduce(ops.add, _taps(x, axes, self.counts)) / self.taps

    @property
    def taps(self) -> int:
        return math.prod(_column(self.axes, "kernel"))


@operator("MaxPool", results=2)
def max_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, node: Node, **window: Unpack[Sliding]
) -> Any:
    pooling, real = _Pooling(x, ceil_mode, window), x if x.is_floating_point() else x.float()
    if pooling.is_even:
        y = pooling.run(_max_pool, real, pooling.axes)
    else:
        y = pooling.run(_max_pool, *_with_padding(real, pooling.exact, -math.inf))
    if not node.wants(1):
        return y.to(x.dtype)
    places = _arange(x.numel()).reshape(x.shape)
    if storage_order:
        flipped = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = flipped.permute(0, 1, *range(x.ndim - 1, 1, -1))
    met = [
        _taps(*_with_padding(image, pooling.exact, filler), pooling.counts)
        for image, filler in ((real, -math.inf), (places, -1))
    ]
    found = ops.full_like(y, -1, dtype=places.dtype)
    for value, place in zip(*met, strict=True):
        found = place.where((found < 0) & ((value == y) | value.isnan()), found)
    return y.to(x.dtype), found


def _has_one_divisor(node: Node) -> bool:
    """ONNX's tests and ONNX Runtime differ on the overhang of a dilated window."""
    counts_overhang = all(map(node.attributes.get, ["ceil_mode", "count_include_pad"]))
    return not counts_overhang or max(node.attributes.get("dilations") or [1]) == 1


@operator("AveragePool", when=_has_one_divisor)
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Unpack[Sliding]
) -> Tensor:
    pooling = _Pooling(x, ceil_mode, window)
    if pooling.is_even:
        return pooling.run(_avg_pool, x, pooling.axes, bool(count_include_pad))
    means = pooling.means(wide(x))
    for dim, (axis, count) in enumerate(zip(pooling.axes, pooling.counts, strict=True), 2):
        met = _arange(count, 0, axis.stride).unsqueeze(1) + _arange(axis.kernel, 0, axis.dilation)
        end = axis.before + axis.size
        counted = (
            met < end + axis.after if count_include_pad else (met >= axis.before) & (met < end)
        )
        means = means * along(axis.kernel / counted.sum(1).to(means.dtype), dim, x.ndim)
    return means.to(x.dtype)


@operator("LpPool")
def lp_pool(x: Tensor, *, ceil_mode: int = 0, p: int = 2, **window: Unpack[Sliding]) -> Tensor:
    pooling = _Pooling(x, ceil_mode, window)
    return ((pooling.means(wide(x).abs() ** p) * pooling.taps) ** (1 / p)).to(x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    if x.ndim == 4:
        return ops.adaptive_avg_pool2d(x, 1)
    return x.mean(range(2, x.ndim), True) if x.ndim > 2 else x


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(range(2, x.ndim), True) if x.ndim > 2 else x


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return x.double().norm(p, range(2, x.ndim), True).to(x.dtype) if x.ndim > 2 else x.abs()


@operator("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Sizes | None = None, **window: Unpack[Sliding]
) -> Tensor:
    axes = axes_of(x.shape[2:], window["kernel_shape"], window, most_axes=x.ndim)
    sizes = [(a.size - 1) * a.stride + a.kernel - a.before - a.after for a in axes]
    shape = output_shape or [*x.shape[:2], *sizes]
    flat = x.new_zeros(math.prod(shape)).index_copy(0, indices.flatten(), x.flatten())
    return flat.reshape(shape)


@operator("Col2Im")
def col2im(x: Tensor, image: Sizes, block: Sizes, **window: Unpack[Sliding]) -> Tensor:
    rank = len(image)
    pads, places = window.get("pads", [0] * 2 * rank), _arange(1).reshape([1] * 2 * rank)
    steps = [window.get(name, [1] * rank) for name in ("strides", "dilations")]
    axes = list(map(Axis, image, block, *steps, pads, pads[rank:]))  # type: ignore[call-overload]
    sizes = [axis.before + axis.size + axis.after for axis in axes]
    for dim, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        taps = along(_arange(axis.kernel, 0, axis.dilation), dim, 2 * rank)
        starts = along(_arange(axis.windows(), 0, axis.stride), rank + dim, 2 * rank)
        places = places * size + taps + starts
    columns = x.unflatten(1, (-1, math.prod(block))).flatten(2)
    planes = columns.new_zeros(*columns.shape[:2], math.prod(sizes))
    y = planes.index_add(2, places.flatten(), columns).unflatten(2, sizes)
    for dim, axis in enumerate(axes, 2):
        y = y.narrow(dim, axis.before, axis.size)
    return y
