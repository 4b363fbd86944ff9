"""Devices and memory formats, as programs written for PyTorch name them."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Protocol

from tenon import _runtime
from tenon.core.errors import DeviceError

if TYPE_CHECKING:
    from tenon.core.arrays import Array
    from tenon.core.layout import Layout
    from tenon.core.tensor import Tensor
    from tenon.dispatch.call import Call
    from tenon.dispatch.launch import Outcome


@dataclass(frozen=True, init=False)
class Device:
    """Where a tensor lives: on `"cpu"`, or on `"cuda"`, the first GPU that is visible."""

    type: str

    def __init__(self, type: Device | str, index: int | None = None) -> None:
        name = str(type) if index is None else f"{type}:{index}"
        kind = name.removesuffix(":0")
        if kind not in ("cpu", "cuda"):
            hint = ", and choose the GPU with CUDA_VISIBLE_DEVICES" * kind.startswith("cuda:")
            raise DeviceError(f"Tenon has no device '{name}'. Use 'cpu' or 'cuda'{hint}.")
        object.__setattr__(self, "type", kind)

    def __str__(self) -> str:
        return self.type


# Tensors have these very objects.
CPU, CUDA = Device("cpu"), Device("cuda")


class Backend(Protocol):
    """All that Tenon asks of a device. The runtime never reads its memory."""

    def allocate(self, layout: Layout) -> Tensor: ...
    def read(self, x: Tensor) -> Array: ...
    def write(self, x: Tensor, array: Array) -> None: ...
    def run(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Outcome: ...
    def export(self, x: Tensor, options: dict[str, Any]) -> object: ...
    def adopt(self, source: Any) -> Tensor: ...
    def synchronize(self) -> None: ...
    def release_memory(self) -> None: ...


class _Gpu:
    """Until its backend is loaded no tensor is on the GPU, and no op needs to look."""

    loaded: Backend | None = None

    @property
    def backend(self) -> Backend:
        if self.loaded is None:
            self.loaded = importlib.import_module("tenon.cuda.backend").load()
        return self.loaded


gpu = _Gpu()


def as_device(device: Device | str | None) -> Device:
    """`CPU`, or `CUDA` if there is a GPU. None is the CPU, or within an op that op's device."""
    if device is None:
        return _runtime.current_flags().device
    return CUDA if Device(device) == CUDA and gpu.backend else CPU


class MemoryFormat(Enum):
    """The order of a tensor's axes in memory."""

    contiguous_format = 0
    channels_last = 1
    channels_last_3d = 2
    preserve_format = 3
