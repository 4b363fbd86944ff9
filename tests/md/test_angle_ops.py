"""The se_e3 kernels and the spline kernel against their definitions in plain ops."""

import numpy as np
import pytest

import tenon as tn
from tenon.md.config import padded_width
from tenon.md.ops import plugin

# The last type has more slots than a block of a net.
SEL = (5, 0, 35)
NUM_PAIRS = 6
ROWS = 9
CASES = [(tn.float64, 7), (tn.float32, 1)]


def random_inputs(rng, dtype):
    env, direction = rng.uniform(-0.8, 0.8, (2, ROWS, sum(SEL), 4))
    env[:, ::4, 1:] = 0
    counts = rng.integers(0, 37, (ROWS, len(SEL)))
    counts[:3] = [[0, 0, 0], SEL, [2, 9, 99]]
    return tn.tensor(env, dtype), tn.tensor(counts, tn.int32), tn.tensor(direction, dtype)


def verify_ops(name, inputs, direction, threads, **attributes):
    """Runs an op and its gradient ops under `verify`. `direction` is None if it has only one."""
    calls = {"": (), "_gradient": ()}
    if direction is not None:
        calls |= {"_weight_gradient": (), "_second": (direction,)}
    grad = ()
    with tn.flags(threads=threads), tn.verify(), tn.profile() as profile:
        for suffix, extra in calls.items():
            result = getattr(plugin, name + suffix)(*inputs, *grad, *extra, sel=SEL, **attributes)
            grad = grad or (tn.randn_like(result),)
    native = {event.op for event in profile.events if event.backend == "native"}
    assert native >= {name + suffix for suffix in calls}


@pytest.mark.parametrize(("dtype", "threads"), CASES)
def test_nets_match_their_reference(dtype, threads):
    rng = np.random.default_rng(0)
    env, counts, direction = random_inputs(rng, dtype)
    layers = {"widths": (3, 6, 11), "skips": (0, 1, 0), "activation": "tanh"}
    weights = tn.tensor(rng.normal(size=(NUM_PAIRS, 3 * 3 + 5 * 6 + 8 * 11)), dtype)
    verify_ops("embed_angles", (env, counts, weights), direction, threads, **layers)


@pytest.mark.parametrize(("dtype", "threads"), CASES)
def test_series_match_their_reference_within_and_beyond_their_range(dtype, threads):
    rng = np.random.default_rng(1)
    env, counts, direction = random_inputs(rng, dtype)
    # One pair of types has no piece.
    bounds = [(-1, -0.1), (-0.1, 0), (0, 0.5), (0.5, 1.1)]
    pieces = [(pair, *piece) for pair in range(NUM_PAIRS) if pair != 0 for piece in bounds]
    coefficients = rng.normal(size=(len(pieces), 16, padded_width(9, dtype.name)))
    coefficients *= 0.5 ** np.arange(16)[:, None]
    inputs = env, counts, tn.tensor(coefficients, dtype), tn.tensor(pieces, tn.float64)
    verify_ops("embed_angles_series", inputs, direction, threads, width=9)


@pytest.mark.parametrize(("dtype", "threads"), CASES)
def test_tables_match_their_reference_within_and_beyond_their_range(dtype, threads):
    rng = np.random.default_rng(2)
    env, counts, _ = random_inputs(rng, dtype)
    table = tn.tensor(rng.normal(size=(8 * NUM_PAIRS, 6, padded_width(5, dtype.name))), dtype)
    bounds = [(-0.25, 0.25, 0.75, 0.125, 0.25, 8 * i, 8 * i + 7) for i in range(NUM_PAIRS)]
    inputs = env, counts, table, tn.tensor(bounds, tn.float64)
    verify_ops("embed_angles_table", inputs, None, threads, width=5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, 1e300, 0.0])
def test_damaged_bounds_and_inputs_never_lead_outside_a_table(value):
    env, counts, _ = random_inputs(np.random.default_rng(3), tn.float64)
    env[4] = value
    bounds = tn.full((NUM_PAIRS, 7), value, dtype=tn.float64)
    pieces = tn.tensor([[0, value, 1], [0, 0, value], [0, -1, 0], [value, 0, 1]], tn.float64)
    for op, terms, ranges in (
        (plugin.embed_angles_table, 6, bounds),
        (plugin.embed_angles_series, 16, pieces),
    ):
        zeros = tn.zeros(4, terms, 8, dtype=tn.float64)
        result = op(env, counts, zeros, ranges, sel=SEL, width=3).numpy()
        assert not np.nan_to_num(result).any()


def test_a_distance_gets_its_interval_and_is_refused_below_the_table():
    options = {"start": 0.5, "step": 0.25, "count": 4}
    with tn.verify():
        found = plugin.spline_interval(
            tn.tensor([[0.5, 0.8, 1.49, 1.5, 90]], tn.float64), **options
        )
    assert found.tolist() == [[0, 1, 3, 4, 4]]
    with pytest.raises(tn.TenonError, match=r"0\.4 Å apart.*starts at 0\.5 Å"):
        plugin.spline_interval(tn.tensor([[0.6, 0.4]], tn.float64), **options)
