"""The quantised linear kernels against NumPy, at real sizes and with each instruction set."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.ops.quantization import _dynamic_quantize
from tenon.ops.quantized_linear import (
    MAX_INPUT_FEATURES,
    _integer_linear,
    _linear_4bit,
    _quantized_linear,
    _requantized_linear,
)
from tests.runtime.graphs import Graph

# Rows, inputs, outputs and threads. Together they have every height and width of a tile.
SIZES = [
    (1, 576, 1536, 7),
    (128, 384, 384, 16),
    (197, 1537, 67, 7),
    (2, 3, 17, 1),
    (411, 16, 24, 5),
    (11, 4608, 105, 3),
    (63, 45, 1, 2),
]


def random_bytes(random, dtype, *shape):
    return random.integers(0, 256, shape, dtype=np.uint8).view(dtype)


def exact_sums(x, weight, x_zero, weight_zero):
    rows = x.astype(np.float64) - np.reshape(x_zero, (-1, 1))
    return rows @ (weight.astype(np.float64) - np.reshape(weight_zero, (-1, 1))).T


def call(op, *arrays, threads=1, **attributes):
    with tn.flags(threads=threads):
        results = op(*map(tn.tensor, arrays), **attributes)
    return [y.numpy() for y in results] if isinstance(results, tuple) else results.numpy()


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())


def check_integer_sums():
    random = np.random.default_rng(0)
    for rows, inputs, outputs, threads in SIZES:
        for x_dtype, dtype, per_row in [("u1", "i1", False), ("i1", "u1", True)]:
            x = random_bytes(random, x_dtype, rows, inputs)
            weight = random_bytes(random, dtype, outputs, inputs)
            x_zero = random_bytes(random, x_dtype, *[rows] * per_row)
            weight_zero = random_bytes(random, dtype, outputs) * np.array(per_row, dtype)
            operands = x, weight, x_zero, weight_zero
            actual = call(_integer_linear, *operands, threads=threads)
            np.testing.assert_array_equal(actual, exact_sums(*operands))


def check_small_weights():
    """Without VNNI these are summed in 16 bits. Rows that follow their signs reach the bound."""
    random = np.random.default_rng(7)
    outliers = [(127, 127), (-128, -128), (-128, 127), (65, 64), (-64, -64), (-64, -65)]
    for rows, inputs, outputs, threads in [
        (128, 384, 384, 2),
        (53, 1537, 67, 1),
        (31, 390, 105, 1),
    ]:
        weight = random.integers(-9, 10, (outputs, inputs), dtype=np.int8)
        weight[0, :64], weight[1, 64:128] = -32, np.tile([25, 26], 32)
        for index, pair in enumerate(outliers):
            weight[2 + index, 130 + 18 * index :][:2] = pair
        x = random_bytes(random, "u1", rows, inputs)
        x[:8], x[8:16] = np.where(weight[:8] > 0, 255, 0), np.where(weight[:8] > 0, 0, 255)
        for zeros in [(np.uint8(3), np.int8(0)), (x[:, 1], weight[:, 1])]:
            actual = call(_integer_linear, x, weight, *zeros, threads=threads)
            np.testing.assert_array_equal(actual, exact_sums(x, weight, *zeros))


def check_extreme_sums():
    x = np.repeat(np.uint8([[255], [0]]), MAX_INPUT_FEATURES, 1)
    weight = np.repeat(np.int8([[127], [-128]]), MAX_INPUT_FEATURES, 1)
    for zeros in [(np.uint8(0), np.int8(0)), (np.uint8([0, 255]), np.int8([-128, 127]))]:
        actual = call(_integer_linear, x, weight, *zeros)
        np.testing.assert_array_equal(actual, exact_sums(x, weight, *zeros))


def check_epilogues():
    random = np.random.default_rng(1)
    for rows, inputs, outputs, threads in SIZES:
        x = random_bytes(random, "u1", rows, inputs)
        integers = x, random_bytes(random, "i1", outputs, inputs), x[:, 0], np.int8(0)
        x_scale = random.uniform(0.01, 0.02, rows).astype("f4")
        scale = (random.uniform(0.01, 0.02, outputs) / inputs**0.5).astype("f4")
        bias = random.normal(size=outputs).astype("f4")
        residual = random.normal(size=(rows, outputs)).astype("f4")
        operands = *integers, x_scale, scale, bias
        y = exact_sums(*integers) * x_scale[:, None] * scale + bias + residual
        epilogue = {"activation": "tanh", "scale": -2, "shift": 0.5}
        actual = call(_quantized_linear, *operands, residual, threads=threads, **epilogue)
        assert_near(actual, np.tanh(y) * -2 + 0.5)

        y_scale, y_zero = np.float32(0.02), np.int8(-50)
        operands = *operands, y_scale, y_zero, residual
        actual = call(_requantized_linear, *operands, activation="relu", threads=threads)
        unrounded = np.minimum(np.maximum(y, 0) / y_scale + y_zero, 127)
        assert abs(actual - unrounded).max() < 0.501


def check_dynamic_quantization():
    x = np.random.default_rng(2).normal(0.5, 1, (131, 385)).astype("f4")
    for axis in (None, 1):
        low = x.min(axis, keepdims=True)
        scale = (x.max(axis, keepdims=True) - low) / np.float32(255)
        zero_point = np.rint(-low / scale)
        expected = np.clip(np.rint(x / scale) + zero_point, 0, 255), scale, zero_point
        actual = call(_dynamic_quantize, x, per_row=axis == 1, threads=3)
        for a, b in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(a, b.squeeze())


def linear_4bit_in_numpy(x, weight, scale, zero_point, quantize_input):
    nibbles = np.stack([weight & 15, weight >> 4], -1).reshape(*scale.shape, -1)
    matrix = (nibbles.astype(np.float64) - np.asarray(zero_point)[..., None]) * scale[..., None]
    x = np.pad(x, [(0, 0), (0, matrix[0].size - x.shape[1])]).reshape(len(x), *matrix[0].shape)
    if quantize_input:
        step = abs(x).max(-1, keepdims=True) / np.float32(127)
        x = np.rint(x / step).astype(np.float64) * step
    return x.reshape(len(x), -1) @ matrix.reshape(len(matrix), -1).T


def check_4bit_blocks():
    random = np.random.default_rng(3)
    for index, (rows, inputs, outputs, threads) in enumerate(SIZES):
        block_size = (32, 32, 128, 16, 16, 256, 64)[index]
        blocks = (outputs, -(-inputs // block_size))
        x = random.normal(0.5, 1, (rows, inputs)).astype("f4")
        weight = random_bytes(random, "u1", *blocks, block_size // 2)
        # These give the largest sums that 16 bits must hold.
        x[0, :64], weight[0, :2] = -3, 255
        scale, bias = random.normal(size=blocks).astype("f4"), x[0, :1].repeat(outputs)
        zero_points = random.uniform(0, 16, blocks)
        zero_point = [np.uint8(8), zero_points.astype("u1"), zero_points.astype("f4")][index % 3]
        operands = x, weight, scale, zero_point
        for quantize_input in (False, True):
            options = {"quantize_input": quantize_input, "threads": threads}
            expected = linear_4bit_in_numpy(*operands, quantize_input) + bias
            assert_near(call(_linear_4bit, *operands, bias, **options), expected)
            options |= {"activation": "relu", "scale": -2, "shift": 3}
            assert_near(call(_linear_4bit, *operands, bias, **options), 3 - 2 * expected.clip(0))


CHECKS = [
    check_integer_sums,
    check_small_weights,
    check_extreme_sums,
    check_epilogues,
    check_dynamic_quantization,
    check_4bit_blocks,
]


@pytest.mark.parametrize("check", CHECKS)
def test_the_kernels_match_numpy(check):
    check()


NARROWER_RUN = """
from tenon import _runtime
if "integer_linear" in _runtime.kernel_names(_runtime.Backend.native):
    from tests.ops.test_quantized_linear import CHECKS
    for check in CHECKS:
        check()
    print(_runtime.instruction_set(), _runtime.backend_facts(_runtime.Backend.native)["vnni"])
