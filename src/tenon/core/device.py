"""Devices and memory formats, under PyTorch's names, and the interface of a GPU backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Protocol

from tenon import _runtime
from tenon.core.errors import ArgumentError, DeviceError

if TYPE_CHECKING:
    from tenon.core.arrays import Array
    from tenon.core.layout import Layout
    from tenon.core.tensor import Tensor
    from tenon.dispatch.call import ResolvedCall
    from tenon.dispatch.launch import KernelOutcome


@dataclass(frozen=True, init=False)
class Device:
    """Where a tensor lives: `"cpu"`, or `"cuda"` for the first visible GPU."""

    type: str

    def __init__(self, type: Device | str | int, index: int | None = None) -> None:
        if isinstance(type, int):
            index = type
            type = "cuda"
        name = str(type) if index is None else f"{type}:{index}"
        device_type = name.removesuffix(":0")
        if device_type not in ("cpu", "cuda"):
            remedy = "Use 'cpu' or 'cuda'"
            if device_type.startswith("cuda:"):
                remedy += ", and choose the GPU with CUDA_VISIBLE_DEVICES"
            raise DeviceError(f"Tenon has no device '{name}'. {remedy}.")
        object.__setattr__(self, "type", device_type)

    @property
    def index(self) -> int | None:
        """0 for the GPU, and None for the CPU."""
        return 0 if self.type == "cuda" else None

    def __str__(self) -> str:
        return self.type

    def __enter__(self) -> Device:
        """Make this the device of new tensors within a `with` block. Only the CPU can be."""
        if self.type != "cpu":
            raise DeviceError(
                "new tensors are always on the CPU by default. Pass device='cuda' where you create "
                "them, and move modules with cuda()."
            )
        return self

    def __exit__(self, *_: object) -> None:
        pass


# Every tensor's device is one of these two objects, so it can be compared with `is`.
CPU = Device("cpu")
CUDA = Device("cuda")


class DeviceBackend(Protocol):
    """The interface of a GPU backend. The C++ runtime never reads the GPU's memory."""

    def allocate(self, layout: Layout) -> Tensor: ...
    def read(self, x: Tensor) -> Array: ...
    def write(self, x: Tensor, array: Array) -> None: ...
    def run(
        self, call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> KernelOutcome: ...
    def to_dlpack(self, x: Tensor, options: dict[str, Any]) -> object: ...
    def from_dlpack(self, source: Any) -> Tensor: ...
    def synchronize(self) -> None: ...
    def release_memory(self) -> None: ...


class _LazyGpuBackend:
    """Loads the GPU backend on first use.

    While `loaded` is None no tensor is on the GPU, so ops can skip their device checks.
    """

    loaded: DeviceBackend | None = None
    # The top-level package supplies this function, since `tenon.cuda` is a higher layer.
    load_backend: Callable[[], DeviceBackend]

    @property
    def backend(self) -> DeviceBackend:
        if self.loaded is None:
            self.loaded = self.load_backend()
        return self.loaded


gpu = _LazyGpuBackend()


def as_device(device: Device | str | int | None) -> Device:
    """Convert `device` to `CPU` or `CUDA`. Asking for CUDA without a GPU raises `DeviceError`.

    None means the CPU, except inside an op, where it means the device that the op runs on.
    """
    if device is None:
        return _runtime.current_flags().device
    return CUDA if Device(device) == CUDA and gpu.backend else CPU


class TensorLayout(Enum):
    """How a tensor's elements are stored. Tenon has no sparse tensors, so there is one way."""

    strided = 0


def check_storage_options(layout: object, pin_memory: object) -> None:
    """Refuse the values of a factory's `layout` and `pin_memory` that Tenon cannot provide."""
    if layout not in (None, TensorLayout.strided):
        raise ArgumentError(f"layout is {layout!r}. Tenon's tensors are all tenon.strided.")
    if pin_memory:
        raise DeviceError("Tenon has no page-locked memory. Omit pin_memory.")


class MemoryFormat(Enum):
    """The order of a tensor's dimensions in memory."""

    contiguous_format = 0
    channels_last = 1
    channels_last_3d = 2
    preserve_format = 3
