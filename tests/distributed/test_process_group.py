"""A script that is written with the names of `torch.distributed`."""

import pytest

import tenon as tn
import tenon.distributed as dist
from tests.distributed.launching import mpirun

SCRIPT = """
import tenon as torch
import tenon.distributed as dist
from tenon.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo", init_method="env://", world_size=2)
rank = dist.get_rank()
assert dist.is_initialized() and dist.get_world_size(dist.group.WORLD) == 2
model = DistributedDataParallel(torch.nn.Linear(1, 1), find_unused_parameters=True)
model(torch.tensor([1.0 + 2 * rank])).backward()
assert model.module.weight.grad.item() == 2
try:
    DistributedDataParallel(torch.nn.SyncBatchNorm(2))
except torch.ArgumentError:
    print("refused")

total, largest = torch.tensor([rank + 1.0]), torch.tensor([5 - 4 * rank])
dist.all_reduce(total, dist.ReduceOp.SUM, async_op=True).wait()
dist.reduce(largest, dst=0, op=dist.ReduceOp.MAX)
assert (total.item(), largest.item()) == (3, [5, 1][rank])

parts, names, settings = [torch.zeros(2), torch.zeros(2)], [None, None], [rank, "a"]
dist.all_gather(parts, torch.full((2,), float(rank)))
dist.all_gather_object(names, f"rank {rank}")
dist.broadcast_object_list(settings, src=1)
assert torch.stack(parts).tolist() == [[0, 0], [1, 1]]
assert (names, settings) == (["rank 0", "rank 1"], [1, "a"])
dist.destroy_process_group()
print("done", dist.is_initialized())
"""


def test_a_ddp_script_runs_under_mpirun():
    job = mpirun(2, "-c", SCRIPT)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("done") == job.stdout.count("False") == 2
    assert job.stdout.count("refused") == 2


def test_a_process_that_expects_other_ranks_does_not_train_alone(monkeypatch):
    with pytest.raises(tn.TenonError, match="mpirun -n 4"):
        dist.init_process_group("gloo", rank=1, world_size=4)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(tn.TenonError, match="in place of torchrun"):
        dist.init_process_group()
    assert not dist.is_initialized()


def test_another_group_is_refused():
    with pytest.raises(tn.ArgumentError, match="only process group"):
        dist.all_reduce(tn.ones(1), group=[0])
