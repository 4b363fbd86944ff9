"""Batches from a dataset, made ahead of time on threads."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from tenon import _runtime
from tenon.core.conversion import tensor
from tenon.core.dtypes import int64
from tenon.core.errors import ArgumentError
from tenon.dispatch.flags import changed_flags
from tenon.ops import randint
from tenon.ops.generator import Generator, drawing_from
from tenon.utils.data.collate import convert_sample, default_collate
from tenon.utils.data.datasets import Dataset, IterableDataset, Subset, TensorDataset
from tenon.utils.data.prefetch import prefetched
from tenon.utils.data.samplers import BatchSampler, RandomSampler, SequentialSampler, check_count

T = TypeVar("T", covariant=True)

_END = object()


class _Epoch:
    """Runs each piece of an epoch's work alike on whichever thread takes it."""

    def __init__(self, generator: Generator | None) -> None:
        self.seed: int = randint(0, 1 << 62, (), generator=generator).item()
        # Workers with teams of their own would take the cores from the training step.
        self.flags = vars(_runtime.current_flags()) | {"threads": 1}
        self.grad_enabled = _runtime.is_grad_enabled()

    def generator(self, number: int) -> Generator:
        return Generator().manual_seed(self.seed + number)

    def run(self, generator: Generator, function: Callable[..., Any], *args: Any) -> Any:
        previous = _runtime.set_grad_enabled(self.grad_enabled)
        try:
            with changed_flags(**self.flags), drawing_from(generator):
                return function(*args)
        finally:
            _runtime.set_grad_enabled(previous)

    def walk(self, source: Iterable[Any]) -> Iterator[Any]:
        """The items of `source`, whose random numbers are apart from the caller's."""
        generator = self.generator(0)
        with drawing_from(generator):
            items = iter(source)
        while True:
            with drawing_from(generator):
                item = next(items, _END)
            if item is _END:
                return
            yield item


class DataLoader(Generic[T]):
    """Iterates over a dataset in batches.

    `num_workers` threads share the dataset, and each makes `prefetch_factor` batches ahead. One
    thread reads an `IterableDataset`. Each batch has a generator of its own for the Tenon random
    numbers that its samples draw, so the batches do not depend on `num_workers`.

    `pin_memory`, `persistent_workers`, `multiprocessing_context` and `in_order` change nothing.
    """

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
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        has_order = shuffle or sampler is not None
        for is_wrong, fault in [
            (timeout < 0, f"timeout is {timeout}. Use seconds, or 0 for no limit."),
            (shuffle and sampler is not None, "a sampler sets the order. Drop shuffle."),
            (batch_size is None and drop_last, "drop_last needs batches. Give a batch_size."),
            (
                is_stream and (has_order or batch_sampler is not None),
                "an IterableDataset sets its own order. Drop shuffle and the samplers.",
            ),
            (
                batch_sampler is not None and (batch_size != 1 or has_order or drop_last),
                "batch_sampler sets the batches. Drop batch_size, shuffle, sampler and drop_last.",
            ),
        ]:
            if is_wrong:
                raise ArgumentError(f"DataLoader: {fault}")
        self.prefetch_factor = 2 if prefetch_factor is None else prefetch_factor
        check_count(self, "prefetch_factor", self.prefetch_factor)
        check_count(self, "num_workers", num_workers, least=0)

        source: Any = dataset
        if sampler is None and shuffle:
            sampler = RandomSampler(source, generator=generator)
        elif sampler is None:
            # A stream is its own sampler, whose items are samples and not indices.
            sampler = source if is_stream else SequentialSampler(source)
        self.dataset = source
        self.batch_size = batch_size if batch_sampler is None else None
        if self.batch_size is not None:
            check_count(self, "batch_size", self.batch_size)
            batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)
        self.sampler, self.batch_sampler, self.drop_last = sampler, batch_sampler, drop_last
        self.collate_fn = collate_fn or (
            convert_sample if batch_sampler is None else default_collate
        )
        self.num_workers, self.worker_init_fn = num_workers, worker_init_fn
        self.timeout, self.generator = timeout, generator

    @property
    def _source(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        epoch = _Epoch(self.generator)
        items, workers = epoch.walk(self._source), self.num_workers
        work: Iterator[Callable[[], Any]]
        if isinstance(self.dataset, IterableDataset):
            work = (functools.partial(self._read, items) for _ in itertools.count())
            workers = min(workers, 1)
        else:
            work = (functools.partial(self._fetch, key) for key in items)
        jobs = (
            functools.partial(epoch.run, epoch.generator(number), function)
            for number, function in enumerate(work, 1)
        )
        return self._results(epoch, jobs, workers)

    def _results(
        self, epoch: _Epoch, jobs: Iterator[Callable[[], Any]], workers: int
    ) -> Iterator[Any]:
        def initialize(worker: int) -> None:
            # A seed that it sets must not reach the caller's generator.
            if self.worker_init_fn:
                epoch.run(epoch.generator(-1 - worker), self.worker_init_fn, worker)

        if workers:
            depth = self.num_workers * self.prefetch_factor
            results = prefetched(jobs, workers, depth, self.timeout or None, initialize)
        else:
            results = (job() for job in jobs)
        with contextlib.closing(results):
            yield from itertools.takewhile(lambda batch: batch is not _END, results)

    def _read(self, stream: Iterator[Any]) -> Any:
        samples: Any = next(stream, _END)
        return _END if samples is _END else self.collate_fn(samples)

    def _fetch(self, key: Any) -> Any:
        dataset = self.dataset
        if self.batch_sampler is None:
            return self.collate_fn(dataset[key])
        while _indexes_like(dataset, Subset):
            dataset, key = dataset.dataset, [dataset.indices[index] for index in key]
        if _indexes_like(dataset, TensorDataset) and self.collate_fn is default_collate:
            return list(dataset[tensor([int(index) for index in key], int64)])
        if hasattr(dataset, "__getitems__"):
            return self.collate_fn(dataset.__getitems__(key))
        return self.collate_fn([dataset[index] for index in key])


def _indexes_like(dataset: object, kind: Any) -> bool:
    """Whether `dataset` is a `kind` that has no way of its own to get samples."""
    is_plain = getattr(type(dataset), "__getitem__", None) is kind.__getitem__
    return is_plain and not hasattr(dataset, "__getitems__")


def get_worker_info() -> None:
    """None, as in PyTorch's main process: workers share one dataset, which needs no shards."""
