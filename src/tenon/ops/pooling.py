"""Max pooling and average pooling, with sliding or adaptive windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, DType, int8, int64, uint8
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout
from tenon.core.shapes import Shape, expand_per_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.primitive import fused, primitive
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _scatter
from tenon.ops.layout_rules import (
    channels_last,
    functional,
    largest_operand,
    like_second,
    named_for_rank,
    with_memory_format_of,
)
from tenon.ops.pool_windows import Windows, make_sliding_windows


def _pool_rule(x: Layout, size: Shape, dtype: DType | None = None, **_: Any) -> Layout:
    return with_memory_format_of(x.dense_like(dtype, (*x.shape[:2], *size)), x)


def _flatten_spatial(x: Array) -> Array:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _gather_windows(x: Array, indices: Array, filler: float) -> Array:
    """Return the elements of each window, as (batch, channels, windows, elements per window)."""
    return np.where(indices < 0, filler, _flatten_spatial(x)[:, :, indices])


@primitive(_pool_rule, dtypes=[*FLOATS, uint8, int8], var_keywords=Windows, label="max_pool{}d")
def _max_pool(x: Array, *, size: Shape, **windows: Any) -> Array:
    indices, _ = Windows(**windows).table(x.shape[2:], size)
    return _gather_windows(x, indices, -np.inf).max(-1).reshape(*x.shape[:2], *size)


@primitive(
    lambda x, size, **_: _pool_rule(x, size, int64),
    dtypes=FLOATS,
    var_keywords=Windows,
    label="max_pool{}d_indices",
)
def _max_pool_indices(x: Array, *, size: Shape, **windows: Any) -> Array:
    """Return the index in the flattened image of each window's first maximum, or last NaN."""
    indices, _ = Windows(**windows).table(x.shape[2:], size)
    values = _gather_windows(x, indices, -np.inf)
    last_nan = np.where(np.isnan(values), indices, -1).max(-1)
    first_maximum = indices[np.arange(len(indices)), values.argmax(-1)]
    return np.where(last_nan < 0, first_maximum, last_nan).reshape(*x.shape[:2], *size)


def _unpool(values: Tensor, indices: Tensor, size: Shape, accumulate: bool) -> Tensor:
    planes = values.new_zeros(()).expand(*values.shape[:2], math.prod(size))
    return _scatter(planes, indices.flatten(2), values.flatten(2), 2, accumulate).unflatten(2, size)


@fused(
    like_second,
    dtypes=FLOATS,
    var_keywords=Windows,
    on_empty="zeros",
    label="max_pool{}d_backward",
    terms=largest_operand,
)
def _max_pool_backward(grad: Tensor, x: Tensor, **windows: Any) -> Tensor:
    return _unpool(grad, _max_pool_indices(x, **windows), x.shape[2:], accumulate=True)


_max_pool.gradient(lambda grad, x, call: _max_pool_backward(grad, x, **call.attributes))


@primitive(
    _pool_rule, dtypes=FLOATS, var_keywords=Windows, label="avg_pool{}d", terms=largest_operand
)
def _avg_pool(x: Array, *, size: Shape, **windows: Any) -> Array:
    indices, divisors = Windows(**windows).table(x.shape[2:], size)
    return (_gather_windows(x, indices, 0).sum(-1) / divisors).reshape(*x.shape[:2], *size)


def _avg_pool_backward_rule(grad: Layout, size: Shape, **_: Any) -> Layout:
    # A one-pixel gradient has no memory order to keep. The convolutions that come next in the
    # backward pass prefer channels-last.
    if math.prod(grad.shape[2:]) == 1:
        return channels_last(grad.dtype, (*grad.shape[:2], *size)).with_nominal_order()
    return _pool_rule(grad, size)


@primitive(
    _avg_pool_backward_rule,
    dtypes=FLOATS,
    var_keywords=Windows,
    on_empty="zeros",
    label="avg_pool{}d_backward",
    terms=largest_operand,
)
def _avg_pool_backward(y: Array, *, size: Shape, **windows: Any) -> Array:
    indices, divisors = Windows(**windows).table(size, y.shape[2:])
    # One extra element at the end absorbs the writes to the padding index, -1.
    result = np.zeros((*y.shape[:2], math.prod(size) + 1))
    np.add.at(result.T, indices, (_flatten_spatial(y) / divisors).T[:, None])
    return result[..., :-1].reshape(*y.shape[:2], *size)


def _adjoint_attributes(call: ResolvedCall) -> dict[str, Any]:
    return call.attributes | {"size": tuple(call.inputs[0].shape[2:])}


_avg_pool.gradient(lambda grad, call: _avg_pool_backward(grad, **_adjoint_attributes(call)))
_avg_pool_backward.gradient(lambda grad, call: _avg_pool(grad, **_adjoint_attributes(call)))


def _image_size(x: Tensor, rank: int) -> Shape:
    if x.ndim not in (rank + 1, rank + 2) or 0 in x.shape[-rank:]:
        raise ShapeError(
            f"expected an input with {rank + 1} or {rank + 2} dimensions, the last {rank} not "
            f"empty, got shape {x.shape}. Pass (batch, channels, *spatial), with or without the "
            "batch."
        )
    return x.shape[-rank:]


