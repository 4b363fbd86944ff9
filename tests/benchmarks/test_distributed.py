from benchmarks import distributed
from benchmarks.harness import TENON, measure
from tests.distributed.launching import launcher


def test_two_ranks_are_timed_beside_two_independent_processes():
    launcher()
    row = next(distributed.rows(pixels=8, steps=1))
    timings = measure(row, threads=1, rounds=1)
    assert list(timings) == [TENON, distributed.INDEPENDENT]
    assert all(timing.median > 0 for timing in timings.values())


def test_the_estimate_is_that_of_a_ring():
    # A node sends 2 * 63/64 * 640 MB, in 1.008 s, and its 12,600 messages add 0.63 s.
    text = "\n".join(distributed.estimate(1.638, 640 * 10**6, 100))
    assert "sends 1260.0 MB" in text
    assert "Ethernet, 50 µs a message | 1638 ms | 512 | 1638 ms | 50% |" in text
