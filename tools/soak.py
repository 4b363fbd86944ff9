"""Calls shared models from eight threads with changing shapes, and watches the memory."""

import argparse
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

THREADS, ROUNDS = 8, 10
# The caches fill in the first half. In the second, the process may grow by this much.
MOST_GROWTH = 16 << 20
IMAGES = np.random.default_rng(0).normal(size=(3, 8, 48, 48)).astype(np.float32)


def check(actual, expected):
    if actual.shape != expected.shape or not np.allclose(actual, expected, 1e-3, 1e-4):
        raise AssertionError(f"a result of shape {actual.shape} is wrong")


def crop(chance):
    """Some are of a few dozen sizes. Most are of too many to cache, and soon fill every cache."""
    sides = range(6, 49) if chance.random() < 0.8 else (6, 9, 12, 16)
    return tuple(slice(n) for n in (chance.randint(1, 3), 8, *chance.choices(sides, k=2)))


def workloads(folder):
    """Functions of a `Random` that make one call and check it, each with its share of the calls."""
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3))
    image = {"x": tn.Spec(("batch", 8, "height", "width"))}
    tn.export(model.eval(), folder / "network", image, ["y"])
    tn.export(lambda x: x[x > 0].cumsum(), folder / "selection", image, ["y"])
    predictor, selector = (tn.inference.Predictor(folder / n) for n in ("network", "selection"))
    with tn.flags(reference=True):
        whole = model(tn.tensor(IMAGES)).detach().numpy()

    def network(run):
        def call(chance):
            x = IMAGES[crop(chance)]
            # With no padding, the result of a crop is a crop of the result.
            check(np.asarray(run(x)), whole[: len(x), :, : x.shape[2] - 4, : x.shape[3] - 4])

        return call

    def selection(chance):
        x = IMAGES[crop(chance)]
        check(selector.run({"x": x})["y"], x[x > 0].cumsum(dtype=np.float64))

    def gradient(chance):
        x = tn.tensor(array := IMAGES[crop(chance)], requires_grad=True)
        (x * x).cumsum(3)[..., -1].sum().backward()
        check(x.grad.numpy(), 2 * array)

    def refusal(chance):
        try:
            predictor.run({"x": IMAGES[crop(chance)][:, :, :2]})
        except tn.ShapeError:
            return
        raise AssertionError("an image that is too small was taken")

    # Molecules so far apart that each feels the forces that it would alone.
    potential, molecule = Potential(random_config(0)), np.eye(3) * 0.8
    forces = potential.evaluate(molecule[None], None, [0, 1, 1]).force[0]

    def molecules(chance):
        count = chance.randint(1, 20)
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
    parser.add_argument("--calls", type=int, default=100_000, help="default: %(default)s")
    each, sizes = -(-parser.parse_args().calls // (THREADS * ROUNDS)), []
    tn.set_flags(cache_bytes=64 << 20)
    with tempfile.TemporaryDirectory() as folder:
        shares = workloads(Path(folder))

        def serve(seed):
            chance = random.Random(seed)
            for call in chance.choices(list(shares), list(shares.values()), k=each):
                call(chance)

        for turn in range(ROUNDS):
            # New threads each time, since what an ended thread leaves behind is a leak too.
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(serve, range(turn * THREADS, (turn + 1) * THREADS)))
            sizes.append(resident_bytes("VmRSS"))
            print(f"{len(sizes) * THREADS * each:9} calls {sizes[-1] / 2**20:7.1f} MiB", flush=True)
    growth = sizes[-1] - max(sizes[: ROUNDS // 2])
    print(f"Every result was right. The second half added {growth / 2**20:.1f} MiB.")
    return int(growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
