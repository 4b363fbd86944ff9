"""Creating tensors from Python data, NumPy arrays and other libraries' arrays."""

from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import DLPACK_CUDA, Array, copy_to_tensor, import_dlpack, wrap_array
from tenon.core.device import Device, as_device, check_storage_options, gpu
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, DTypeError, ShapeError, describe_type
from tenon.core.symbols import SymNumber
from tenon.core.tensor import Tensor
from tenon.core.tracing import current


def tensor(
    data: Any,
    dtype: DType | None = None,
    requires_grad: bool = False,
    *,
    device: Device | str | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Copy `data` into a new tensor. Python floats take the default dtype; arrays keep theirs.

    >>> tensor([[1, 2], [3, 4]])
    tensor([[1, 2],
            [3, 4]])
    """
    if pin_memory:
        check_storage_options(None, pin_memory)
    if isinstance(data, Tensor) or _is_on_gpu(data):
        source = from_dlpack(data)
        result = source.to(dtype or source.dtype, device, copy=True)
    elif isinstance(data, SymNumber) and current.tracer:
        result = current.tracer.scalar_to_tensor(data).to(
            dtype or dtypes.dtype_of_number(data.hint)
        )
    else:
        array = _to_array(data)
        if dtype is None and array.dtype == np.float64 and _holds_python_numbers(data):
            dtype = dtypes.get_default_dtype()
        result = copy_to_tensor(array, as_dtype(dtype or array.dtype.name), as_device(device))
    return result.requires_grad_() if requires_grad else result


def _is_on_gpu(data: Any) -> bool:
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] == DLPACK_CUDA[0]


def _to_array(data: Any) -> Array:
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        return import_dlpack(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise ShapeError(
            "tensor: the nested sequences have different lengths. Pad them to the same length."
        ) from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise DTypeError(
            f"tensor: expected real numbers that fit in 64 bits, but the data holds {array.dtype} "
            "values. Convert them to numbers first."
        )
    return array


def _holds_python_numbers(data: Any) -> bool:
    """Whether the first element of the nested sequences is a Python number, not a NumPy one."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return type(data) in (float, int, bool, list, tuple, range)


def asarray(data: Any, dtype: DType | None = None, *, device: Device | str | None = None) -> Tensor:
    """Convert `data` to a tensor. An array or tensor of the right dtype is shared, not copied."""
    if not isinstance(data, Tensor | np.ndarray) and _is_on_gpu(data):
        data = from_dlpack(data)
    if not isinstance(data, Tensor):
        if not hasattr(data, "__dlpack__"):
            return tensor(data, dtype, device=device)
        array = _to_array(data)
        if dtype is not None and array.dtype != as_dtype(dtype).numpy:
            return tensor(array, dtype, device=device)
        data = wrap_array(array)
    result: Tensor = data.to(dtype or data.dtype, device)
    return result


def from_numpy(array: Array) -> Tensor:
    """Return a tensor that shares the memory of a NumPy array."""
    if not isinstance(array, np.ndarray):
        raise ArgumentError(
            f"from_numpy: expected a NumPy array, got {describe_type(array)}. Use tensor()."
        )
    return wrap_array(array)


def from_dlpack(source: Any) -> Tensor:
    """Return a tensor that shares the memory of another library's array, or of a DLPack capsule."""
    if isinstance(source, Tensor):
        return source.detach()
    if not isinstance(source, np.ndarray) and _is_on_gpu(source):
        return gpu.backend.from_dlpack(source)
    if not hasattr(source, "__dlpack__") and type(source).__name__ != "PyCapsule":
        raise ArgumentError(
            "from_dlpack: expected a DLPack capsule or an object with __dlpack__, got a "
            f"{type(source).__name__}. Use tensor()."
        )
    return wrap_array(source if isinstance(source, np.ndarray) else import_dlpack(source))


def is_tensor(value: object) -> bool:
    """Whether `value` is a tensor."""
    return isinstance(value, Tensor)


def numel(input: Tensor) -> int:
    """The number of elements in `input`."""
    return input.numel()


def is_floating_point(input: Tensor) -> bool:
    """Whether `input` has a floating-point dtype."""
    return input.is_floating_point()