"""


@pytest.mark.parametrize(
    ("isa", "vnni"), [("baseline", "no"), ("avx2", "no"), ("avx2", "yes"), ("avx512", "no")]
)
def test_the_other_instruction_sets_match_numpy(isa, vnni):
    flags = Path("/proc/cpuinfo").read_text().split()
    needed = {"baseline": [], "avx2": ["avx2"], "avx512": ["avx512bw"]}[isa]
    if not set(flags).issuperset(needed + ["avx_vnni"] * (vnni == "yes")):
        pytest.skip("this CPU lacks the instruction set")
    in_use = _runtime.instruction_set(), _runtime.backend_facts(_runtime.Backend.native)["vnni"]
    if (isa, vnni) == in_use:
        pytest.skip("this process tests the instruction set")
    settings = {"TENON_ISA": isa, "TENON_VNNI": str(int(vnni == "yes")), "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", NARROWER_RUN],
        cwd=Path(__file__).parents[2],
        env=os.environ | settings | {"OMP_WAIT_POLICY": "passive"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    if not result.stdout:
        pytest.skip("this build lacks the instruction set")
    assert result.stdout.split() == [isa, vnni]


def both_layers(random, inputs=96, outputs=40):
    """An 8-bit and a 4-bit layer, each a function from float rows to float rows."""
    weight = random_bytes(random, "i1", outputs, inputs)
    nibbles = random_bytes(random, "u1", outputs, inputs // 32, 16)
    scale, bias = (random.normal(size=n).astype("f4") for n in (nibbles.shape[:2], outputs))

    def layer_8bit(x):
        rows, x_scale, x_zero = call(_dynamic_quantize, x, per_row=True)
        return call(_quantized_linear, rows, weight, x_zero, np.int8(0), x_scale, scale[:, 0], bias)

    def layer_4bit(x):
        return call(_linear_4bit, x, nibbles, scale, np.uint8(8), bias, quantize_input=True)

    return layer_8bit, layer_4bit


def test_a_row_has_the_same_result_alone_as_in_a_batch():
    random = np.random.default_rng(4)
    x = (random.normal(size=(15, 96)) * random.uniform(0, 100, (15, 1))).astype("f4")
    for layer in both_layers(random):
        np.testing.assert_array_equal(layer(x), np.concatenate([layer(row[None]) for row in x]))


def test_a_nan_or_an_infinity_spoils_only_its_own_row():
    random = np.random.default_rng(5)
    x = random.normal(size=(6, 96)).astype("f4")
    x[:4, 50] = np.nan, -np.nan, np.inf, -np.inf
    x[4] = 0
    for layer in both_layers(random):
        y = layer(x)
        assert not np.isfinite(y[:4]).any()
        assert np.isfinite(y[4:]).all()


@pytest.mark.parametrize("quantize_input", [False, True])
@pytest.mark.parametrize("zero_shape", [(), (3, 1)])
@pytest.mark.parametrize("rows", [1, 9])
def test_an_infinite_4bit_zero_point_counts_as_nan(rows, zero_shape, quantize_input):
    x, weight = np.ones((rows, 32), "f4"), np.ones((3, 1, 16), "u1")
    operands = x, weight, np.ones((3, 1), "f4"), np.full(zero_shape, np.inf, "f4"), x[0, :3]
    assert np.isnan(call(_linear_4bit, *operands, quantize_input=quantize_input)).all()


def test_a_model_keeps_only_the_packed_copy_of_its_weight(tmp_path):
    random = np.random.default_rng(6)
    x, weight = random_bytes(random, "u1", 5, 70), random_bytes(random, "i1", 70, 50)
    g = Graph()
    matrix = g.op(
        "permute", [g.constant(weight)], [50, 70], order=[1, 0], dims=[1, 0], constant=True
    )
    zeros = np.array(3, "u1"), np.array(-4, "i1")
    inputs = [g.input("x", [5, 70], "uint8"), matrix, *map(g.constant, zeros)]
    g.returns(g.op("integer_linear", inputs, [5, 50], "int32"))
    path = g.save(tmp_path / "layer.tenon")
    tn.empty_cache()
    predictor = tn.inference.Predictor(path)
    (actual,) = predictor.run({"x": x}).values()
    np.testing.assert_array_equal(actual, exact_sums(x, weight.T, *zeros))
    assert _runtime.weight_cache_bytes() == 0


# For each op: its inputs' dtypes and shapes, its output's, and its attributes.
_INTEGERS = [("u1", 3, 64), ("i1", 5, 64), ("u1", 3), ("i1", 5)]
_SCALED = [*_INTEGERS, ("f4", 3), ("f4", 5), ("f4", 5)]
_EPILOGUE = {"activation": "relu", "threshold": 0, "scale": 1, "shift": 0}
NODES = {
    "integer_linear": (_INTEGERS, [("i4", 3, 5)], {}),
    "quantized_linear": ([*_SCALED, ("f4", 3, 5)], [("f4", 3, 5)], _EPILOGUE),
    "requantized_linear": ([*_SCALED, ("f4",), ("i1",), ("f4", 3, 5)], [("i1", 3, 5)], _EPILOGUE),
    "linear_4bit": (
        [("f4", 3, 64), ("u1", 5, 2, 16), ("f4", 5, 2), ("u1", 5, 2), ("f4", 5), ("f4", 3, 5)],
        [("f4", 3, 5)],
        _EPILOGUE | {"quantize_input": 1},
    ),
    "dynamic_quantize": ([("f4", 3, 5)], [("u1", 3, 5), ("f4", 3), ("u1", 3)], {"per_row": 1}),
}


def run_node(op, tensors):
    inputs, _, attributes = NODES[op]
    x, *arrays = [np.ones(shape, dtype) for dtype, *shape in tensors]
    g = Graph()
    values = [
        g.input("x", list(x.shape), x.dtype.name),
        *map(g.constant, arrays[: len(inputs) - 1]),
    ]
    outputs = [g.value(list(y.shape), y.dtype.name) for y in arrays[len(inputs) - 1 :]]
    g.node(op, values, outputs, **attributes)
    return g.returns(*outputs).run(x)


@pytest.mark.parametrize("op", NODES)
def test_a_node_with_any_wrong_dtype_or_shape_is_refused(op):
    tensors = [*NODES[op][0], *NODES[op][1]]
    run_node(op, tensors)
    for index, (dtype, *shape) in enumerate(tensors):
        resized = [(dtype, *shape[:i], n + 33, *shape[i + 1 :]) for i, n in enumerate(shape)]
        for wrong in [("i2", *shape), (dtype, *shape, 2), *resized]:
            with pytest.raises(tn.TenonError, match=f"{op}: expected"):
                run_node(op, [*tensors[:index], wrong, *tensors[index + 1 :]])


def test_a_sum_that_could_overflow_is_refused():
    wide = MAX_INPUT_FEATURES + 1
    tensors = [("u1", 1, wide), ("i1", 1, wide), ("u1",), ("i1",), ("i4", 1, 1)]
    with pytest.raises(tn.TenonError, match="at most 32768 input features"):
        run_node("integer_linear", tensors)
    with pytest.raises(tn.ShapeError, match="at most 32768 input features"):
        call(_integer_linear, *(np.ones(shape, dtype) for dtype, *shape in tensors[:4]))
