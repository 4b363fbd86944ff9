"""The windows of a pooling: one description for its shape, its reference and its gradient."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import Shape, per_axis
from tenon.core.symbols import least


class Windows(NamedTuple):
    """An empty `kernel` means adaptive windows, which share an axis out as evenly as they can."""

    kernel: Shape = ()
    stride: Shape = ()
    padding: Shape = ()
    dilation: Shape = ()
    count_include_pad: bool = False

    def window(self, axis: int, size: int, count: int, place: int) -> tuple[range, int]:
        """The inputs that window `place` of `count` covers along an axis, and its divisor."""
        if not self.kernel:
            covered = range(place * size // count, -(-(place + 1) * size // count))
            return covered, len(covered)
        padding, step = self.padding[axis], self.dilation[axis]
        first = place * self.stride[axis] - padding
        last = first + (self.kernel[axis] - 1) * step + 1
        covered = range(first % step if first < 0 else first, min(last, size), step)
        # What ceil_mode adds beyond the padding is never counted.
        padded = range(first, min(last, size + padding), step)
        return covered, len(padded if self.count_include_pad else covered)

    def counts(self, sizes: Shape, ceil_mode: bool) -> Shape:
        """The number of windows along each axis."""
        counts = []
        for axis, size in enumerate(sizes):
            kernel, stride, padding, step = (option[axis] for option in self[:4])
            room = size + 2 * padding - (kernel - 1) * step - 1
            count = (room + (stride - 1) * ceil_mode) // stride + 1
            # The last window must start before the padding at the end.
            count = least(count, (size + padding - 1) // stride + 1) if ceil_mode else count
            # Only the gaps of a dilated window can straddle all of the data.
            places = range(count) if step > 1 and padding else ()
            if count < 1 or not all(self.window(axis, size, count, i)[0] for i in places):
                raise ShapeError(
                    f"with kernel {self.kernel}, padding {self.padding} and dilation "
                    f"{self.dilation}, a window misses an image of size {sizes} or does not fit. "
                    "Use a smaller window, or a larger image."
                )
            counts.append(count)
        return tuple(counts)

    def table(self, sizes: Shape, counts: Shape) -> tuple[Array, Array]:
        """For each window, its places in the flat plane, filled up with -1, and its divisor."""
        places, divisors = np.zeros((1, 1), np.int64), np.ones(1)
        for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
            rows, shares = zip(
                *(self.window(axis, size, count, i) for i in range(count)), strict=True
            )
            width = max(map(len, rows))
            inner = np.array([[*row, *[-1] * (width - len(row))] for row in rows])[:, None]
            outer = places[:, None, :, None]
            places = np.where((outer < 0) | (inner < 0), -1, outer * size + inner)
            places = places.reshape(len(outer) * count, -1)
            divisors = np.outer(divisors, shares).ravel()
        return places, divisors


def sliding(
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    count_include_pad: bool = False,
) -> Windows:
    windows = Windows(
        per_axis(kernel, rank, "kernel_size"),
        per_axis(stride or kernel, rank, "stride"),
        per_axis(padding, rank, "padding", least=0),
        per_axis(dilation, rank, "dilation"),
        count_include_pad,
    )
    if any(2 * pad > taps for pad, taps in zip(windows.padding, windows.kernel, strict=True)):
        raise ArgumentError(f"padding is {windows.padding}. Use at most half of the kernel.")
    return windows
