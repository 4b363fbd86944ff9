"""What data-parallel training costs: two ranks of one thread, against two independent processes.

The same two processes train ResNet-18 both ways, in turns. The figures also give an estimate for a
cluster.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tenon as tn
from benchmarks.harness import ROOT, environment
from tenon.distributed import DataParallel, all_reduce, barrier, rank, size
from tenon.distributed.buckets import buckets_of

BATCH, TARGET = 16, 0.85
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


def seconds_per_step(step: Callable[[], None], count: int = 3) -> float:
    """The inverse of the ranks' mean throughput."""
    barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return 1 / all_reduce(count / (time.perf_counter() - start), "mean")


def measure(compiles: bool, rounds: int, pixels: int) -> list[float]:
    """The median time of a step alone, and together. The first round warms up."""
    models = tn.vision.resnet18(), DataParallel(tn.vision.resnet18())
    steps = [training(model, compiles, pixels) for model in models]
    times = [[seconds_per_step(step) for step in steps] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def report(times: dict[str, list[float]], model: DataParallel) -> None:
    print("| Step | Independent | 2 ranks | Throughput | Target |\n|---|---|---|---|---|")
    for name, (alone, together) in times.items():
        verdict = "met" if alone / together >= TARGET else "MISSED"
        figures = f"{alone * 1e3:.0f} ms | {together * 1e3:.0f} ms | {alone / together:.1%}"
        print(f"| {name} | {figures} | {TARGET:.0%}, {verdict} |")
    parameters = list(model.parameters())
    total = sum(x.nbytes for x in parameters)
    count = len(buckets_of(parameters, model.bucket_cap_mb * 2**20))
    alone, sent = times["eager"][0], 2 * (NODES - 1) / NODES * total
    print(
        f"\nA step computes for {alone * 1e3:.0f} ms on one core, and has {total / 1e6:.1f} "
        f"MB of gradients in {count} buckets.\nAn estimate, not a measurement, for {NODES} nodes "
        f"of {CORES} cores, each of which sends {sent / 1e6:.1f} MB:\n"
    )
    print("| Network | Exchange | Batch a node | Compute | Efficiency |\n|---|---|---|---|---|")
    for name, (bandwidth, latency) in NETWORKS.items():
        exchange = sent / bandwidth + count * 2 * (NODES - 1) * latency
        for batch in (BATCH, BATCH * CORES):
            compute = alone * batch / BATCH / CORES
            figures = f"{compute * 1e3:.0f} ms | {compute / (compute + exchange):.0%}"
            print(f"| {name} | {exchange * 1e3:.0f} ms | {batch} | {figures} |")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pixels", type=int, default=224, help="the side of an image")
    options = parser.parse_args(argv)
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if size() == 1:
        folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
        if not (launcher := shutil.which("mpirun", path=os.pathsep.join(folders))):
            parser.error("mpirun is missing. Install an MPI, such as PyPI's mpich.")
        command = [launcher, "-n", "2", sys.executable, "-m", "benchmarks.distributed"]
        command += [f"--{name}={value}" for name, value in vars(options).items()]
        return subprocess.run(command, cwd=ROOT, env=environment(1)).returncode
    times = {
        name: measure(name == "compiled", options.rounds, options.pixels)
        for name in ("eager", "compiled")
    }
    model = DataParallel(tn.vision.resnet18())
    if rank() == 0:
        report(times, model)
    return 0


if __name__ == "__main__":
    sys.exit(main())
