"""Exchanging memory between tensors and NumPy arrays, directly or through DLPack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tenon import _runtime
from tenon.core.device import CPU, Device, gpu
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, DeviceError
from tenon.core.layout import Layout, dense_layout, strided_layout
from tenon.core.tracing import current

if TYPE_CHECKING:
    from tenon.core.tensor import Tensor

# A NumPy array or scalar. It is `Any` because NumPy's stubs cannot tell which one a call returns.
Array: TypeAlias = Any

# The values of `Tensor._access`. A copied view is the result of a `view` that had to copy, so
# that a write to it would be lost.
WRITABLE, READ_ONLY, COPIED_VIEW = range(3)

# DLPack's type codes.
_DLPACK_UNSIGNED = 1
_DLPACK_BFLOAT = 4
# DLPack's devices, as (device type, device index).
DLPACK_CPU = (1, 0)
DLPACK_CUDA = (2, 0)


def allocate(layout: Layout) -> Tensor:
    """Allocate an uninitialised tensor on the device of `layout`."""
    return _runtime.allocate(layout) if layout.device is CPU else gpu.backend.allocate(layout)


def check_on_cpu(x: Tensor) -> None:
    if x._layout.device is not CPU:
        raise DeviceError("NumPy cannot see the memory of a tensor on cuda. Call cpu() first.")


def as_numpy(x: Tensor, writable: bool = False) -> Array:
    """Return a NumPy array that shares the memory of `x`.

    While a writable array is alive, the weight cache keeps no packed copy of `x`. A tensor on the
    GPU is copied instead, and asking for a writable array of it is an error.
    """
    layout = x._layout
    if tracer := current.tracer:
        tracer.check_readable(x)
    if 0 in layout.sizes:
        return np.empty(layout.sizes, layout.dtype.numpy)
    if layout.device is not CPU:
        if writable:
            check_on_cpu(x)
        _runtime.mark_uncacheable()
        return gpu.backend.read(x)
    byte_strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    buffer = _runtime.ExportedBuffer(x, writable)
    # With negative strides, element zero is not at the start of the buffer.
    offset = -layout.extent()[0]
    return np.ndarray(layout.sizes, layout.dtype.numpy, buffer, offset, byte_strides)


def wrap_array(array: Array) -> Tensor:
    """Wrap the memory of `array` in a tensor, or copy it if kernels could not read it as it is."""
    dtype = as_dtype(array.dtype)
    # Kernels rely on a boolean being 0 or 1, but Pillow's masks hold 255.
    has_other_bools = array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1
    if not array.dtype.isnative or not array.flags.aligned or array.size == 0 or has_other_bools:
        return copy_to_tensor(array, dtype)
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    address = array.__array_interface__["data"][0]
    layout = strided_layout(dtype, array.shape, strides)
    return _runtime.wrap(array, address, layout, array.flags.writeable)


def copy_to_tensor(array: Array, dtype: DType, device: Device = CPU) -> Tensor:
    """Copy `array` into a new row-major tensor."""
    result = allocate(dense_layout(dtype, array.shape).on(device))
    fill_from_array(result, array.view(np.uint8) != 0 if array.dtype == np.bool_ else array)
    return result


def fill_from_array(x: Tensor, array: Array) -> None:
    """Copy `array` into `x`, casting as needed. Neither autograd nor the version sees the write."""
    with np.errstate(all="ignore"):
        if x._layout.device is CPU:
            np.copyto(as_numpy(x, writable=True), array, casting="unsafe")
        elif x._layout.numel:
            gpu.backend.write(x, array)


def export_dlpack(array: Array, **options: Any) -> object:
    """Return a DLPack capsule for `array`. `options` are those of `__dlpack__`."""
    # PyTorch aborts on a negative stride.
    if any(stride < 0 for stride in array.strides):
        if options.get("copy") is False:
            raise BufferError(
                "A tensor with a negative stride cannot be shared by DLPack without a copy. "
                "Call contiguous() first."
            )
        options["copy"] = True
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    # NumPy cannot export bfloat16, so export the bits and correct the type code.
    capsule = array.view(np.uint16).__dlpack__(**options)
    _runtime.retag_dlpack(capsule, _DLPACK_UNSIGNED, _DLPACK_BFLOAT)
    return capsule


class _CapsuleProvider:
    """Passes an existing capsule to `np.from_dlpack`, which needs an object with `__dlpack__`."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule


class _WritableInterface:
    """Presents the memory of a read-only array to NumPy as writable."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def import_dlpack(source: Any) -> Array:
    """Return an array that shares the memory of a DLPack capsule, or of an object that has one."""
    capsule = source
    if hasattr(source, "__dlpack__"):
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = source.__dlpack__()
    try:
        is_read_only = _runtime.is_dlpack_read_only(capsule)
        # NumPy reads DLPack, but has no bfloat16.
        is_bfloat16 = _runtime.retag_dlpack(capsule, _DLPACK_BFLOAT, _DLPACK_UNSIGNED)
        array = np.from_dlpack(_CapsuleProvider(capsule))
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"cannot import this {type(source).__name__} by DLPack: {str(error).rstrip('.')}. "
            "Pass an array on the CPU, of a dtype that Tenon has."
        ) from None
    # A capsule from before DLPack 1.0 has no flags and is writable, yet NumPy makes it read-only.
    if array.size and not is_read_only and not array.flags.writeable:
        array = np.asarray(_WritableInterface(array))
    return array.view(as_dtype("bfloat16").numpy) if is_bfloat16 else array
