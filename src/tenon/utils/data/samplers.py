"""Samplers, which decide the order in which a dataset's indices are visited.

The random samplers draw a whole epoch's order at its start, so prefetching does not affect the
state of any generator.
"""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from tenon.core.conversion import tensor
from tenon.core.dtypes import float64
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.tensor import Tensor
from tenon.ops import multinomial, randint, randperm
from tenon.ops.generator import Generator

T = TypeVar("T", covariant=True)

_MAX_INDICES_PER_DRAW = 1 << 24


def check_count(owner: object, name: str, value: Any, minimum: int = 1) -> None:
    """Raise unless `value` is an integer of at least `minimum`. The error names `owner`'s class."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ArgumentError(
            f"{type(owner).__name__}: {name} is {value!r}. Use an integer of {minimum} or more."
        )


class Sampler(Generic[T]):
    """The base class of samplers. Define `__iter__`, and `__len__` if the length is known."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__(). Define it.")


class SequentialSampler(Sampler[int]):
    """Yields every index of `data_source` in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


def _endless_indices(size: int, generator: Generator) -> Iterator[int]:
    while True:
        yield from randint(size, (4096,), generator=generator).tolist()


class RandomSampler(Sampler[int]):
    """Yields `num_samples` random indices, by default as many as `data_source` has.

    Without `replacement`, no index repeats until every index has been drawn.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if len(data_source) == 0:
            raise ArgumentError("RandomSampler: the dataset is empty. Check its path and filters.")
        if num_samples is not None:
            check_count(self, "num_samples", num_samples)
        self.data_source = data_source
        self.replacement = replacement
        self.generator = generator
        self._num_samples = num_samples

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        count = self.num_samples
        if self.replacement and count > _MAX_INDICES_PER_DRAW:
            # Scripts ask for 10**10 samples to get an endless loader. A generator of its own keeps
            # the order independent of what else is drawn during the epoch.
            seed = int(randint(2**62, (), generator=self.generator))
            return itertools.islice(_endless_indices(size, Generator().manual_seed(seed)), count)
        if self.replacement:
            return map(int, randint(0, size, (count,), generator=self.generator).tolist())
        permutations = [
            randperm(size, generator=self.generator).tolist() for _ in range(0, count, size)
        ]
        return itertools.islice(itertools.chain(*permutations), count)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """Yields each of `indices` once, in a random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = randperm(len(self), generator=self.generator).tolist()
        return (self.indices[position] for position in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Yields `num_samples` random indices, with probabilities proportional to `weights`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_count(self, "num_samples", num_samples)
        self.weights = tensor(weights, float64)
        if self.weights.ndim != 1:
            raise ShapeError(
                f"WeightedRandomSampler: the weights have shape {self.weights.shape}. "
                "Pass one number for each sample."
            )
        self.num_samples = num_samples
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        drawn = multinomial(self.weights, len(self), self.replacement, generator=self.generator)
        return map(int, drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Groups the items of `sampler` into lists of `batch_size`.

    The last list may be shorter. It is dropped if `drop_last` is set.
    """

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        check_count(self, "batch_size", batch_size)
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self.sampler)
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        full_batches, remainder = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return full_batches + (remainder > 0 and not self.drop_last)
