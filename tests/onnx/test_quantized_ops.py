"""Each quantised or fused op, against ONNX Runtime or exact integers.

Without VNNI, ONNX Runtime saturates a sum of two products, so its signed weights have 7 bits.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tenon as tn
from tests.onnx.peer import assert_agree, normal, one_node, onnx_runtime, parsed, saved

F32, U8, S8 = np.float32, np.uint8, np.int8


def integers(dtype, *shape, bits=8, seed=0):
    low = -(1 << bits - 1) if np.dtype(dtype).name.startswith("int") else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + 2**bits, shape).astype(dtype)


def weights(*shape):
    return integers(S8, *shape, bits=7)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.002, 0.01, shape).astype(F32)


def quantized(name, values, scale=0.0213, zero_point=3):
    zero_point = np.asarray(zero_point, values.dtype)
    return {name: values, f"{name}_scale": F32(scale), f"{name}_zero": zero_point}


def result(scale=0.0371, zero_point=U8(120)):  # noqa: B008
    return {"y_scale": F32(scale), "y_zero": zero_point}


def block_matmul(bits, inputs=40, block_size=16, **more):
    blocks = -(-inputs // block_size)
    weight = integers(U8, 6, blocks, block_size * bits // 8)
    operands = {"x": normal(2, 3, inputs), "weight": weight, "scales": scales(6, blocks), **more}
    return "MatMulNBits", operands, {"K": inputs, "N": 6, "bits": bits, "block_size": block_size}


def lstm(directions, channels, **more):
    parameters = {
        "scale": scales(directions, *channels),
        "zero": np.zeros((directions, *channels), S8),
    }
    return {
        **{
            "x": normal(4, 2, 5),
            "w1": weights(directions, 5, 12),
            "w2": weights(directions, 3, 12),
        },
        **dict.fromkeys(["bias", "lengths", "h", "c", "peepholes"]),
        **more,
        **{f"{name}{index}": x for index in (1, 2) for name, x in parameters.items()},
    }


IMAGE = quantized("x", integers(U8, 2, 4, 5, 6), zero_point=131)
SIGNED = quantized("x", integers(S8, 2, 4, 5, 6))
OTHER = quantized("b", integers(U8, 4, 1, 6), 0.0117, 99)
MATRIX = quantized("x", integers(U8, 7, 7), zero_point=100)
COLUMNS = quantized("b", weights(7, 5), scales(5), np.zeros(5))
FILTERS = quantized("b", weights(6, 2, 3, 3), scales(6), np.zeros(6))
CONV = {"x": normal(2, 4, 5, 6), "b": normal(6, 2, 3, 3), "bias": normal(6)}
GEMM = {"x": normal(3, 4), "b": normal(5, 4), "c": normal(5)}
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
IDS = np.int32([[3, 1, 4, 1, 5], [2, 6, 5, 0, 0]])
MASK = np.int32(IDS > 0)
TABLES = {"words": (7, 8), "positions": (6, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,)}
EMBED = {
    **{"x": IDS, "segment_ids": IDS % 2},
    **{name: integers(U8, *shape) for name, shape in TABLES.items()},
    "mask": MASK,
    **{f"{name}_scale": F32(0.01 + 0.001 * index) for index, name in enumerate(TABLES)},
    **{f"{name}_zero": U8(120 + index) for index, name in enumerate(TABLES)},
}
ATTENTION = {
    **{"x": integers(U8, 2, 5, 8), "b": weights(8, 24), "bias": normal(24)},
    **{"x_scale": F32(0.02), "b_scale": scales(24), "mask": MASK, "x_zero": U8(128)},
}
INT4_TABLE = integers(ml_dtypes.int4, 32, 40, bits=4)

MICROSOFT_CASES = [
    ("QLinearAdd", IMAGE | OTHER | result(), {}),
    ("QLinearMul", SIGNED | quantized("b", weights(6)) | result(0.03, S8(4)), {}),
    ("QLinearSigmoid", IMAGE | result(1 / 256, U8(0)), {}),
    ("QLinearLeakyRelu", SIGNED | result(0.013, S8(-90)), {"alpha": 0.2}),
    ("QLinearSoftmax", IMAGE | result(1 / 256, U8(0)), {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", SIGNED | result(1 / 256, S8(-128)), {"opset": 11, "axis": 2}),
    ("QLinearGlobalAveragePool", IMAGE | result(0.007), {}),
    ("QLinearGlobalAveragePool", IMAGE | result(0.007), {"channels_last": 1}),
    *(
        ("QLinearAveragePool", IMAGE | result(), POOL | {"ceil_mode": up, "count_include_pad": pad})
        for up in (0, 1)
        for pad in (0, 1)
    ),
    (
        "QLinearAveragePool",
        IMAGE | result(),
        POOL | {"channels_last": 1, "ceil_mode": 1, "count_include_pad": 1},
    ),
    ("NhwcMaxPool", {"x": SIGNED["x"]}, POOL),
    ("QLinearConcat", result() | IMAGE | quantized("b", integers(U8, 2, 1, 5, 6)), {"axis": 1}),
    ("QLinearWhere", {"mask": normal(5, 6) > 0} | IMAGE | OTHER | result(), {}),
    ("QGemm", MATRIX | COLUMNS | {"c": np.int32(normal(5) * 999)} | result(), {"alpha": 0.5}),
    ("QGemm", MATRIX | COLUMNS | {"c": np.int32(normal(7, 1) * 999)}, {"transA": 1}),
    ("QGemm", MATRIX | quantized("b", integers(U8, 5, 7), zero_point=77), {"transB": 1}),
    (
        "QLinearConv",
        IMAGE | {"x": integers(U8, 2, 5, 6, 4)} | FILTERS | result(),
        {"group": 2, "channels_last": 1},
    ),
    ("DynamicQuantizeMatMul", {"x": normal(2, 3, 7), **COLUMNS, "bias": normal(5)}, {}),
    ("DynamicQuantizeMatMul", {"x": normal(2, 3, 7), **quantized("b", weights(2, 7, 5))}, {}),
    *(
        (
            "MatMulIntegerToFloat",
            {"x": MATRIX["x"], "b": weights(7, 5), "s": s, "t": t, "z": U8(9)},
            {},
        )
        for s, t in [(F32(0.02), scales(5)), (scales(5), F32(0.02))]
    ),
    ("DynamicQuantizeLSTM", lstm(1, [], peepholes=normal(1, 9)), {"hidden_size": 3, "outputs": 3}),
    (
        "DynamicQuantizeLSTM",
        lstm(2, [12], bias=normal(2, 24), h=normal(2, 2, 3), c=normal(2, 2, 3, seed=1)),
        {"hidden_size": 3, "direction": "bidirectional", "outputs": 3},
    ),
    ("QAttention", ATTENTION, {"num_heads": 2}),
    (
        "QAttention",
        ATTENTION | {"mask": None, "b_zero": None, "past": normal(2, 2, 2, 3, 4)},
        {"num_heads": 2, "unidirectional": 1, "outputs": 2},
    ),
    ("QEmbedLayerNormalization", EMBED, {"outputs": 2}),
    (
        "QuantizeLinear",
        {"x": normal(3, 4), "scale": scales(4), "zero": np.int16([1, 2, 3, 4])},
        {"axis": 1},
    ),
    ("DequantizeLinear", quantized("x", integers(np.int16, 3, 4, bits=16)), {}),
    *(block_matmul(bits) for bits in (2, 4, 8)),
    block_matmul(4, zero_points=integers(U8, 12), order=None, bias=normal(6)),
    block_matmul(4, zero_points=normal(6, 3) + 8),
    block_matmul(8, zero_points=integers(U8, 6, 3)),
    block_matmul(4, 32, zero_points=None, order=np.int32(np.arange(32) % 2)),
    *(
        (
            "MatMulBnb4",
            {"x": normal(3, 24), "weight": integers(U8, 60), "scales": scales(8)},
            {"K": 24, "N": 5, "block_size": 16, "quant_type": quant_type},
        )
        for quant_type in (0, 1)
    ),
    *(
        (
            "GatherBlockQuantized",
            {"table": table, "x": IDS - 1, **parameters},
            {"block_size": 16} | more,
        )
        for table, parameters, more in [
            (integers(U8, 7, 24), {"scales": scales(7, 3)}, {}),
            (integers(U8, 7, 24), {"scales": scales(7, 3), "zeros": integers(U8, 7, 2)}, {}),
            (integers(U8, 7, 32), {"scales": scales(7, 2)}, {"bits": 8}),
            (INT4_TABLE, {"scales": scales(32, 3), "zeros": INT4_TABLE[:, :3]}, {}),
            (INT4_TABLE, {"scales": scales(2, 40)}, {"quantize_axis": 0}),
            (INT4_TABLE, {"scales": scales(2, 40)}, {"quantize_axis": 0, "gather_axis": 1}),
        ]
    ),
    *(
        ("FusedConv", CONV | more, {"group": 2, "activation": name} | parameters)
        for name, more, parameters in [
            ("Relu", {"residual": normal(2, 6, 3, 4)}, {}),
            ("Clip", {}, {"activation_params": [-1.0, 2.0]}),
            ("LeakyRelu", {}, {"activation_params": [0.3]}),
            ("HardSigmoid", {}, {"activation_params": [0.1, 0.4]}),
        ]
    ),
    ("FusedGemm", GEMM, {"transB": 1, "activation": "Tanh", "alpha": 0.5}),
    ("FusedGemm", GEMM, {"transB": 1, "activation": "Elu", "activation_alpha": 0.3}),
    (
        "FusedMatMul",
        {"x": normal(3, 2, 4), "b": normal(5, 2, 4)},
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
]


def run_node(op, inputs, attributes, evaluator, folder):
    """The outputs of `evaluator`, of Tenon's eager ops, and of a `Predictor`."""
    given = {"x": inputs["x"]}
    attributes = dict(attributes)
    softmax_opset = attributes.pop("opset", None)
    model = one_node(op, 21, inputs, {"x": inputs["x"].shape}, **attributes)
    if softmax_opset:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", softmax_opset))
    predictor = tn.inference.Predictor(saved(model, folder))
    found = tn.onnx.Backend.run_model(model, given), list(predictor.run(given).values())
    return evaluator(model)(given), *found


