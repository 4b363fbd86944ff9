"""Pooling. Windows that ONNX's ops cannot describe are gathered, one axis at a time."""

from __future__ import annotations

import math
from typing import Any

from tenon.core.dtypes import float64
from tenon.core.shapes import Shape, replace_axis
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.graph.ir import Node, is_symbolic
from tenon.onnx.exporter.rules.convolution import find_end_padding, window_spans
from tenon.onnx.exporter.translation import Translator, decomposition, rule
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _put, _take
from tenon.ops.pool_windows import Windows


def _taps(windows: Windows, axis: int, length: Any, count: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The input index of each tap, whether it is inside the input, and each window's divisor.

    The shapes are (windows, taps), (windows, taps) and (windows, 1). A tap that is outside the
    input gets the index of its window's first tap inside.
    """
    numbers = _arange(count).unsqueeze(1)
    if windows.kernel:
        padding = windows.padding[axis]
        offsets = _arange(windows.kernel[axis]) * windows.dilation[axis]
        indices = numbers * windows.stride[axis] - padding + offsets
        is_inside = (indices >= 0) & (indices < length)
        is_counted = indices < length + padding if windows.count_include_pad else is_inside
    else:
        indices = numbers * length // count + _arange((length + count - 1) // count + 1)
        is_inside = is_counted = indices * count < (numbers + 1) * length
    first = indices.where(is_inside, length - 1).amin(1, keepdim=True)
    return indices.where(is_inside, first), is_inside, is_counted.sum(1, keepdim=True)


def _gather_windows(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    """Replace the axis `dim` with the two axes (windows, taps)."""
    return _take(x, indices.flatten(), dim).unflatten(dim, indices.shape)


def _align(table: Tensor, dim: int, rank: int) -> Tensor:
    """Reshape a table of windows and taps to broadcast with the result of `_gather_windows`."""
    return table.reshape(replace_axis([1] * rank, dim, *table.shape))


def _gathered_max_pool(x: Tensor, *, size: Shape, **windows: Any) -> Tensor:
    for dim, count in enumerate(size, 2):
        indices, _, _ = _taps(Windows(**windows), dim - 2, x.shape[dim], count)
        x = _gather_windows(x, dim, indices).amax(dim + 1)
    return x


def _gathered_avg_pool(x: Tensor, *, size: Shape, **windows: Any) -> Tensor:
    for dim, count in enumerate(size, 2):
        indices, is_inside, divisors = _taps(Windows(**windows), dim - 2, x.shape[dim], count)
        taps = _gather_windows(x, dim, indices).where(_align(is_inside, dim, x.ndim), 0)
        x = (taps / _align(divisors, dim, x.ndim)).sum(dim + 1)
    return x


@decomposition("max_pool_indices")
def _max_pool_indices(x: Tensor, *, size: Shape, **windows: Any) -> Tensor:
    """The last axis is reduced first, so that ties give the first index in the flattened image."""
    positions = _arange(math.prod(x.shape[2:])).reshape(x.shape[2:]).expand(x.shape)
    for dim in reversed(range(2, x.ndim)):
        indices, _, _ = _taps(Windows(**windows), dim - 2, x.shape[dim], size[dim - 2])
        x, positions = (_gather_windows(y, dim, indices) for y in (x, positions))
        best = x.argmax(dim + 1, keepdim=True)
        x, positions = (y.gather(dim + 1, best).squeeze(dim + 1) for y in (x, positions))
    return positions


@decomposition("avg_pool_backward")
def _avg_pool_backward(y: Tensor, *, size: Shape, **windows: Any) -> Tensor:
    for dim, length in enumerate(size, 2):
        indices, is_inside, divisors = _taps(Windows(**windows), dim - 2, length, y.shape[dim])
        shares = y.unsqueeze(dim + 1) / _align(divisors, dim, y.ndim)
        shares = shares.where(_align(is_inside, dim, y.ndim), 0).flatten(dim, dim + 1)
        zeros = y.new_zeros(()).expand(replace_axis(y.shape, dim, length))
        y = _put(zeros, indices.flatten(), shares, dim, accumulate=True)
    return y


def _sliding_windows(windows: Windows, sizes: Shape, counts: Shape) -> Windows | None:
    """Equal sliding windows of a fixed size. Adaptive windows have them if they divide evenly."""
    if windows.kernel:
        return None if is_symbolic(windows) else windows
    if is_symbolic([*sizes, *counts]) or any(n % k for n, k in zip(sizes, counts, strict=True)):
        return None
    kernel = tuple(n // k for n, k in zip(sizes, counts, strict=True))
    return Windows(kernel, kernel, (0,) * len(sizes), (1,) * len(sizes))


def _onnx_attributes(windows: Windows, sizes: Shape, counts: Shape) -> dict[str, Any] | None:
    """The attributes of `MaxPool` or `AveragePool`, if those can give these counts of windows.

    They never use `ceil_mode`, on whose last window the runtimes disagree.
    """
    spans = window_spans(windows.kernel, windows.dilation)
    after = list(map(find_end_padding, sizes, counts, spans, windows.stride, windows.padding))
    pads = [*windows.padding, *after]
    # ONNX Runtime refuses a padding that is as large as the kernel.
    if any(n is None or n >= taps for n, taps in zip(pads, windows.kernel * 2, strict=True)):
        return None
    attributes = {"kernel_shape": windows.kernel, "strides": windows.stride, "pads": pads}
    return attributes | ({"dilations": windows.dilation} if max(windows.dilation) > 1 else {})


@rule("max_pool", "avg_pool")
def _pool(graph: Translator, node: Node, x: str) -> str | list[str]:
    is_max = node.op.name == "max_pool"
    op_type = "MaxPool" if is_max else "AveragePool"
    sizes, counts = node.inputs[0].shape[2:], node.output.shape[2:]
    stated = Windows(*(node.attributes[name] for name in Windows._fields))
    gathered = _gathered_max_pool if is_max else _gathered_avg_pool
    # ONNX Runtime lacks most pooling ops in float64.
    if node.output.dtype is float64:
        return graph.decompose(gathered, node)
    if not stated.kernel and all(statically_equal(count, 1) for count in counts):
        return graph.emit(f"Global{op_type}", x)
    windows = _sliding_windows(stated, sizes, counts)
    attributes = windows and _onnx_attributes(windows, sizes, counts)
    if not windows or not attributes or not graph.has(op_type, *attributes):
        return graph.decompose(gathered, node)
    before, after = windows.padding, attributes["pads"][len(sizes) :]
    if is_max or not windows.count_include_pad or not any(before):
        return graph.emit(op_type, x, **attributes)
    overhang = [max(end - start, 0) for start, end in zip(before, after, strict=True)]
    if not any(overhang):
        return graph.emit(op_type, x, count_include_pad=1, **attributes)
    # The padding counts toward the divisor, but the overhang beyond it does not.
    counted = [end - extra for end, extra in zip(after, overhang, strict=True)]
    padded = graph.emit("Pad", x, pads=(0, 0, *before, 0, 0, *counted))
    return graph.emit(op_type, padded, **attributes | {"pads": [0] * len(sizes) + overhang})
