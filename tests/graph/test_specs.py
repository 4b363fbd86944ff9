"""A trace from `Spec`s holds for all the sizes that the function accepts."""

import math
import subprocess
import sys

import pytest

import tenon as tn
from tenon import nn
from tenon.nn import functional as F

IMAGES = tn.Spec(("batch", 3, "height", "width"))


def exported(function, spec, folder):
    tn.export(function, folder / "m.tenon", {"x": spec}, ["y"])
    predictor = tn.inference.Predictor(folder / "m.tenon")
    return lambda x: tn.tensor(predictor.run({"x": x})["y"])


def assert_matches(function, spec, folder, *shapes):
    run = exported(function, spec, folder)
    for shape in shapes:
        x = tn.randn(shape)
        tn.testing.assert_close(run(x), function(x).detach())


def test_exporting_outside_no_grad_saves_the_inference_kernels(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.ConvTranspose2d(8, 2, 3)).eval()
    tn.export(model, tmp_path / "a.tenon", {"x": IMAGES})
    with tn.no_grad():
        tn.export(model, tmp_path / "b.tenon", {"x": IMAGES})
    assert (tmp_path / "a.tenon").read_bytes() == (tmp_path / "b.tenon").read_bytes()


@pytest.mark.parametrize("factor", [1.5, 0.7])
def test_a_fractional_scale_factor_leaves_the_size_dynamic(factor, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.Upsample(scale_factor=factor))
    # In floating point, 90 * 0.7 is just below 63.
    assert_matches(model, IMAGES, tmp_path, (1, 3, 33, 47), (2, 3, 8, 180))


def test_rounding_a_quotient_of_sizes_leaves_them_dynamic(tmp_path):
    def pad_to_multiple(x):
        return F.pad(x, (0, math.ceil(x.shape[0] / 7) * 7 - x.shape[0]))

    assert_matches(pad_to_multiple, tn.Spec(("n",)), tmp_path, (1,), (7,), (30,))


def test_a_derived_size_that_becomes_a_plain_number_is_refused():
    with pytest.raises(tn.TraceError, match=r"'n' is dynamic, but .*int\(x.shape\[0\] // 2\)"):
        tn.trace(lambda x: x[: int(x.shape[0] // 2)], tn.Spec(("n",)))
    graph = tn.trace(lambda x: x * int(x.shape[0] % 2), tn.Spec(("n",)))
    assert [guard.text for guard in graph.guards] == ["n % 2 == 0"]


def test_padding_to_the_size_of_a_skip_connection_holds_for_odd_sizes(tmp_path):
    def function(x):
        y = F.interpolate(F.max_pool2d(x, 2), scale_factor=2)
        dy, dx = x.shape[2] - y.shape[2], x.shape[3] - y.shape[3]
        return tn.cat([x, F.pad(y, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], 1)

    assert_matches(function, IMAGES, tmp_path, (1, 3, 33, 47), (2, 3, 8, 8), (1, 3, 6, 5))


@pytest.mark.parametrize("limit", [4, 32, 128])
def test_an_assertion_becomes_a_guard(limit, tmp_path):
    positions = tn.randn(limit)

    def function(x):
        assert x.shape[1] <= limit
        return x + positions[: x.shape[1]]

    spec = tn.Spec(("batch", "t"))
    assert_matches(function, spec, tmp_path, (1, 1), (3, limit))
    with pytest.raises(tn.ShapeError, match=f"t <= {limit}"):
        exported(function, spec, tmp_path)(tn.ones(1, limit + 1))


def test_bounds_choose_the_traced_size_and_are_checked(tmp_path):
    def function(x):
        assert 1000 <= x.shape[0] <= 1500
        return x * 2

    with pytest.raises(AssertionError, match="give the Spec their bounds"):
        tn.trace(function, tn.Spec(("n",)))
    run = exported(function, tn.Spec(("n",), bounds={"n": (1100, 1200)}), tmp_path)
    assert [run(tn.ones(n)).sum() for n in (1100, 1200)] == [2200, 2400]
    for size, text in [(1099, "n >= 1100"), (1201, "n <= 1200")]:
        with pytest.raises(tn.ShapeError, match=text):
            run(tn.ones(size))


@pytest.mark.parametrize("bounds", [{"m": (1, 2)}, {"n": (3, 2)}, {"n": 5}, {"n": (1.0, 2)}, [1]])
def test_invalid_bounds_are_refused(bounds):
    with pytest.raises(tn.ArgumentError, match=r"dynamic dimensions \['n'\]"):
        tn.Spec(("n",), bounds=bounds)


def test_a_volume_is_traced_in_limited_address_space():
    code = (
        "import resource, tenon as tn\n"
        "layer, spec = tn.nn.Conv3d(1, 8, 3), tn.Spec(('n', 1, 'd', 'h', 'w'))\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)\n"
        "print(tn.trace(layer, spec))"
    )
    graph = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "float32[n, 8, d - 2, h - 2, w - 2]" in graph


def test_a_trace_allocates_no_storage_for_what_it_does_not_compute():
    def function(x):
        y = (x @ x).relu().t().contiguous()
        sizes.extend(each._storage_bytes for each in (x, y))
        return y

    sizes = []
    tn.trace(function, tn.Spec((4096, 4096)))
    assert sizes == [0, 0]
