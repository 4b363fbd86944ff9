"""Convolutions as batched products in cuBLAS, of the patches that a kernel meets.

Images are (groups, images, *pixels, channels of a group) here, and patches have an axis of taps
before the channels.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.shapes import Shape
from tenon.cuda.memory import cupy
from tenon.ops.convolution import _with_bias

_MOST_PATCH_VALUES = 1 << 26
# A sum over more pixels than this is carried in float64.
_RUN = 4096


class _Patches:
    """The places where a `kernel` meets an `image`, at each of `steps` positions."""

    def __init__(self, image: Shape, kernel: Shape, steps: Shape, window: dict[str, Any]) -> None:
        axes = list(zip(steps, window["stride"], window["dilation"], strict=True))
        spans = [slice(p, p + n) for p, n in zip(window["padding"], image, strict=True)]
        self.steps, self.groups = steps, window["groups"]
        self._inside = (..., *spans, slice(None))
        met = [
            [
                slice(k * d, k * d + (n - 1) * s + 1, s)
                for k, (n, s, d) in zip(tap, axes, strict=True)
            ]
            for tap in np.ndindex(kernel)
        ]
        self._taps = [(..., *parts, slice(None)) for parts in met]
        self._padded = [max(a.stop, b.stop) for a, b in zip(spans, met[-1], strict=True)]

    def batches(self, count: int, channels: int) -> Iterator[slice]:
        """Runs of images whose patches take bounded memory."""
        length = _MOST_PATCH_VALUES // (math.prod(self.steps) * len(self._taps) * channels) or 1
        return (slice(start, start + length) for start in range(0, count, length))

    def grouped(self, x: Array) -> Array:
        x = x.reshape(len(x), self.groups, -1, *x.shape[2:])
        return x.transpose(1, 0, *range(3, x.ndim), 2)

    def rows(self, x: Array) -> Array:
        return self.grouped(x).reshape(self.groups, -1, x.shape[1] // self.groups)

    def matrices(self, weight: Array) -> Array:
        """(groups, outputs of a group, taps and inputs of a group)"""
        weight = weight.reshape(len(weight), weight.shape[1], -1).transpose(0, 2, 1)
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def cut(self, x: Array) -> Array:
        """(groups, images and positions, taps and channels of a group)"""
        x = self.grouped(x)
        padded = cupy.zeros((*x.shape[:2], *self._padded, x.shape[-1]), x.dtype)
        padded[self._inside] = x
        patches = cupy.empty((*x.shape[:2], *self.steps, len(self._taps), x.shape[-1]), x.dtype)
        for number, tap in enumerate(self._taps):
            patches[..., number, :] = padded[tap]
        return patches.reshape(self.groups, -1, len(self._taps) * x.shape[-1])

    def pasted(self, patches: Array) -> Array:
        """The adjoint of `cut`."""
        channels = patches.shape[-1] // len(self._taps)
        patches = patches.reshape(self.groups, -1, *self.steps, len(self._taps), channels)
        padded = cupy.zeros((*patches.shape[:2], *self._padded, channels), patches.dtype)
        for number, tap in enumerate(self._taps):
            met = padded[tap]
            met += patches[..., number, :]
        return padded[self._inside]


def _images(parts: list[Array], bias: Array | None) -> Array:
    x = parts[0] if len(parts) == 1 else cupy.concatenate(parts, 1)
    x = x.transpose(1, 0, x.ndim - 1, *range(2, x.ndim - 1))
    return _with_bias(x.reshape(len(x), -1, *x.shape[3:]), bias)


def _conv(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    patches = _Patches(x.shape[2:], weight.shape[2:], size, window)
    matrices = patches.matrices(weight).transpose(0, 2, 1)
    products = (patches.cut(x[run]) @ matrices for run in patches.batches(*x.shape[:2]))
    return _images([y.reshape(len(y), -1, *size, y.shape[-1]) for y in products], bias)


def _conv_transpose(
    x: Array, weight: Array, bias: Array | None = None, *, size: Shape, **window: Any
) -> Array:
    patches = _Patches(size, weight.shape[2:], x.shape[2:], window)
    matrices, runs = (
        patches.matrices(weight),
        patches.batches(len(x), weight.shape[1] * patches.groups),
    )
    return _images([patches.pasted(patches.rows(x[run]) @ matrices) for run in runs], bias)


def _contracted(a: Array, b: Array) -> Array:
    """The sum over the rows of `a` and `b` of their outer products, for each group."""
    whole = a.shape[1] // _RUN * _RUN
    total = 0
    for rows, length in [(slice(whole), _RUN), (slice(whole, None), a.shape[1] - whole)]:
        if a[:, rows].size:
            left, right = (x[:, rows].reshape(len(x), -1, length, x.shape[2]) for x in (a, b))
            total = total + (left.transpose(0, 1, 3, 2) @ right).sum(1, dtype=np.float64)
    return total


def _conv_weight_gradient(x: Array, y: Array, *, size: Shape, **window: Any) -> Array:
    patches = _Patches(x.shape[2:], size, y.shape[2:], window)
    runs = patches.batches(*x.shape[:2])
    total: Array = sum(_contracted(patches.rows(y[run]), patches.cut(x[run])) for run in runs)
    return (
        total.reshape(y.shape[1], math.prod(size), -1)
        .transpose(0, 2, 1)
        .reshape(y.shape[1], -1, *size)
    )


KERNELS: dict[str, Callable[..., Array]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_weight_gradient": _conv_weight_gradient,
}
