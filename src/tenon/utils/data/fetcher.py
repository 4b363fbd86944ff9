"""Reads and collates one batch at a time, in the main process or in a worker."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tenon.core.conversion import tensor
from tenon.core.dtypes import int64
from tenon.ops.generator import Generator
from tenon.utils.data.collate import default_collate
from tenon.utils.data.datasets import IterableDataset, Subset, TensorDataset
from tenon.utils.data.epoch import EpochSettings, iterate_with_generator


class BatchRequest(NamedTuple):
    """Names one batch. `key` is the sampler's item, or None for an `IterableDataset`."""

    epoch: EpochSettings
    number: int
    key: Any


class EndOfStream(Exception):
    """Raised by `BatchFetcher.fetch` when an `IterableDataset` has no more samples."""


class BatchFetcher:
    """Turns requests into batches.

    `sampler` yields the keys of a map-style dataset, or the samples of an `IterableDataset`. If
    `is_batched`, it yields them in lists.
    """

    def __init__(
        self,
        dataset: Any,
        sampler: Iterable[Any],
        is_batched: bool,
        collate_fn: Callable[[Any], Any],
    ) -> None:
        self.dataset = dataset
        self.sampler = sampler
        self.is_stream = isinstance(dataset, IterableDataset)
        self.worker_id = 0
        # If `worker_init_fn` seeded Tenon, this generator replaces the epoch's generators.
        self.user_generator: Generator | None = None
        self._is_batched = is_batched
        self._collate_fn = collate_fn
        self._stream: Iterator[Any] = iter(())
        self._stream_epoch_id: int | None = None

    def only_indexes_tensors(self) -> bool:
        """Whether a batch is one indexing op for each tensor, with no user code to run."""
        dataset = self.dataset
        while _has_default_indexing(dataset, Subset):
            dataset = dataset.dataset
        return self._is_batched and self._can_index_whole_batch(dataset)

    def fetch(self, request: BatchRequest) -> Any:
        epoch = request.epoch
        with epoch.applied(self.user_generator or epoch.batch_generator(request.number)):
            return self._read_stream(epoch) if self.is_stream else self._read_key(request.key)

    def _read_stream(self, epoch: EpochSettings) -> Any:
        if self._stream_epoch_id != epoch.id:
            self._stream_epoch_id = epoch.id
            generator = self.user_generator or epoch.worker_generator(self.worker_id)
            self._stream = iterate_with_generator(self.sampler, generator)
        try:
            samples = next(self._stream)
        except StopIteration:
            raise EndOfStream from None
        return self._collate_fn(samples)

    def _read_key(self, key: Any) -> Any:
        dataset = self.dataset
        if not self._is_batched:
            return self._collate_fn(dataset[key])
        while _has_default_indexing(dataset, Subset):
            key = [dataset.indices[index] for index in key]
            dataset = dataset.dataset
        if self._can_index_whole_batch(dataset):
            return list(dataset[tensor([int(index) for index in key], int64)])
        if hasattr(dataset, "__getitems__"):
            return self._collate_fn(dataset.__getitems__(key))
        return self._collate_fn([dataset[index] for index in key])

    def _can_index_whole_batch(self, dataset: object) -> bool:
        return _has_default_indexing(dataset, TensorDataset) and self._collate_fn is default_collate


def _has_default_indexing(dataset: object, base: Any) -> bool:
    """Whether `dataset` is an instance of `base` that does not override how samples are read."""
    inherits_getitem = getattr(type(dataset), "__getitem__", None) is base.__getitem__
    return inherits_getitem and not hasattr(dataset, "__getitems__")
