"""Convolutions as im2col followed by a batched GEMM in cuBLAS.

Inside this file an image is laid out as (groups, batch, *spatial, channels per group). Patches have
one more dimension before the channels, for the taps (positions) of the kernel. The batch is
processed in chunks, which bounds the memory that the patches take.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.shapes import Shape
from tenon.cuda.memory import cupy
from tenon.ops.convolution import _add_bias

_MAX_PATCH_VALUES = 1 << 26
# The weight gradient sums chunks of this many rows in a GEMM, and adds the chunks in float64.
_SUM_CHUNK_ROWS = 4096


class _Im2Col:
    """Converts between an image and the patches that a kernel covers at each of its positions."""

    def __init__(
        self, image: Shape, kernel: Shape, positions: Shape, window: dict[str, Any]
    ) -> None:
        self.positions = positions
        self.groups = window["groups"]
        unpadded = [slice(pad, pad + n) for pad, n in zip(window["padding"], image, strict=True)]
        self._unpadded = (..., *unpadded, slice(None))
        axes = list(zip(positions, window["stride"], window["dilation"], strict=True))
        # For each tap, the pixels of the padded image that it is multiplied with.
        self._taps = []
        for tap in np.ndindex(kernel):
            pixels = [
                slice(index * dilation, index * dilation + (count - 1) * stride + 1, stride)
                for index, (count, stride, dilation) in zip(tap, axes, strict=True)
            ]
            self._taps.append((..., *pixels, slice(None)))
        # The last tap reaches furthest.
        self._padded_size = [max(a.stop, b.stop) for a, b in zip(unpadded, pixels, strict=True)]

    def batch_chunks(self, batch: int, channels: int) -> Iterator[slice]:
        """Split the batch so that the patches of each chunk take bounded memory."""
        values_per_image = math.prod(self.positions) * len(self._taps) * channels
        length = _MAX_PATCH_VALUES // values_per_image or 1
        return (slice(start, start + length) for start in range(0, batch, length))

    def split_groups(self, x: Array) -> Array:
        """Turn (batch, channels, *spatial) into (groups, batch, *spatial, channels per group)."""
        x = x.reshape(len(x), self.groups, -1, *x.shape[2:])
        return x.transpose(1, 0, *range(3, x.ndim), 2)

    def pixel_rows(self, x: Array) -> Array:
        """Return images as (groups, batch * pixels, channels per group)."""
        return self.split_groups(x).reshape(self.groups, -1, x.shape[1] // self.groups)

    def weight_matrices(self, weight: Array) -> Array:
        """Return a weight as (groups, outputs per group, taps * inputs per group)."""
        weight = weight.reshape(len(weight), weight.shape[1], -1).transpose(0, 2, 1)
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def im2col(self, x: Array) -> Array:
        """Return the patches as (groups, batch * positions, taps * channels per group)."""
        x = self.split_groups(x)
        channels = x.shape[-1]
        padded = cupy.zeros((*x.shape[:2], *self._padded_size, channels), x.dtype)
        padded[self._unpadded] = x
        patches = cupy.empty((*x.shape[:2], *self.positions, len(self._taps), channels), x.dtype)
        for index, tap in enumerate(self._taps):
            patches[..., index, :] = padded[tap]
        return patches.reshape(self.groups, -1, len(self._taps) * channels)

    def col2im(self, patches: Array) -> Array:
        """Sum patches back into images. This is the adjoint of `im2col`."""
        channels = patches.shape[-1] // len(self._taps)
        patches = patches.reshape(self.groups, -1, *self.positions, len(self._taps), channels)
        padded = cupy.zeros((*patches.shape[:2], *self._padded_size, channels), patches.dtype)
        for index, tap in enumerate(self._taps):
            pixels = padded[tap]
            pixels += patches[..., index, :]
        return padded[self._unpadded]


def _to_images(chunks: list[Array], bias: Array | None) -> Array:
    """Concatenate the batch chunks, restore (batch, channels, *spatial), and add the bias."""
    x = chunks[0] if len(chunks) == 1 else cupy.concatenate(chunks, 1)
    x = x.transpose(1, 0, x.ndim - 1, *range(2, x.ndim - 1))
    return _add_bias(x.reshape(len(x), -1, *x.shape[3:]), bias)


def _conv(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    patches = _Im2Col(x.shape[2:], weight.shape[2:], size, window)
    matrices = patches.weight_matrices(weight).transpose(0, 2, 1)
    results = []
    for chunk in patches.batch_chunks(*x.shape[:2]):
        y = patches.im2col(x[chunk]) @ matrices
        results.append(y.reshape(len(y), -1, *size, y.shape[-1]))
    return _to_images(results, bias)


def _conv_transpose(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    patches = _Im2Col(size, weight.shape[2:], x.shape[2:], window)
    matrices = patches.weight_matrices(weight)
    chunks = patches.batch_chunks(len(x), weight.shape[1] * patches.groups)
    results = [patches.col2im(patches.pixel_rows(x[chunk]) @ matrices) for chunk in chunks]
    return _to_images(results, bias)


def _sum_outer_products(a: Array, b: Array) -> Array:
    """Return `a.mT @ b` for each group, adding up chunks of rows in float64."""
    remainder = a.shape[1] % _SUM_CHUNK_ROWS
    split = a.shape[1] - remainder
    total = 0
    for rows, length in [(slice(split), _SUM_CHUNK_ROWS), (slice(split, None), remainder)]:
        if a[:, rows].size:
            left, right = (x[:, rows].reshape(len(x), -1, length, x.shape[2]) for x in (a, b))
            total = total + (left.transpose(0, 1, 3, 2) @ right).sum(1, dtype=np.float64)
    return total


def _conv_weight_gradient(x: Array, y: Array, *, size: Shape, **window: Any) -> Array:
    patches = _Im2Col(x.shape[2:], size, y.shape[2:], window)
    total: Array = sum(
        _sum_outer_products(patches.pixel_rows(y[chunk]), patches.im2col(x[chunk]))
        for chunk in patches.batch_chunks(*x.shape[:2])
    )
    taps_last = total.reshape(y.shape[1], math.prod(size), -1).transpose(0, 2, 1)
    return taps_last.reshape(y.shape[1], -1, *size)


KERNELS: dict[str, Callable[..., Array]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_weight_gradient": _conv_weight_gradient,
}
