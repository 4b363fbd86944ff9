"""ONNX files in `Predictor`, on the command line, and converted for C."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon as tn
from tenon.cli import main
from tenon.core.tracing import current
from tenon.importers.model import ImportedModel
from tests.capi.runner import run_from_c
from tests.onnx.peer import assert_agree, normal, onnx_runtime, parsed, saved

ATTENTION = """m (float[batch, length, 32] x) => (float[batch, length, 32] y) {
    q = MatMul(x, w)
    k = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    y = LayerNormalization(mixed, scale) }"""

# The bodies of models that take `x`, of shape (n, 3), and return `y`.
DYNAMIC_BODIES = {
    "branch on data": """{
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        c = Greater(total, zero)
        y = If(c) <then_branch = t () => (float[n, 3] p) { p = Exp(x) },
                   else_branch = e () => (float[m, 3] q) { q = Concat<axis = 0>(x, x) }> }""",
    "loop until done": """{
        go = Constant<value = bool {1}>()
        limit = Constant<value = float {100}>()
        last, y = Loop("", go, x) <body = b (int64 i, bool c, float[n, 3] old)
                                           => (bool d, float[n, 3] new, float[n, 3] row) {
            new = Add(old, old)
            size = ReduceL1<keepdims = 0>(new)
            d = Less(size, limit)
            row = Neg(old) }> }""",
    "loop that grows": """{
        count = Size(x)
        y = Loop(count, "", x) <body = b (int64 i, bool c, float[k, 3] old)
                                       => (bool d, float[m, 3] new) {
            d = Identity(c)
            new = Concat<axis = 0>(old, x) }> }""",
    "scan": """{
        start = Constant<value = float[3] {1, 2, 3}>()
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
            scan_output_axes = [1], body = b (float[3] old, float[3] row)
                                           => (float[3] new, float[3] out) {
            new = Add(old, row)
            out = Mul(new, row) }> }""",
    "sizes from data": """{
        positive = Relu(x)
        indices = NonZero(positive)
        rows = Transpose(indices)
        y = GatherND(x, rows) }""",
    "shape arithmetic": """{
        n = Shape<end = 1>(x)
        real = Cast<to = 1>(n)
        two = Constant<value = float {2}>()
        half = Div(real, two)
        up = Ceil(half)
        end = Cast<to = 7>(up)
        start = Constant<value = int64[1] {0}>()
        y = Slice(x, start, end) }""",
    "functions": """{ a = local.Leak<slope = 0.5>(x) b = local.Leak(a) y = Sub(a, b) }
        <domain: "local", opset_import: ["": 17]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
}


@pytest.fixture
def attention(tmp_path, monkeypatch):
    """Writes m.onnx, and gives ONNX Runtime's function."""
    monkeypatch.chdir(tmp_path)
    return onnx_runtime(saved(parsed(ATTENTION, w=normal(32, 32) / 32, scale=normal(32)), tmp_path))


def model_with_body(body):
    model = parsed(f"m (float[n, 3] x) => (float y) {body}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("name", DYNAMIC_BODIES)
def test_control_flow_and_sizes_that_depend_on_the_inputs(name, tmp_path):
    path, converted = saved(model_with_body(DYNAMIC_BODIES[name]), tmp_path), tmp_path / "m.tenon"
    peer, predictor, module = onnx_runtime(path), tn.inference.Predictor(path), tn.onnx.load(path)
    assert main(["convert", str(path), str(converted)]) == main(["verify", str(path)]) == 0
    for x in (normal(4, 3), -normal(4, 3), normal(1, 3), normal(21, 3), -abs(normal(2, 3))):
        expected = peer({"x": x})
        assert_agree(predictor.run({"x": x}), expected)
        assert_agree([module(x).numpy()], expected)
        assert_agree(run_from_c(converted, {"x": x}), expected)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{ rows = SplitToSequence(x) y = ConcatFromSequence<axis = 1>(rows) }", "each size"),
        (
            """{ top = ArgMax(x)
             smallest = ReduceMin<keepdims = 0>(top)
             axis = Sign(smallest)
             y = CumSum(x, axis) }""",
            "CumSum node 'y'.* computed from data",
        ),
    ],
    ids=["sequence", "axis"],
)
def test_a_model_that_needs_more_than_one_graph_still_runs_and_warns_once(body, reason, tmp_path):
    peer = onnx_runtime(model_with_body(body))
    predictor = tn.inference.Predictor(saved(model_with_body(body), tmp_path))
    with pytest.warns(RuntimeWarning, match=f"m.onnx runs node by node.*{reason}") as caught:  # noqa: PT031
        for rows in range(1, 14):
            assert_agree(predictor.run({"x": normal(rows, 3)}), peer({"x": normal(rows, 3)}))
    assert [warning.filename for warning in caught] == [__file__]


