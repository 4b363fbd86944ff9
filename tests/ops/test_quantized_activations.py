"""The conversions and the ops between 8-bit layers, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tenon as tn
from tenon.ops.pool_windows import Windows
from tenon.ops.pooling import _max_pool
from tenon.ops.quantization import _dequantize, _quantize
from tenon.ops.quantized_activations import _quantized_add, _quantized_avg_pool, _table_lookup
from tests.ops.quantized_conv_cases import full_range

SHAPE = (2, 83, 23, 31)
pytestmark = pytest.mark.parametrize(("dtype", "threads"), [("uint8", 1), ("int8", 5)])


def run(op, threads, *arrays, **attributes):
    tensors = [tn.tensor(np.asarray(x)) for x in arrays]
    with tn.flags(threads=threads):
        return op(tensors[0].to_onednn(), *tensors[1:], **attributes).numpy()


def saturate(x, dtype):
    return np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize(
    ("scale_shape", "zero_shape"), [((), ()), ((83, 1, 1), (83, 1, 1)), ((31,), (83, 1, 1))]
)
def test_conversions_round_ties_to_even_and_saturate(dtype, threads, scale_shape, zero_shape):
    random = np.random.default_rng(0)
    x = random.integers(-1200, 1200, SHAPE).astype(np.float32) / 8
    x.flat[:7] = np.nan, np.inf, -np.inf, 3e9, -3e9, 1e38, -1.3e7
    scale = np.asarray(random.choice([0.25, 0.5, 0.3], scale_shape), np.float32)
    zero_point = full_range(random, zero_shape, dtype)
    with np.errstate(over="ignore"):
        expected = saturate(np.nan_to_num(np.rint(x / scale), nan=-1000) + zero_point, dtype)
    integers = run(_quantize, threads, x, scale, zero_point)
    assert_array_equal(integers, expected)
    floats = run(_dequantize, threads, integers, scale, zero_point)
    assert_array_equal(floats, (expected - zero_point) * scale)


@pytest.mark.parametrize("y_scale", [0.5, -0.25, 2.0**-40])
def test_a_sum_is_exact_when_its_scales_are_powers_of_two(dtype, threads, y_scale):
    random = np.random.default_rng(0)
    a, b = full_range(random, SHAPE, dtype), full_range(random, SHAPE, "int8")
    zero_point = np.array(101, dtype)
    operands = a, np.float32(0.25), zero_point, b, np.float32(0.125), np.int8(-3)
    output = np.float32(y_scale), zero_point
    y = run(_quantized_add, threads, *operands, *output, activation="relu6", threshold=20.0)
    real = np.clip((a - 101.0) / 4 + (b + 3.0) / 8, 0, 20)
    assert_array_equal(y, saturate(np.rint(real / y_scale) + 101, dtype))


def test_pools_match_pytorch(dtype, threads):
    x = full_range(np.random.default_rng(0), SHAPE, dtype)
    centered = torch.tensor(x - 9.0)
    windows = {"size": (12, 16), **Windows((3, 3), (2, 2), (1, 1), (1, 1))._asdict()}
    maxima = torch.nn.functional.max_pool2d(centered, 3, 2, 1).numpy()
    assert_array_equal(run(_max_pool, threads, x, **windows), maxima + 9)
    parameters = np.float32(0.03), np.array(9, dtype), np.float32(0.02), np.uint8(50)
    means = torch.nn.functional.avg_pool2d(centered, 3, 2, 1, count_include_pad=False).numpy()
    y = run(_quantized_avg_pool, threads, x, *parameters, **windows)
    assert np.abs(y - saturate(means * 1.5 + 50, "uint8")).max() < 0.501


def test_a_table_starts_at_the_lowest_integer(dtype, threads):
    x = full_range(np.random.default_rng(0), SHAPE, dtype)
    table = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    assert_array_equal(run(_table_lookup, threads, x, table * (table // 3)), x * (x // 3))
