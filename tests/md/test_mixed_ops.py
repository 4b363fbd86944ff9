"""The kernels of the mixed layout against their references, and the inputs that they refuse."""

import numpy as np
import pytest

import tenon as tn
from tenon.md.config import padded_width
from tenon.md.ops import GATED_SERIES_OPS, plugin

TYPES, SLOTS = 3, 19
SUFFIXES = ("", "_gradient", "_weight_gradient", "_second")
DTYPES = pytest.mark.parametrize("dtype", [tn.float32, tn.float64], ids=str)
ENV_OPTIONS = {"cutoff": 4.0, "smooth_start": 0.8, "protection": 0.0, "weight_radius": 0.9}
ATTENTION_OPTIONS = {
    "widths": (3, 6, 6),
    "skips": (0, 1, 1),
    "activation": "tanh",
    "one_side": 0,
    "gated": 1,
    "smooth": 1,
    "layers": 2,
    "projections": (5, 7, 3),
    "normalize": 1,
    "angular": 1,
    "hollow": 0,
    "scale": 0.7,
    "shift": 2.0,
    "min_length": 1e-6,
    "epsilon": 1e-3,
}


def random_types(rng, rows=9, slots=SLOTS):
    """The first rows have no neighbours, one, all but one and all. One has gaps."""
    types = rng.integers(0, TYPES, (max(rows, 5), slots))
    counts = [0, 1, slots - 1, slots, *rng.integers(0, slots, len(types) - 4)]
    types[np.arange(slots) >= np.array(counts)[:, None]] = -1
    rng.shuffle(types[4])
    return tn.tensor(types[:rows], tn.int32), tn.tensor(rng.integers(0, TYPES, rows), tn.int32)


def random_env(rng, neighbour_types, dtype, smooth=1):
    env = rng.uniform(-1.1, 1.1, (*neighbour_types.shape, 5))
    env[..., 4] = np.maximum(env[..., 4] + 0.9, 0) / 2 if smooth else env[..., 4] > -0.8
    env[neighbour_types.numpy() < 0] = [-0.4, 0, 0, 0, 0]
    return tn.tensor(env, dtype)


def native_ops(profile):
    return {event.op for event in profile.events if event.backend == "native"}


def env_inputs(dtype):
    rng = np.random.default_rng(0)
    neighbour_types, atom_types = random_types(rng, 20)
    vectors = rng.normal(size=(*neighbour_types.shape, 3)) * 1.5
    vectors[neighbour_types.numpy() < 0] = 0
    statistics = (tn.tensor(x, dtype) for x in rng.uniform(0.5, 1, (2, TYPES, 4)))
    excluded = tn.tensor([[0, 1, 0], [0, 0, 0], [0, 0, 1]], tn.int32)
    return tn.tensor(vectors), neighbour_types, atom_types, *statistics, excluded


@DTYPES
@pytest.mark.parametrize(
    ("weight", "exclusion", "protection"),
    [("one", "zero", 0.0), ("switch", "row", 0.2), ("cubic", "mean", 0.0)],
)
def test_the_environment_and_its_derivatives_match_their_references(
    dtype, weight, exclusion, protection
):
    vectors, *others = env_inputs(dtype)
    options = ENV_OPTIONS | {"weight": weight, "exclusion": exclusion, "protection": protection}
    with tn.flags(threads=2), tn.verify(), tn.profile() as profile:
        env = plugin.prod_env_mat_mixed(vectors.requires_grad_(), *others, **options)
        (gradient,) = tn.grad(env.square().sum(), [vectors], create_graph=True)
        gradient.square().sum().backward()
    assert native_ops(profile) >= {f"prod_env_mat_mixed{x}" for x in ("", "_gradient", "_second")}


