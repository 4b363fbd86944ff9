"""A soak test: calls shared models from eight threads with changing shapes, and tracks memory."""

import argparse
import math
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tenon as tn
from benchmarks.worker import resident_bytes
from tenon import nn
from tenon.md import Potential
from tests.capi.runner import run_from_c
from tests.md.reference import random_config

THREADS = 8
ROUNDS = 10
# The caches fill during the first half of the run. In the second, memory may grow by this much.
MAX_GROWTH_BYTES = 16 << 20
IMAGES = np.random.default_rng(0).normal(size=(3, 8, 48, 48)).astype(np.float32)


def check(actual, expected):
    if actual.shape != expected.shape or not np.allclose(actual, expected, 1e-3, 1e-4):
        raise AssertionError(f"a result of shape {actual.shape} is wrong")


def crop(rng):
    """Random slices of `IMAGES`. A fifth have a few common sizes, and the rest fill every cache."""
    sides = range(6, 49) if rng.random() < 0.8 else (6, 9, 12, 16)
    return tuple(slice(n) for n in (rng.randint(1, 3), 8, *rng.choices(sides, k=2)))


def workloads(folder):
    """Map each workload to its weight. A workload takes a `Random`, makes a call, and checks it."""
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3))
    image = {"x": tn.Spec(("batch", 8, "height", "width"))}
    tn.export(model.eval(), folder / "network", image, ["y"])
    tn.export(lambda x: x[x > 0].cumsum(), folder / "selection", image, ["y"])
    predictor, selector = (tn.inference.Predictor(folder / n) for n in ("network", "selection"))
    with tn.flags(reference=True):
        whole = model(tn.tensor(IMAGES)).detach().numpy()

    def network(run):
        def call(rng):
            x = IMAGES[crop(rng)]
            # With no padding, the result of a crop is a crop of the result.
            check(np.asarray(run(x)), whole[: len(x), :, : x.shape[2] - 4, : x.shape[3] - 4])

        return call

    def selection(rng):
        x = IMAGES[crop(rng)]
        check(selector.run({"x": x})["y"], x[x > 0].cumsum(dtype=np.float64))

    def gradient(rng):
        x = tn.tensor(array := IMAGES[crop(rng)], requires_grad=True)
        (x * x).cumsum(3)[..., -1].sum().backward()
        check(x.grad.numpy(), 2 * array)

    def refusal(rng):
        try:
            predictor.run({"x": IMAGES[crop(rng)][:, :, :2]})
        except tn.ShapeError:
            return
        raise AssertionError("an image that is too small was accepted")

    # Molecules so far apart that each feels the forces that it would alone.
    potential, molecule = Potential(random_config(0)), np.eye(3) * 0.8
    forces = potential.evaluate(molecule[None], None, [0, 1, 1]).force[0]

    def molecules(rng):
        count = rng.randint(1, 20)
        coord = (molecule + 10 * np.arange(count)[:, None, None]).reshape(1, -1, 3)
        result = potential.evaluate(coord, None, [0, 1, 1] * count)
        check(result.force[0], np.tile(forces, (count, 1)))

    eager, compiled = tn.no_grad()(model.forward), tn.no_grad()(tn.compile(model.forward))
    return {
        network(lambda x: predictor.run({"x": x})["y"]): 40,
        network(lambda x: compiled(tn.asarray(x))): 20,
        network(lambda x: eager(tn.asarray(x))): 15,
        network(lambda x: run_from_c(folder / "network", {"x": x})["y"]): 1,
        selection: 10,
        gradient: 10,
        refusal: 2,
        molecules: 2,
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="Make this many calls in all.")
    calls_per_thread = math.ceil(parser.parse_args().calls / (THREADS * ROUNDS))
    sizes = []
    tn.set_flags(cache_bytes=64 << 20)
    with tempfile.TemporaryDirectory() as folder:
        weights = workloads(Path(folder))

        def serve(seed):
            rng = random.Random(seed)
            for call in rng.choices(list(weights), list(weights.values()), k=calls_per_thread):
                call(rng)

        for turn in range(ROUNDS):
            # Each round has new threads, so that leaks of thread-local memory show too.
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(serve, range(turn * THREADS, (turn + 1) * THREADS)))
            sizes.append(resident_bytes("VmRSS"))
            calls = len(sizes) * THREADS * calls_per_thread
            print(f"{calls:9} calls {sizes[-1] / 2**20:7.1f} MiB", flush=True)
    growth = sizes[-1] - max(sizes[: ROUNDS // 2])
    print(f"Every result was right. The second half added {growth / 2**20:.1f} MiB.")
    return int(growth > MAX_GROWTH_BYTES)


if __name__ == "__main__":
    sys.exit(main())
