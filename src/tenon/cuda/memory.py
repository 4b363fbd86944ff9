"""Tensors as CuPy arrays. CuPy sees bfloat16 as its bits."""

import importlib
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core.arrays import Array, array_of, fill
from tenon.core.device import CUDA
from tenon.core.dtypes import DType, as_dtype, bfloat16, float16
from tenon.core.errors import DeviceError
from tenon.core.layout import Layout, strided
from tenon.core.tensor import Tensor


class _CuPy:
    """Imports CuPy at its first use, so that the kernels can be listed without it."""

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(importlib.import_module("cupy"), name)
        return value


cupy = _CuPy()


def _stored(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.uint16) if dtype is bfloat16 else dtype.numpy


def _owning(pointer: Any, layout: Layout) -> Tensor:
    if pointer.device_id > 0:
        raise DeviceError(
            f"the memory is on GPU {pointer.device_id}, and Tenon uses only the first. "
            "Choose that with CUDA_VISIBLE_DEVICES."
        )
    return _runtime.wrap(pointer, pointer.ptr, layout, True)


def allocate(layout: Layout) -> Tensor:
    return _owning(cupy.cuda.alloc(layout.extent()[1]), layout)


def view_of(x: Tensor) -> Array:
    """An array on the memory of `x`."""
    layout, (first, last) = x._layout, x._layout.extent()
    memory = cupy.cuda.UnownedMemory(x._address + first, last - first, x.detach(), 0)
    strides = tuple(step * layout.dtype.itemsize for step in layout.strides)
    pointer = cupy.cuda.MemoryPointer(memory, -first)
    return cupy.ndarray(layout.sizes, _stored(layout.dtype), pointer, strides)


def values_of(x: Tensor) -> Array:
    """`x` on the GPU, in float32 if it is of a half type."""
    if not x.is_cuda:
        dtype = np.float32 if x.dtype in (float16, bfloat16) else x.dtype.numpy
        return cupy.full((), array_of(x).item(), dtype)
    if x.dtype is bfloat16:
        return (view_of(x).astype(np.uint32) << 16).view(np.float32)
    return view_of(x).astype(np.float32) if x.dtype is float16 else view_of(x)


def store(x: Tensor, values: Array) -> None:
    """Write a kernel's result, broadcast and converted."""
    if not isinstance(values, cupy.ndarray):
        return fill(x, values)
    if not x.is_cuda:
        return fill(x, values.get())
    if x.dtype is bfloat16:
        bits = values.astype(np.float32).view(np.uint32)
        # Rounds half to even. The carry could turn a NaN into another value.
        values = cupy.where(values != values, 0x7FC0, (bits + (bits >> 16 & 1) + 0x7FFF) >> 16)
    elif values.dtype.kind == "f" and x.dtype.category == 1:
        # A GPU would saturate where a CPU wraps around.
        values = values.astype(np.int64)
    cupy.copyto(view_of(x), values, casting="unsafe")


def read(x: Tensor) -> Array:
    return view_of(x).get().view(x.dtype.numpy)


def write(x: Tensor, array: Array) -> None:
    _runtime.taint()
    array = np.asarray(array).astype(x.dtype.numpy, order="C", copy=False)
    cupy.copyto(view_of(x), cupy.asarray(array.view(_stored(x.dtype))))


def export(x: Tensor, options: dict[str, Any]) -> object:
    if x.dtype is bfloat16 or any(step < 0 for step in x.stride()):
        raise BufferError("On cuda, DLPack shares no bfloat16 or reversed view. Convert it first.")
    array = view_of(x) if x.numel() else cupy.zeros(x.shape, x.dtype.numpy)
    return array.__dlpack__(**options)


def adopt(source: Any) -> Tensor:
    array = cupy.from_dlpack(source)
    dtype = as_dtype(array.dtype)
    strides = tuple(step // dtype.itemsize for step in array.strides)
    return _owning(array.data, strided(dtype, array.shape, strides).on(CUDA))
