"""The processes that a launcher started: joining them, keeping them in step, and ending them."""

import atexit
import contextlib
import functools
import os
import sys
import time
import zlib
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from tenon.core.errors import TenonError
from tenon.core.extras import require
from tenon.core.host import usable_cpus
from tenon.dispatch.flags import get_num_threads, set_num_threads
from tenon.utils.data.worker import require_main_process

# Slurm's comes last, since mpirun uses srun to start its own daemons.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID")
_NOTICE_BYTES = 128
_ENDED = "its exit"


class Job:
    """Two or more ranks. Each collective is announced, so that a mismatch is no hang."""

    def __init__(self, mpi: ModuleType) -> None:
        self.mpi = mpi
        self.ranks, self._notices = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self.rank: int = self.ranks.Get_rank()
        self.size: int = self.ranks.Get_size()
        self._process, self._is_broken = os.getpid(), False
        self._share_cores()
        sys.excepthook = functools.partial(self._fail, sys.excepthook)
        atexit.register(self._leave)

    def _share_cores(self) -> None:
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        node = self.ranks.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharers = sum(not own.isdisjoint(other) for other in node.allgather(own))
        node.Free()
        is_chosen = os.environ.get("TENON_THREADS") or os.environ.get("OMP_NUM_THREADS")
        if not is_chosen and get_num_threads() == usable_cpus():
            set_num_threads(max(1, usable_cpus() // sharers))

    def announce(self, action: str) -> Callable[[], None]:
        """Tell the others what this rank does next. The result waits, and raises if they differ."""
        text = action.encode()
        if len(text) > _NOTICE_BYTES:
            text = b"%s... #%08x" % (text[: _NOTICE_BYTES - 13], zlib.crc32(text))
        own, notices = (
            np.array([text], f"S{_NOTICE_BYTES}"),
            np.empty(self.size, f"S{_NOTICE_BYTES}"),
        )
        request = self._notices.Iallgather(own.view(np.uint8), notices.view(np.uint8))

        def check() -> None:
            self.wait(request, patience=0.05)
            if (others := np.flatnonzero(notices != own)).size:
                self._is_broken, theirs = True, notices[others[0]].decode(errors="replace")
                raise TenonError(
                    f"the ranks are out of step: rank {self.rank} is at {action}, and rank "
                    f"{others[0]} at {theirs}. Unless that one reported an error, make every rank "
                    "take the same steps, on the same shapes."
                )

        return check

    @staticmethod
    def wait(request: Any, patience: float = float("inf")) -> None:
        """MPI's own wait would hold a core that another rank may need, and ignore Ctrl-C."""
        start = time.monotonic()
        while not request.Test():
            if time.monotonic() - start > patience:
                time.sleep(5e-4)
            else:
                os.sched_yield()

    def _fail(
        self,
        report: Callable[..., object],
        kind: type[BaseException],
        error: BaseException,
        traceback: TracebackType | None,
    ) -> None:
        error.add_note(f"This happened on rank {self.rank} of {self.size}.")
        report(kind, error, traceback)
        if os.getpid() == self._process:
            self._abort()

    def _leave(self) -> None:
        if os.getpid() != self._process or self.mpi.Is_finalized():
            return
        if not self._is_broken:
            with contextlib.suppress(TenonError):
                return self.announce(_ENDED)()
        self._abort()

    def _abort(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # A launcher drops the output that it has not yet passed on.
        time.sleep(0.5)
        self.mpi.COMM_WORLD.Abort(1)


def _first(names: tuple[str, ...]) -> int | None:
    return next(
        (int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), None
    )


@functools.cache
def current_job() -> Job | None:
    """The job that this process belongs to, or None if it is alone. The first call joins it."""
    count, place = _first(_SIZES), _first(_RANKS)
    if count == 1 or (count is None and place is None and "mpi4py.MPI" not in sys.modules):
        return None
    require_main_process("the dataset is the first to use MPI, which a forked process cannot start")
    try:
        mpi = require("mpi4py.MPI", "mpi", "Running on several ranks")
    except TenonError:
        raise
    except RuntimeError as error:
        raise TenonError(
            f"mpi4py found no MPI library ({error}). Load your cluster's MPI, or install mpich."
        ) from None
    if not mpi.Is_initialized():
        mpi.Init_thread()
        atexit.register(lambda: mpi.Is_finalized() or mpi.Finalize())
    if mpi.COMM_WORLD.Get_size() > 1:
        return Job(mpi)
    if count or place:
        raise TenonError(
            f"the launcher started {count or 'several'} ranks, but to mpi4py's MPI "
            f"({mpi.get_vendor()[0]}) this process is alone. Use the mpirun of that MPI, or an "
            "mpi4py that was built for the launcher's. With srun, choose its --mpi."
        )
    return None


def rank() -> int:
    """The number of this process, from 0."""
    return job.rank if (job := current_job()) else 0


def size() -> int:
    """The number of processes."""
    return job.size if (job := current_job()) else 1