def attention_inputs(dtype, rows=9, slots=SLOTS, **changes):
    rng = np.random.default_rng(0)
    options = ATTENTION_OPTIONS | {"sel": (slots,), "types": TYPES}
    options |= {"kept_width": padded_width(slots, dtype.name)} | changes
    neighbour_types, atom_types = random_types(rng, rows, slots)
    widths = options["widths"]
    pairs = (1 if options["one_side"] else TYPES) * (TYPES + 1)
    parts = [rng.normal(size=pairs * widths[-1 if options["gated"] else 0])]
    for inputs, outputs in zip((1, *widths), widths, strict=False):
        parts.append(rng.normal(size=(inputs + 2) * outputs) / inputs**0.5)
    for _ in range(options["layers"]):
        # The matrices are triangular in either direction, so the kernels skip some tiles.
        for index, columns in enumerate((*options["projections"], widths[-1])):
            matrix = rng.normal(size=(widths[-1] + 1, columns)) / widths[-1] ** 0.5
            parts.append([np.tril(matrix), matrix, np.triu(matrix), matrix][index].ravel())
        parts.append(rng.normal(size=3 * widths[-1]))
    env = random_env(rng, neighbour_types, dtype, options["smooth"])
    return (env, neighbour_types, tn.tensor(np.concatenate(parts), dtype), atom_types), options


@DTYPES
@pytest.mark.parametrize(
    ("threads", "changes"),
    [
        (1, {}),
        (2, {"widths": (2, 17, 34), "skips": (1, 0, 1), "projections": (35, 41, 35), "slots": 53}),
        (
            7,
            {"gated": 0, "smooth": 0, "shift": 0.0, "activation": "gelu", "hollow": 1, "layers": 1},
        ),
        (3, {"normalize": 0, "angular": 0, "projections": (9, 9, 0), "one_side": 1}),
        (2, {"min_length": 1.0, "shift": 20.0, "layers": 1, "activation": "softplus"}),
        (2, {"layers": 0, "smooth": 0, "widths": (1,), "skips": (1,), "activation": "relu"}),
        (2, {"slots": 1, "layers": 1}),
        (2, {"kept_width": 0, "layers": 3}),
    ],
)
def test_attention_and_its_gradients_match_their_references(dtype, threads, changes):
    inputs, options = attention_inputs(dtype, **changes)
    direction = tn.randn(*inputs[0].shape).to(dtype)
    with tn.flags(threads=threads), tn.verify(), tn.profile() as profile:
        result, kept = plugin.embed_attention(*inputs, **options)
        grad = tn.randn_like(result)
        plugin.embed_attention_gradient(*inputs, grad, kept, **options)
        plugin.embed_attention_weight_gradient(*inputs, grad, kept, **options)
        plugin.embed_attention_second(*inputs, grad, kept, direction, **options)
    assert native_ops(profile) >= {f"embed_attention{suffix}" for suffix in SUFFIXES}


def gated_inputs(dtype, width, rows=9, gated=1, smooth=1, one_side=0):
    """Returns the inputs of the series op, those of the table op, and their attributes."""
    rng = np.random.default_rng(0)
    neighbour_types, atom_types = random_types(rng, rows)
    env = random_env(rng, neighbour_types, dtype)
    padded = padded_width(width, dtype.name)
    pairs = (1 if one_side else TYPES) * (TYPES + 1)
    gates = tn.tensor(rng.normal(size=(gated * pairs, padded)), dtype)
    # The pair 1 has no series, and some inputs are beyond the ends.
    ranges = [(-1, 0.25), (0.25, 0.5), (0.5, 1)]
    pieces = [(pair, *bounds) for pair in range(pairs) if pair != 1 for bounds in ranges]
    weights = tn.cat([tn.tensor(rng.normal(size=(len(pieces) * 16, padded)), dtype), gates])
    table = tn.tensor(rng.normal(size=(1, 8, 6, padded)), dtype)
    bounds = tn.tensor([[-1, 0.5, 1, 0.25, 0.25, 8]], tn.float64)
    options = {"sel": (SLOTS,), "width": width, "types": TYPES}
    return (
        (env, neighbour_types, weights, atom_types, tn.tensor(pieces, tn.float64)),
        (env, neighbour_types, table, atom_types, bounds, gates),
        options | {"gated": gated, "smooth": smooth, "one_side": one_side},
    )


