"""GPU memory: allocation, transfers, and conversion between tensors and CuPy arrays.

CuPy has no bfloat16, so it sees the bits of such a tensor as uint16.
"""

import importlib
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core.arrays import Array, as_numpy, fill_from_array
from tenon.core.device import CUDA
from tenon.core.dtypes import DType, as_dtype, bfloat16, float16
from tenon.core.errors import DeviceError
from tenon.core.layout import Layout, strided_layout
from tenon.core.tensor import Tensor


class _LazyCuPy:
    """Imports CuPy on first use, so that the kernels can be listed where it is not installed."""

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(importlib.import_module("cupy"), name)
        return value


cupy = _LazyCuPy()


def _storage_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.uint16) if dtype is bfloat16 else dtype.numpy


def _wrap_pointer(pointer: Any, layout: Layout) -> Tensor:
    """Return a tensor that keeps a CuPy `MemoryPointer` alive and uses its memory."""
    if pointer.device_id > 0:
        raise DeviceError(
            f"the memory is on GPU {pointer.device_id}, but Tenon uses only GPU 0. Select the GPU "
            "with CUDA_VISIBLE_DEVICES."
        )
    return _runtime.wrap(pointer, pointer.ptr, layout, True)


def allocate(layout: Layout) -> Tensor:
    return _wrap_pointer(cupy.cuda.alloc(layout.extent()[1]), layout)


def cupy_view(x: Tensor) -> Array:
    """Return a CuPy array that shares the memory of `x`."""
    layout = x._layout
    first, last = layout.extent()
    memory = cupy.cuda.UnownedMemory(x._address + first, last - first, x.detach(), 0)
    strides = tuple(step * layout.dtype.itemsize for step in layout.strides)
    pointer = cupy.cuda.MemoryPointer(memory, -first)
    return cupy.ndarray(layout.sizes, _storage_dtype(layout.dtype), pointer, strides)


def to_cupy(x: Tensor) -> Array:
    """Return the values of `x` as a CuPy array, in float32 if `x` is float16 or bfloat16.

    `x` is a GPU tensor, or a CPU tensor with one element.
    """
    if not x.is_cuda:
        dtype = np.float32 if x.dtype in (float16, bfloat16) else x.dtype.numpy
        return cupy.full((), as_numpy(x).item(), dtype)
    if x.dtype is bfloat16:
        return (cupy_view(x).astype(np.uint32) << 16).view(np.float32)
    return cupy_view(x).astype(np.float32) if x.dtype is float16 else cupy_view(x)


def store(x: Tensor, values: Array) -> None:
    """Write a kernel's result into `x`, broadcasting it and converting it to the dtype of `x`."""
    if not isinstance(values, cupy.ndarray):
        return fill_from_array(x, values)
    if not x.is_cuda:
        return fill_from_array(x, values.get())
    if x.dtype is bfloat16:
        bits = values.astype(np.float32).view(np.uint32)
        # Round half to even. NaN is set apart, since the carry could turn it into another value.
        values = cupy.where(values != values, 0x7FC0, (bits + (bits >> 16 & 1) + 0x7FFF) >> 16)
    elif values.dtype.kind == "f" and x.dtype.numpy.kind in "iu":
        # Go through int64: a direct cast to a narrow integer saturates on a GPU but wraps on a CPU.
        values = values.astype(np.int64)
    cupy.copyto(cupy_view(x), values, casting="unsafe")


def read(x: Tensor) -> Array:
    """Copy a GPU tensor to a NumPy array."""
    return cupy_view(x).get().view(x.dtype.numpy)


def write(x: Tensor, array: Array) -> None:
    """Copy a NumPy array into a GPU tensor."""
    _runtime.mark_uncacheable()
    array = np.asarray(array).astype(x.dtype.numpy, order="C", copy=False)
    cupy.copyto(cupy_view(x), cupy.asarray(array.view(_storage_dtype(x.dtype))))


def to_dlpack(x: Tensor, options: dict[str, Any]) -> object:
    """Return a DLPack capsule for a GPU tensor."""
    if x.dtype is bfloat16 or any(step < 0 for step in x.stride()):
        raise BufferError(
            "DLPack cannot share a CUDA tensor that is bfloat16 or has negative strides, got "
            f"dtype {x.dtype.name} and strides {x.stride()}. Convert it with float() or "
            "contiguous() first."
        )
    array = cupy_view(x) if x.numel() else cupy.zeros(x.shape, x.dtype.numpy)
    return array.__dlpack__(**options)


def from_dlpack(source: Any) -> Tensor:
    """Return a tensor that shares the memory of another library's GPU array, through DLPack."""
    array = cupy.from_dlpack(source)
    dtype = as_dtype(array.dtype)
    strides = tuple(step // dtype.itemsize for step in array.strides)
    return _wrap_pointer(array.data, strided_layout(dtype, array.shape, strides).on(CUDA))
