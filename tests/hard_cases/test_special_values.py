"""NaN and infinity are part of each op's contract, on every backend."""

from math import inf, nan

import numpy as np
import pytest

import tenon as tn
from tests.conformance.cases import (
    OPS,
    arrays_to_tensors,
    largest_numel,
    map_leaves,
    sample_arrays,
    sample_fits_dtype,
)

F = tn.nn.functional


def assert_values(x, expected):
    np.testing.assert_array_equal(x.detach().numpy().ravel(), expected)


@pytest.mark.parametrize("in_place", [False, True])
def test_relu_and_relu6_propagate_nan(runner, in_place):
    values = [nan, -1, 7, inf, -inf]
    assert_values(runner(F.relu)(tn.tensor(values), inplace=in_place), [nan, 0, 7, inf, 0])
    assert_values(runner(F.relu6)(tn.tensor(values), inplace=in_place), [nan, 0, 6, 6, 0])
    runner.assert_ran("relu", "relu6", unless="NaN")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("op", [F.relu, F.relu6, lambda x: F.max_pool2d(x, 2)])
def test_a_nan_propagates_from_any_threads_part_of_the_data(op, threads):
    with tn.testing.backend("onednn"), tn.flags(threads=threads):
        for index in (0, 100_000, -1):
            x = tn.randn(2, 64, 64, 32)
            assert not op(x.permute(0, 3, 1, 2)).isnan().any()
            x.view(-1)[index] = nan
            assert op(x.permute(0, 3, 1, 2)).isnan().sum() == 1


@pytest.mark.parametrize(
    ("values", "maximum", "index"),
    [([1, nan, 3, 2], nan, 1), ([-inf] * 4, -inf, 0), ([5.0] * 4, 5, 0)],
)
def test_max_pool_of_nan_infinity_and_ties(runner, values, maximum, index):
    x = tn.tensor(values).reshape(1, 1, 2, 2).requires_grad_()
    y, indices = runner(F.max_pool2d)(x, 2, return_indices=True)
    y.backward()
    assert_values(y, [maximum])
    assert_values(indices, [index])
    assert_values(x.grad, np.eye(4)[index])


def test_a_nan_pixel_or_weight_propagates_through_a_network(runner):
    first, second = tn.randn(32, 3, 3, 3), tn.randn(32, 32, 3, 3)

    @runner
    def network(x):
        hidden = F.max_pool2d(F.conv2d(x, first, padding=1).relu(), 2)
        return F.max_pool2d(F.relu6(F.conv2d(hidden, second, padding=1)), 4)

    x = tn.randn(1, 3, 32, 32)
    # A NaN pixel reaches one corner of every channel. A NaN weight reaches all of one channel.
    for tensor, count in [(x, 32), (second, 16)]:
        assert not network(x).isnan().any()
        tensor[0, 1, 1, 1] = nan
        assert network(x).isnan().sum() == count
        tensor[0, 1, 1, 1] = 0
    runner.assert_ran("conv2d", unless="NaN")


def test_the_gradient_of_relu6_is_zero_at_both_corners(runner):
    for dtype, threshold in [
        (tn.float32, 6),
        (tn.float32, 0.7),
        (tn.bfloat16, 0.7),
        (tn.float64, 0.7),
    ]:
        x = tn.tensor([-1, 0, 0.5, threshold, 9], dtype, requires_grad=True)
        runner(F.relu6)(x, threshold).sum().backward()
        assert x.grad.tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if tn.float32 in op.dtypes])
def test_every_kernel_treats_special_values_as_its_reference_does(name):
    op = OPS[name]
    random = np.random.default_rng(0)
    for sample in op.options["samples"]:
        # Casting a NaN to an integer is undefined.
        is_cast = name == "_copy" and sample.args[1] is not None
        if not sample_fits_dtype(sample, tn.float32) or largest_numel(sample) > 20_000 or is_cast:
            continue
        for special in (nan, inf, -inf):

            def insert_special(x, special=special):
                if isinstance(x, np.ndarray) and x.dtype == np.float32 and x.size:
                    x.flat[random.integers(x.size)] = special
                return x

            arguments = map_leaves(sample_arrays(op, sample, tn.float32), insert_special)
            for backend in ("onednn", "native"):
                args, kwargs = arrays_to_tensors(arguments)
                with tn.testing.backend(backend), tn.verify():
                    op(*args, **kwargs)


def test_median_unique_and_logaddexp_treat_nan_and_infinity_as_numpy_does():
    x = np.array([[1, np.nan, 1], [np.inf, -np.inf, 2], [np.nan, 0, 0]])
    np.testing.assert_array_equal(tn.median(x, 1).values, np.median(x, 1))
    np.testing.assert_array_equal(tn.unique(x), np.unique(x, equal_nan=False))
    a, b = x.reshape(-1, 1), x.reshape(-1)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(tn.logaddexp(a, b), np.logaddexp(a, b))
