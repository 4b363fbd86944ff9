"""The sampler that gives each rank its own share of a dataset."""

from collections.abc import Iterator, Sized

from tenon.core.errors import ArgumentError
from tenon.distributed import job
from tenon.ops import randperm
from tenon.ops.generator import Generator
from tenon.utils.data.samplers import Sampler, check_count


class DistributedSampler(Sampler[int]):
    """Yields every `num_replicas`-th index of an order that all ranks share, starting at `rank`.

    The ranks' batches together therefore hold the samples of one larger batch of a single process.
    To give every rank the same number of samples, the first indices are repeated at the end, or
    with `drop_last` the last ones are dropped. Call `set_epoch` before each epoch, or every epoch
    will have the same order.

    >>> list(tn.distributed.DistributedSampler(range(5), num_replicas=2, rank=1, shuffle=False))
    [1, 3, 0]
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = job.size() if num_replicas is None else num_replicas
        self.rank = job.rank() if rank is None else rank
        check_count(self, "num_replicas", self.num_replicas)
        check_count(self, "rank", self.rank, minimum=0)
        if self.rank >= self.num_replicas:
            raise ArgumentError(
                f"DistributedSampler: rank is {self.rank}. Use one below {self.num_replicas}."
            )
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch number, which together with `seed` determines the shuffle."""
        self.epoch = epoch

    def __len__(self) -> int:
        per_rank, remainder = divmod(len(self.dataset), self.num_replicas)
        return per_rank + (remainder > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        generator = Generator().manual_seed(self.seed + self.epoch)
        order = randperm(count, generator=generator).tolist() if self.shuffle else range(count)
        positions = range(self.rank, len(self) * self.num_replicas, self.num_replicas)
        return (order[position % count] for position in positions)
