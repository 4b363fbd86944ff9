import subprocess
import sys

import pytest
import torch

import tenon as tn
from tenon import distributed
from tenon.distributed import DistributedSampler


def test_without_a_launcher_there_is_one_rank_and_no_mpi4py():
    code = """
import sys
sys.modules["mpi4py"] = None
import tenon as tn
d = tn.distributed
d.DataParallel(tn.nn.Linear(2, 2))(tn.ones(2)).sum().backward()
print(d.rank(), d.size(), d.all_reduce(3), d.broadcast("a"), d.gather(1), d.barrier())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0 1 3 a [1] None\n"


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("count", "ranks"), [(12, 4), (10, 4), (2, 5), (0, 2)])
def test_the_samplers_shards_match_pytorch(count, ranks, drop_last):
    for rank in range(ranks):
        arguments = range(count), ranks, rank, False, 0, drop_last
        ours = DistributedSampler(*arguments)
        theirs = torch.utils.data.DistributedSampler(*arguments)
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))


def test_shuffled_shards_interleave_into_the_single_process_order():
    def order(ranks, epoch):
        samplers = [DistributedSampler(range(24), ranks, rank) for rank in range(ranks)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for row in zip(*samplers, strict=True) for index in row]

    assert order(4, 0) == order(1, 0) != order(4, 1)
    assert sorted(order(4, 1)) == list(range(24))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.all_reduce(tn.ones(1), "product"), "Use one of sum"),
        (lambda: distributed.all_reduce([1.0]), "got a list"),
        (lambda: distributed.all_reduce(tn.arange(2), "mean"), "cannot hold a mean"),
        (lambda: distributed.broadcast(tn.ones(1), 1), "no rank 1"),
        (lambda: tn.compile(distributed.gather)(tn.ones(2)), "outside the compiled"),
        (lambda: distributed.DataParallel(abs), "Pass a module"),
        (lambda: DistributedSampler(range(3), 2, 2), "below 2"),
    ],
)
def test_invalid_use_raises_a_clear_error(call, message):
    with pytest.raises(tn.TenonError, match=message):
        call()
