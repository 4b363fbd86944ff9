"""A model file is not trusted: a damaged one is refused with the cause, and never crashes."""

import json
import os
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenon as tn
from tenon import _runtime
from tests.runtime.graphs import NO_WINDOW, Graph, floats, load, mutate, run, set_at_path, window


def small_graph():
    """A graph that computes `cumsum(x * [1, 2, 3])`, and also returns a bool constant."""
    g = Graph()
    g.constant(np.array([True, False]))
    x = g.op("mul", [g.input("x", [3]), g.constant(np.float32([1, 2, 3]))])
    return g.returns(g.op("cumsum", [x], dim=0), 0)


def test_a_file_loads_under_any_name_and_missing_attributes_get_their_frozen_defaults(tmp_path):
    path = small_graph().save(tmp_path / os.fsdecode(b"caf\xe9.onnx"))
    assert_array_equal(run(_runtime.Session(load(path)), np.ones(3, np.float32))[0], [1, 3, 6])


def test_an_input_keeps_its_name_when_python_reads_the_graph(tmp_path):
    predictor = tn.inference.Predictor(
        small_graph().save(tmp_path / "m"), disabled_passes=["simplify"]
    )
    assert predictor.run({"x": [1, 1, 1]})["out0"].tolist() == [1, 3, 6]


def with_header(text):
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "the file is empty"),
        (lambda data: data[:5], "cut short"),
        (lambda data: data[:100], "cut short: it ends within its header"),
        (lambda data: data[:-1], r"cut short: it has \d+ bytes of \d+"),
        (lambda data: data + b"\0", "its header accounts for"),
        (lambda data: data[:-1] + b"\2", "neither 0 nor 1"),
        (lambda data: data.replace(b'format":"1', b'format":"2'), r"format 2 is newer.*up to 1"),
        (
            lambda data: data.replace(b'format":"1', b'format":"x'),
            "expected a version number, got .x",
        ),
        (lambda data: data.replace(b"tenon.format", b"other.format"), "weights but no graph"),
        (lambda data: data.replace(b"[12,14]", b"[10,12]"), "overlap, or leave a gap"),
        (lambda data: data.replace(b"[0,12]", b"[0,11]"), "has 11 bytes, but .* need 12"),
        (lambda data: data.replace(b'"F32"', b'"I32"'), r"to be float32 \(3,\), got int32"),
        (lambda data: data.replace(b'"F32"', b'"U32"'), "a Tenon dtype, such as F32, got .U32"),
        (lambda data: with_header(b'{"a":' + b"[" * 100_000), "nested too deeply"),
        (lambda data: with_header(b'{"a":\xff}'), "not JSON"),
        (lambda data: pickle.dumps(list(range(99))), "a pickle"),
        (lambda data: b"PK\x03\x04" + data, "a zip archive"),
        (lambda data: b"\x08\x09\x12\x07pytorch\x1a\x052.1.0", "an ONNX model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"some words, and no model", "not a Tenon model"),
    ],
)
def test_the_error_for_a_bad_file_gives_its_name_and_the_cause(tmp_path, change, message):
    path = small_graph().save(tmp_path / "m.tenon")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(tn.ModelFileError, match=rf"m\.tenon: .*{message}"):
        load(path)


