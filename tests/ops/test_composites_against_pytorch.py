"""The options and edge cases of composite ops that their few conformance samples leave out."""

import itertools
import math
import operator

import numpy as np
import pytest
import torch

import tenon as tn
import tenon.nn.functional as F
from tests.nn.peer import assert_agree, assert_close, integers, normal

INF, NAN = math.inf, math.nan


def both(path):
    return [operator.attrgetter(path.replace("F.", "nn.functional."))(lib) for lib in (tn, torch)]


def assert_same_values(path, *args, tolerance=1e-10, **kwargs):
    results = [
        function(*(lib.tensor(x) if isinstance(x, np.ndarray) else x for x in args), **kwargs)
        for lib, function in zip((tn, torch), both(path), strict=True)
    ]
    for pair in zip(*(x if isinstance(x, tuple) else (x,) for x in results), strict=True):
        assert_close(*pair, tolerance)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_inside_and_outside_the_image(mode, padding):
    for aligned in (False, True):
        options = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        assert_agree(*both("F.grid_sample"), normal(2, 3, 4, 5), grid=normal(2, 3, 6, 2), **options)


def test_grid_sample_of_volumes_has_a_gradient_for_the_grid():
    volumes, grid = normal(1, 2, 3, 4, 5), normal(1, 2, 2, 3, 3) / 2
    assert_agree(*both("F.grid_sample"), volumes, grid, align_corners=False)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiased_interpolation(mode):
    for options in ({"size": (4, 17)}, {"scale_factor": 0.45}, {"size": 5, "align_corners": True}):
        x = normal(1, 2, 13, 11)
        assert_agree(*both("F.interpolate"), x, mode=mode, antialias=True, **options)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce_with_ties_nan_and_integers(reduce, include_self):
    index = integers(7, 3, below=4)
    x, src = normal(5, 3), normal(8, 3).round() + 0.5
    assert_agree(*both("scatter_reduce"), x, 0, index, src[:7], reduce, include_self=include_self)
    integer_arguments = integers(5, 3, below=5) - 2, 0, index, integers(8, 3, below=7) - 3
    assert_same_values("scatter_reduce", *integer_arguments, reduce, include_self=include_self)
    src[:3, 0] = NAN, INF, -INF
    assert_same_values("scatter_reduce", x, 0, index, src, reduce, include_self=include_self)


def test_masked_scatter_needs_enough_elements():
    mask = tn.tensor([True, False, True])
    assert tn.zeros(3).masked_scatter(mask & False, tn.ones(0)).tolist() == [0, 0, 0]
    with pytest.raises(tn.ShapeError, match="selects 2 elements, but the source has 1"):
        tn.zeros(3).masked_scatter(mask, tn.ones(1))


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("concatenated", [False, True])
def test_ctc_loss_with_repeats_and_empty_or_impossible_targets(concatenated, reduction):
    targets = np.array([[1, 1, 2], [3, 2, -1], [-1, -1, -1], [2, 2, 2]])
    targets = targets[targets > 0] if concatenated else targets
    lengths = np.array([6, 4, 3, 4]), np.array([3, 2, 0, 3])

    def loss(lib):
        module = lib.nn.CTCLoss(reduction=reduction, zero_infinity=True)
        return lambda logits, *others: module(logits.log_softmax(2), *others)

    assert_agree(loss(tn), loss(torch), normal(6, 4, 5), targets, *lengths)
    assert_same_values("F.ctc_loss", -abs(normal(6, 4, 5)), targets, *lengths, reduction=reduction)


def test_ctc_loss_refuses_a_length_past_the_input():
    with pytest.raises(tn.ShapeError, match=r"input_lengths holds 9\. Use lengths from 0 to 3"):
        F.ctc_loss(tn.zeros(3, 1, 2), tn.tensor([[1]]), tn.tensor([9]), [1])


