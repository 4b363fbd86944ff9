"""The `map_location` argument of `load`, which chooses the device of each storage."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from tenon.core.device import CPU, Device, as_device
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.placement import move_to_device

MapLocation: TypeAlias = (
    Device | str | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None
)
# Moves a storage from the CPU to its device, given the name of the device that it was saved from.
Placement: TypeAlias = Callable[[Tensor, str], Tensor]


def as_placement(map_location: MapLocation) -> Placement:
    if isinstance(map_location, Mapping):
        return lambda x, saved: move_to_device(x, as_device(map_location.get(saved, CPU)))
    if not callable(map_location):
        device = as_device(map_location)
        return lambda x, _: move_to_device(x, device)

    def place(storage: Tensor, saved: str) -> Tensor:
        result = map_location(storage, saved)
        if result is None:
            return storage
        if not isinstance(result, Tensor) or not result._layout.matches(storage._layout):
            raise ArgumentError(
                "load: the map_location function returned a different value. It must return the "
                "storage, its copy on another device, or None."
            )
        return result

    return place
