"""The machine's peak arithmetic and memory bandwidth, which `peak.c` measures."""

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
    """A second's float32 operations, and bytes read from memory. float64 has half of the first."""

    flops: float
    bandwidth: float


def limits(threads: int) -> Limits:
    """In a process of its own, so that no thread of it is left to spin."""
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
    library.multiply_and_add.restype = library.read_through.restype = ctypes.c_double
    rounds, factor = ctypes.c_int64(10**7), ctypes.c_float(0.5)
    words = np.ones(1 << 28, np.uint32)
    start, count = ctypes.c_void_p(words.ctypes.data), ctypes.c_int64(len(words))
    return Limits(
        _best_rate(lambda: library.multiply_and_add(rounds, factor), 20),
        _best_rate(lambda: library.read_through(start, count), 5),
    )


if __name__ == "__main__":
    print(json.dumps(_measure()))
