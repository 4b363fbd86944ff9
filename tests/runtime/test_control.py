"""Control nodes as docs/format.md specifies them, in graphs that are built by hand."""

import copy
import random

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.inference import Predictor
from tests.runtime.graphs import Graph, floats, mutate, run, set_at_path


def subgraph(g, inputs, build):
    """Call `build`, and move the nodes that it adds to `g` into a subgraph."""
    start = len(g.json["nodes"])
    outputs = build(*inputs)
    nodes = g.json["nodes"][start:]
    del g.json["nodes"][start:]
    return {"inputs": inputs, "guards": [], "nodes": nodes, "outputs": outputs}


def control(g, op, inputs, outputs, *graphs):
    g.node(op, inputs, outputs)
    g.json["nodes"][-1]["graphs"] = list(graphs)
    return outputs


def doubling_graph():
    """A loop that doubles `x` `count` times and stacks the values, then a cond with an arange."""
    g = Graph()
    n = g.size("symbol", "n")
    rows, arange_length, length = (g.size("data", name) for name in "abc")
    x, count = g.input("x", [n]), g.input("count", [], "int64")
    true = g.constant(np.array(True))

    def double(_, carried):
        return [true, g.op("add", [carried, carried], alpha=1), carried]

    def ramp():
        g.op("size", [count], [arange_length, 0], "bool")
        return [g.op("arange", [], [arange_length], start=0, step=1)]

    body = subgraph(g, [g.value([], "int64"), g.value([n])], double)
    results = control(g, "loop", [count, true, x], [g.value([n]), g.value([rows, n])], body)
    branches = subgraph(g, [], ramp), subgraph(g, [], lambda: [x])
    results = results + control(g, "cond", [true], [g.value([length])], *branches)
    return g.returns(*results)


def test_a_graph_written_by_hand_runs():
    x = floats(3)
    final, stacked, ramp = doubling_graph().run(x, np.int64(4))
    np.testing.assert_array_equal(final, 16 * x)
    np.testing.assert_array_equal(stacked, np.outer([1, 2, 4, 8], x))
    assert ramp.tolist() == [0, 1, 2, 3]


def test_warm_iterations_allocate_nothing():
    session, x = doubling_graph().session(), floats(3)
    blocks = []
    for count in 1000, 1000, 10, 1000:
        before = _runtime.blocks_allocated()
        run(session, x, np.int64(count))
        blocks.append(_runtime.blocks_allocated() - before)
    # A warm run allocates only its two inputs and its three outputs.
    assert blocks[2:] == [5, 5]


def test_a_signal_ends_an_endless_loop(press_ctrl_c):
    g = Graph()
    count, true = g.input("count", [], "int64"), g.constant(np.array(True))
    body = subgraph(g, [g.value([], "int64"), g.value([], "int64")], lambda i, _: [true, i])
    g.returns(*control(g, "loop", [count, true, count], [g.value([], "int64")], body))
    session = g.session()
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        run(session, np.int64(2**62))
    assert run(session, np.int64(5)) == [4]


LOOP, COND = ["nodes", 0], ["nodes", 1]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ([*LOOP, "inputs"], [1, 2], "loop: expected an int64 count"),
        ([*LOOP, "inputs", 0], 0, "loop: expected an int64 count"),
        ([*LOOP, "attributes"], {"dim": 0}, "loop: expected an int64 count"),
        ([*LOOP, "overwrites"], [2, 1], "cannot overwrite"),
        ([*LOOP, "graphs", 0, "outputs"], [2, 5], "loop: expected an int64 count"),
        ([*LOOP, "graphs", 0, "outputs", 1], 6, "before it is defined"),
        ([*LOOP, "graphs", 0, "inputs", 1], 0, "defines a value again"),
        ([*COND, "graphs", 1, "outputs"], [5], "outside its subgraph"),
        ([*COND, "graphs", 1, "outputs"], [1], "cond: expected a bool scalar"),
        ([*COND, "op"], "add", "add: expected no subgraphs, got 2"),
        (["outputs", 0, "value"], 4, "outside its subgraph"),
        (["sizes", 0], ["data", "n"], "has a size that is an expression"),
        (["sizes", 1], ["data", "n"], "repeats 'n'"),
    ],
)
def test_a_damaged_file_is_refused_at_load(path, value, message, tmp_path):
    g = doubling_graph()
    set_at_path(g.json, path, value)
    with pytest.raises(tn.ModelFileError, match=rf"model\.tenon: .*{message}"):
        Predictor(g.save(tmp_path / "model.tenon"))


@pytest.mark.parametrize(
    ("value", "shape", "message"),
    [(4, [7], "'v4' would have"), (7, [2, 3], "'v7' would have"), (5, [{"size": 2}], "not yet")],
)
def test_a_declared_shape_that_the_run_contradicts_is_an_error(value, shape, message):
    g = doubling_graph()
    g.json["values"][value]["shape"] = shape
    with pytest.raises(tn.ShapeError, match=message):
        g.run(floats(3), np.int64(4))


def test_mutated_graphs_crash_neither_the_runtime_nor_the_interpreter(tmp_path):
    g = doubling_graph()
    original = copy.deepcopy(g.json)
    inputs = {"x": floats(3), "count": 4}
    rng = random.Random(0)
    outcomes = set()
    for _ in range(1000):
        g.json = mutate(original, rng)
        try:
            predictor = Predictor(g.save(tmp_path / "model.tenon"))
            results = predictor.run(inputs)
        except (tn.TenonError, MemoryError):
            outcomes.add("refused")
            continue
        outcomes.add("ran")
        with tn.profile():
            np.testing.assert_equal(predictor.run(inputs), results)
    assert outcomes == {"refused", "ran"}
