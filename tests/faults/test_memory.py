"""Running out of memory is a MemoryError, and memory grows in proportion to the batch."""

import json
import mmap
import resource
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from tenon import nn
from tests.capi.runner import MEMORY, CError, run_from_c
from tests.faults.children import status_of

IMAGE = {"x": tn.Spec(("batch", 8, 32, 32))}
WAYS = ["eager", "backward", "compiled", "compiled backward", "served"]


@pytest.fixture
def ways(tmp_path):
    """Functions from images to the sums of a network's results or gradients."""
    model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 32, 3))

    def infer(x):
        return model(x).sum((1, 2, 3))

    def train(x):
        return tn.grad(infer(x).sum(), model[0].bias)[0] / x.shape[0]

    tn.export(infer, tmp_path / "m", IMAGE, ["y"])
    predictor = tn.inference.Predictor(tmp_path / "m", threads=1)
    return {
        "eager": tn.no_grad()(infer),
        "backward": train,
        "compiled": tn.no_grad()(tn.compile(infer)),
        "compiled backward": tn.compile(train),
        "served": lambda x: predictor.run({"x": x})["y"],
    }


def images(count):
    return tn.ones(1, 8, 32, 32).expand(count, -1, -1, -1)


def test_a_batch_that_no_machine_can_hold(ways, tmp_path):
    huge = np.broadcast_to(np.float32(1), (2**24, 8, 32, 32))
    for name in WAYS[2:]:
        with pytest.raises(MemoryError, match=r"needs \d+ MiB or more.* smaller batch"):
            ways[name](tn.asarray(huge))
    with pytest.raises(CError, match="MiB or more") as caught:
        run_from_c(tmp_path / "m", {"x": huge})
    assert caught.value.code == MEMORY


def statm(field):
    """Bytes that are mapped, for 0, or resident, for 1."""
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


@pytest.mark.parametrize("name", WAYS)
def test_a_limit_on_the_process_is_met_and_survived(ways, name):
    def run_out():
        expected = np.asarray(ways[name](images(2)))
        tn.empty_cache()
        resource.setrlimit(resource.RLIMIT_AS, (statm(0) + (200 << 20),) * 2)
        with pytest.raises(MemoryError):
            ways[name](images(20_000))
        np.testing.assert_array_equal(ways[name](images(2)), expected)

    # The stacks of threads would count against the limit.
    with tn.flags(threads=1):
        assert status_of(run_out) == 0


def test_weights_that_do_not_fit(tmp_path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [2**34], "data_offsets": [0, 2**34]}})
    with (tmp_path / "w").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.truncate(file.tell() + 2**34)

    def run_out():
        resource.setrlimit(resource.RLIMIT_AS, (statm(0) + (200 << 20),) * 2)
        with pytest.raises(MemoryError):
            tn.load(tmp_path / "w")

    assert status_of(run_out) == 0


@pytest.mark.parametrize("name", WAYS)
def test_ten_times_the_batch_takes_ten_times_the_memory(ways, name):
    def peak(count):
        """The pool keeps each page that it has touched, until it is told otherwise."""
        tn.empty_cache()
        before = statm(1)
        ways[name](images(count))
        return statm(1) - before

    ways[name](images(2))
    # Pages may be of 2 MiB.
    small, large = peak(60) + (2 << 20), peak(600)
    assert small < large < 11 * small
