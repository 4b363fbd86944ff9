"""In-index writes: a node's `overwrites` and a graph's `updates`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon as tn
from tenon import _runtime
from tests.conformance.cases import tensor_with_layout
from tests.runtime.graphs import Graph, floats, run


def test_a_dead_buffer_is_overwritten_and_a_live_one_is_copied():
    for is_output, steps in [(False, ["neg", "abs"]), (True, ["neg", "copy", "abs"])]:
        g, a = Graph(), floats(5)
        negated = g.op("neg", [g.input("x", [5])])
        g.returns(g.op("abs", [negated], overwrites=[0]), *[negated] * is_output)
        assert g.steps(a) == steps
        assert_array_equal(g.run(a), [abs(a), -a][: 1 + is_output])


def test_an_overwritten_input_is_copied_if_its_node_also_reads_a_view_of_it():
    g, a = Graph(), floats(40, 40)
    y = g.op("neg", [g.input("x", [40, 40])])
    g.returns(g.op("add", [y, g.op("permute", [y], dims=[1, 0])], alpha=1, overwrites=[0]))
    assert_array_equal(g.run(a)[0], -a - a.T)


def test_inputs_and_constants_are_not_overwritten():
    g, x = Graph(), tn.tensor(floats(5))
    sources = g.input("x", [5]), g.constant(floats(5))
    session = g.returns(*(g.op("neg", [value], overwrites=[0]) for value in sources)).session()
    for _ in range(2):
        assert_array_equal(run(session, x), [-floats(5)] * 2)
    assert x.version == 0


@pytest.mark.parametrize("strides", ["row-major", "transposed", "gaps", "reversed"])
def test_an_updated_input_is_written_in_place_whatever_its_strides(strides):
    g, x = Graph(), tensor_with_layout(floats(3, 4), strides)
    g.update(0, g.op("neg", [g.input("x", [3, 4])], overwrites=[0]))
    assert g.steps(x) == ["neg"]
    before = _runtime.revisions([x])
    g.run(x)
    assert _runtime.revisions([x]) == before + 1
    assert_array_equal(x.numpy(), -floats(3, 4))


def test_updates_are_simultaneous_and_follow_the_outputs():
    g, a, b = Graph(), floats(40, 40), floats(40, 40, seed=1)
    x, y, z = (g.input(name, [40, 40]) for name in "xyz")
    g.update(0, y).update(1, x).update(2, g.op("permute", [z], dims=[1, 0]))
    inputs = [tn.tensor(a), tn.tensor(b), tn.tensor(a)]
    assert_array_equal(g.returns(x).run(*inputs), [a])
    assert_array_equal([value.numpy() for value in inputs], [b, a, a.T])


def test_an_input_that_aliases_an_updated_one_is_read_before_the_update():
    g, a = Graph(), floats(100)
    x, y = g.input("x", [99]), g.input("y", [99])
    g.update(0, g.op("neg", [x], overwrites=[0])).returns(g.op("exp", [y]))
    whole = tn.tensor(a)
    assert_allclose(g.run(whole[1:], whole[:-1])[0], np.exp(a[:-1]), rtol=1e-6)
    assert_array_equal(whole.numpy()[1:], -a[1:])


def test_an_input_that_cannot_be_written_is_refused():
    g, frozen = Graph(), floats(3)
    g.update(0, g.op("neg", [g.input("x", [3])]))
    frozen.flags.writeable = False
    with pytest.raises(tn.ArgumentError, match="'x' is updated, but its memory is read-only"):
        g.run(tn.from_numpy(frozen))
    with pytest.raises(tn.ShapeError, match="share one address"):
        g.run(tn.ones(1).expand(3))


def test_a_weight_that_changed_is_packed_again_even_within_a_run():
    g, a, weight = Graph(), floats(32, 64), floats(48, 64)
    x, w = g.input("x", [32, 64]), g.input("w", [48, 64])
    before = g.op("linear", [x, w], [32, 48])
    negated = g.op("neg", [w], overwrites=[0])
    session = g.returns(before, g.op("linear", [x, negated], [32, 48])).update(1, negated).session()
    state = tn.tensor(weight)
    for sign in (1, -1, 1):
        matmul = sign * a @ weight.T
        assert_allclose(run(session, a, state), [matmul, -matmul], atol=1e-5)


def test_an_optimizer_step_updates_its_rows_and_skips_an_empty_one():
    g = Graph()
    settings = g.constant(np.array([0.5, 0.9, 0.0, 0.0]))
    shapes = [[7]] * 3 + [[0, 2]] * 3
    rows = [g.input(f"x{i}", shape) for i, shape in enumerate(shapes)]
    written = [1, 2, 4, 5]
    results = [g.value(shapes[index]) for index in written]
    attributes = {"has_velocity": 1, "nesterov": 0, "maximize": 0}
    g.node("sgd_update", [settings, *rows], results, overwrites=[2, 3, 5, 6], **attributes)
    for index, value in zip(written, results, strict=True):
        g.update(index, value)
    grad, value, velocity = (floats(7, seed=seed) for seed in range(3))
    inputs = [tn.tensor(x) for x in (grad, value, velocity, *[floats(0, 2)] * 3)]
    assert g.steps(*inputs) == ["sgd_update"]
    g.run(*inputs)
    assert_allclose(inputs[1].numpy(), value - 0.5 * (0.9 * velocity + grad), atol=1e-6)


def test_memory_that_numpy_can_write_has_no_revision():
    assert _runtime.revisions([tn.ones(2), tn.from_numpy(floats(2))]) is None
