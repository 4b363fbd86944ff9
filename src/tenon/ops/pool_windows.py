"""The geometry of pooling windows, shared by the shape rules, the references and the gradients."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import Shape, expand_per_axis
from tenon.core.symbols import sym_min


class Windows(NamedTuple):
    """The attributes of a pooling op.

    An empty `kernel` means adaptive pooling, whose windows divide each dimension as evenly as
    possible.
    """

    kernel: Shape = ()
    stride: Shape = ()
    padding: Shape = ()
    dilation: Shape = ()
    count_include_pad: bool = False

    def window(self, axis: int, size: int, count: int, index: int) -> tuple[range, int]:
        """Return the input indices that one window covers along `axis`, and its divisor.

        The window is number `index` of `count`, and the input has `size` elements along `axis`.
        """
        if not self.kernel:
            covered = range(index * size // count, -(-(index + 1) * size // count))
            return covered, len(covered)
        padding, dilation = self.padding[axis], self.dilation[axis]
        first = index * self.stride[axis] - padding
        end = first + (self.kernel[axis] - 1) * dilation + 1
        covered = range(first % dilation if first < 0 else first, min(end, size), dilation)
        # The overhang that ceil_mode adds beyond the padding never counts toward the divisor.
        padded = range(first, min(end, size + padding), dilation)
        return covered, len(padded if self.count_include_pad else covered)

    def counts(self, sizes: Shape, ceil_mode: bool) -> Shape:
        """Return the output size, which is the number of windows along each spatial dimension."""
        counts = []
        for axis, size in enumerate(sizes):
            kernel, stride, padding, dilation = (option[axis] for option in self[:4])
            slack = size + 2 * padding - (kernel - 1) * dilation - 1
            count = (slack + (stride - 1) * ceil_mode) // stride + 1
            # The last window must start before the padding at the end.
            count = sym_min(count, (size + padding - 1) // stride + 1) if ceil_mode else count
            # Only a dilated window can miss the input, when all of its taps fall in the padding.
            to_check = range(count) if dilation > 1 and padding else ()
            if count < 1 or not all(self.window(axis, size, count, i)[0] for i in to_check):
                raise ShapeError(
                    f"with kernel_size {self.kernel}, padding {self.padding} and dilation "
                    f"{self.dilation}, a window does not fit an input of size {sizes} or covers "
                    "only padding. Use a smaller window, or a larger input."
                )
            counts.append(count)
        return tuple(counts)

    def table(self, sizes: Shape, counts: Shape) -> tuple[Array, Array]:
        """Return each window's indices in the flattened image, padded with -1, and its divisor."""
        indices = np.zeros((1, 1), np.int64)
        divisors = np.ones(1)
        for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
            rows, axis_divisors = zip(
                *(self.window(axis, size, count, i) for i in range(count)), strict=True
            )
            width = max(map(len, rows))
            inner = np.array([[*row, *[-1] * (width - len(row))] for row in rows])[:, None]
            outer = indices[:, None, :, None]
            indices = np.where((outer < 0) | (inner < 0), -1, outer * size + inner)
            indices = indices.reshape(len(outer) * count, -1)
            divisors = np.outer(divisors, axis_divisors).ravel()
        return indices, divisors


def make_sliding_windows(
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    count_include_pad: bool = False,
) -> Windows:
    """Validate a pooling op's arguments, and expand each to one value per spatial dimension."""
    windows = Windows(
        expand_per_axis(kernel, rank, "kernel_size"),
        expand_per_axis(stride or kernel, rank, "stride"),
        expand_per_axis(padding, rank, "padding", minimum=0),
        expand_per_axis(dilation, rank, "dilation"),
        count_include_pad,
    )
    if any(2 * pad > taps for pad, taps in zip(windows.padding, windows.kernel, strict=True)):
        raise ArgumentError(
            f"padding is {windows.padding}, but must be at most half of kernel_size "
            f"{windows.kernel}. Use less padding."
        )
    return windows
