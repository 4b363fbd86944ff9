"""Data-parallel training over MPI. Without a launcher such as `mpirun`, there is one rank."""

from tenon.core.missing_names import add_missing_name_hints as _add_missing_name_hints
from tenon.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    gather,
    reduce,
)
from tenon.distributed.job import rank, size
from tenon.distributed.parallel import DataParallel
from tenon.distributed.process_group import (
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
)
from tenon.distributed.sampler import DistributedSampler

__all__ = [
    "DataParallel",
    "DistributedSampler",
    "ReduceOp",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "get_backend",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
    "rank",
    "reduce",
    "size",
]

_add_missing_name_hints(__name__)
