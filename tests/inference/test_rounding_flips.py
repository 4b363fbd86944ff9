"""`tenon verify` allows the rounding flips of a quantised model, and nothing larger."""

import dataclasses

import numpy as np
import pytest

import tenon as tn
from tenon.inference.session_pool import SessionPool
from tenon.inference.verify_model import verify_model
from tenon.ops.quantized_activations import _quantized_avg_pool
from tenon.passes import PASSES
from tenon.passes.rewriter import rewrite
from tests.onnx.peer import from_hub, normal, parsed, saved

WEIGHT = np.random.default_rng(0).integers(-128, 128, (64, 64), np.int8)


def layer(x, y):
    return f"""
        {x}_q, {x}_scale, {x}_zero = DynamicQuantizeLinear({x})
        {y}_sums = MatMulInteger({x}_q, weight, {x}_zero)
        {y}_floats = Cast<to = 1>({y}_sums)
        {y}_factor = Mul({x}_scale, scale)
        {y} = Mul({y}_floats, {y}_factor)
    """


DYNAMIC = f"""g (float[n, 64] x) => (float[n, 64] y) <float scale = {{0.002}}> {{
    a = Tanh(x) {layer("a", "b")} c = Tanh(b) {layer("c", "y")}
}}"""
STATIC = """g (float[n, 64] x) => (float[n, 64] y)
    <float scale = {0.002}, float step = {0.03}, uint8 zero = {128}> {
    a = QuantizeLinear(x, step, zero)
    b = DequantizeLinear(a, step, zero)
    floats = DequantizeLinear(weight, scale)
    c = MatMul(b, floats)
    d = QuantizeLinear(c, step, zero)
    y = DequantizeLinear(d, step, zero)
}"""


def verify(text, folder, rows=300):
    predictor = tn.inference.Predictor(saved(parsed(text, weight=WEIGHT), folder))
    return list(verify_model(predictor, {"x": normal(rows, 64)}))


def scale_operand(monkeypatch, name, op, index, factor):
    """Make the pass `name` multiply an operand of each `op` by `factor`."""

    def rewrite_node(rewriter, node):
        if node.op.name != op:
            return False
        inputs = list(node.inputs)
        inputs[index] = rewriter.emit_traced(
            f"{node.output.name}.fault", lambda x: x * factor, inputs[index]
        )
        return rewriter.add(dataclasses.replace(node, inputs=tuple(inputs)))

    sound = PASSES[name]
    monkeypatch.setitem(PASSES, name, lambda graph: rewrite(sound(graph), rewrite_node))


def test_flips_within_the_tolerance_pass(tmp_path, monkeypatch):
    scale_operand(monkeypatch, "group_elementwise", "requantized_linear", 5, 1 + 2e-5)
    findings = verify(STATIC, tmp_path)
    assert all(finding.passed for finding in findings)
    assert "rounding flips" in findings[-2].detail
    assert "rounding flips change the outputs" in findings[-1].detail


def test_any_number_of_ties_may_flip(tmp_path, monkeypatch):
    halves = """g (float[n, 64] x) => (uint8[n, 64] y) <float two = {2}> {
        e = Round(x)
        y = QuantizeLinear(e, two)
    }"""
    scale_operand(monkeypatch, "simplify", "quantize", 1, 1 - 1e-6)
    findings = {finding.subject: finding for finding in verify(halves, tmp_path)}
    assert all(finding.passed for finding in findings.values())
    assert int(findings["pass simplify"].detail.split()[-3]) > 300 * 64 / 10


def test_a_kernel_may_round_every_tie_the_other_way():
    x = tn.tensor(WEIGHT.reshape(1, 1, 64, 64))
    parameters = [tn.tensor(1.0), x.new_zeros(())] * 2
    window = {"kernel": (2, 2), "stride": (2, 2), "padding": (0, 0), "dilation": (1, 1)}
    means = WEIGHT.reshape(1, 1, 32, 2, 32, 2).mean((3, 5))

    def verify_pool(result):
        def kernel(*_, **__):
            return result.astype(np.int8)

        with tn.testing.override_kernel("quantized_avg_pool2d", kernel), tn.verify():
            _quantized_avg_pool(x, *parameters, size=(32, 32), count_include_pad=True, **window)

    verify_pool(np.floor(means + 0.5))
    with pytest.raises(tn.MismatchError, match="quantized_avg_pool"):
        verify_pool(np.floor(means + 0.75))


@pytest.mark.parametrize(
    ("text", "op"), [(DYNAMIC, "quantized_linear"), (STATIC, "requantized_linear")]
)
def test_a_scale_that_is_wrong_by_half_a_percent_fails(text, op, tmp_path, monkeypatch):
    scale_operand(monkeypatch, "group_elementwise", op, 5, 1.005)
    assert verify(text, tmp_path, 20)[-1][:2] == ("pass group_elementwise", False)


def saturating_sums(x, weight, x_zero_point, weight_zero_point):
    """The sums of a kernel that adds pairs of products in 16 bits."""
    products = x.astype(np.int32)[:, None] * weight
    pairs = (products[..., 0::2] + products[..., 1::2]).clip(-(2**15), 2**15 - 1)
    return (pairs.sum(-1) - x_zero_point * weight.sum(1)).astype(np.int32)


def saturating_layer(*operands, **_):
    x_scale, weight_scale, bias, y_scale, y_zero_point = operands[4:]
    y = saturating_sums(*operands[:4]) * x_scale * weight_scale + bias
    return (np.round(y / y_scale) + y_zero_point).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("text", "op", "kernel"),
    [
        (DYNAMIC, "integer_linear", saturating_sums),
        (STATIC, "requantized_linear", saturating_layer),
    ],
)
def test_a_saturated_sum_fails(text, op, kernel, tmp_path):
    with tn.testing.override_kernel(op, kernel):
        _, passed, detail = verify(text, tmp_path, 20)[-1]
    assert not passed
    assert detail.startswith(f"{op}: the ")


@pytest.mark.parametrize(("error", "passes"), [(1e-6, True), (0.1, False), (np.nan, False)])
def test_the_plan_may_differ_only_as_flips_make_it(error, passes, tmp_path, monkeypatch):
    def run(self, inputs, sound=SessionPool.run, **options):
        return sound(
            self, [x + error * tn.tensor(normal(*x.shape, seed=1)) for x in inputs], **options
        )

    monkeypatch.setattr(SessionPool, "run", run)
    subject, passed, detail = verify(DYNAMIC, tmp_path)[-1]
    assert (subject, passed) == ("the runtime's plan", passes)
    assert ("rounding flips change" in detail) == passes


def test_the_stock_int8_minilm_passes():
    predictor = tn.inference.Predictor(from_hub("onnx/model_quantized.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 16))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    findings = list(verify_model(predictor, inputs))
    assert findings[-1][:2] == ("the runtime's plan", True)
