import math
import threading

import numpy as np
import pytest

import tenon as tn
from tenon.ops.generator import philox

F = tn.nn.functional


def test_philox_matches_the_published_test_vectors():
    def words(counter, key):
        return philox([np.array([word], np.uint64) for word in counter], key)[0].tolist()

    assert words([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert words([2**32 - 1] * 4, [2**32 - 1] * 2) == [
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    ]


def test_a_seed_gives_the_same_numbers_on_any_backend_and_threads():
    def numbers(**flags):
        with tn.flags(**flags):
            tn.manual_seed(-5)
            return tn.rand(100_001).tolist(), tn.randperm(9).tolist(), tn.rand(3).tolist()

    assert numbers(threads=1) == numbers(threads=3) == numbers(reference=True)


def test_repeated_calls_differ_and_restoring_the_state_repeats_them():
    state = tn.get_rng_state()
    draws = [tuple(tn.randn(4).tolist()) for _ in range(4)]
    assert len(set(draws)) == 4
    tn.set_rng_state(state)
    assert tuple(tn.randn(4).tolist()) == draws[0]


def test_a_generator_is_independent_of_the_default_generator():
    state = tn.get_rng_state()
    a, b = (tn.rand(3, generator=tn.Generator().manual_seed(1)) for _ in range(2))
    assert a.equal(b)
    assert state.equal(tn.get_rng_state())


def test_threads_never_draw_the_same_numbers():
    drawn = []

    def draw():
        drawn.extend([tn.rand(5000, dtype=tn.float64)[0].item() for _ in range(100)])

    threads = [threading.Thread(target=draw) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(drawn)) == 400


def normal_cdf(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda n: tn.rand(n), lambda x: x),
        (lambda n: tn.randn(n), normal_cdf),
        (lambda n: tn.randn_like(tn.zeros(n).double()), normal_cdf),
        (lambda n: tn.zeros(n).uniform_(-1, 3), lambda x: (x + 1) / 4),
        (lambda n: tn.zeros(n).normal_(1, 2), lambda x: normal_cdf((x - 1) / 2)),
        (lambda n: tn.normal(tn.ones(n), 2.0), lambda x: normal_cdf((x - 1) / 2)),
        (lambda n: tn.randint(-(2**60), 2**60, (n,)), lambda x: x / 2**61 + 0.5),
    ],
)
def test_distributions_pass_the_kolmogorov_smirnov_test(draw, cdf):
    n = 20_000
    distance = np.abs(cdf(np.sort(draw(n).double().numpy())) - (np.arange(n) + 0.5) / n).max()
    assert distance < 1.95 / math.sqrt(n)


@pytest.mark.parametrize(
    ("draw", "frequencies"),
    [
        (lambda n: tn.randint(3, (n,)), [1 / 3] * 3),
        (lambda n: tn.randint(1, 3, size=(n,)), [0, 0.5, 0.5]),
        (lambda n: tn.bernoulli(tn.full((n,), 0.25)), [0.75, 0.25]),
        (lambda n: tn.zeros(n).bernoulli_(0.25), [0.75, 0.25]),
        (lambda n: tn.multinomial(tn.tensor([1.0, 0, 3]), n, True), [0.25, 0, 0.75]),
        (lambda n: tn.multinomial(tn.tensor([1.0, 0, 3]).expand(n, 3), 2)[:, 1], [0.75, 0, 0.25]),
        (lambda n: F.dropout(tn.full((n,), 1.5), 0.25), [0.25, 0, 0.75]),
    ],
)
def test_discrete_draws_have_the_expected_frequencies(draw, frequencies):
    counts = np.bincount(draw(20_000).long().numpy())
    np.testing.assert_allclose(counts / 20_000, frequencies, atol=0.012)
    assert ((counts == 0) == (np.array(frequencies) == 0)).all()


def test_randperm_is_a_permutation():
    order = tn.randperm(1000).tolist()
    assert order != sorted(order) == list(range(1000))


def test_dropout_applies_its_mask_to_gradients_and_drops_whole_channels():
    x = tn.ones(8, 8, 3, 3, requires_grad=True)
    y = F.dropout2d(x)
    y.sum().backward()
    assert x.grad.equal(y.detach())
    assert set(y.sum((2, 3)).flatten().tolist()) == {0, 18}
    assert F.dropout(x, training=False) is x
    assert not F.dropout(x, 1.0).any()
    z = tn.ones(99)
    assert F.dropout(z, 0.5, True, True) is z
    assert set(z.tolist()) == {0, 2}


def test_exponential_numbers_have_their_mean_and_median():
    x = tn.empty(20_000).exponential_(4)
    assert x.mean().item() == pytest.approx(1 / 4, rel=0.03)
    assert x.median().item() == pytest.approx(math.log(2) / 4, rel=0.05)


def test_randint_like_keeps_the_dtype_and_the_bounds():
    assert tn.randint_like(tn.zeros(99), 3).unique().tolist() == [0.0, 1.0, 2.0]
    assert tn.randint_like(tn.zeros(99).int(), -1, 1).unique().equal(tn.tensor([-1, 0]))