def test_a_folder_a_pipe_and_a_missing_path_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("", "a folder"), ("pipe", "a pipe"), ("\udce9", "No such file")]:
        with pytest.raises(tn.ModelFileError, match=message):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["ops", "cumsum"], 2, r"version 2 of the op 'cumsum' is newer.*up to 1"),
        (["ops", "frobnicate"], 1, "'frobnicate', which this version of Tenon does not have"),
        (["ops"], {}, "has no entry in 'ops'"),
        (["nodes", 1, "graphs"], [{}], "has no 'inputs'"),
        (["nodes", 0, "inputs", 0], 4, "nodes/0/inputs/0 of its graph uses a value before"),
        (["nodes", 0, "inputs", 0], 5, "out of range"),
        (["nodes", 0, "outputs", 0], 1, "defines a value again"),
        (["nodes", 0, "constant"], True, "is not a constant"),
        (["nodes", 0, "overwrites"], [0], "cannot overwrite"),
        (["nodes", 1, "attributes", "dim"], 1, r"cumsum: expected dim to be an axis.*dim=1"),
        (["nodes", 1, "attributes", "dim"], "0", "expected 'dim' to be an integer, got '0'"),
        (["nodes", 1, "attributes", "twice"], 1, "an attribute named .* got 'twice'"),
        (["values", 4, "shape"], [4], r"output to be float32 \(3,\), got float32 \(4,\)"),
        (["values", 4, "shape"], [2**40], "this machine has"),
        (["values", 4, "shape"], [2**62], r"at most 32 axes and 2\^40 elements"),
        (["values", 4, "order"], [1], "each axis once"),
        (["constants", 0, "tensor"], "other", "no tensor 'other'"),
        (["sizes"], [["symbol", "n"]], "no input has the size 'n'"),
        (["updates"], [{"input": 0, "value": 4}], "cannot update its inputs"),
    ],
)
def test_a_bad_graph_is_refused_before_it_runs(tmp_path, path, value, message):
    g = small_graph()
    set_at_path(g.json, path, value)
    with pytest.raises(tn.ModelFileError, match=rf"m\.tenon: .*{message}"):
        run(_runtime.Session(load(g.save(tmp_path / "m.tenon"))), floats(3))


def test_an_invalid_node_that_breaks_a_pass_is_reported_as_a_damaged_file(tmp_path):
    g = Graph()
    x, weight = g.input("x", [3, 3]), g.constant(floats(3, 3))
    path = g.returns(g.op("matmul", [x, weight, weight])).save(tmp_path / "m.tenon")
    with pytest.raises(tn.ModelFileError, match=r"m\.tenon: .* damaged"):
        tn.inference.Predictor(path, disabled_passes=["simplify"]).run({"x": floats(3, 3)})


def test_a_file_cannot_hold_an_optimizer_step(tmp_path):
    g = small_graph()
    g.op("sgd_update", [1, 1, 1])
    with pytest.raises(tn.ModelFileError, match="cannot hold the op 'sgd_update'"):
        load(g.save(tmp_path / "m.tenon"))


def test_the_error_for_a_missing_plugin_says_how_to_load_it(tmp_path):
    g = small_graph()
    g.op("environment", [1])
    g.json["plugins"]["environment"] = "absent"
    with pytest.raises(
        tn.PluginError, match=r"'environment' needs.*'absent'.*load_plugin.*--plugin"
    ):
        load(g.save(tmp_path / "m.tenon"))


def test_a_large_constant_is_not_computed_before_its_uses_are_checked(tmp_path):
    g = Graph()
    large = g.op("full", [], [2**28], value=1, constant=True)
    path = g.returns(g.op("neg", [large], [3])).save(tmp_path / "m.tenon")
    before = _runtime.blocks_allocated()
    with pytest.raises(tn.ModelFileError, match="neg: expected the output"):
        run(_runtime.Session(load(path)))
    assert _runtime.blocks_allocated() == before


def test_a_broadcast_cannot_ask_for_endless_work(tmp_path):
    g = Graph()
    wide = g.op("expand", [g.constant(floats(1))], [2**40], constant=True)
    path = g.returns(g.op("sum", [wide], [1], dims=[0], constant=True)).save(tmp_path / "m.tenon")
    with pytest.raises(tn.ModelFileError, match="this machine has"):
        run(_runtime.Session(load(path)))


def test_a_dilation_cannot_ask_for_a_huge_padded_image(tmp_path):
    g = Graph()
    operands = [g.constant(floats(1, 8, 9)), g.constant(floats(8, 8, 3))]
    y = g.op("conv", operands, [1, 8, 7], groups=1, **window(1) | {"dilation": [2**24]})
    with pytest.raises(tn.ModelFileError, match="size follows from its window"):
        run(_runtime.Session(load(g.returns(y).save(tmp_path / "m.tenon"))))


