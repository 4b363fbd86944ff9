"""Whether the time per parameter stays flat as a model's weights grow from 256 MiB to 4 GiB."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.engines import FOLDER
from benchmarks.harness import TENON, Entrant, Row
from benchmarks.workloads import Timed

_WIDTH = 2048
_LAYER_MIB = _WIDTH * _WIDTH * 4 >> 20
_ROWS = 16
_SMALL_MIB = 256
_SMALL = f"a model of {_SMALL_MIB} MiB, repeated"


def rows() -> Iterator[Row]:
    """Each large model is timed beside as many runs of the small one as do the same work."""
    for mib in (1024, 4096):
        entrants = [
            Entrant(TENON, "tenon", layers, {"mib": mib, "runs": 1}),
            Entrant(_SMALL, "tenon", layers, {"mib": _SMALL_MIB, "runs": mib // _SMALL_MIB}),
        ]
        yield Row(f"linear layers with {mib >> 10} GiB of weights", entrants, {_SMALL: 0.9})


def _path(mib: int) -> Path:
    return FOLDER / f"layers-{mib}.tenon"


def _export(mib: int) -> None:
    """Write a stack of distinct layers, and a sample input with the output that NumPy computes."""
    import tenon as tn

    random = np.random.default_rng(0)
    matrix = random.standard_normal((_WIDTH, _WIDTH), np.float32) * (2 / _WIDTH) ** 0.5
    y = x = random.standard_normal((_ROWS, _WIDTH), np.float32)
    model = tn.nn.Sequential()
    for index in range(mib // _LAYER_MIB):
        weight = np.roll(matrix, index, axis=0)
        y = np.maximum(y @ weight.T, 0)
        layer = tn.nn.Linear(1, 1, bias=False)
        layer.weight = tn.nn.Parameter(tn.tensor(weight))
        model.extend([layer, tn.nn.ReLU()])
    FOLDER.mkdir(parents=True, exist_ok=True)
    np.savez(_path(mib).with_suffix(".npz"), x=x, y=y)
    tn.export(model.eval(), _path(mib), {"x": tn.Spec(x.shape, tn.float32)}, ["y"])


def layers(library: ModuleType, mib: int, runs: int) -> Timed:
    if not _path(mib).exists():
        subprocess.run([sys.executable, "-m", __name__, str(mib)], check=True)
    predictor = library.inference.Predictor(_path(mib))
    with np.load(_path(mib).with_suffix(".npz")) as sample:
        inputs, expected = {"x": sample["x"]}, sample["y"]
    tolerance = 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(predictor.run(inputs)["y"], expected, rtol=0, atol=tolerance)
    return lambda: [predictor.run(inputs) for _ in range(runs)]


if __name__ == "__main__":
    _export(int(sys.argv[1]))
