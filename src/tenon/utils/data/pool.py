"""Starts, talks to and stops a loader's worker processes, from the main process."""

import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import time
import weakref
from collections.abc import Callable, Iterator

from tenon.core.errors import TenonError
from tenon.utils.data.epoch import EpochSettings
from tenon.utils.data.fetcher import BatchFetcher, BatchRequest
from tenon.utils.data.transport import Mailbox
from tenon.utils.data.worker import (
    LIVENESS_CHECK_SECONDS,
    WorkerInfo,
    WorkerReply,
    read_only_file_offsets,
    run_worker,
)

# Each prefetched batch costs a file descriptor, of which a process often has only 1024.
_MAX_PREFETCH_FACTOR = 16
# How long the workers get to finish their current batches before they are killed.
_SHUTDOWN_SECONDS = 5.0


class WorkerHandle:
    """The main process's end of one worker, which answers requests in the order of submission."""

    def __init__(
        self,
        info: WorkerInfo,
        fetcher: BatchFetcher,
        worker_init_fn: Callable[[int], object] | None,
        epoch: EpochSettings,
        prefetch_factor: int,
    ) -> None:
        self._id = info.id
        self._mailboxes = [Mailbox() for _ in range(prefetch_factor)]
        self._submitted = 0
        self._received = 0
        self._connection, worker_end = socket.socketpair()
        # `multiprocessing`, unlike a bare fork, reconnects the queues and manager proxies.
        self.process = multiprocessing.get_context("fork").Process(
            target=run_worker,
            args=(info, fetcher, worker_init_fn, epoch, worker_end, self._mailboxes),
            kwargs={"parent_pid": os.getpid(), "file_offsets": read_only_file_offsets()},
            name=f"tenon-loader-{info.id}",
            daemon=True,
        )
        with worker_end:
            self.process.start()

    @property
    def num_pending(self) -> int:
        return self._submitted - self._received

    def submit(self, request: BatchRequest) -> None:
        self._mailboxes[self._submitted % len(self._mailboxes)].write(request)
        self._submitted += 1
        # A dead worker is reported when its batch is due.
        with contextlib.suppress(ConnectionError):
            self._connection.send(b"\0", socket.MSG_NOSIGNAL)

    def receive(self, timeout: float) -> WorkerReply:
        """Wait for the reply to the oldest pending request. A `timeout` of 0 means no limit."""
        reply: WorkerReply = self._wait_for_reply(timeout).read()
        return reply

    def discard_pending(self, timeout: float) -> None:
        while self.num_pending:
            self._wait_for_reply(timeout)

    def _wait_for_reply(self, timeout: float) -> Mailbox:
        deadline = time.monotonic() + (timeout or math.inf)
        while True:
            seconds = min(deadline - time.monotonic(), LIVENESS_CHECK_SECONDS)
            if multiprocessing.connection.wait([self._connection], seconds):
                break
            # A child of the worker may keep the socket open after the worker has died.
            if not self.process.is_alive():
                raise self._exit_error()
            if time.monotonic() >= deadline:
                raise TenonError(
                    f"DataLoader: no batch came within {timeout} s from worker {self._id}. "
                    "Increase timeout, or pass 0 for no limit."
                )
        with contextlib.suppress(ConnectionError):
            if self._connection.recv(1):
                mailbox = self._mailboxes[self._received % len(self._mailboxes)]
                self._received += 1
                return mailbox
        raise self._exit_error()

    def _exit_error(self) -> TenonError:
        self.process.join(_SHUTDOWN_SECONDS)
        code = self.process.exitcode
        cause = f"with exit code {code}"
        if code is not None and code < 0:
            cause = f"on signal {-code} ({signal.strsignal(-code)})"
        remedy = "Set num_workers=0 to debug the dataset in the main process."
        if code == -signal.SIGKILL:
            remedy = "The system may be out of memory. Use fewer workers or smaller batches."
        return TenonError(
            f"DataLoader: worker {self._id} (pid {self.process.pid}) exited unexpectedly {cause}. "
            f"{remedy}"
        )

    def hang_up(self) -> None:
        # `close` alone would go unnoticed, since workers inherit copies of this socket.
        with self._connection, contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        for mailbox in self._mailboxes:
            mailbox.close()


class WorkerPool:
    """A loader's workers. They stop on `close`, or when the pool is garbage collected."""

    def __init__(
        self,
        fetcher: BatchFetcher,
        worker_init_fn: Callable[[int], object] | None,
        epoch: EpochSettings,
        num_workers: int,
        prefetch_factor: int,
    ) -> None:
        self.workers: list[WorkerHandle] = []
        self.prefetch_factor = min(prefetch_factor, _MAX_PREFETCH_FACTOR)
        self.owner_pid = os.getpid()
        self.close = weakref.finalize(self, _stop_workers, self.workers, self.owner_pid)
        with _forking():
            for worker_id in range(num_workers):
                info = WorkerInfo(worker_id, num_workers, epoch.seed + worker_id, fetcher.dataset)
                worker = WorkerHandle(info, fetcher, worker_init_fn, epoch, self.prefetch_factor)
                self.workers.append(worker)

    def kill(self) -> None:
        """Stop the workers without waiting for their current batches."""
        for worker in self.workers:
            worker.process.kill()
        self.close()


@contextlib.contextmanager
def _forking() -> Iterator[None]:
    """Prepare this process to start workers."""
    # Ctrl-C is held back until a worker has installed its own handler.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    # `multiprocessing` forbids a daemon, such as a `Pool` worker, to have children that it could
    # orphan. These workers exit by themselves when their parent dies.
    process = multiprocessing.current_process()
    was_daemon = process.daemon
    process.daemon = False
    try:
        yield
    finally:
        process.daemon = was_daemon
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _stop_workers(workers: list[WorkerHandle], owner_pid: int) -> None:
    if os.getpid() != owner_pid:
        return
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    try:
        for worker in workers:
            worker.hang_up()
        for worker in workers:
            worker.process.join(max(0.0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
        workers.clear()
