"""Support for tensors on an NVIDIA GPU, through CuPy."""

from tenon.core.device import gpu
from tenon.core.errors import DeviceError
from tenon.core.missing_names import add_missing_name_hints as _explain_absences

__all__ = ["is_available", "synchronize"]


def is_available() -> bool:
    """Return whether tensors can live on a GPU, which needs CuPy and a GPU that CuPy finds."""
    try:
        return gpu.backend is not None
    except DeviceError:
        return False


def synchronize() -> None:
    """Wait until the GPU has finished all the work that was queued on it."""
    gpu.backend.synchronize()


_explain_absences(__name__)
