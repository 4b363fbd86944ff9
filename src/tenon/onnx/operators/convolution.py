"""Convolution, pooling, and the ops that scatter windows back into an image."""

from __future__ import annotations

import math
from typing import Any, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.lowering import windows
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.lowering.windows import PoolingWindow, WindowAttributes, WindowAxis
from tenon.importers.op_table import ImportedNode
from tenon.importers.values import SizesInput
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange

operator("Conv")(windows.conv)
operator("ConvTranspose")(windows.conv_transpose)


@operator("MaxPool", max_outputs=2)
def max_pool(
    x: Tensor,
    *,
    ceil_mode: int = 0,
    storage_order: int = 0,
    node: ImportedNode,
    **window: Unpack[WindowAttributes],
) -> Any:
    pooling = PoolingWindow(x, ceil_mode, window)
    floats = x if x.is_floating_point() else x.float()
    y = pooling.max(floats)
    if not node.has_output(1):
        return y.to(x.dtype)
    flat_indices = _arange(x.numel()).reshape(x.shape)
    if storage_order:
        # The spatial axes are numbered in column-major order.
        transposed = flat_indices.reshape(*x.shape[:2], *x.shape[:1:-1])
        flat_indices = transposed.permute(0, 1, *range(x.ndim - 1, 1, -1))
    argmax = ops.full_like(y, -1, dtype=flat_indices.dtype)
    taps = zip(pooling.taps(floats, -math.inf), pooling.taps(flat_indices, -1), strict=True)
    for values, indices in taps:
        is_first_maximum = (argmax < 0) & ((values == y) | values.isnan())
        argmax = indices.where(is_first_maximum, argmax)
    return y.to(x.dtype), argmax


def _has_agreed_divisor(node: ImportedNode) -> bool:
    """ONNX's tests and ONNX Runtime disagree on a dilated window that overhangs the padding."""
    counts_overhang = all(map(node.attributes.get, ["ceil_mode", "count_include_pad"]))
    return not counts_overhang or max(node.attributes.get("dilations") or [1]) == 1


@operator("AveragePool", when=_has_agreed_divisor)
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Unpack[WindowAttributes]
) -> Tensor:
    return PoolingWindow(x, ceil_mode, window).average(x, bool(count_include_pad))


@operator("LpPool")
def lp_pool(
    x: Tensor, *, ceil_mode: int = 0, p: int = 2, **window: Unpack[WindowAttributes]
) -> Tensor:
    pooling = PoolingWindow(x, ceil_mode, window)
    sums = pooling.zero_padded_mean(x.abs() ** p) * pooling.kernel_volume
    return (sums ** (1 / p)).to(x.dtype)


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
    x: Tensor,
    indices: Tensor,
    output_shape: SizesInput | None = None,
    **window: Unpack[WindowAttributes],
) -> Tensor:
    axes = windows.window_axes(x.shape[2:], window["kernel_shape"], window, max_rank=x.ndim)
    sizes = [(a.size - 1) * a.stride + a.kernel - a.pad_before - a.pad_after for a in axes]
    shape = output_shape or [*x.shape[:2], *sizes]
    flat = x.new_zeros(math.prod(shape)).index_copy(0, indices.flatten(), x.flatten())
    return flat.reshape(shape)


@operator("Col2Im")
def col2im(
    x: Tensor, image_shape: SizesInput, block_shape: SizesInput, **window: Unpack[WindowAttributes]
) -> Tensor:
    rank = len(image_shape)
    pads = window.get("pads", [0] * 2 * rank)
    strides = window.get("strides", [1] * rank)
    dilations = window.get("dilations", [1] * rank)
    axes = list(map(WindowAxis, image_shape, block_shape, strides, dilations, pads, pads[rank:]))
    padded_sizes = [axis.pad_before + axis.size + axis.pad_after for axis in axes]
    # The flat index in the padded image of each element: the block's axes, then the windows' axes.
    indices = _arange(1).reshape([1] * 2 * rank)
    for dim, (axis, size) in enumerate(zip(axes, padded_sizes, strict=True)):
        taps = align_to_axis(_arange(axis.kernel, 0, axis.dilation), dim, 2 * rank)
        starts = align_to_axis(_arange(axis.output_size(), 0, axis.stride), rank + dim, 2 * rank)
        indices = indices * size + taps + starts
    columns = x.unflatten(1, (-1, math.prod(block_shape))).flatten(2)
    planes = columns.new_zeros(*columns.shape[:2], math.prod(padded_sizes))
    y = planes.index_add(2, indices.flatten(), columns).unflatten(2, padded_sizes)
    for dim, axis in enumerate(axes, 2):
        y = y.narrow(dim, axis.pad_before, axis.size)
    return y
