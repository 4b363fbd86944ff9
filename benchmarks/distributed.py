"""The cost of data-parallel training: two MPI ranks against two independent processes."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import tenon as tn
from benchmarks.harness import ROOT, TENON, Entrant, Row, environment
from benchmarks.worker import resident_bytes
from tenon.distributed import DataParallel, all_reduce, broadcast, rank

INDEPENDENT = "two independent processes"
BATCH = 16
PIXELS = 224


def make_training_step(model: Any, compiles: bool, pixels: int) -> Callable[[], None]:
    images, labels = tn.randn(BATCH, 3, pixels, pixels), tn.arange(BATCH)
    optimizer = tn.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step(images: tn.Tensor) -> None:
        optimizer.zero_grad()
        tn.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    run = tn.compile(step) if compiles else step
    return lambda: run(images)


def serve(together: bool, compiles: bool, pixels: int, steps: int) -> None:
    """The main loop of a rank. Each line on standard input starts one timed run of `steps`."""
    model = tn.vision.resnet18()
    step = make_training_step(DataParallel(model) if together else model, compiles, pixels)
    while broadcast(rank() == 0 and bool(sys.stdin.readline())):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        throughput = all_reduce(steps / (time.perf_counter() - start), "mean")
        peak = all_reduce(resident_bytes("VmHWM"))
        if rank() == 0:
            print(1 / throughput, peak, flush=True)


class ProcessPair:
    """Two single-threaded processes that train ResNet-18. If `together`, they average gradients."""

    def __init__(
        self, _: ModuleType, together: bool, compiles: bool, pixels: int = PIXELS, steps: int = 3
    ) -> None:
        folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if not (launcher := shutil.which("mpirun", path=folders)):
            sys.exit("mpirun is missing. Install an MPI, such as PyPI's mpich.")
        code = f"from {__name__} import serve; serve{together, compiles, pixels, steps}"
        self.process = subprocess.Popen(
            [launcher, "-n", "2", sys.executable, "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=environment(1),
        )

    def measure(self, seconds: float) -> tuple[float, int]:
        """The seconds per step, from the ranks' mean throughput, and their total peak memory."""
        assert self.process.stdout
        print(file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"mpirun ended with status {self.process.wait()}")
        step, peak = line.split()
        return float(step), int(peak)


def rows(**options: int) -> Iterator[Row]:
    for title, compiles in (("", False), (" compiled,", True)):
        entrants = [
            Entrant(
                peer, "tenon", ProcessPair, options | {"together": together, "compiles": compiles}
            )
            for peer, together in ((TENON, True), (INDEPENDENT, False))
        ]
        name = f"2 MPI ranks,{title} ResNet-18, batch {BATCH} a rank"
        yield Row(name, entrants, {INDEPENDENT: 0.85})