def assert_agree_but_for_ties(found, expected):
    for x, y in zip(found, expected, strict=True):
        if y.dtype.itemsize == 1:
            assert (x.dtype, x.shape) == (y.dtype, y.shape)
            steps = abs(x.astype(int) - y)
            assert steps.sum() <= 1
        else:
            assert_agree([x], [y], 1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"), MICROSOFT_CASES, ids=[case[0] for case in MICROSOFT_CASES]
)
def test_an_op_agrees_with_onnx_runtime(op, inputs, attributes, tmp_path):
    expected, *found = run_node(f"com.microsoft.{op}", inputs, attributes, onnx_runtime, tmp_path)
    for outputs in found:
        assert_agree_but_for_ties(outputs, expected)


def reference(model):
    return lambda inputs: ReferenceEvaluator(model).run(None, inputs)


def extremes(dtype, *shape):
    """Numbers whose products saturate a 16-bit sum of pairs, and whose sums float32 rounds."""
    return np.iinfo(dtype).max - integers(U8, *shape, bits=1).astype(dtype)


STANDARD_CASES = [
    ("MatMulInteger", {"x": extremes(U8, 2, 3, 999), "b": extremes(S8, 999, 5)}, {}),
    ("MatMulInteger", {"x": extremes(U8, 2, 3, 999), "b": extremes(S8, 2, 999, 5)}, {}),
    ("MatMulInteger", {"x": integers(S8, 9), "b": integers(U8, 9, 4), "z": S8(5)}, {}),
    (
        "MatMulInteger",
        {"x": MATRIX["x"], "b": integers(S8, 7, 5), "z": integers(U8, 7, 1), "t": integers(S8, 5)},
        {},
    ),
    ("QLinearMatMul", IMAGE | quantized("b", integers(S8, 6, 5), scales(5)) | result(), {}),
    ("QLinearMatMul", IMAGE | quantized("b", integers(S8, 4, 6, 5), 0.003) | result(), {}),
    ("ConvInteger", {"x": extremes(U8, 1, 99, 9), "b": extremes(S8, 3, 99, 7)}, {}),
    (
        "ConvInteger",
        {"x": IMAGE["x"], "b": integers(U8, 3, 4, 2, 2), "z": U8(7)},
        {"pads": [0, 1, 4, 5]},
    ),
    (
        "QLinearConv",
        IMAGE | FILTERS | result() | {"bias": np.int32(normal(6) * 999)},
        {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]},
    ),
]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"), STANDARD_CASES, ids=[case[0] for case in STANDARD_CASES]
)
def test_a_standard_op_agrees_with_the_reference(op, inputs, attributes, tmp_path):
    expected, *found = run_node(op, inputs, attributes, reference, tmp_path)
    for outputs in found:
        assert_agree_but_for_ties(outputs, expected)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("zero_point", ["", ", zero_point"])
