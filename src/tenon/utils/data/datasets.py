"""The dataset base classes, and datasets that wrap tensors or other datasets."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from tenon.core.errors import ArgumentError, IndexingError, ShapeError
from tenon.core.tensor import Tensor
from tenon.ops import randperm
from tenon.ops.generator import Generator

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """The base class of datasets that are read by index. Define `__getitem__` and `__len__`.

    A subclass may also define `__getitems__(indices)`, which returns a whole batch's samples as a
    list.
    """

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__(). Define it.")

    def __add__(self, other: "Dataset[T]") -> "ConcatDataset[T]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T]):
    """The base class of datasets that yield a stream of samples. Define `__iter__`.

    To be read by several workers, `__iter__` picks its shard with `get_worker_info()`.
    """

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__(). Define it.")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Wraps tensors of equal length. Sample `i` is a tuple of row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(x, Tensor) for x in tensors):
            types = ", ".join(type(x).__name__ for x in tensors) or "no arguments"
            raise ArgumentError(
                f"TensorDataset: expected tensors, got {types}. Convert data with tenon.tensor()."
            )
        if len({x.shape[:1] for x in tensors}) > 1 or tensors[0].ndim == 0:
            shapes = " and ".join(str(x.shape) for x in tensors)
            raise ShapeError(
                f"TensorDataset: the shapes are {shapes}. "
                "Every tensor needs the number of samples as its first dimension."
            )
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T]):
    """Exposes only the samples of `dataset` at `indices`, in that order."""

    def __init__(self, dataset: Dataset[T], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> T:
        if isinstance(index, list):
            return self.dataset[[self.indices[position] for position in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T]):
    """Joins several datasets end to end, and indexes them as one."""

    def __init__(self, datasets: Iterable[Dataset[T]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(part, IterableDataset) for part in self.datasets):
            types = ", ".join(type(part).__name__ for part in self.datasets) or "none"
            raise ArgumentError(
                f"ConcatDataset: expected one or more datasets that are read by index, got {types}."
            )
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> T:
        if not -len(self) <= index < len(self):
            raise IndexingError(
                f"ConcatDataset: index {index} is out of range. Use one below {len(self)}."
            )
        index = int(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        part_start = self.cumulative_sizes[part - 1] if part else 0
        sample: T = self.datasets[part][index - part_start]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(
    dataset: Dataset[T], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[T]]:
    """Split a dataset into random, disjoint subsets.

    `lengths` holds sample counts, or fractions that add up to 1.
    """
    total = len(dataset)  # type: ignore[arg-type]
    counts = list(lengths)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for position in range(total - int(sum(counts))):
            counts[position % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count != int(count) for count in counts):
        raise ArgumentError(
            f"random_split: the lengths {list(lengths)} do not divide {total} samples. "
            f"Pass counts that add up to {total}, or fractions that add up to 1."
        )
    order = iter(randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, int(count)))) for count in counts]
