"""Queries about the accelerator, which is the GPU if Tenon can use one."""

from tenon import cuda
from tenon.core.device import CUDA, Device
from tenon.cuda import current_device as current_device_index
from tenon.cuda import device_count, is_available, synchronize
from tenon.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "is_available",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> Device | None:
    """Return the GPU's device, or None without a GPU. Availability is always checked."""
    return CUDA if cuda.is_available() else None
