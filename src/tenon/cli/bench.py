"""Measure a saved model's latency and throughput, and the time that each op takes."""

import argparse
import time

import numpy as np

from tenon.cli import models
from tenon.cli.terminal import escape_controls, plain_warnings
from tenon.dispatch.profiler import profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_arguments(parser)
    models.add_pass_arguments(parser)
    models.add_input_arguments(parser)
    parser.add_argument(
        "--seconds", type=float, default=2, help="Time the model for this long. The default is 2."
    )


@plain_warnings()
def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    predictor = models.load_predictor(arguments)
    load_seconds = time.perf_counter() - start
    inputs = models.load_inputs(predictor, arguments)
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < arguments.seconds:
        start = time.perf_counter()
        predictor.run(inputs)
        times.append(time.perf_counter() - start)
    first, *warm = times
    fastest, median, p95 = np.percentile(warm, [0, 50, 95]) * 1e3
    runs_per_second = len(warm) / sum(warm)
    batch = next((array.shape[0] for array in inputs.values() if array.ndim > 1), 1)
    print(escape_controls(f"inputs        {models.describe_arrays(inputs)}"))
    first_ms, load_ms = (load_seconds + first) * 1e3, load_seconds * 1e3
    print(f"first result  {first_ms:.1f} ms, including {load_ms:.1f} ms to load")
    print(f"latency       {median:.3f} ms median, {fastest:.3f} ms best, {p95:.3f} ms p95")
    print(f"throughput    {runs_per_second:.1f} runs/s, {runs_per_second * batch:.1f} samples/s")
    # A profiled run has kernels of its own, and the first one packs their weights.
    for _ in range(2):
        with profile() as by_op:
            predictor.run(inputs)
    print("", *map(escape_controls, str(by_op).splitlines()), sep="\n")
    return 0