def _pool(kernel: Any, x: Tensor, size: Shape, windows: Windows) -> Tensor:
    """Run a pooling primitive on `x`, which may lack a batch dimension."""
    if x.ndim == len(size) + 1:
        return _pool(kernel, x.unsqueeze(0), size, windows).squeeze(0)
    result: Tensor = kernel(x, size=size, **windows._asdict())
    return result


def _run_max_pool(x: Tensor, size: Shape, windows: Windows, return_indices: bool) -> Any:
    values = _pool(_max_pool, x, size, windows)
    return (values, _pool(_max_pool_indices, x, size, windows)) if return_indices else values


def _adaptive_size(x: Tensor, rank: int, wanted: Any) -> Shape:
    sizes = _image_size(x, rank)
    if isinstance(wanted, list | tuple) and len(wanted) == rank:
        wanted = [old if new is None else new for old, new in zip(sizes, wanted, strict=True)]
    return expand_per_axis(wanted, rank, "output_size")


def _declare_pooling(rank: int) -> None:
    image = (6, 7, 10)[-rank:]
    images = data(2, 19, *image)
    uneven = (2, 4, 5)[-rank:], (2, 3, 4)[-rank:], (0, 1, 2)[-rank:]
    sliding_samples = [
        Sample(images, 2),
        Sample(images, 3, 2, 1),
        Sample(data(3, *image), 1, 2, ceil_mode=True),
    ]
    sliding_samples += [Sample(images, *uneven, ceil_mode=True), Sample(data(0, 3, *image), 2)]
    adaptive = [Sample(images, 1), Sample(images, (3, 9, 4)[-rank:]), Sample(data(3, *image), 2)]

    @composite(**functional(*sliding_samples, Sample(images, 3, 1, 1, 2, return_indices=True)))
    @named_for_rank(rank)
    def max_pool(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Return the maximum of each sliding window. A window that holds a NaN gives NaN.

        With `return_indices`, also return the index of each maximum in its flattened image.
        """
        windows = make_sliding_windows(rank, kernel_size, stride, padding, dilation)
        return _run_max_pool(
            x, windows.counts(_image_size(x, rank), ceil_mode), windows, return_indices
        )

    @composite(**functional(*sliding_samples, Sample(images, *uneven, True, False)))
    @named_for_rank(rank)
    def avg_pool(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Return the mean of each sliding window.

        `count_include_pad` counts the zero padding in the divisor. The overhang that `ceil_mode`
        adds is never counted. `divisor_override` divides each window's sum by that number instead.
        """
        windows = make_sliding_windows(rank, kernel_size, stride, padding, 1, count_include_pad)
        sizes = _image_size(x, rank)
        counts = windows.counts(sizes, ceil_mode)
        means = _pool(_avg_pool, x, counts, windows)
        if divisor_override is None:
            return means
        if not divisor_override:
            raise ArgumentError("divisor_override is 0. Use a nonzero number, or None.")
        axes = zip(sizes, counts, windows.kernel, windows.stride, windows.padding, strict=True)
        for axis, (size, count, taps, step, pad) in enumerate(axes):
            margin = pad if count_include_pad else 0
            starts = _arange(count, -pad, step)
            lengths = (starts + taps).clamp(max=size + margin) - starts.clamp(min=-margin)
            means = means * lengths.reshape(count, *[1] * (rank - 1 - axis))
        return means / divisor_override

    @composite(**functional(*adaptive, Sample(images, 3, return_indices=True)))
    @named_for_rank(rank)
    def adaptive_max_pool(
        x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> Any:
        """Apply max pooling with windows chosen to give `output_size`. None keeps a size."""
        return _run_max_pool(x, _adaptive_size(x, rank, output_size), Windows(), return_indices)

    @composite(**functional(*adaptive))
    @named_for_rank(rank)
    def adaptive_avg_pool(x: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        """Apply average pooling with windows chosen to give `output_size`. None keeps a size."""
        return _pool(_avg_pool, x, _adaptive_size(x, rank, output_size), Windows())

    pooled = (2, 3, *[2] * rank)

    @composite(
        **functional(Sample(data(*pooled), indices(*pooled, below=4**rank, distinct=True), 2))
    )
    @named_for_rank(rank)
    def max_unpool(
        x: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Ints | None = None,
    ) -> Tensor:
        """Invert max pooling: put each value at its index in a tensor of zeros."""
        counts = _image_size(x, rank)
        windows = make_sliding_windows(rank, kernel_size, stride, padding, 1)
        if indices.shape != x.shape:
            raise ShapeError(
                f"the indices have shape {indices.shape}, but must have the input's shape "
                f"{x.shape}. Pass those from max pooling with return_indices=True."
            )
        if output_size and len(output_size) not in (rank, x.ndim):
            raise ArgumentError(
                f"output_size is {output_size}, but must have {rank} or {x.ndim} elements. Pass "
                "the spatial sizes, or the whole shape."
            )
        axes = zip(counts, windows.kernel, windows.stride, windows.padding, strict=True)
        if not output_size:
            output_size = tuple((n - 1) * step - 2 * pad + taps for n, taps, step, pad in axes)
        size = output_size[-rank:]
        if x.ndim == rank + 1:
            return _unpool(x.unsqueeze(0), indices.unsqueeze(0), size, False).squeeze(0)
        return _unpool(x, indices, size, accumulate=False)


for _rank in (1, 2, 3):
    _declare_pooling(_rank)
