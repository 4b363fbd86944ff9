import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tests.nn.peer import assert_close


def assert_same_distribution(ours, theirs):
    """The two-sample Kolmogorov-Smirnov test, at a significance of 1e-6."""
    a, b = (np.sort(x.detach().numpy().ravel()) for x in (ours, theirs))
    points = np.concatenate([a, b])
    gap = np.abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max() / a.size
    assert ours.shape == theirs.shape
    assert gap < np.sqrt(np.log(2 / 1e-6) / a.size)


def initialise_both(name, shape, *args):
    ours, theirs = nn.Parameter(tn.empty(shape)), torch.empty(shape)
    assert getattr(nn.init, name)(ours, *args) is ours
    assert ours.is_leaf
    return ours, getattr(torch.nn.init, name)(theirs, *args)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1, 3)),
        ("normal_", (1, 2)),
        ("trunc_normal_", ()),
        ("trunc_normal_", (0, 0.02)),
        ("trunc_normal_", (1, 2, 4, 9)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("orthogonal_", (3,)),
    ],
)
def test_a_random_initialiser_has_pytorchs_distribution(name, args):
    assert_same_distribution(*initialise_both(name, (200, 30, 3, 3), *args))


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("zeros_", (2, 3), ()),
        ("ones_", (), ()),
        ("constant_", (3,), (0.3,)),
        ("eye_", (2, 3), ()),
        ("dirac_", (3, 4, 4), ()),
        ("dirac_", (6, 2, 3, 5), (2,)),
    ],
)
def test_a_fixed_initialiser_matches_pytorch(name, shape, args):
    assert_close(*initialise_both(name, shape, *args), tolerance=0)


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Linear(20, 2000),
        lambda nn: nn.Conv2d(8, 2000, 3, groups=2),
        lambda nn: nn.ConvTranspose1d(4, 2000, 3),
        lambda nn: nn.Embedding(200, 50),
        lambda nn: nn.BatchNorm2d(100),
        lambda nn: nn.LayerNorm(100),
        lambda nn: nn.PReLU(100),
        lambda nn: nn.MultiheadAttention(128, 2, add_bias_kv=True),
        lambda nn: nn.MultiheadAttention(128, 2, kdim=30),
    ],
)
def test_a_layer_starts_from_pytorchs_distribution(build):
    ours, theirs = build(nn).state_dict(), build(torch.nn).state_dict()
    for key, expected in theirs.items():
        if len(expected.unique()) == 1:
            assert_close(ours[key], expected, tolerance=0)
        else:
            assert_same_distribution(ours[key], expected)


@pytest.mark.parametrize(
    "args",
    [
        ("conv2d",),
        ("sigmoid",),
        ("tanh",),
        ("relu",),
        ("selu",),
        ("leaky_relu",),
        ("leaky_relu", 2),
    ],
)
def test_gains_match_pytorch(args):
    assert nn.init.calculate_gain(*args) == pytest.approx(torch.nn.init.calculate_gain(*args))


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_orthogonal_weights_have_equal_singular_values(shape):
    weight = nn.init.orthogonal_(tn.empty(shape, dtype=tn.float64), gain=2)
    np.testing.assert_allclose(np.linalg.svdvals(weight.numpy()), 2)


def test_sparse_zeroes_a_fraction_of_each_column():
    ours, theirs = initialise_both("sparse_", (101, 90), 0.3)
    assert_close((ours == 0).sum(0), (theirs == 0).sum(0))
    assert_same_distribution(ours, theirs)


def test_a_truncated_normal_reaches_a_far_tail():
    values = nn.init.trunc_normal_(tn.empty(10000, dtype=tn.float64), a=40, b=np.inf).numpy()
    # Far out, the excess over the bound is exponential, with the bound as its rate.
    assert values.min() >= 40
    assert (values - 40).mean() == pytest.approx(1 / 40, rel=0.05)


def test_the_seed_decides_the_weights():
    def draw(seed):
        tn.manual_seed(seed)
        return nn.Linear(3, 3).weight.tolist(), nn.init.trunc_normal_(tn.empty(5)).tolist()

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize(
    "name",
    ["orthogonal_", *(name for name in nn.init.__all__ if "uniform" in name or "normal" in name)],
)
def test_a_generator_replaces_the_global_seed(name):
    def draw():
        return getattr(nn.init, name)(tn.empty(3, 3), generator=tn.Generator().manual_seed(1))

    assert draw().tolist() == draw().tolist()


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: nn.init.xavier_uniform_(x[0]), "at least 2 dimensions"),
        (lambda x: nn.init.eye_(x[None]), "at most 2 dimensions"),
        (lambda x: nn.init.kaiming_normal_(x, mode="fan"), "'fan_in' or 'fan_out'"),
        (lambda x: nn.init.kaiming_normal_(x, nonlinearity="gelu"), "no gain is known"),
        (lambda x: nn.init.trunc_normal_(x, a=1, b=0), "a < b"),
        (lambda x: nn.init.dirac_(x[..., None], groups=2), "cannot be split into 2 groups"),
    ],
)
def test_invalid_use_raises_a_clear_error(call, text):
    with pytest.raises(tn.TenonError, match=text):
        call(tn.empty(3, 4))
