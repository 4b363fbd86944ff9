"""PyTorch's process-wide settings: determinism, matmul precision and the default device."""

import warnings
from dataclasses import dataclass

from tenon import cuda
from tenon.core.device import CPU, Device
from tenon.core.dtypes import set_default_dtype
from tenon.core.errors import ArgumentError
from tenon.core.tensor_types import TensorType, as_tensor_type

_MATMUL_PRECISIONS = ("highest", "high", "medium")


@dataclass
class _Settings:
    deterministic: bool = False
    matmul_precision: str = "highest"


_settings = _Settings()


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for results that repeat. On a CPU they always do, for the same number of threads."""
    if mode and cuda.is_available():
        warnings.warn("On the GPU, scattered sums may still differ between runs.", stacklevel=2)
    _settings.deterministic = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    """Return the last `mode` of `use_deterministic_algorithms`."""
    return _settings.deterministic


def set_float32_matmul_precision(precision: str) -> None:
    """Set the lowest precision that a float32 matmul may have. Tenon's always have the highest."""
    if precision not in _MATMUL_PRECISIONS:
        raise ArgumentError(
            f"set_float32_matmul_precision: got {precision!r}. Use one of {_MATMUL_PRECISIONS}."
        )
    _settings.matmul_precision = precision


def get_float32_matmul_precision() -> str:
    """Return the last `precision` of `set_float32_matmul_precision`."""
    return _settings.matmul_precision


def get_default_device() -> Device:
    """Return the device of new tensors, which is the CPU."""
    return CPU


def set_default_device(device: Device | str | int | None) -> None:
    """Check that `device` is the CPU, which is the only default that Tenon has."""
    if device is not None:
        Device(device).__enter__()


def set_default_tensor_type(t: TensorType | str) -> None:
    """Make the dtype of a class such as `DoubleTensor` the default."""
    tensor_type = as_tensor_type(t)
    set_default_device(tensor_type.device)
    set_default_dtype(tensor_type.dtype)
