"""Tensors on an NVIDIA GPU, through CuPy."""

from tenon.core.absent import explain_absences as _explain_absences
from tenon.core.device import gpu
from tenon.core.errors import DeviceError

__all__ = ["is_available", "synchronize"]


def is_available() -> bool:
    """Whether tensors can live on a GPU: CuPy is installed, and it finds one."""
    try:
        return gpu.backend is not None
    except DeviceError:
        return False


def synchronize() -> None:
    """Wait until the GPU has done all that was asked of it."""
    gpu.backend.synchronize()


_explain_absences(__name__)
