"""Tensors as NumPy arrays and arrays as tensors, on the same memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tenon import _runtime
from tenon.core.device import CPU, Device, gpu
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, DeviceError
from tenon.core.layout import Layout, dense, strided
from tenon.core.tracing import current

if TYPE_CHECKING:
    from tenon.core.tensor import Tensor

# An array or a NumPy scalar. NumPy's own stubs lose track of which after almost any call.
Array: TypeAlias = Any

# The values of `Tensor._access`.
WRITABLE, READ_ONLY, COPIED_VIEW = range(3)

_DLPACK_UNSIGNED, _DLPACK_BFLOAT = 1, 4
DLPACK_CPU, DLPACK_CUDA = (1, 0), (2, 0)


def allocate(layout: Layout) -> Tensor:
    """A tensor on the device of `layout`, whose values are yet to be written."""
    return _runtime.allocate(layout) if layout.device is CPU else gpu.backend.allocate(layout)


def check_on_cpu(x: Tensor) -> None:
    if x._layout.device is not CPU:
        raise DeviceError("NumPy cannot see the memory of a tensor on cuda. Call cpu() first.")


def array_of(x: Tensor, writable: bool = False) -> Array:
    """An array on the memory of `x`. While a writable one lives, `x` is never packed and cached.

    A tensor on the GPU gives a copy, and none that is writable.
    """
    layout = x._layout
    if tracer := current.tracer:
        tracer.check_readable(x)
    if 0 in layout.sizes:
        return np.empty(layout.sizes, layout.dtype.numpy)
    if layout.device is not CPU:
        if writable:
            check_on_cpu(x)
        _runtime.taint()
        return gpu.backend.read(x)
    strides = [step * layout.dtype.itemsize for step in layout.strides]
    loan = _runtime.Loan(x, writable)
    return np.ndarray(layout.sizes, layout.dtype.numpy, loan, -layout.extent()[0], strides)


def tensor_on(array: Array) -> Tensor:
    """A tensor on the memory of `array`, or on a copy if kernels could not read its bytes."""
    dtype = as_dtype(array.dtype)
    # Kernels rely on a boolean being 0 or 1. Pillow's masks hold 255.
    is_loose = array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1
    if not array.dtype.isnative or not array.flags.aligned or array.size == 0 or is_loose:
        return tensor_from(array, dtype)
    strides = tuple(step // dtype.itemsize for step in array.strides)
    address = array.__array_interface__["data"][0]
    layout = strided(dtype, array.shape, strides)
    return _runtime.wrap(array, address, layout, array.flags.writeable)


def tensor_from(array: Array, dtype: DType, device: Device = CPU) -> Tensor:
    """A row-major copy of `array`."""
    result = allocate(dense(dtype, array.shape).on(device))
    fill(result, array.view(np.uint8) != 0 if array.dtype == np.bool_ else array)
    return result


def fill(x: Tensor, array: Array) -> None:
    with np.errstate(all="ignore"):
        if x._layout.device is CPU:
            np.copyto(array_of(x, writable=True), array, casting="unsafe")
        elif x._layout.numel:
            gpu.backend.write(x, array)


def export_dlpack(array: Array, **options: Any) -> object:
    # PyTorch aborts on a negative stride.
    if any(step < 0 for step in array.strides):
        if options.get("copy") is False:
            raise BufferError("A reversed view cannot be shared by DLPack. Use contiguous().")
        options["copy"] = True
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _runtime.retag_dlpack(capsule, _DLPACK_UNSIGNED, _DLPACK_BFLOAT)
    return capsule


class _Capsule:
    """Hands NumPy a capsule that was already asked for."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule


class _Writable:
    """Shows NumPy an array's memory as writable."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def import_dlpack(source: Any) -> Array:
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
        array = np.from_dlpack(_Capsule(capsule))
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"this {type(source).__name__} cannot be taken by DLPack: {str(error).rstrip('.')}. "
            "Give an array on the CPU, of a dtype that Tenon has."
        ) from None
    # Only its flag makes a capsule read-only, but NumPy treats one with no flags so too.
    if array.size and not is_read_only and not array.flags.writeable:
        array = np.asarray(_Writable(array))
    return array.view(as_dtype("bfloat16").numpy) if is_bfloat16 else array
