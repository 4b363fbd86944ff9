"""PyTorch's process groups. Tenon has one, the MPI job, which the launcher creates."""

import datetime
import os
import warnings
from dataclasses import dataclass

from tenon.core.device import Device, as_device
from tenon.core.errors import ArgumentError, TenonError
from tenon.distributed import job

_BACKENDS = ("mpi", "gloo", "nccl")


@dataclass
class ProcessGroup:
    """The group of all the ranks."""

    _is_initialized: bool = False


_WORLD = ProcessGroup()


class group:
    """Holds `WORLD`, the only process group."""

    WORLD = _WORLD


def check_group(name: str, process_group: ProcessGroup | None) -> None:
    if process_group is not None and process_group is not _WORLD:
        raise ArgumentError(
            f"{name}: the only process group is that of all the ranks, got {process_group!r}. "
            "Pass None or group.WORLD."
        )


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: Device | int | None = None,
) -> None:
    """Join the MPI job, and check that it has the size and the rank that the script expects.

    MPI carries the messages for every `backend`. Its launcher has already connected the ranks, so
    the address in `init_method` is not used.
    """
    if backend is not None and backend not in _BACKENDS:
        raise ArgumentError(f"init_process_group: backend is {backend!r}. Use one of {_BACKENDS}.")
    if device_id is not None:
        as_device(device_id)
    if timeout is not None:
        warnings.warn("init_process_group: Tenon's collectives never time out.", stacklevel=2)
    # torchrun sets these variables, and each of its processes would otherwise train alone.
    world_size = int(os.environ.get("WORLD_SIZE", job.size())) if world_size < 0 else world_size
    rank = int(os.environ.get("RANK", job.rank())) if rank < 0 else rank
    if (rank, world_size) != (job.rank(), job.size()):
        raise TenonError(
            f"init_process_group: the script expects rank {rank} of {world_size}, but this process "
            f"is rank {job.rank()} of {job.size()}. Start it with `mpirun -n {world_size}`, in "
            "place of torchrun or spawn(), and take the rank from get_rank()."
        )
    _WORLD._is_initialized = True


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Make `is_initialized` false again. The MPI job itself lasts until the process exits."""
    check_group("destroy_process_group", group)
    _WORLD._is_initialized = False


def is_available() -> bool:
    """Return True. A single process needs no MPI."""
    return True


def is_initialized() -> bool:
    """Return whether `init_process_group` has been called."""
    return _WORLD._is_initialized


def get_backend(group: ProcessGroup | None = None) -> str:
    """Return "mpi"."""
    check_group("get_backend", group)
    return "mpi"


def get_rank(group: ProcessGroup | None = None) -> int:
    """The same as `rank()`."""
    check_group("get_rank", group)
    return job.rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The same as `size()`."""
    check_group("get_world_size", group)
    return job.size()
