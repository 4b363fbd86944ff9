"""Control nodes as docs/format.md describes them, in files that no tracer wrote."""

import copy
import random

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.inference import Predictor
from tests.runtime.graphs import Graph, changed, floats, mutant, run


def subgraph(g, inputs, build):
    """Takes the nodes that `build` adds."""
    start = len(g.json["nodes"])
    outputs = build(*inputs)
    nodes, g.json["nodes"][start:] = g.json["nodes"][start:], []
    return {"inputs": inputs, "guards": [], "nodes": nodes, "outputs": outputs}


def control(g, op, inputs, outputs, *graphs):
    g.node(op, inputs, outputs)
    g.json["nodes"][-1]["graphs"] = list(graphs)
    return outputs


def doubling():
    """Doubles `x` in each of `count` iterations, scans it, and gives a ramp or nothing."""
    g = Graph()
    n, rows, wanted, length = g.size("symbol", "n"), *(g.size("data", name) for name in "abc")
    x, count = g.input("x", [n]), g.input("count", [], "int64")
    true = g.constant(np.array(True))

    def double(_, carried):
        return [true, g.op("add", [carried, carried], alpha=1), carried]

    def ramp():
        g.op("size", [count], [wanted, 0], "bool")
        return [g.op("arange", [], [wanted], start=0, step=1)]

    body = subgraph(g, [g.value([], "int64"), g.value([n])], double)
    results = control(g, "loop", [count, true, x], [g.value([n]), g.value([rows, n])], body)
    branches = subgraph(g, [], ramp), subgraph(g, [], lambda: [x])
    results = results + control(g, "cond", [true], [g.value([length])], *branches)
    return g.returns(*results)


def test_a_graph_written_by_hand_runs():
    x = floats(3)
    final, stacked, ramp = doubling().run(x, np.int64(4))
    np.testing.assert_array_equal(final, 16 * x)
    np.testing.assert_array_equal(stacked, np.outer([1, 2, 4, 8], x))
    assert ramp.tolist() == [0, 1, 2, 3]


def test_warm_iterations_allocate_nothing():
    session, x, blocks = doubling().session(), floats(3), []
    for count in 1000, 1000, 10, 1000:
        before = _runtime.blocks_allocated()
        run(session, x, np.int64(count))
        blocks.append(_runtime.blocks_allocated() - before)
    # The two inputs and the three outputs.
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
    ("path", "value", "text"),
    [
        ([*LOOP, "inputs"], [1, 2], "cannot have those operands"),
        ([*LOOP, "inputs", 0], 0, "cannot have those operands"),
        ([*LOOP, "attributes"], {"dim": 0}, "cannot have those operands"),
        ([*LOOP, "overwrites"], [2, 1], "cannot overwrite"),
        ([*LOOP, "graphs", 0, "outputs"], [2, 5], "cannot have those operands"),
        ([*LOOP, "graphs", 0, "outputs", 1], 6, "before it is defined"),
        ([*LOOP, "graphs", 0, "inputs", 1], 0, "defines a value again"),
        ([*COND, "graphs", 1, "outputs"], [5], "outside its subgraph"),
        ([*COND, "graphs", 1, "outputs"], [1], "cannot have those operands"),
        ([*COND, "op"], "add", "cannot have those operands"),
        (["outputs", 0, "value"], 4, "outside its subgraph"),
        (["sizes", 0], ["data", "n"], "has a size that is an expression"),
        (["sizes", 1], ["data", "n"], "repeats 'n'"),
    ],
)
def test_a_damaged_file_is_refused_at_load(path, value, text, tmp_path):
    g = doubling()
    changed(g.json, path, value)
    with pytest.raises(tn.ModelFileError, match=rf"model\.tenon: .*{text}"):
        Predictor(g.save(tmp_path / "model.tenon"))


@pytest.mark.parametrize(
    ("value", "shape", "text"),
    [(4, [7], "'v4' would have"), (7, [2, 3], "'v7' would have"), (5, [{"size": 2}], "not yet")],
)
def test_shapes_that_a_run_contradicts_are_an_error(value, shape, text):
    g = doubling()
    g.json["values"][value]["shape"] = shape
    with pytest.raises(tn.ShapeError, match=text):
        g.run(floats(3), np.int64(4))


def test_no_damage_crashes_the_runtime_or_the_interpreter(tmp_path):
    g, chance, outcomes = doubling(), random.Random(0), set()
    whole, inputs = copy.deepcopy(g.json), {"x": floats(3), "count": 4}
    for _ in range(1000):
        g.json = mutant(whole, chance)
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
