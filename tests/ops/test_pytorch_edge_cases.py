"""Arguments and singular points at which an op could silently differ from PyTorch's."""

import numpy as np
import pytest
import torch

import tenon as tn

pytestmark = pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")


def assert_same(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), rtol=1e-6)


def matrix(library):
    return library.tensor(np.arange(12.0).reshape(3, 4) ** 2)


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("name", ["var", "std"])
def test_a_bool_after_the_input_chooses_the_divisor(name, flag):
    assert_same(getattr(matrix(tn), name)(flag), getattr(matrix(torch), name)(flag))
    assert_same(
        getattr(tn, name)(matrix(tn), 1, flag), getattr(torch, name)(matrix(torch), 1, flag)
    )


@pytest.mark.parametrize("name", ["sum", "mean", "max", "argmin", "softmax", "sort", "flatten"])
def test_a_bool_is_not_an_axis(name):
    with pytest.raises(tn.ArgumentError, match="expected an integer, but got True"):
        getattr(matrix(tn), name)(True)


@pytest.mark.parametrize("name", ["any", "all"])
def test_an_empty_tuple_of_axes_reduces_nothing(name):
    assert_same(getattr(matrix(tn), name)(()), getattr(matrix(torch), name)(()))


@pytest.mark.parametrize(
    "make_index",
    [
        lambda mask: mask([1, 0, 1]),
        lambda mask: (slice(None), mask([0, 2, 0, 255])),
        lambda mask: mask(np.eye(3, 4)),
        lambda mask: (mask([1, 0, 1]), [3, 1]),
        lambda mask: mask(1),
        lambda mask: np.array([0, 1, 1], np.uint8),
    ],
)
def test_a_uint8_index_is_a_mask(make_index):
    results = []
    for library in (tn, torch):
        index = make_index(lambda values, library=library: library.tensor(values).byte())
        x, y = matrix(library), matrix(library)
        # PyTorch refuses to write a number through a uint8 mask.
        x[index] = -1 if library is tn else -library.ones_like(x[index])
        y[index] += 0.5
        results.append((matrix(library)[index], x, y))
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected)


def binary_cross_entropy(target):
    return lambda library, x: library.nn.functional.binary_cross_entropy(
        x, library.full_like(x, target), reduction="none"
    )


PROBABILITIES = [0.0, 1e-30, 1e-13, 1e-9, 0.25, 1 - 1e-14, 1.0]
SINGULAR_POINTS = {
    "atan2 by y": (lambda library, x: x.atan2(library.zeros_like(x)), [0.0, 1.0, -1.0]),
    "atan2 by x": (lambda library, x: library.zeros_like(x).atan2(x), [0.0, 1.0, -1.0]),
    "bce of target 0": (binary_cross_entropy(0), PROBABILITIES),
    "bce of target 0.3": (binary_cross_entropy(0.3), PROBABILITIES),
    "bce of target 1": (binary_cross_entropy(1), PROBABILITIES),
    "median with ties": (lambda library, x: x.median(), [2.0, 1.0, 2.0, 5.0, 2.0]),
    "norm below 1": (lambda library, x: x.norm(0.5), [0.0, 4.0, -1.0]),
    "negative norm": (lambda library, x: x.norm(-1), [0.0, 4.0, -1.0]),
}


@pytest.mark.parametrize("case", SINGULAR_POINTS)
def test_gradients_at_singular_points(case):
    function, points = SINGULAR_POINTS[case]
    results = []
    for library in (tn, torch):
        x = library.tensor(points, dtype=library.float64, requires_grad=True)
        y = function(library, x)
        y.sum().backward()
        results.append((y, x.grad))
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected)


@pytest.mark.filterwarnings("ignore:dropout2d")
def test_dropout2d_reads_three_dimensions_as_batch_channels_and_length():
    def axes_that_vary(library):
        library.manual_seed(0)
        y = library.nn.functional.dropout2d(library.ones(8, 32, 4))
        return [bool((y.amax(dim) != y.amin(dim)).any()) for dim in range(3)]

    assert axes_that_vary(tn) == axes_that_vary(torch)


@pytest.mark.parametrize("weight", [0.0, 0.25, 0.5, 1.0, 1])
def test_lerp_is_exact_at_both_ends(weight):
    ends = [1e8, 1.0], [1.0, 1e8]
    expected = torch.lerp(*map(torch.tensor, ends), weight).tolist()
    for lerp in (tn.lerp, tn.compile(lambda x, end, weight: x.lerp(end, weight))):
        for operand in (weight, tn.tensor(weight)):
            assert lerp(*map(tn.tensor, ends), operand).tolist() == expected


@pytest.mark.parametrize("interpolation", ["lower", "higher", "nearest"])
def test_a_quantile_that_selects_an_element_may_be_infinite(interpolation):
    def maximum(library):
        x = library.tensor([1.0, 2.0, float("inf")])
        return x.quantile(1.0, interpolation=interpolation).item()

    assert maximum(tn) == maximum(torch)


def test_a_lerp_weight_may_depend_on_a_dynamic_dimension(tmp_path):
    path = tmp_path / "lerp.tenon"
    tn.export(lambda x: x.lerp(x + 1, 1 / x.shape[0]), path, {"x": tn.Spec(("n",))})
    predictor = tn.inference.Predictor(path)
    for n in (1, 4):
        expected = torch.zeros(n).lerp(torch.ones(n), 1 / n)
        (actual,) = predictor.run({"x": tn.zeros(n).numpy()}).values()
        assert actual.tolist() == expected.tolist()
