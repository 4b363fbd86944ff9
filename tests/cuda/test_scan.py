"""The CUDA scan kernels compile for a GPU, and their results match NumPy's."""

import itertools
import re

import numpy as np
import pytest

import tenon as tn
from tenon.cuda import scan
from tests.cuda import nvrtc

MODES = list(itertools.product([False, True], repeat=2))
# These cover one chunk and many chunks, lines that share a warp, fill one or span several, and
# chunk totals that need a scan of their own.
SHAPES_AND_AXES = [
    ((1,), 0),
    ((33,), 0),
    ((1025,), 0),
    ((40_001, 1), 0),
    ((101, 10), 1),
    ((3, 2_100), 1),
    ((700, 3), 0),
    ((2, 70, 11), 1),
    ((3, 5, 2), 1),
    ((70, 65), 0),
    ((6_200, 17), 0),
]


def expected_cumsum(array, axis, exclusive=False, reverse=False):
    array = np.flip(array, axis) if reverse else array
    sums = np.cumsum(array, axis) - array * exclusive
    return np.flip(sums, axis) if reverse else sums


@pytest.mark.parametrize(
    ("dtype", "is_product", "architecture"),
    [*itertools.product(scan.TYPES, [False, True], ["sm_90"]), (tn.float32, False, "sm_75")],
    ids=str,
)
def test_the_source_compiles_for_a_real_architecture(dtype, is_product, architecture):
    options = f"-arch={architecture}", "--std=c++17", "--ptxas-options=-v"
    code, log = nvrtc.compile_cubin(scan.cuda_source(dtype, is_product), *options)
    assert code.startswith(b"\x7fELF")
    assert b".text.total" in code
    assert b".text.scan" in code
    assert "warning" not in log
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0", "0"]
    registers = max(map(int, re.findall(r"Used (\d+) registers", log)))
    assert registers * 32 * scan._RESIDENT_WARPS <= 1 << 16


@pytest.mark.parametrize(("exclusive", "reverse"), MODES)
@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES, ids=str)
def test_sums_of_integer_values_are_exact(shape, axis, exclusive, reverse):
    array = np.random.default_rng(0).integers(-9, 10, shape)
    for dtype in (tn.float32, tn.int64):
        x = tn.tensor(array, dtype, device="cuda")
        sums = x.cumsum(axis, exclusive=exclusive, reverse=reverse)
        np.testing.assert_array_equal(
            sums.cpu().numpy(), expected_cumsum(array, axis, exclusive, reverse)
        )


@pytest.mark.parametrize(("exclusive", "reverse"), MODES)
def test_the_backward_pass_is_the_same_kernel(exclusive, reverse):
    weights = np.random.default_rng(0).integers(-9, 10, (3_000, 2))
    x = tn.zeros(3_000, 2, device="cuda", requires_grad=True)
    y, grad = x.cumsum(0, exclusive=exclusive, reverse=reverse), tn.tensor(weights).to(x)
    with tn.profile() as profile:
        (actual,) = tn.grad(y, [x], [grad])
    assert [(event.op, event.backend) for event in profile.events] == [("cumsum", "cuda")]
    assert actual.tolist() == expected_cumsum(weights, 0, exclusive, not reverse).tolist()


def test_float32_accumulates_in_float64():
    array = np.random.default_rng(0).random(100_000, np.float32)
    sums = tn.tensor(array).cuda().cumsum(0).cpu().numpy()
    np.testing.assert_allclose(sums, np.cumsum(array, dtype=np.float64), rtol=2**-24)


def test_an_infinity_affects_only_later_sums():
    x = tn.ones(3_000, device="cuda")
    x[2_000] = tn.inf
    assert x.cumsum(0, exclusive=True).tolist() == [*range(2_001), *[tn.inf] * 999]


def test_integers_wrap_around():
    x = tn.tensor([2**63 - 1, 1, 5], device="cuda")
    assert x.cumsum(0).tolist() == [2**63 - 1, -(2**63), 5 - 2**63]


def test_a_product_stays_zero_after_a_zero():
    x = tn.full((3_000,), 1e30, device="cuda")
    x[0] = 0
    assert not x.cumprod(0).any()


def test_six_million_values_in_a_column_keep_every_multiprocessor_busy(is_real):
    tn.cuda.synchronize()
    processors = scan.cupy.cuda.Device(0).attributes["MultiProcessorCount"]
    x = tn.empty(6_000_000, 1, device="cuda")
    plan = scan.plan_scan(*scan._staging_layout(x._layout, 0)[1], False, False, False)
    assert 0.9 < plan.chunks / (processors * scan._RESIDENT_WARPS) <= 1
    if is_real:
        assert x.fill_(1).cumsum(0).equal(tn.arange(1.0, len(x) + 1, device="cuda")[:, None])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((900, 1), "scan"), ((40_000, 1), "total scan"), ((6_200, 17), "total total scan scan")],
)
def test_a_scan_takes_few_launches_and_copies_nothing_to_the_host(fake, shape, expected):
    tn.ones(shape, device="cuda").cumsum(0)
    assert [name for name, _ in fake.launches] == expected.split()
    assert not fake.downloads
