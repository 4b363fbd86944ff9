"""`DataLoader`: its options, and the sampler and collate function that they imply."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tenon.core.errors import ArgumentError
from tenon.ops.generator import Generator
from tenon.utils.data.collate import convert_sample, default_collate
from tenon.utils.data.datasets import Dataset, IterableDataset
from tenon.utils.data.fetcher import BatchFetcher
from tenon.utils.data.iterator import BatchIterator
from tenon.utils.data.samplers import BatchSampler, RandomSampler, SequentialSampler, check_count

if TYPE_CHECKING:
    from tenon.utils.data.pool import WorkerPool

T = TypeVar("T", covariant=True)


class DataLoader(Generic[T]):
    """Iterates over a dataset in batches, which worker processes can load ahead of time.

    Each of `num_workers` forked processes has its own copy of the dataset, and prepares up to
    `prefetch_factor` batches. The workers last for one epoch, unless `persistent_workers` is set.
    An `IterableDataset` is read by every worker if it or `worker_init_fn` calls `get_worker_info`.
    Otherwise one worker reads it, so that no sample is repeated.

    Each batch has its own generator for Tenon's random numbers, so they do not depend on
    `num_workers`. NumPy and `random` are seeded differently in each worker, as in PyTorch.

    `pin_memory` and `pin_memory_device` have no effect, as in PyTorch without an accelerator. The
    workers are always forked and the batches are always in order, whatever
    `multiprocessing_context` and `in_order` are.
    """

    # Persistent workers wait here between epochs.
    _idle_pool: WorkerPool | None = None

    def __init__(
        self,
        dataset: Dataset[T] | Sequence[T],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: object = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        has_order = shuffle or sampler is not None
        if timeout < 0:
            raise ArgumentError(
                f"DataLoader: timeout is {timeout}. Use a number of seconds, or 0 for no limit."
            )
        if shuffle and sampler is not None:
            raise ArgumentError(
                "DataLoader: got both shuffle and a sampler, which sets the order. Drop shuffle."
            )
        if batch_size is None and drop_last:
            raise ArgumentError(
                "DataLoader: drop_last needs batches, but batch_size is None. Pass a batch_size."
            )
        if is_stream and (has_order or batch_sampler is not None):
            raise ArgumentError(
                "DataLoader: an IterableDataset sets its own order. Drop shuffle, sampler and "
                "batch_sampler."
            )
        if batch_sampler is not None and (batch_size != 1 or has_order or drop_last):
            raise ArgumentError(
                "DataLoader: batch_sampler alone decides the batches. Drop batch_size, shuffle, "
                "sampler and drop_last."
            )
        self.prefetch_factor = 2 if prefetch_factor is None else prefetch_factor
        check_count(self, "prefetch_factor", self.prefetch_factor)
        check_count(self, "num_workers", num_workers, minimum=0)

        source: Any = dataset
        self.dataset = source
        if sampler is None and shuffle:
            sampler = RandomSampler(source, generator=generator)
        elif sampler is None:
            # A stream is its own sampler, whose items are samples and not indices.
            sampler = source if is_stream else SequentialSampler(source)
        self.batch_size = batch_size if batch_sampler is None else None
        if self.batch_size is not None:
            check_count(self, "batch_size", self.batch_size)
            batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.drop_last = drop_last
        self.collate_fn = collate_fn or (
            convert_sample if batch_sampler is None else default_collate
        )
        self.num_workers = num_workers
        self.worker_init_fn = worker_init_fn
        self.persistent_workers = persistent_workers
        self.pin_memory = pin_memory
        self.timeout = timeout
        self.generator = generator

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        is_batched = self.batch_sampler is not None
        fetcher = BatchFetcher(self.dataset, self._index_sampler, is_batched, self.collate_fn)
        return BatchIterator(self, fetcher)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the loader starts its own workers."""
        return vars(self) | {"_idle_pool": None}
