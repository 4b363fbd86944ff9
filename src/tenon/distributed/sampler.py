"""Each rank's share of a dataset."""

from collections.abc import Iterator, Sized

from tenon.core.errors import ArgumentError
from tenon.distributed import job
from tenon.ops import randperm
from tenon.ops.generator import Generator
from tenon.utils.data.samplers import Sampler, check_count


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share, starting at `rank`.

    So the ranks' batches, joined, are the batches of one rank. To make the shares equal, the first
    indices recur at the end, or with `drop_last` the last are left out. Call `set_epoch` before
    each epoch, or each has the same order.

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
        check_count(self, "rank", self.rank, least=0)
        if self.rank >= self.num_replicas:
            raise ArgumentError(
                f"DistributedSampler: rank is {self.rank}. Use one below {self.num_replicas}."
            )
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = randperm(count, generator=generator).tolist() if self.shuffle else range(count)
        places = range(self.rank, len(self) * self.num_replicas, self.num_replicas)
        return (order[place % count] for place in places)