def test_a_blocked_4_bit_weight_stays_packed(dtype, zero_point, tmp_path):
    model = parsed(
        f"""g (float[n, 40] x) => (float[n, 6] y) {{
            floats = DequantizeLinear<axis = 0, block_size = 16>(weight, scale {zero_point})
            y = MatMul(x, floats)
        }}""",
        21,
        weight=integers(dtype, 40, 6, bits=4),
        scale=scales(3, 6),
        zero_point=integers(dtype, 3, 6, bits=4),
    )
    inputs = {"x": normal(3, 40)}
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    with tn.profile() as profile:
        assert_agree(predictor.run(inputs), reference(model)(inputs), 1e-5)
    assert "linear_4bit" in [event.op for event in profile.events]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 3}, "MatMulNBits .* with bits=3"),
        ({"block_size": 0}, "MatMulNBits.*block size of 16, 32"),
        ({"K": 41}, r"MatMulNBits.*expected an input of shape \(..., 41\)"),
        ({"N": 7}, "MatMulNBits"),
    ],
)
def test_a_wrong_attribute_is_refused_by_name(change, message):
    op, inputs, attributes = block_matmul(4)
    model = one_node(f"com.microsoft.{op}", 21, inputs, {"x": [2, 3, 40]}, **attributes | change)
    with pytest.raises(tn.TenonError, match=message):
        tn.onnx.Backend.run_model(model, {"x": inputs["x"]})