@pytest.mark.parametrize("size", [2, 5])
def test_solvers_and_determinants(size):
    a = normal(2, size, size)
    for b in (normal(size), normal(2, size), normal(3, 1, size, 4)):
        assert_agree(*both("linalg.solve"), a, b, tolerance=1e-9)
    assert_agree(*both("linalg.solve"), a, normal(2, 3, size), left=False, tolerance=1e-9)
    for name in ("linalg.det", "linalg.slogdet", "linalg.inv"):
        assert_agree(*both(name), a, tolerance=1e-9)
    assert_same_values("logdet", a)
    for upper, left in itertools.product([False, True], repeat=2):
        options = {"upper": upper, "left": left, "unitriangular": left}
        assert_agree(*both("linalg.solve_triangular"), a, a.copy(), **options, tolerance=1e-8)
        assert_agree(*both("linalg.cholesky"), a @ a.mT + np.eye(size), upper=upper)


def test_pivoting_and_singular_matrices():
    assert tn.linalg.solve(tn.tensor([[0.0, 2], [4, 0]]), tn.tensor([2.0, 8])).tolist() == [2, 1]
    singular = tn.tensor([[1.0, 2], [2, 4]])
    assert singular.det() == 0
    assert [x.item() for x in singular.slogdet()] == [0, -INF]
    assert tn.zeros(0, 0).det() == 1
    with pytest.raises(tn.ArgumentError, match="inverse: the matrix is singular"):
        tn.linalg.inv(singular)
    with pytest.raises(tn.ArgumentError, match="not positive definite"):
        tn.linalg.cholesky(singular)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6)])
def test_special_functions_at_their_ends(dtype, tolerance):
    ends = [0, 1e-30, 1e-7, 0.5, 0.999, 1 - np.finfo(dtype).eps, 1, 2, 9.5, 10, 1e4 + 0.5, INF, NAN]
    x = np.array([*ends, *(-end for end in ends[:-1])], dtype)
    for name in ("erfinv", "lgamma", "logit"):
        assert_same_values(name, x, tolerance=tolerance)
    for name in ("xlogy", "copysign"):
        assert_same_values(name, x[:, None], x, tolerance=tolerance)


def test_statistics_with_nan_and_ties():
    x = normal(4, 6).round()
    for interpolation in ("lower", "higher", "nearest", "midpoint"):
        levels = np.array([0, 0.3, 0.5, 1])
        assert_same_values("quantile", x, levels, 1, True, interpolation=interpolation)
    rows = integers(9, 2, below=2)
    for name in ("unique", "unique_consecutive"):
        assert_same_values(name, rows, return_inverse=True, return_counts=True, dim=0)
    x[1, 2] = NAN
    for name in ("cummax", "cummin", "nansum", "nanmean"):
        assert_same_values(name, x, 1)
    assert_same_values("quantile", x, 0.5, 0)
    assert_same_values("isin", x, np.array([NAN, 1, NAN, -1, 1]))


def test_a_hard_gumbel_softmax_samples_by_the_probabilities():
    tn.manual_seed(0)
    logits = tn.tensor([0.2, 0.8]).log().requires_grad_()
    samples = F.gumbel_softmax(logits.expand(4000, 2), tau=0.5, hard=True)
    assert samples.detach().unique().tolist() == [0, 1]
    assert samples[:, 1].mean().item() == pytest.approx(0.8, abs=0.03)
    assert tn.grad(samples[:, 1].sum(), logits)[0][1] > 0


@pytest.mark.parametrize(
    "options", [{"size_average": False}, {"reduce": False}, {"size_average": True}]
)
@pytest.mark.filterwarnings("ignore:size_average and reduce")
def test_losses_accept_the_old_reduction_arguments(options):
    x, target = normal(3, 4), integers(3, below=4)
    assert_agree(*both("F.nll_loss"), x, target, **options)
    assert_agree(*(loss(**options) for loss in both("nn.CrossEntropyLoss")), x, target)


def test_a_sparse_tensor_lists_its_nonzero_elements():
    dense = normal(3, 4).round()
    ours, theirs = tn.tensor(dense).to_sparse(), torch.tensor(dense).to_sparse()
    for name in ("indices", "values", "to_dense"):
        assert_close(getattr(ours, name)(), getattr(theirs, name)())
    assert ours.is_sparse
    assert not ours.to_dense().is_sparse