def graph_with_every_shape_check():
    """A graph with a node for each shape check.

    Each node's result is an output, so that a change to one node can leave the graph valid.
    """
    g = Graph()
    n = g.size("symbol", "n")
    g.guard(g.size("add", n, -1), "nonnegative", "n >= 1")
    x = g.input("x", [n, 4, 6, 6])
    weight = g.constant(floats(8, 2, 3, 3))
    bias = g.constant(floats(8))
    rows, index = g.constant(floats(8, 8)), g.constant(np.array([1, 0, 7]))
    conv = {"groups": 2, **window(2, 2, 1)}
    channels_last = [0, 2, 3, 1]
    pool = NO_WINDOW | {"kernel": [3, 3], **window(2, 2, 1)}
    fused = {"activation": "relu6", "threshold": {"float": 6.0}}
    scaled = g.op("add", [weight, weight], alpha={"float": 0.5}, constant=True)
    y = g.op("fused_conv", [x, scaled, bias], [n, 8, 3, 3], order=channels_last, **conv, **fused)
    g.op("conv_transpose", [y, weight], [n, 4, 6, 6], **conv)
    g.op("conv_weight_gradient", [x, y], [8, 2, 3, 3], **conv)
    pooled = g.op("max_pool", [x], [n, 4, 3, 3], **pool)
    g.op("max_pool_backward", [pooled, x], [n, 4, 6, 6], **pool)
    g.op("avg_pool_backward", [pooled], [n, 4, 6, 6], **pool)
    g.op("avg_pool", [y], [n, 8, 2, 1], **NO_WINDOW)
    g.op("batch_norm", [y, bias, bias, bias, bias], eps={"float": 2.0})
    g.op("layer_norm", [rows, bias, bias], eps={"float": 1e-5})
    flat = g.op(
        "reshape",
        [g.op("permute", [y], [n, 3, 3, 8], dims=channels_last)],
        [g.size("mul", n, 9), 8],
    )
    g.op("fused_linear", [flat, rows, bias, flat], **fused)
    g.op("attention", [flat, rows, rows], scale={"float": 0.5})
    g.op("softmax", [g.op("matmul", [flat, rows])], dim=1)
    part = g.op("slice", [rows], [3, 8], dim=0, start=6, step=-2)
    g.op("slice_scatter", [rows, part], dim=0, start=1, step=3, overwrites=[0])
    g.op("put", [rows, index, part], dim=0, wrap=1, accumulate=1)
    g.op("take", [rows, index], [8, 3], dim=1, wrap=0)
    order = g.op("argsort", [rows], [8, 5], "int64", dim=1, descending=0)
    g.op(
        "scatter", [rows, order, g.op("gather", [rows, order], [8, 5], dim=1)], dim=1, accumulate=0
    )
    g.op("concat", [rows, part], [11, 8], dim=0)
    g.op("sum", [g.op("expand", [g.op("diagonal", [rows], [8])], [5, 8])], [5, 1], dims=[1])
    g.op("nonzero", [rows], [9], "int64")
    g.op("copy", [g.op("arange", [], [7], start=n, step=2)], dtype="float16")
    steps = {"steps": "add,tanh", "operands": [0, 1, 0, 2, 0, 0], "results": [3]}
    g.op("elementwise_group", [rows, bias], parameters={"floats": [1, "nan"]}, **steps)
    return g.returns(*(node["outputs"][0] for node in g.json["nodes"]))


def test_a_mutated_file_runs_or_is_refused(tmp_path):
    g = graph_with_every_shape_check()
    path = tmp_path / "m.tenon"
    data = g.save(path).read_bytes()
    x = floats(2, 4, 6, 6)
    rng = random.Random(0)
    run_count = 0
    assert len(run(_runtime.Session(load(path)), x)) == len(g.json["nodes"])
    for trial in range(600):
        if trial % 6:
            g.save(path, **{"tenon.graph": json.dumps(mutate(g.json, rng))})
        else:
            offset = rng.randrange(len(data))
            path.write_bytes(data[:offset] + rng.randbytes(1) + data[offset + 1 :])
        try:
            session = _runtime.Session(load(path))
            outputs = run(session, x)
        except tn.TenonError:
            continue
        assert session.arena_bytes + sum(y.nbytes for y in outputs) < 1 << 20
        run_count += 1
    assert 60 < run_count < 400
