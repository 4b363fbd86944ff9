"""The MPI job that this process belongs to: joining it, keeping ranks in step, and aborting."""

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

# Launchers set these variables. Slurm's is last, since mpirun starts its daemons with srun.
_WORLD_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID")
_ANNOUNCEMENT_BYTES = 128
_EXIT_ACTION = "its exit"


class MpiJob:
    """A job of two or more ranks.

    Before each collective the ranks exchange a description of it, so that mismatched calls raise an
    error and do not hang. An uncaught exception on one rank aborts them all.
    """

    def __init__(self, mpi: ModuleType) -> None:
        self.mpi = mpi
        self.comm = mpi.COMM_WORLD.Dup()
        self._announcement_comm = mpi.COMM_WORLD.Dup()
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._pid = os.getpid()
        self._is_out_of_step = False
        self._share_cores()
        sys.excepthook = functools.partial(self._handle_uncaught_exception, sys.excepthook)
        atexit.register(self._handle_exit)

    def _share_cores(self) -> None:
        """Divide the CPUs among the ranks that share them, unless the user set a thread count."""
        own_cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        node = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        ranks_on_these_cpus = sum(
            not own_cpus.isdisjoint(other) for other in node.allgather(own_cpus)
        )
        node.Free()
        is_user_set = os.environ.get("TENON_THREADS") or os.environ.get("OMP_NUM_THREADS")
        if not is_user_set and get_num_threads() == usable_cpus():
            set_num_threads(max(1, usable_cpus() // ranks_on_these_cpus))

    def announce(self, action: str) -> Callable[[], None]:
        """Tell the other ranks which collective this rank runs next.

        Return a function that waits for their announcements, and raises if any of them differs.
        """
        text = action.encode()
        if len(text) > _ANNOUNCEMENT_BYTES:
            text = b"%s... #%08x" % (text[: _ANNOUNCEMENT_BYTES - 13], zlib.crc32(text))
        own_announcement = np.array([text], f"S{_ANNOUNCEMENT_BYTES}")
        announcements = np.empty(self.size, f"S{_ANNOUNCEMENT_BYTES}")
        request = self._announcement_comm.Iallgather(
            own_announcement.view(np.uint8), announcements.view(np.uint8)
        )

        def check() -> None:
            self.wait(request, spin_seconds=0.05)
            others = np.flatnonzero(announcements != own_announcement)
            if others.size:
                self._is_out_of_step = True
                other_action = announcements[others[0]].decode(errors="replace")
                raise TenonError(
                    f"the ranks are out of step: rank {self.rank} is at {action}, and rank "
                    f"{others[0]} at {other_action}. If that rank reported an error, fix it. "
                    "Otherwise make every rank run the same collectives on the same shapes."
                )

        return check

    @staticmethod
    def wait(request: Any, spin_seconds: float = float("inf")) -> None:
        """Poll `request` until it completes, and sleep between polls after `spin_seconds`.

        MPI's own wait would occupy a core that another rank may need, and would ignore Ctrl-C.
        """
        start = time.monotonic()
        while not request.Test():
            if time.monotonic() - start > spin_seconds:
                time.sleep(5e-4)
            else:
                os.sched_yield()

    def _handle_uncaught_exception(
        self,
        previous_hook: Callable[..., object],
        error_type: type[BaseException],
        error: BaseException,
        traceback: TracebackType | None,
    ) -> None:
        error.add_note(f"This happened on rank {self.rank} of {self.size}.")
        previous_hook(error_type, error, traceback)
        if os.getpid() == self._pid:
            self._abort()

    def _handle_exit(self) -> None:
        """Abort the job unless every other rank is exiting too."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        if not self._is_out_of_step:
            with contextlib.suppress(TenonError):
                return self.announce(_EXIT_ACTION)()
        self._abort()

    def _abort(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # On an abort, the launcher drops any output that it has not forwarded yet.
        time.sleep(0.5)
        self.mpi.COMM_WORLD.Abort(1)


def _first_integer_variable(names: tuple[str, ...]) -> int | None:
    """The value of the first of these environment variables that holds an integer."""
    for name in names:
        text = os.environ.get(name, "")
        if text.isdecimal():
            return int(text)
    return None


@functools.cache
def current_job() -> MpiJob | None:
    """Return this process's job, or None if it runs alone. The first call initialises MPI."""
    world_size = _first_integer_variable(_WORLD_SIZE_VARIABLES)
    launcher_rank = _first_integer_variable(_RANK_VARIABLES)
    if world_size == 1 or (
        world_size is None and launcher_rank is None and "mpi4py.MPI" not in sys.modules
    ):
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
        return MpiJob(mpi)
    if world_size or launcher_rank:
        raise TenonError(
            f"the launcher started {world_size or 'several'} ranks, but mpi4py's MPI library "
            f"({mpi.get_vendor()[0]}) sees only one. Use that library's mpirun, or an mpi4py that "
            "was built for the launcher's MPI. With srun, set the --mpi option."
        )
    return None


def rank() -> int:
    """Return the index of this process in the job, from 0 to `size() - 1`."""
    return job.rank if (job := current_job()) else 0


def size() -> int:
    """Return the number of processes in the job, which is 1 without a launcher."""
    return job.size if (job := current_job()) else 1
