"""Devices and memory formats, as programs written for PyTorch name them."""

from dataclasses import dataclass
from enum import Enum

from tenon.core.errors import ArgumentError


@dataclass(frozen=True)
class Device:
    """Where a tensor lives. Tenon computes on `"cpu"`."""

    type: str

    def __post_init__(self) -> None:
        check_device(self.type)
        object.__setattr__(self, "type", "cpu")

    def __str__(self) -> str:
        return self.type


def check_device(device: object) -> None:
    if device is not None and str(device) not in ("cpu", "cpu:0"):
        raise ArgumentError(f"Tenon has no device '{device}'. Use 'cpu'.")


class MemoryFormat(Enum):
    """The order of a tensor's axes in memory."""

    contiguous_format = 0
    channels_last = 1
    channels_last_3d = 2
    preserve_format = 3
