"""In a float16 or bfloat16 model, the values between nodes are float32."""

import ml_dtypes
import numpy as np
import pytest

import tenon as tn
from tests.onnx.peer import all_runners, assert_agree, normal, one_node, onnx_runtime, parsed, saved

HALF_TYPES = [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
LAYER_NORM = """m ({0}[n, 64] x) => ({0}[n, 64] y) {{
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Mul(centred, centred)
    flat = Flatten(squares)
    variance = ReduceMean<axes = [-1]>(flat)
    deviation = Sqrt(variance)
    y = Div(centred, deviation) }}"""


@pytest.mark.parametrize(("name", "dtype"), HALF_TYPES)
def test_a_spelled_out_layer_norm_rounds_once(name, dtype, tmp_path):
    x = normal(3, 64).astype(dtype)
    x[:, 5] = 800
    exact = x.astype(float)
    exact = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    for run in all_runners(parsed(LAYER_NORM.format(name)), tmp_path):
        (y,) = run({"x": x})
        assert y.dtype == dtype
        np.testing.assert_allclose(y.astype(float), exact, 0.51 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize(
    "body",
    [
        "big = MatMul(x, w) joined = Concat<axis = 0>(big, x) y = Div(joined, w0)",
        """total = ReduceSum<keepdims = 0>(x) positive = Greater(total, w0)
        big = If(positive) <then_branch = t () => (p) { p = Mul(x, x) },
                            else_branch = e () => (q) { q = Identity(x) }>
        y = Div(big, w0)""",
        """count = Size(x)
        big = Loop(count, "", x) <body = b (int64 i, bool c, float16[n, 2] old) => (d, new) {
            d = Identity(c) twice = Add(old, old) new = Add(twice, twice) }>
        y = Div(big, w0)""",
    ],
    ids=["matmul", "branch", "loop"],
)
def test_an_intermediate_value_may_exceed_float16(body, tmp_path):
    x, w = np.float16([[300, 400], [500, 600]]), np.full((2, 2), 256, np.float16)
    text = f"m (float16[n, 2] x) => (float16[k, 2] y) {{ {body} }}"
    model = parsed(text, w=w, w0=np.array(512, np.float16))
    exact = parsed(text.replace("float16", "float"), w=np.float32(w), w0=np.array(512, np.float32))
    (expected,) = onnx_runtime(exact)({"x": np.float32(x)})
    for run in all_runners(model, tmp_path):
        assert_agree(run({"x": x}), [np.float16(expected)], 0)


def test_a_cast_to_float16_rounds(tmp_path):
    model = parsed("m (float[2] x) => (float[2] y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }")
    x = np.float32([1.0001, 1e6])
    for run in all_runners(model, tmp_path):
        assert run({"x": x})[0].tolist() == [1, np.inf]


def test_a_chosen_or_undeclared_output_has_the_files_type(tmp_path):
    inputs = {"x": normal(3, 64).astype(np.float16)}
    path = saved(parsed(LAYER_NORM.format("float16")), tmp_path)
    assert tn.inference.Predictor(path, outputs=["mean"]).run(inputs)["mean"].dtype == np.float16
    model = one_node("com.microsoft.Gelu", 17, inputs, {"x": [3, 64]})
    assert tn.onnx.load(model)(inputs["x"]).dtype is tn.float16


def test_a_module_keeps_its_half_parameters_and_can_become_float32():
    text = "m (float16[n, 3] x) => (float16[n, 4] y) { y = MatMul(x, w) }"
    module = tn.onnx.load(parsed(text, w=normal(3, 4).astype(np.float16)))
    module(tn.ones(2, 3).half()).sum().backward()
    assert_agree([module.w.grad.numpy()], [np.full((3, 4), 2, np.float16)])
    assert module.float()(tn.ones(2, 3)).dtype is tn.float32


def test_an_op_of_a_float32_model_rounds_once_on_half_inputs():
    module = tn.onnx.load(parsed("m (float[2] x) => (float[1] y) { y = ReduceL2(x) }"))
    y = module(tn.tensor([300.0, 400.0]).half())
    assert (y.dtype, y.tolist()) == (tn.float16, [500])
