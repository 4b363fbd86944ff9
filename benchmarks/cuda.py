"""On a GPU, time cumsum against CuPy's, and profile the conv, cumsum, loss and SGD program."""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import tenon as tn

ELEMENTS = 6_000_000
MAX_SECONDS = 1e-4


def medians(calls: Sequence[Callable[[], object]], rounds: int, count: int) -> list[float]:
    """The median time of each call, Python's overhead included. A first round is for warm-up."""

    def seconds(call: Callable[[], object]) -> float:
        tn.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        tn.cuda.synchronize()
        return (time.perf_counter() - start) / count

    times = [[seconds(call) for call in calls] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def scan_line(shape: tuple[int, ...], axis: int, rounds: int, count: int) -> str:
    """One row of the table. CuPy is fastest on a flat array, so it gets one where that is valid."""
    cupy = importlib.import_module("cupy")
    x = tn.rand(shape, device="cuda")
    array = cupy.from_dlpack(x)
    is_flat = x.numel() == shape[axis]
    calls = (
        lambda: x.cumsum(axis),
        lambda: x.cumsum(axis, exclusive=True, reverse=True),
        lambda: cupy.cumsum(array, None if is_flat else axis),
    )
    ours, _, theirs = times = medians(calls, rounds, count)
    verdict = "yes" if ours < MAX_SECONDS and ours <= theirs else "**no**"
    cells = [f"{shape}, axis {axis}", *(f"{seconds * 1e3:.3f} ms" for seconds in times)]
    return f"| {' | '.join(cells)} | {theirs / ours:.2f}x | {verdict if is_flat else ''} |"


def program(side: int) -> Callable[[], None]:
    conv, images = tn.nn.Conv2d(3, 3, 2).cuda(), tn.rand(2, 3, side, side, device="cuda")
    tn.nn.init.constant_(conv.weight, 2.0)
    zeros = tn.zeros(2 * 3 * (side - 1) ** 2, 1, device="cuda")
    optimizer = tn.optim.SGD(conv.parameters(), lr=1e-17)

    def step() -> None:
        optimizer.zero_grad()
        tn.nn.functional.mse_loss(conv(images).reshape(-1, 1).cumsum(0), zeros).backward()
        optimizer.step()

    return step


def run(values: int, side: int, rounds: int, count: int) -> None:
    print("| cumsum | Tenon | Exclusive, in reverse | CuPy | Tenon's speed | Met |")
    print("|---" * 6 + "|")
    cases = ((values,), 0), ((values, 1), 0), ((values // 10, 10), 1), ((1000, values // 1000), 0)
    for shape, axis in cases:
        print(scan_line(shape, axis, rounds, count), flush=True)
    print(f"\nThe target, on an H100: under {MAX_SECONDS * 1e3} ms, and no slower than CuPy.")
    step = program(side)
    (seconds,) = medians([step], rounds, -(-count // 10))
    with tn.profile() as profile:
        step()
    print(f"\nA step of conv, cumsum, loss and SGD takes {seconds * 1e3:.2f} ms.\n\n{profile}")


def main(argv: Sequence[str] | None = None) -> int:
    argparse.ArgumentParser(prog="python -m benchmarks.cuda", description=__doc__).parse_args(argv)
    try:
        tn.cuda.synchronize()
    except tn.DeviceError as error:
        print(error, file=sys.stderr)
        return 1
    cupy = importlib.import_module("cupy")
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{name}, CuPy {cupy.__version__}\n")
    run(ELEMENTS, side=1000, rounds=7, count=200)
    return 0


if __name__ == "__main__":
    sys.exit(main())
