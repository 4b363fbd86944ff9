"""Measure a saved model's latency, its throughput, and its time by op."""

import argparse
import time

import numpy as np

from tenon.cli import models
from tenon.cli.terminal import plain
from tenon.dispatch.profiler import profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    models.add_passes(parser)
    models.add_optional_inputs(parser)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time (default: 2)")


def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    predictor = models.load(arguments)
    loading = time.perf_counter() - start
    inputs, times = models.inputs_for(predictor, arguments), list[float]()
    while len(times) < 4 or sum(times[1:]) < arguments.seconds:
        start = time.perf_counter()
        predictor.run(inputs)
        times.append(time.perf_counter() - start)
    first, *warm = times
    fastest, median, slow = np.percentile(warm, [0, 50, 95]) * 1e3
    rate = len(warm) / sum(warm)
    batch = next((array.shape[0] for array in inputs.values() if array.ndim > 1), 1)
    print(plain(f"inputs        {models.described(inputs)}"))
    print(f"first result  {(loading + first) * 1e3:.1f} ms, of which {loading * 1e3:.1f} to load")
    print(f"latency       {median:.3f} ms median, {fastest:.3f} best, {slow:.3f} at 95%")
    print(f"throughput    {rate:.1f} runs a second, {rate * batch:.1f} samples")
    # The first of these runs packs the weights.
    for _ in range(2):
        with profile() as by_op:
            predictor.run(inputs)
    print("", *map(plain, str(by_op).splitlines()), sep="\n")
    return 0
