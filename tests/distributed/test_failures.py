"""A failure must never leave ranks hanging, or each running as a separate job."""

import os
import subprocess
import sys

import pytest

from tests.distributed.launching import mpirun

START = """
import sys, tenon as tn
from tenon.distributed import *
"""
TRAINING = """
model = DataParallel(tn.nn.Linear(2, 2))
for step in range(3):
    if rank() == 1 and step == 1:
        {}
    model(tn.ones(2)).sum().backward()
print("finished")
"""
HEADS = """
model = DataParallel(tn.nn.ModuleList([tn.nn.Linear(2, 2), tn.nn.Linear(2, 2)]))
tn.compile(lambda x: model.module[rank()](x).sum().backward())(tn.ones(2))
"""


@pytest.mark.parametrize(
    ("code", "messages"),
    [
        (TRAINING.format("raise KeyError('no such atom')"), ["no such atom", "on rank 1 of 2"]),
        (TRAINING.format("sys.exit('the disk is full')"), ["the disk is full", "1 at its exit"]),
        (TRAINING.format("barrier()"), ["out of step", "at barrier", "at backward"]),
        ("all_reduce(tn.ones(2 + rank()))", ["float32[2]", "float32[3]"]),
        ("DataParallel(tn.nn.Linear(2, 2 + rank()))", ["out of step", "DataParallel()"]),
        (HEADS, ["find_unused_parameters"]),
    ],
    ids=["exception", "exit", "other call", "other shape", "other model", "other parameters"],
)
def test_a_failure_on_one_rank_ends_all_ranks_with_its_message(code, messages):
    job = mpirun(2, "-c", START + code)
    assert job.returncode != 0
    assert "finished" not in job.stdout
    assert all(message in job.stderr for message in messages), job.stderr


def test_a_launcher_without_mpi4py_is_an_error():
    job = mpirun(2, "-c", START + "sys.modules['mpi4py'] = None; print('rank', rank())")
    assert (job.returncode != 0, job.stdout.count("rank")) == (True, 0)
    assert "needs the mpi extra" in job.stderr


def test_the_launcher_of_another_mpi_is_an_error():
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    command = [sys.executable, "-c", START + "rank()"]
    job = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert job.returncode != 0
    assert "started 2 ranks" in job.stderr


def test_a_loader_worker_never_starts_mpi():
    code = """
loader = tn.utils.data.DataLoader(range(2), num_workers=2, collate_fn=lambda _: size())
assert list(loader) == [2, 2]
"""
    job = mpirun(2, "-c", START + code)
    assert job.returncode == 0, job.stderr
    assert "loading in the main process" in job.stderr
