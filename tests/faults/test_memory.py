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
from tests.faults.children import run_in_child

IMAGE = {"x": tn.Spec(("batch", 8, 32, 32))}
# The indices of two fields of /proc/self/statm.
MAPPED = 0
RESIDENT = 1
MODES = ["eager", "backward", "compiled", "compiled backward", "predictor"]


@pytest.fixture
def runners(tmp_path):
    """For each mode, a function from images to sums of a network's outputs or gradients."""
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
        "predictor": lambda x: predictor.run({"x": x})["y"],
    }


def images(count):
    return tn.ones(1, 8, 32, 32).expand(count, -1, -1, -1)


def test_a_batch_that_no_machine_can_hold_is_a_memory_error(runners, tmp_path):
    huge = np.broadcast_to(np.float32(1), (2**24, 8, 32, 32))
    for name in MODES[2:]:
        with pytest.raises(MemoryError, match=r"needs \d+ MiB or more.* smaller batch"):
            runners[name](tn.asarray(huge))
    with pytest.raises(CError, match="MiB or more") as caught:
        run_from_c(tmp_path / "m", {"x": huge})
    assert caught.value.code == MEMORY


def process_bytes(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


@pytest.mark.parametrize("name", MODES)
def test_a_run_recovers_from_hitting_the_address_space_limit(runners, name):
    def exhaust_memory():
        expected = np.asarray(runners[name](images(2)))
        tn.empty_cache()
        resource.setrlimit(resource.RLIMIT_AS, (process_bytes(MAPPED) + (200 << 20),) * 2)
        with pytest.raises(MemoryError):
            runners[name](images(20_000))
        np.testing.assert_array_equal(runners[name](images(2)), expected)

    # The stacks of threads would count against the limit.
    with tn.flags(threads=1):
        assert run_in_child(exhaust_memory) == 0


def test_a_trace_beyond_the_address_space_limit_is_a_memory_error():
    def exhaust_memory():
        resource.setrlimit(resource.RLIMIT_AS, (process_bytes(MAPPED) + (200 << 20),) * 2)
        with pytest.raises(MemoryError, match="1024 MiB of address space"):
            tn.trace(tn.relu, tn.Spec((2**14, 2**14)))

    assert run_in_child(exhaust_memory) == 0


def test_weights_that_do_not_fit_are_a_memory_error(tmp_path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [2**34], "data_offsets": [0, 2**34]}})
    with (tmp_path / "w").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.truncate(file.tell() + 2**34)

    def exhaust_memory():
        resource.setrlimit(resource.RLIMIT_AS, (process_bytes(MAPPED) + (200 << 20),) * 2)
        with pytest.raises(MemoryError):
            tn.load(tmp_path / "w")

    assert run_in_child(exhaust_memory) == 0


@pytest.mark.parametrize("name", MODES)
def test_ten_times_the_batch_takes_ten_times_the_memory(runners, name):
    def peak(count):
        """The pool keeps every page that it has touched, until `empty_cache` frees them."""
        tn.empty_cache()
        before = process_bytes(RESIDENT)
        runners[name](images(count))
        return process_bytes(RESIDENT) - before

    runners[name](images(2))
    # The allowance is one huge page, of 2 MiB.
    small = peak(60) + (2 << 20)
    large = peak(600)
    assert small < large < 11 * small
