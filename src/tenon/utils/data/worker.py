"""The code that runs inside a loader's worker process.

Workers are forked, as PyTorch's are on Linux. Each therefore has its own copy of the dataset and of
every module's globals, while large arrays stay shared until they are written. The dataset is never
pickled, and the main script is not imported again.
"""

import contextlib
import fcntl
import gc
import itertools
import os
import random
import select
import signal
import socket
import stat
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from tenon.core.device import gpu
from tenon.utils.data.epoch import EpochSettings
from tenon.utils.data.fetcher import BatchFetcher, EndOfStream
from tenon.utils.data.transport import Mailbox, MainProcessRequired, WorkerException

# How often a waiting process checks that the other side is still alive.
LIVENESS_CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class WorkerInfo:
    """Describes a worker. `dataset` is its own copy, and `seed` is the base seed plus `id`."""

    id: int
    num_workers: int
    seed: int
    dataset: Any = field(repr=False)


class WorkerReply(NamedTuple):
    """A worker's answer to one request: a batch, or the reason why there is none."""

    batch: Any = None
    failure: WorkerException | EndOfStream | MainProcessRequired | None = None
    # Whether user code in the worker has called `get_worker_info`, as a sharded stream does.
    used_worker_info: bool = False


_worker_info: WorkerInfo | None = None
_used_worker_info = False


def get_worker_info() -> WorkerInfo | None:
    """Describe the `DataLoader` worker that is running, or return None in the main process.

    The result has `id`, `num_workers`, `seed` and `dataset`, the worker's own copy of the dataset.
    """
    global _used_worker_info
    _used_worker_info = True
    return _worker_info


def require_main_process(reason: str) -> None:
    """In a worker, abandon the batch so that the loader loads it in the main process."""
    if _worker_info is not None:
        raise MainProcessRequired(reason)


class _ForkedGpuBackend:
    """Replaces the GPU backend in a worker, because a CUDA context does not survive a fork."""

    def __getattr__(self, name: str) -> NoReturn:
        raise MainProcessRequired("the dataset uses the GPU, which a forked process cannot")


def read_only_file_offsets() -> dict[int, int]:
    """The offset of each regular file that this process has open read-only, by descriptor."""
    offsets = {}
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
                if is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
                    offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def _reopen_files(offsets: dict[int, int]) -> None:
    """Give inherited files their own offsets, which forked processes would otherwise share."""
    for descriptor, offset in offsets.items():
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{descriptor}", "rb", 0) as file:
            file.seek(offset)
            os.dup2(file.fileno(), descriptor, os.get_inheritable(descriptor))


def _seed_other_libraries(seed: int) -> None:
    """Seed the global generators, which would otherwise repeat in every worker and every epoch."""
    random.seed(seed)
    # Both use the Mersenne Twister, and would give the same numbers for the same seed.
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    # torchvision's transforms draw from PyTorch, whose thread pool does not survive a fork.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(seed)


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Ctrl-C reaches the whole process group. The main process handles it, and ends the workers.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _wait_for_request(connection: socket.socket, parent_pid: int) -> bool:
    """Wait for the next request. Return False if the main process has hung up or died."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    while os.getppid() == parent_pid:
        for _, events in poller.poll(1000 * LIVENESS_CHECK_SECONDS):
            return not events & select.POLLHUP and bool(connection.recv(1))
    return False


def run_worker(
    info: WorkerInfo,
    fetcher: BatchFetcher,
    worker_init_fn: Callable[[int], object] | None,
    epoch: EpochSettings,
    connection: socket.socket,
    mailboxes: Sequence[Mailbox],
    parent_pid: int,
    file_offsets: dict[int, int],
) -> None:
    """The worker's main function: initialise, then answer requests until the loader hangs up."""
    global _worker_info, _used_worker_info
    _worker_info = info
    _used_worker_info = False
    # Collecting inherited objects would copy their pages and run their finalizers a second time.
    gc.freeze()
    _reset_signals()
    _reopen_files(file_offsets)
    _seed_other_libraries(info.seed)
    if gpu.loaded is not None:
        gpu.loaded = cast(Any, _ForkedGpuBackend())
    fetcher.worker_id = info.id

    init_error = None
    try:
        if worker_init_fn is not None:
            generator = epoch.worker_generator(info.id)
            with epoch.applied(generator):
                worker_init_fn(info.id)
            if generator.initial_seed() != info.seed:
                fetcher.user_generator = generator
    except (Exception, MainProcessRequired) as error:
        init_error = error

    for mailbox in itertools.cycle(mailboxes):
        if not _wait_for_request(connection, parent_pid):
            return
        try:
            if init_error is not None:
                raise init_error
            batch = fetcher.fetch(mailbox.read())
            mailbox.write(WorkerReply(batch, None, _used_worker_info))
        except (EndOfStream, MainProcessRequired) as outcome:
            mailbox.write(WorkerReply(None, outcome, _used_worker_info))
        except Exception as error:
            mailbox.write(WorkerReply(None, WorkerException(error, info.id), _used_worker_info))
        with contextlib.suppress(ConnectionError):
            connection.send(b"\0", socket.MSG_NOSIGNAL)
