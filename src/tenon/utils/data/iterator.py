"""One epoch of a `DataLoader`: hands requests to the workers, and returns batches in order."""

from __future__ import annotations

import itertools
import os
import warnings
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from tenon.core.errors import TenonError
from tenon.utils.data.epoch import EpochSettings, iterate_with_generator
from tenon.utils.data.fetcher import BatchFetcher, BatchRequest, EndOfStream
from tenon.utils.data.transport import MainProcessRequired, WorkerException
from tenon.utils.data.worker import WorkerReply

if TYPE_CHECKING:
    from tenon.utils.data.loader import DataLoader
    from tenon.utils.data.pool import WorkerHandle, WorkerPool


class BatchIterator:
    """Iterates over one epoch. As in PyTorch, it can continue after a batch has raised.

    The workers take turns, so batch `i` of a map-style dataset always comes from worker
    `i % num_workers`, and a seeded run is reproducible.
    """

    _pool: WorkerPool | None = None

    def __init__(self, loader: DataLoader[Any], fetcher: BatchFetcher) -> None:
        self._loader = loader
        self._fetcher = fetcher
        self._epoch = epoch = EpochSettings(loader.generator)
        keys: Iterator[Any] = itertools.repeat(None)
        if not fetcher.is_stream:
            keys = iterate_with_generator(fetcher.sampler, epoch.worker_generator(0))
        self._requests: Iterator[BatchRequest] = (
            BatchRequest(epoch, number, key) for number, key in enumerate(keys, 1)
        )
        # The requests whose replies have not been read, oldest first.
        self._pending: deque[BatchRequest] = deque()
        # The workers that are loading, in the order in which their batches are due.
        self._rotation: deque[WorkerHandle] = deque()
        # The workers that have not been asked for a batch yet.
        self._standby: list[WorkerHandle] = []
        self._num_replies = 0

        runs_user_code = loader.worker_init_fn is not None or not fetcher.only_indexes_tensors()
        if loader.num_workers > 0 and runs_user_code:
            try:
                self._start_workers()
            except MainProcessRequired as reason:
                self._fall_back_to_main_process(reason)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        """An iterator is true even if its dataset is empty or has no length."""
        return True

    def __next__(self) -> Any:
        if self._pool is not None:
            try:
                reply = self._next_reply()
            except MainProcessRequired as reason:
                self._fall_back_to_main_process(reason)
            except BaseException:
                # After a timeout, a dead worker or Ctrl-C, the pool is in an unknown state.
                self._kill_workers()
                self.close()
                raise
            else:
                if isinstance(reply.failure, WorkerException):
                    raise reply.failure.rebuild()
                if reply.failure is None:
                    return reply.batch
                self.close()

        request = next(self._requests)
        try:
            return self._fetcher.fetch(request)
        except EndOfStream:
            raise StopIteration from None
        except StopIteration as error:
            raise RuntimeError("DataLoader: the dataset raised StopIteration.") from error

    def close(self) -> None:
        """End the epoch. The workers stop, unless they are persistent."""
        self._requests = iter(())
        pool, self._pool = self._pool, None
        if pool is not None and self._loader.persistent_workers:
            self._loader._idle_pool = pool
        elif pool is not None:
            pool.close()

    __del__ = close

    def _start_workers(self) -> None:
        # Importing `multiprocessing` is slow, and most programs never need it.
        from tenon.utils.data.pool import WorkerPool

        loader = self._loader
        pool, loader._idle_pool = loader._idle_pool, None
        if pool is None or pool.owner_pid != os.getpid():
            pool = WorkerPool(
                self._fetcher,
                loader.worker_init_fn,
                self._epoch,
                loader.num_workers,
                loader.prefetch_factor,
            )
        for worker in pool.workers:
            worker.discard_pending(loader.timeout)
        self._pool = pool

        # A stream that does not shard itself would repeat in every worker. So one worker reads it,
        # until that worker calls `get_worker_info`, in the dataset or in `worker_init_fn`.
        if self._fetcher.is_stream:
            self._standby = pool.workers[1:]
            self._activate(pool.workers[:1])
        else:
            self._activate(pool.workers)

    def _activate(self, workers: list[WorkerHandle]) -> None:
        assert self._pool is not None
        self._rotation.extend(workers)
        for worker in workers * self._pool.prefetch_factor:
            self._submit_next_request(worker)

    def _submit_next_request(self, worker: WorkerHandle) -> None:
        request = next(self._requests, None)
        if request is not None:
            self._pending.append(request)
            worker.submit(request)

    def _next_reply(self) -> WorkerReply:
        """The reply that is due. Its failure is `EndOfStream` once every worker has finished."""
        while self._rotation:
            worker = self._rotation.popleft()
            if worker.num_pending == 0:
                continue
            reply = worker.receive(self._loader.timeout)
            if isinstance(reply.failure, MainProcessRequired):
                raise reply.failure
            if reply.used_worker_info and self._standby:
                self._activate(self._standby)
                self._standby = []
            if isinstance(reply.failure, EndOfStream):
                self._warn_if_shards_may_be_unread()
                continue
            self._submit_next_request(worker)
            self._rotation.append(worker)
            self._pending.popleft()
            self._num_replies += 1
            return reply
        return WorkerReply(failure=EndOfStream())

    def _warn_if_shards_may_be_unread(self) -> None:
        """A `worker_init_fn` could shard a stream by its argument alone, which nothing reveals."""
        if self._standby and self._loader.worker_init_fn is not None:
            warnings.warn(
                f"DataLoader: only the first of {self._loader.num_workers} workers read the "
                "IterableDataset, because it never called get_worker_info(). If worker_init_fn "
                "shards the dataset, call get_worker_info() there. Otherwise use num_workers=1.",
                stacklevel=4,
            )

    def _kill_workers(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.kill()

    def _fall_back_to_main_process(self, reason: MainProcessRequired) -> None:
        """Load the rest of the epoch without workers, starting with the pending requests."""
        self._kill_workers()
        if self._fetcher.is_stream and self._num_replies:
            self.close()
            raise TenonError(
                f"DataLoader: the workers cannot continue the IterableDataset, because {reason}. "
                "Use num_workers=0."
            ) from None
        warnings.warn(
            f"DataLoader: loading in the main process, because {reason}. Pass num_workers=0 to "
            "silence this warning.",
            stacklevel=3,
        )
        self._requests = itertools.chain(self._pending, self._requests)
        if self._loader.worker_init_fn is not None:
            with self._epoch.applied(self._epoch.worker_generator(0)):
                self._loader.worker_init_fn(0)
