"""The planner: views, dynamic sizes, constant folding, empty tensors and the arena."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon as tn
from tenon import _runtime
from tests.conformance.cases import LAYOUTS, tensor_with_layout
from tests.runtime.graphs import Graph, floats, layout, run, window


@pytest.mark.parametrize("strides", LAYOUTS)
def test_views_follow_any_strides(strides):
    g = Graph()
    x = g.input("x", [4, 3, 6])
    permuted = g.op("permute", [x], [6, 4, 3], dims=[2, 0, 1])
    reversed_slice = g.op("slice", [x], [4, 3, 3], dim=2, start=5, step=-2)
    diagonal = g.op("diagonal", [reversed_slice], [4, 3])
    wide = g.op("expand", [g.op("reshape", [diagonal], [4, 1, 3])], [2, 4, 5, 3])
    g.returns(g.op("reshape", [permuted], [8, 9]), reversed_slice, g.op("neg", [wide]), x)

    given = tensor_with_layout(floats(4, 3, 6), strides)
    a = given.numpy()
    spread = np.broadcast_to(a[..., ::-2].diagonal(0, 1, 2)[:, None], (2, 4, 5, 3))
    expected = [a.transpose(2, 0, 1).reshape(8, 9), a[..., ::-2], -spread, a]
    for actual, reference in zip(g.run(given), expected, strict=True):
        assert_array_equal(actual, reference)
        assert not np.shares_memory(actual, a)


def test_a_reshape_copies_only_where_strides_cannot_express_it():
    g = Graph()
    g.returns(g.op("neg", [g.op("reshape", [g.input("x", [3, 4])], [12])]))
    assert g.steps(floats(3, 4)) == ["neg"]
    assert g.steps(tn.tensor(floats(4, 3)).T) == ["copy", "neg"]


def test_outputs_are_row_major_or_in_the_graphs_memory_order():
    g = Graph()
    y = g.op("neg", [g.input("x", [2, 3])], order=[1, 0])
    session, x = g.returns(y, y).session(), tn.tensor(floats(2, 3))
    for row_major, strides in [(False, (1, 2)), (True, (3, 1))]:
        first, second = session.run([x], layout, row_major)
        assert first.stride() == second.stride() == strides
        assert first.tolist() == second.tolist() == (-x).tolist()
        assert not _runtime.overlaps(first, second)


def dynamic_graph():
    """A graph whose shapes and attributes are computed from the dynamic dimension `n`."""
    g = Graph()
    n = g.size("symbol", "n")
    half = g.size("floordiv", n, 2)
    g.guard(g.size("add", n, -2), "nonnegative", "n >= 2")
    x, y = g.input("x", [n, 3]), g.input("y", [n], "int64")
    rest = g.size("add", n, g.size("mul", half, -1))
    return g.returns(
        g.op("slice", [x], [half, 3], dim=0, start=rest, step=1),
        g.op("add", [y, g.op("arange", [], [n], "int64", start=half, step=1)], alpha=1),
        g.op("full", [], [g.size("min", n, 3), g.size("max", half, 2)], value=n),
    )


def test_dynamic_sizes_are_computed_from_the_inputs():
    session = dynamic_graph().session()
    for n in (2, 7, 4, 7):
        x, y = floats(n, 3), np.arange(n)
        tail, counted, filled = run(session, x, y)
        assert_array_equal(tail, x[n - n // 2 :])
        assert_array_equal(counted, 2 * y + n // 2)
        assert_array_equal(filled, np.full((min(n, 3), max(n // 2, 2)), n, np.float32), strict=True)


def test_a_model_lists_its_inputs_and_outputs():
    model = dynamic_graph().model()
    assert model.inputs == [("x", tn.float32.code, ["n", 3]), ("y", tn.int64.code, ["n"])]
    assert model.outputs[0] == ("out0", tn.float32.code, ["?", 3])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([floats(4, 3)], tn.ArgumentError, r"got 1 inputs.*\(x, y\)"),
        (
            [floats(4, 3), floats(4)],
            tn.DTypeError,
            r"'y' is float32.*expects int64 of shape \(n,\)",
        ),
        ([floats(4), np.arange(4)], tn.ShapeError, r"'x' has shape \(4,\).*\(n, 3\).*2 axes"),
        ([floats(4, 5), np.arange(4)], tn.ShapeError, "axis 1 the size 3"),
        ([floats(4, 3), np.arange(5)], tn.ShapeError, "'n' is 4 in the input 'x', but 5"),
        ([floats(1, 3), np.arange(1)], tn.ShapeError, "requires n >= 2, but n = 1"),
    ],
)
def test_the_error_for_a_wrong_input_says_what_the_model_expects(inputs, error, message):
    session = dynamic_graph().session()
    with pytest.raises(error, match=message):
        run(session, *inputs)
    assert run(session, floats(4, 3), np.arange(4))[0].shape == (2, 3)


@pytest.mark.parametrize("instruction", [("mul", 2**62), ("add", 2**63 - 1), ("floordiv", 0)])
def test_a_size_that_cannot_be_computed_is_an_error(instruction):
    g = Graph()
    n = g.size("symbol", "n")
    g.size(instruction[0], n, instruction[1])
    with pytest.raises(tn.ShapeError, match="n = 4, a size overflows, or is divided by zero"):
        g.returns(g.input("x", [n])).run(floats(4))


def test_a_kernel_error_names_its_op():
    g = Graph()
    x, index = g.input("x", [3], "int64"), g.input("index", [3], "int64")
    g.returns(g.op("take", [x, index], dim=0, wrap=0), g.op("remainder", [x, index]))
    with pytest.raises(IndexError, match="take: index 3 is out of range"):
        g.run(np.arange(3), np.array([1, 3, 1]))
    with pytest.raises(ZeroDivisionError, match="remainder: "):
        g.run(np.arange(3), np.array([1, 0, 1]))


def test_constant_nodes_run_at_load_and_free_what_they_read(tmp_path):
    g, weight = Graph(), floats(300, 200)
    permuted = g.op("permute", [g.constant(weight)], [200, 300], dims=[1, 0], constant=True)
    flat = g.op("reshape", [permuted], [60_000], constant=True)
    doubled = g.op("add", [flat, flat], alpha=1, constant=True)
    g.constant(floats(500, 500))
    g.returns(g.op("mul", [g.input("x", []), doubled], [60_000]))
    path, before = g.save(tmp_path / "m.tenon"), _runtime.pooled_bytes_in_use()

    session = _runtime.Session(_runtime.Model.load(bytes(path), 1, True))
    assert _runtime.pooled_bytes_in_use() - before < 1.1 * weight.nbytes
    assert [op for op, _, _ in session.steps([tn.tensor(3.0)])] == ["mul"]
    assert_array_equal(run(session, np.float32(3))[0], weight.T.ravel() * 6)


def test_empty_operands_give_what_the_reference_gives():
    g, bias = Graph(), floats(2)
    n = g.size("symbol", "n")
    x, y, index = g.input("x", [n, 2]), g.input("y", [3, 2]), g.input("index", [n], "int64")
    permuted = g.op("permute", [x], [2, n], dims=[1, 0])
    images = g.op("reshape", [x], [n, 1, 2])
    g.returns(
        g.op("exp", [x]),
        *(g.op(op, [x], [1, 2], dims=[0]) for op in ("sum", "mean", "prod")),
        g.op("matmul", [permuted, x], [2, 2]),
        g.op("linear", [permuted, permuted, g.constant(bias)], [2, 2]),
        g.op("conv_weight_gradient", [images, images], [1, 1, 1], groups=1, **window(1)),
        g.op("concat", [x, y, x], [g.size("add", g.size("mul", n, 2), 3), 2], dim=0),
        g.op("slice_scatter", [y, x], dim=0, start=0, step=1),
        g.op("put", [y, index, x], dim=0, wrap=0, accumulate=1, overwrites=[0]),
    )
    given = floats(3, 2)
    filled = [np.full((1, 2), value) for value in (0, np.nan, 1)]
    matmuls = [np.zeros((2, 2)), [bias, bias], np.zeros((1, 1, 1))]
    expected = [np.zeros((0, 2)), *filled, *matmuls, given, given, given]
    for actual, reference in zip(g.run(floats(0, 2), given, np.arange(0)), expected, strict=True):
        assert_array_equal(actual, np.float32(reference), strict=True)


def test_the_maximum_over_an_empty_axis_is_an_error():
    g = Graph()
    g.returns(g.op("amax", [g.input("x", [0, 2])], [1, 2], dims=[0]))
    with pytest.raises(tn.ShapeError, match=r"amax: an input of shape \(0, 2\) is empty"):
        g.run(floats(0, 2))


def test_a_chain_needs_two_buffers():
    g = Graph()
    x = g.input("x", [1024])
    for _ in range(21):
        x = g.op("neg", [x])
    session = g.returns(x).session()
    assert_array_equal(run(session, floats(1024))[0], -floats(1024))
    assert session.arena_bytes == 2 * 4096
    session.release()
    assert session.arena_bytes == 0


@pytest.mark.parametrize("seed", range(20))
def test_a_buffer_is_not_reused_while_it_or_a_view_of_it_is_live(seed):
    random, g = np.random.default_rng(seed), Graph()
    known = {g.input("x", [300]): floats(300)}
    for _ in range(40):
        a, b = (int(value) for value in random.choice(list(known)[-8:], 2))
        count = min(len(known[a]), len(known[b]), int(random.integers(20, 600)))
        start = len(known[a]) - count
        tail = g.op("slice", [a], [count], dim=0, start=start, step=1)
        head = g.op("slice", [b], [count], dim=0, start=0, step=1)
        known[tail] = known[a][start:]
        if random.random() < 0.3:
            joined = np.concatenate([known[tail], known[b]])
            known[g.op("concat", [tail, b], [len(joined)], dim=0)] = joined
        else:
            overwrites = [[], [0], [1]][random.integers(3)]
            difference = g.op("sub", [tail, head], alpha=1, overwrites=overwrites)
            known[difference] = known[tail] - known[b][:count]
    chosen = [*(int(value) for value in random.choice(list(known), 3)), max(known)]
    for actual, value in zip(g.returns(*chosen).run(floats(300)), chosen, strict=True):
        assert_allclose(actual, known[value])
