"""Branches, loops and sizes from data give what NumPy does, however they are run."""

import numpy as np
import pytest

import tenon as tn
from tenon import Spec, nn
from tenon.graph.verifier import verify_graph
from tenon.inference import PASSES, Predictor
from tenon.inference.verify_model import verify_model
from tenon.ops.control import cond, loop, size_from
from tenon.passes import run_passes
from tests.capi.runner import run_from_c
from tests.runtime.graphs import floats

W, U = floats(3, 4), floats(4, 4)
WEIGHTS = tn.tensor(W), tn.tensor(U)
ROWS, VECTOR, NUMBER = Spec(("n", 3)), Spec(("n",)), Spec((), tn.int64)


def branch(x):
    y, z = cond(x.sum() > 0, lambda: (x[1:] * 2, x), lambda: (tn.cat([x, x]), tn.ones(1, 3)))
    return y.exp(), z, y.sum(0) / y.shape[0]


def branch_in_numpy(x):
    y, z = (x[1:] * 2, x) if x.sum() > 0 else (np.concatenate([x, x]), np.ones((1, 3)))
    return np.exp(y), z, y.mean(0)


def recurrence(x):
    w, u = WEIGHTS[0], WEIGHTS[1].T * 0.5

    def step(i, carried):
        h = (x[i][None] @ w + carried[0] @ u).tanh()
        return None, [h], [h[0], i]

    (last,), (states, steps) = loop(step, [tn.zeros(1, 4)], x.shape[0], None)
    return last, states + x[:, :1], steps


def recurrence_in_numpy(x):
    h, states = np.zeros((1, 4)), np.zeros((len(x), 4))
    for i, row in enumerate(x):
        states[i] = h = np.tanh(row @ W + h @ U.T * 0.5)
    return h, states + x[:, :1], np.arange(len(x))


