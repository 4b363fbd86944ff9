"""Data-parallel training over MPI. Without a launcher such as `mpirun`, there is one rank."""

from tenon.core.missing_names import add_missing_name_hints as _explain_absences
from tenon.distributed.collectives import all_reduce, barrier, broadcast, gather
from tenon.distributed.job import rank, size
from tenon.distributed.parallel import DataParallel
from tenon.distributed.sampler import DistributedSampler

__all__ = [
    "DataParallel",
    "DistributedSampler",
    "all_reduce",
    "barrier",
    "broadcast",
    "gather",
    "rank",
    "size",
]

_explain_absences(__name__)
