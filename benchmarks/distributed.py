"""What data-parallel training costs: two ranks of one thread, against two independent processes.

Run as a program, this times a step on one core, and from that estimates 64 nodes.
"""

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
from tenon.distributed.buckets import make_buckets

INDEPENDENT = "two independent processes"
BATCH, PIXELS = 16, 224
NODES, CORES = 64, 32
# Bytes a second, and seconds a message.
NETWORKS = {"10 Gbit/s Ethernet": (1.25e9, 50e-6), "100 Gbit/s InfiniBand": (12.5e9, 2e-6)}


def training(model: Any, compiles: bool, pixels: int) -> Callable[[], None]:
    images, labels = tn.randn(BATCH, 3, pixels, pixels), tn.arange(BATCH)
    optimizer = tn.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step(images: tn.Tensor) -> None:
        optimizer.zero_grad()
        tn.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    run = tn.compile(step) if compiles else step
    return lambda: run(images)


def serve(together: bool, compiles: bool, pixels: int, steps: int) -> None:
    """A rank's program. Each line of input asks for a turn, and between turns the ranks sleep."""
    model = tn.vision.resnet18()
    step = training(DataParallel(model) if together else model, compiles, pixels)
    while broadcast(rank() == 0 and bool(sys.stdin.readline())):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        throughput = all_reduce(steps / (time.perf_counter() - start), "mean")
        peak = all_reduce(resident_bytes("VmHWM"))
        if rank() == 0:
            print(1 / throughput, peak, flush=True)


class Pair:
    """Two processes of one thread that train ResNet-18, `together` or with no exchange."""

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
        """The inverse of the ranks' mean throughput, and the peak memory of both."""
        assert self.process.stdout
        print(file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"mpirun ended with status {self.process.wait()}")
        step, peak = line.split()
        return float(step), int(peak)


def rows(**options: int) -> Iterator[Row]:
    for title, compiles in (("", False), (" compiled,", True)):
        entrants = [
            Entrant(peer, "tenon", Pair, options | {"together": together, "compiles": compiles})
            for peer, together in ((TENON, True), (INDEPENDENT, False))
        ]
        name = f"2 MPI ranks,{title} ResNet-18, batch {BATCH} a rank"
        yield Row(name, entrants, {INDEPENDENT: 0.85})


def estimate(seconds: float, gradient_bytes: int, buckets: int) -> Iterator[str]:
    """For a ring all-reduce that overlaps with nothing, from the `seconds` of a step on a core."""
    sent = 2 * (NODES - 1) / NODES * gradient_bytes
    yield (
        f"A step takes {seconds:.2f} s on one core, and has {gradient_bytes / 1e6:.1f} MB of "
        f"gradients in {buckets} buckets.\nAn estimate for {NODES} nodes of {CORES} cores, each "
        f"of which sends {sent / 1e6:.1f} MB a step:\n"
    )
    yield "| Network | Exchange | Batch a node | Compute | Efficiency |\n|---|---|---|---|---|"
    for name, (bandwidth, latency) in NETWORKS.items():
        network = f"{name}, {latency * 1e6:.0f} µs a message"
        exchange = sent / bandwidth + buckets * 2 * (NODES - 1) * latency
        for batch in (BATCH, BATCH * CORES):
            compute = seconds * batch / BATCH / CORES
            figures = f"{compute * 1e3:.0f} ms | {compute / (compute + exchange):.0%}"
            yield f"| {network} | {exchange * 1e3:.0f} ms | {batch} | {figures} |"


def main() -> None:
    tn.set_num_threads(1)
    model = DataParallel(tn.vision.resnet18())
    step, times = training(model, False, PIXELS), []
    for _ in range(4):
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    parameters = list(model.parameters())
    buckets = make_buckets(parameters, model.bucket_cap_mb * 2**20)
    print(*estimate(min(times), sum(x.nbytes for x in parameters), len(buckets)), sep="\n")


if __name__ == "__main__":
    main()