def test_loading_runs_no_layer_even_if_sizes_come_from_data(tmp_path, monkeypatch):
    """A speech model predicts its length, and scales it by factors that no fraction equals."""
    model = parsed(
        """m (float[1, 1, n] x) => (float[1, 1, m] y) {
            positive = Relu(x)
            found = NonZero(positive)
            indices = Gather(found, last)
            kept = Gather<axis = 2>(x, indices)
            long = Resize(kept, "", up)
            short = Resize(long, "", down)
            y = Add(kept, short) }""",
        last=np.array(2),
        up=np.float32([1, 1, 300]),
        down=np.float32([1, 1, 1 / 300]),
    )
    run = ImportedModel.run

    def run_traced(*args, **kwargs):
        assert current.tracer
        return run(*args, **kwargs)

    monkeypatch.setattr(ImportedModel, "run", run_traced)
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    for inputs in ({"x": normal(1, 1, 9)}, {"x": normal(1, 1, 40)}):
        assert_agree(predictor.run(inputs), onnx_runtime(model)(inputs))


def test_a_wrong_guess_for_a_size_from_data_is_traced_again(tmp_path, monkeypatch):
    model = parsed("""m (float[1] x, int64[2] shape) => (float[n] y) {
        filled = Expand(x, shape)
        y = Squeeze(filled) }""")
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    assert predictor.run({"x": [5.0], "shape": [1, 2]})["y"].tolist() == [5, 5]
    monkeypatch.delattr(ImportedModel, "run")
    assert predictor.run({"x": [7.0], "shape": [1, 3]})["y"].tolist() == [7, 7, 7]


