"""The machine's peak FLOP/s and memory bandwidth, measured with `peak.c`."""

import ctypes
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import ROOT, environment


class Limits(NamedTuple):
    """Peak float32 FLOP/s, which is twice that of float64, and memory reads in bytes per second."""

    flops: float
    bandwidth: float


def limits(threads: int) -> Limits:
    """Measure the limits in a child process, so that no OpenMP thread is left spinning here."""
    command = [sys.executable, "-m", __name__]
    output = subprocess.check_output(command, cwd=ROOT, env=environment(threads))
    return Limits(*json.loads(output))


def _best_rate(work: Callable[[], float], rounds: int) -> float:
    rates = []
    for _ in range(rounds):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return max(rates)


def _measure() -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared"]
        source, path = Path(__file__).with_name("peak.c"), f"{folder}/peak.so"
        subprocess.run(["cc", *flags, source, "-o", path], check=True)
        library = ctypes.CDLL(path)
    library.multiply_and_add.restype = library.read_memory.restype = ctypes.c_double
    rounds, factor = ctypes.c_int64(10**7), ctypes.c_float(0.5)
    words = np.ones(1 << 28, np.uint32)
    start, count = ctypes.c_void_p(words.ctypes.data), ctypes.c_int64(len(words))
    return Limits(
        _best_rate(lambda: library.multiply_and_add(rounds, factor), 20),
        _best_rate(lambda: library.read_memory(start, count), 5),
    )


if __name__ == "__main__":
    print(json.dumps(_measure()))
