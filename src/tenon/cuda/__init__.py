"""Support for tensors on an NVIDIA GPU, through CuPy."""

import sys
from importlib.util import find_spec

from tenon.core import dtypes as _dtypes
from tenon.core.device import CUDA, Device, as_device, gpu
from tenon.core.errors import DeviceError
from tenon.core.missing_names import add_missing_name_hints as _add_missing_name_hints
from tenon.core.tensor_types import TENSOR_TYPES as _TENSOR_TYPES
from tenon.ops.generator import manual_seed as _manual_seed

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "amp",
    "current_device",
    "device_count",
    "empty_cache",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "set_device",
    "synchronize",
]

BoolTensor = _TENSOR_TYPES[_dtypes.bool_, CUDA]
ByteTensor = _TENSOR_TYPES[_dtypes.uint8, CUDA]
IntTensor = _TENSOR_TYPES[_dtypes.int32, CUDA]
LongTensor = _TENSOR_TYPES[_dtypes.int64, CUDA]
HalfTensor = _TENSOR_TYPES[_dtypes.float16, CUDA]
FloatTensor = _TENSOR_TYPES[_dtypes.float32, CUDA]
DoubleTensor = _TENSOR_TYPES[_dtypes.float64, CUDA]


def is_available() -> bool:
    """Return whether tensors can live on a GPU, which needs CuPy and a GPU that CuPy finds."""
    # Training loops ask at every step, and the error that says how to install CuPy is slow to make.
    if not (gpu.loaded or "cupy" in sys.modules or find_spec("cupy")):
        return False
    try:
        return gpu.backend is not None
    except DeviceError:
        return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return whether the GPU can hold bfloat16 tensors. Tenon computes on them in float32."""
    return including_emulation and is_available()


def device_count() -> int:
    """Return the number of GPUs that Tenon can use, which is 0 or 1."""
    return int(is_available())


def current_device() -> int:
    """Return 0, the index of the GPU. Without a GPU, raise `DeviceError`."""
    as_device(CUDA)
    return 0


def set_device(device: Device | str | int) -> None:
    """Check that `device` is the GPU that Tenon uses. A negative index does nothing."""
    if not (isinstance(device, int) and device < 0) and as_device(device) is not CUDA:
        raise DeviceError(f"set_device: expected a GPU, got '{device}'. Delete the call.")


def synchronize(device: Device | str | int | None = None) -> None:
    """Wait until the GPU has finished all the work that was queued on it."""
    if device is not None:
        set_device(device)
    gpu.backend.synchronize()


def empty_cache() -> None:
    """Return the GPU's unused memory to its driver, if the GPU has been used."""
    if gpu.loaded:
        gpu.loaded.release_memory()


def manual_seed(seed: int) -> None:
    """Seed the generator of the GPU, which the CPU shares. Without a GPU, do nothing."""
    if is_available():
        _manual_seed(seed)


manual_seed_all = manual_seed

_add_missing_name_hints(__name__)