def test_the_first_inputs_give_one_graph_for_all_batches(tmp_path, monkeypatch):
    model = parsed("m (float[n, c] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=normal(3, 2))
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    predictor.run({"x": normal(1, 3)})
    monkeypatch.delattr(ImportedModel, "run")
    assert_agree(predictor.run({"x": normal(6, 3)}), [normal(6, 3) @ normal(3, 2)])


def test_sizes_of_one_name_may_differ_and_broadcast(tmp_path):
    model = parsed("m (float[n, m] a, float[n, k] b) => (float[n, m] y) { y = Sub(a, b) }")
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    for shapes in [[(2, 3), (2, 3)], [(1, 3), (4, 3)], [(4, 5), (4, 1)], [(0, 2), (0, 2)]]:
        a, b = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
        assert_agree(predictor.run({"a": a, "b": b}), [a - b])
    with pytest.raises(tn.ShapeError, match="the Sub node 'y'"):
        predictor.run({"a": normal(2, 3), "b": normal(2, 4)})


def test_wrong_inputs_are_named(attention):
    predictor = tn.inference.Predictor("m.onnx")
    assert predictor.inputs == {"x": tn.Spec(("batch", "length", 32), tn.float32)}
    with pytest.raises(tn.DTypeError, match=r"'x' is float64.*expects float32"):
        predictor.run({"x": np.ones((1, 2, 32))})
    with pytest.raises(tn.ShapeError, match=r"expects float32\[batch, length, 32\]"):
        predictor.run({"x": normal(2, 32)})


def test_an_index_out_of_range_names_its_node(tmp_path):
    model = parsed("m (int64[n] i) => (float[n, 2] y) { y = Gather(w, i) }", w=normal(5, 2))
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    with pytest.raises(IndexError, match="the Gather node 'y'"):
        predictor.run({"i": [0, 5]})
    assert_agree(predictor.run({"i": [-5, 4]}), [normal(5, 2)[[0, 4]]])


def test_threads_share_a_predictor_and_its_clone(attention):
    predictors = [first := tn.inference.Predictor("m.onnx"), first.clone()]
    samples = [{"x": normal(2, length, 32)} for length in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: predictors[n % 2].run(samples[n]), range(len(samples)))
    for found, inputs in zip(results, samples, strict=True):
        assert_agree(found, attention(inputs))


def test_the_commands_take_the_file_as_it_is(attention, capsys):
    x = normal(2, 5, 32)
    np.savez("in.npz", x=x)
    assert main(["run", "m.onnx", "in.npz", "-o", "out.npz"]) == 0
    assert_agree(dict(np.load("out.npz")), attention({"x": x}))
    assert main(["run", "m.onnx", "in.npz", "-o", "out.npz", "--value", "q"]) == 0
    assert_agree(dict(np.load("out.npz")), [x @ normal(32, 32) / 32])
    assert main(["bench", "m.onnx", "--seconds", "0.01", "--size", "length=12"]) == 0
    assert "float32[1, 12, 32]" in capsys.readouterr().out
    assert main(["verify", "m.onnx", "in.npz"]) == 0
    assert "pass fuse_attention: changes nothing" not in capsys.readouterr().out


def test_convert_fixes_the_sizes_that_it_is_given(attention, capsys):
    assert main(["convert", "m.onnx", "m.tenon", "--size", "width=2"]) == 1
    assert "['batch', 'length']" in capsys.readouterr().err
    assert main(["convert", "m.onnx", "m.tenon", "--size", "batch=2"]) == 0
    assert tn.inference.Predictor("m.tenon").inputs["x"].shape == (2, "length", 32)
    assert_agree(run_from_c("m.tenon", {"x": normal(2, 7, 32)}), attention({"x": normal(2, 7, 32)}))


def test_convert_states_what_it_assumed_of_the_sizes(tmp_path, capsys):
    path, converted = saved(model_with_body("{ y = Squeeze(x) }"), tmp_path), tmp_path / "m.tenon"
    assert main(["convert", str(path), str(converted)]) == 0
    assert "must satisfy n >= 2" in capsys.readouterr().out
    with pytest.raises(tn.ShapeError, match="n >= 2"):
        tn.inference.Predictor(converted).run({"x": normal(1, 3)})


def test_a_model_that_works_at_only_some_of_its_declared_sizes(tmp_path, capsys):
    model = parsed("m (float[n, c] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=normal(3, 2))
    path, converted, x = saved(model, tmp_path), str(tmp_path / "m.tenon"), normal(4, 3)
    assert_agree(tn.inference.Predictor(path).run({"x": x}), [x @ normal(3, 2)])
    assert main(["convert", str(path), converted]) == 1
    assert "the MatMul node 'y'" in (message := capsys.readouterr().err)
    assert "--size NAME=N" in message
    assert main(["convert", str(path), converted, "--size", "c=3"]) == 0
    assert_agree(run_from_c(converted, {"x": x}), [x @ normal(3, 2)])


def test_memory_levels_off_with_a_new_size_on_each_call(tmp_path):
    layer = """q{0} = MatMul(x{0}, w) k{0} = Transpose<perm = [0, 2, 1]>(x{0})
        s{0} = MatMul(q{0}, k{0}) p{0} = Softmax(s{0}) x{1} = MatMul(p{0}, x{0}) """
    body = "".join(layer.format(n, n + 1) for n in range(24))
    saved(
        parsed(f"m (float[b, n, 8] x0) => (float[b, n, 8] x24) {{ {body} }}", w=normal(8, 8)),
        tmp_path,
    )
    program = """
import os, pathlib, random
import numpy as np, tenon as tn
predictor = tn.inference.Predictor("m.onnx", threads=1)
shapes = [(b, n, 8) for n in range(1, 60) for b in range(1, 400 // n + 1)]
random.Random(0).shuffle(shapes)
for half in (shapes[::2], shapes[1::2]):
    for shape in half:
        predictor.run({"x0": np.ones(shape, np.float32)})
    print(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    halfway, final = map(int, printed.split())
    # Plans for 900 more shapes would take about 50 MB.
    assert final - halfway < 12 << 20


def test_convert_keeps_a_size_that_an_input_holds_dynamic(tmp_path):
    model = parsed("m (int32 size) => (float[n] y) { y = HannWindow(size) }")
    assert main(["convert", str(saved(model, tmp_path)), str(tmp_path / "m.tenon")]) == 0
    for size in (2, 10):
        found = run_from_c(tmp_path / "m.tenon", {"size": np.int32(size)})
        assert_agree(found, [np.hanning(size + 1)[:-1].astype(np.float32)])
