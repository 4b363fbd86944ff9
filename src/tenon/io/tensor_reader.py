"""Turns the bytes of a file into tensors, by reading them or by mapping the file."""

import mmap
import os
from typing import Any, BinaryIO

import numpy as np

from tenon import _runtime
from tenon.core.arrays import as_numpy, wrap_array
from tenon.core.errors import ModelFileError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor

GET_IT_AGAIN = "Download, copy or save it again."


def damaged_file_error(problem: str) -> ModelFileError:
    return ModelFileError(f"the file is damaged: {problem}. {GET_IT_AGAIN}")


def read_tensor(stream: Any, layout: Layout) -> Tensor:
    """Read the next bytes of `stream` straight into a new tensor with a dense `layout`."""
    x = _runtime.allocate(layout)
    raw = as_numpy(x, writable=True).reshape(-1).view(np.uint8)
    filled = 0
    while filled < raw.size:
        count = stream.readinto(raw[filled:].data)
        if not count:
            raise damaged_file_error("it ends within a tensor")
        filled += count
    return x


def has_invalid_bools(x: Tensor) -> bool:
    """Whether `x` holds booleans that are neither 0 nor 1, which kernels must never see."""
    return x.dtype.name == "bool" and as_numpy(x).view(np.uint8).max(initial=0) > 1


class TensorReader:
    """A seekable file, whose content runs from the position `start` to the position `end`.

    With `use_mmap`, tensors lie in a private mapping, so a write to one never reaches the file.
    """

    def __init__(self, file: BinaryIO, use_mmap: bool = False) -> None:
        self.file = file
        self.start = file.tell()
        self.end = file.seek(0, os.SEEK_END)
        self.size = self.end - self.start
        file.seek(self.start)
        self._mapping = None
        if use_mmap and self.size:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def check_range(self, position: int, count: int) -> None:
        if position + count > self.end:
            raise ModelFileError(
                f"the file is cut short: it has {self.size} bytes, and needs at least "
                f"{position + count - self.start}. {GET_IT_AGAIN}"
            )

    def read(self, position: int, layout: Layout) -> Tensor:
        """The tensor with a dense `layout` whose bytes start at `position`."""
        self.check_range(position, layout.numel * layout.dtype.itemsize)
        if self._mapping is not None:
            return wrap_array(np.ndarray(layout.sizes, layout.dtype.numpy, self._mapping, position))
        self.file.seek(position)
        return read_tensor(self.file, layout)
