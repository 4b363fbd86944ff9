from benchmarks import distributed
from benchmarks.harness import TENON, measure
from tests.distributed.launching import launcher


def test_two_ranks_are_timed_beside_two_independent_processes():
    launcher()
    row = next(distributed.rows(pixels=8, steps=1))
    timings = measure(row, threads=1, rounds=1)
    assert list(timings) == [TENON, distributed.INDEPENDENT]
    assert all(timing.median > 0 for timing in timings.values())
