"""Reductions of bool, narrow integer and half tensors, which widen their input block by block."""

import mmap
import resource
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from tests.faults.children import run_in_child

NARROW_DTYPES = [tn.bool, tn.uint8, tn.int8, tn.int16, tn.int32, tn.float16, tn.bfloat16]
# Each layout is a view of an array of shape (5003, 6, 70), so that both a long axis and a wide row
# cross the edge of a block.
VIEWS = {
    "dense": lambda x: x,
    "reversed with gaps": lambda x: x[::-2, 1:, ::3],
    "three columns": lambda x: x[:, 0, :3],
    "wide rows": lambda x: x.reshape(6, -1)[:, :9001],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", NARROW_DTYPES)
def test_reductions_match_numpy_across_blocks(dtype, view):
    low = 0 if dtype in (tn.bool, tn.uint8) else -100
    high = 2 if dtype is tn.bool else 100
    base = np.random.default_rng(0).integers(low, high, (5003, 6, 70))
    values = VIEWS[view](base)
    x = VIEWS[view](tn.tensor(base).to(dtype))
    names = ["sum", "amax", "amin", "any", "all", "count_nonzero"]
    names += [] if dtype is tn.bool else ["argmax", "argmin"]
    for name in names:
        for dim, threads in [(None, 3), (0, 1), (0, 7), (-1, 2)]:
            with tn.flags(threads=threads):
                actual = getattr(tn, name)(x, dim)
            expected = np.asarray(getattr(np, name)(values, dim))
            # These sums are exact in float32, so a half result is rounded only once.
            expected = tn.tensor(expected).to(actual.dtype)
            assert tn.equal(actual, expected), f"{name} along {dim}"


@pytest.mark.parametrize(
    ("dtype", "total", "mean"),
    [(tn.int8, -8, None), (tn.int32, 760, None), (tn.float32, 760, 190), (tn.float64, 760, 190)],
)
def test_an_explicit_dtype_gives_the_result_of_casting_first(dtype, total, mean):
    x = tn.tensor([255, 254, 250, 1], dtype=tn.uint8)
    assert (x.sum(dtype=dtype).dtype, x.sum(dtype=dtype).item()) == (dtype, total)
    if mean:
        assert (x.mean(dtype=dtype).dtype, x.mean(dtype=dtype).item()) == (dtype, mean)
        assert x[:0].mean(dtype=dtype).isnan().item()


@pytest.mark.parametrize("dtype", NARROW_DTYPES)
def test_a_reduction_needs_no_widened_copy_of_its_input(dtype):
    size = 1 << 25
    x = tn.zeros(size // 4096, 4096, dtype=dtype)
    x[5, 7] = 1

    def reduce_within_limit():
        tn.empty_cache()
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        # There is room for a bool mask of the input, but not for a float32 or int64 copy.
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 3 * size,) * 2)
        assert x.any().item()
        assert not x.all().item()
        assert x.sum().item() == x.max().item() == x.count_nonzero().item() == 1
        assert x.prod().item() == x.min().item() == 0
        assert x.amax(0)[7].item() == x.sum(1)[5].item() == 1
        assert x.nonzero().tolist() == [[5, 7]]
        if dtype is not tn.bool:
            assert x.argmax().item() == 5 * 4096 + 7
        if dtype in (tn.bool, tn.uint8, tn.int8, tn.int16):
            assert x.sum(dtype=tn.int32).item() == 1
            assert x.mean(dtype=tn.float32).item() == 1 / size

    # The stacks of threads would count against the limit.
    with tn.flags(threads=1):
        assert run_in_child(reduce_within_limit) == 0