@DTYPES
@pytest.mark.parametrize(
    ("threads", "width", "changes"),
    [(1, 100, {}), (2, 5, {"smooth": 0}), (7, 17, {"gated": 0, "one_side": 1})],
)
def test_series_and_tables_match_their_references(dtype, threads, width, changes):
    series, table, options = gated_inputs(dtype, width, **changes)
    expected = {f"embed_gated_series{suffix}" for suffix in SUFFIXES}
    with tn.flags(threads=threads), tn.verify(), tn.profile() as profile:
        result, transpose = GATED_SERIES_OPS.forward(*series, **options)
        GATED_SERIES_OPS.gradient(*series, result, transpose, **options)
        GATED_SERIES_OPS.weight_gradient(*series, result, **options)
        GATED_SERIES_OPS.second(*series, result, tn.randn_like(series[0]), **options)
        if options["gated"]:
            plugin.embed_gated_table(table[0].requires_grad_(), *table[1:], **options).backward(
                result
            )
            expected |= {"embed_gated_table", "embed_gated_table_gradient"}
    assert native_ops(profile) >= expected


def all_calls(rows=9):
    """Returns each forward op, with valid inputs and attributes."""
    series, table, options = gated_inputs(tn.float64, 5, rows)
    return [
        (plugin.embed_attention, *attention_inputs(tn.float64, rows)),
        (plugin.embed_gated_series, series, options),
        (plugin.embed_gated_table, table, options),
    ]


def test_the_ops_take_no_rows():
    calls = all_calls(rows=0)
    for op, inputs, options in calls[1:]:
        assert op(*inputs, **options).shape == (0, 4, 5)
    _, inputs, options = calls[0]
    grad, kept = plugin.embed_attention(*inputs, **options)
    assert grad.shape == (0, 4, 6)
    assert not plugin.embed_attention_weight_gradient(*inputs, grad, kept, **options).any()


def test_a_type_out_of_range_is_an_error():
    options = ENV_OPTIONS | {"weight": "one", "exclusion": "zero"}
    calls = [(*call, 3) for call in all_calls()]
    for op, inputs, attributes, centres in [
        *calls,
        (plugin.prod_env_mat_mixed, env_inputs(tn.float64), options, 2),
    ]:
        for index, value in ((1, TYPES), (centres, TYPES), (centres, -1)):
            changed = list(inputs)
            changed[index] = tn.full_like(inputs[index], value)
            with pytest.raises(tn.TenonError, match=f"an atom has the type {value}"):
                op(*changed, **attributes)


def test_shape_rules_refuse_inputs_that_the_kernels_cannot_handle():
    common = [{"types": 0}, {"types": TYPES + 1}, {"types": 2**40}, {"sel": [5]}, {"one_side": 1}]
    for op, inputs, options in all_calls():
        own = [{"width": 0}, {"width": 9}, {"gated": 0}]
        if op is plugin.embed_attention:
            sizes = ([7, 5, 3], [5, 7], [-5, 17, 3], [5, 2**62, 3])
            own = [{"projections": x} for x in sizes] + [{"layers": x} for x in (-1, 1, 17)]
            own += [{"kept_width": x} for x in (-8, 8, SLOTS)]
        for change in common + own:
            with pytest.raises(tn.TenonError, match=op.name):
                op(*inputs, **options | change)
        for index, x in enumerate(inputs):
            with pytest.raises(tn.TenonError, match=op.name):
                op(*inputs[:index], x[..., :-1], *inputs[index + 1 :], **options)


def test_damaged_ranges_cause_no_read_outside_a_table():
    for op, inputs, options in all_calls()[1:]:
        for value in (np.nan, np.inf, -1e300, 0.0):
            ranges = tn.full_like(inputs[4], value)
            assert op(*inputs[:4], ranges, *inputs[5:], **options).shape == (9, 4, 5)