def collatz(n):
    def step(_, carried):
        (m,) = carried
        (m,) = cond(m % 2 == 0, lambda: [m // 2], lambda: [3 * m + 1])
        return m != 1, [m], [m]

    return loop(step, [n], None, n != 1)[1]


def collatz_in_numpy(n):
    path = [n]
    while path[-1] != 1:
        path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
    return [np.array(path[1:], np.int64)]


def growth(x, count):
    def step(i, carried):
        kept, a, b = carried
        return None, [tn.cat([kept, x[x > i * 0.25 - 0.5] + kept.sum()]), b, a], []

    return loop(step, [tn.zeros(0), x, -x], count, None)[0]


def growth_in_numpy(x, count):
    kept, a, b = np.zeros(0), x, -x
    for i in range(count):
        kept, a, b = np.concatenate([kept, x[x > i * 0.25 - 0.5] + kept.sum()]), b, a
    return kept, a, b


def triangle(count):
    def row(i, _):
        terms = loop(lambda j, _: (None, [], [i * j]), [], i, None)[1][0]
        return None, [], [terms.sum() + tn.arange(size_from(i)).sum()]

    return loop(row, [], count, None)[1]


def triangle_in_numpy(count):
    return [np.array([(i + 1) * sum(range(i)) for i in range(count)], np.int64)]


def selection(x):
    rows = x[x[:, 0] > 0]
    return rows[1:], (x > 0).nonzero(), x[x > 0] * x.masked_select(x > 0), rows.sum(0)


def selection_in_numpy(x):
    rows = x[x[:, 0] > 0]
    return rows[1:], np.argwhere(x > 0), x[x > 0] ** 2, rows.sum(0)


def ramp(count):
    size = size_from(count, 5)
    return [tn.arange(size * 2).reshape(size, 2).T]


def ramp_in_numpy(count):
    return [np.arange(count * 2).reshape(count, 2).T]


SIGNS = [(abs(floats(4, 3)),), (-abs(floats(2, 3)),), (floats(9, 3),)]
CASES = {
    branch: ([ROWS], SIGNS),
    recurrence: ([ROWS], [(floats(n, 3),) for n in (5, 0, 1, 40)]),
    collatz: ([NUMBER], [(27,), (1,), (6,)]),
    growth: ([VECTOR, NUMBER], [(floats(6), 3), (floats(4), 0), (floats(9)[::-2], 8)]),
    triangle: ([NUMBER], [(5,), (0,), (1,), (-3,)]),
    selection: ([ROWS], [*SIGNS, (np.eye(3, dtype=np.float32),)]),
    ramp: ([NUMBER], [(3,), (0,), (1,)]),
}


def assert_equal(actual, expected):
    for x, y in zip(actual, map(np.asarray, expected), strict=True):
        x = np.asarray(x)
        assert (x.shape, x.dtype.kind) == (y.shape, y.dtype.kind)
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6)


def export_and_load(function, path, *specs):
    tn.export(function, path, {f"x{index}": spec for index, spec in enumerate(specs)})
    return Predictor(path)


@pytest.mark.parametrize("function", CASES)
def test_every_way_of_running_matches_numpy(function, tmp_path):
    (specs, calls), path = CASES[function], tmp_path / "model.tenon"
    predictor, compiled = export_and_load(function, path, *specs), tn.compile(function)
    unoptimized = Predictor(path, disabled_passes=PASSES)
    for arguments in calls:
        expected = globals()[f"{function.__name__}_in_numpy"](*arguments)
        named = {f"x{index}": np.asarray(x) for index, x in enumerate(arguments)}
        tensors = list(map(tn.tensor, arguments))
        assert_equal(function(*tensors), expected)
        assert_equal(compiled(*tensors), expected)
        assert_equal(predictor.run(named).values(), expected)
        assert_equal(unoptimized.run(named).values(), expected)
        assert_equal(run_from_c(path, named).values(), expected)
        with tn.flags(reference=True):
            assert_equal(predictor.run(named).values(), expected)
    named = {f"x{index}": np.asarray(x) for index, x in enumerate(calls[0])}
    assert all(finding.passed for finding in verify_model(predictor, named))
    for _, graph in run_passes(tn.trace(function, *specs)):
        verify_graph(graph)


def test_passes_reach_into_a_loop_and_its_constants_are_folded_outside():
    compiled = tn.compile(recurrence)
    compiled(tn.ones(2, 3))
    (body,) = (graph for node in compiled.graph.nodes for graph in node.graphs)
    names = [node.op.name for node in body.nodes]
    assert "fused_linear" in names
    assert not {"matmul", "permute", "mul"} & set(names)
    assert "mul" in [node.op.name for node in compiled.graph.nodes if node.constant]
    with tn.profile() as profile:
        compiled(tn.ones(5, 3))
    assert [event.op for event in profile.events].count("take") == 5


def test_a_compiled_loop_sees_its_weights_change():
    layer = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval()

    @tn.no_grad()
    def thrice(x):
        return loop(lambda _, c: (None, [layer(c[0])], []), [x], 3, None)[0][0]

    compiled, x = tn.compile(thrice), tn.randn(2, 3)
    for _ in range(2):
        assert compiled(x).allclose(layer(layer(layer(x))), atol=1e-5)
        layer[1].running_mean += 1
        layer[0].weight.detach().mul_(2)


def test_a_guard_of_a_branch_holds_only_if_that_runs(tmp_path):
    def function(x, y, flag):
        return cond(flag, lambda: [x + y], lambda: [x[: x.shape[0] // (y.shape[0] - 2)]])

    def both(x, y, flag):
        return cond(flag, lambda: [x.select(0, 4) + y], lambda: [x + 1])

    specs = VECTOR, Spec(("m",)), Spec((), tn.bool)
    predictor = export_and_load(both, tmp_path / "model.tenon", *specs)
    inputs = {"x0": floats(2), "x1": floats(3)}
    assert_equal(predictor.run(inputs | {"x2": False}).values(), [floats(2) + 1])
    with pytest.raises(tn.ShapeError, match=r"requires n >= 5, but n = 2"):
        predictor.run(inputs | {"x2": True})

    compiled = tn.compile(function)
    assert compiled(tn.ones(4), tn.ones(4), tn.tensor(True))[0].tolist() == [2] * 4
    assert compiled(tn.ones(4), tn.ones(1), tn.tensor(True))[0].tolist() == [2] * 4


def test_sizes_from_data_that_the_trace_assumed_equal_are_checked():
    compiled = tn.compile(lambda x, y: x[x > 0] + y[y > 0])
    x = tn.tensor([1.0, -1, 2, 3])
    assert compiled(x, x.flip(0)).tolist() == [4, 4, 4]
    with pytest.raises(tn.ShapeError, match=r"requires size#. == size#."):
        compiled(x, x.abs())


@pytest.mark.parametrize("name", ["any", "all"])
def test_any_and_all_accept_a_size_of_zero_from_data(name):
    compiled = tn.compile(lambda x: getattr(x[x > 0] > 1, name)())
    for values in ([2.0, -1, 3], [2.0, 0.5, -3], [0.5, -1, 0.5], [-2.0, -1, -3]):
        x = np.array(values)
        assert compiled(tn.tensor(x)).item() == getattr(np, name)(x[x > 0] > 1)


@pytest.mark.parametrize("count", [-1, 2**40 + 1, 2**39])
def test_a_negative_or_huge_size_is_an_error(count, tmp_path):
    predictor = export_and_load(ramp, tmp_path / "model.tenon", NUMBER)
    with pytest.raises((tn.ShapeError, MemoryError), match=r"0 to 2\^40|MiB or more"):
        predictor.run({"x0": count})
    assert_equal(predictor.run({"x0": 2}).values(), ramp_in_numpy(2))


def test_rows_of_different_shapes_are_an_error():
    def function(count):
        return loop(lambda i, _: (None, [], [tn.ones(size_from(i))]), [], count, None)[1]

    for run in function, tn.compile(function):
        assert run(tn.tensor(0))[0].shape == (0, 0)
        with pytest.raises(tn.ShapeError):
            run(tn.tensor(2))


def leak_from_branch(x):
    made = []
    cond(x.sum() > 0, lambda: [made.append(x * 2) or x], lambda: [x])
    return made[0]


def nest_branches(x, depth=31):
    return cond(x.sum() > 0, lambda: nest_branches(x, depth - 1), lambda: [x]) if depth else [x + 1]


def count_in_place(x):
    total = tn.zeros(())
    return loop(lambda *_: (None, [], [total.add_(1)]), [], 3, None)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (leak_from_branch, "made inside a branch"),
        (nest_branches, "nested over 30 deep"),
        (count_in_place, "writes a tensor that was made outside"),
        (lambda x: loop(lambda *_: (None, [], [tn.rand(2)]), [], 3, None), "random numbers"),
        (lambda x: cond(x.any(), lambda: [x], lambda: [x.long()]), r"int64\[x_0\]"),
        (lambda x: loop(lambda _, c: (None, [c[0][None]], []), [x], 2, None), "dtype and rank"),
        (lambda x: x[x > 0].shape[0], "depends on data as a plain number"),
    ],
)
def test_control_flow_that_a_graph_cannot_hold_is_refused(function, text):
    with pytest.raises(tn.TraceError, match=text):
        tn.compile(function)(tn.ones(2))


def test_the_deepest_nesting_fits_a_file(tmp_path):
    predictor = export_and_load(lambda x: nest_branches(x, 30), tmp_path / "model.tenon", VECTOR)
    assert predictor.run({"x0": [1.0]})["output_0"] == [2]


def test_gradients_are_right_or_refused():
    def power(x):
        return loop(lambda _, c: (None, [c[0] * x], []), [tn.ones(3)], 3, None)[0][0].sum()

    x = tn.tensor([1.0, -2, 3], requires_grad=True)
    assert tn.grad(power(x), [x])[0].tolist() == [3, 12, 27]
    with pytest.raises(tn.AutogradError, match="no gradient through a branch or a loop"):
        tn.compile(power)(x).backward()
    assert tn.grad(tn.compile(lambda x: x[x > 0].square().sum())(x), [x])[0].tolist() == [2, 0, 6]
    with pytest.raises(tn.AutogradError, match="sizes depend on data"):
        tn.compile(lambda x: x[x > 0])(x).sum().backward()


def test_a_training_step_may_select_by_a_mask():
    weight = tn.tensor([1.0, 2, 3], requires_grad=True)
    optimizer = tn.optim.SGD([weight], lr=1)

    @tn.compile
    def step(x):
        optimizer.zero_grad()
        (weight * x)[x > 0].sum().backward()
        optimizer.step()

    for x in [1.0, -1, 2], [-1.0, -1, -1], [-1.0, 5, -1]:
        step(tn.tensor(x))
    assert weight.tolist() == [0, -3, 1]
