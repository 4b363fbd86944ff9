"""Every op exports, and gives the same results in ONNX Runtime, or is refused by name."""

import math

import numpy as np
import pytest

import tenon as tn
import tenon.onnx.exporter.rules
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import FusedOp, Primitive
from tenon.dispatch.verify import describe_mismatch
from tenon.graph.ir import CONTROL_FLOW_OPS
from tenon.nn import functional as F
from tenon.onnx.exporter.translation import REFUSALS, RULES, find_rule
from tenon.ops.control import cond, loop, size_from
from tenon.ops.custom_base import CustomOp
from tests.conformance.cases import OPS, to_wide_array
from tests.conformance.test_graphs import DATA_DEPENDENT, sample_functions, with_gradients
from tests.onnx.export.runtimes import assert_runtimes_match, in_onnx_runtime, op_types
from tests.onnx.peer import normal

PRIMITIVES = [
    op for op in OP_TABLE.values() if isinstance(op, Primitive) and not isinstance(op, CustomOp)
]
WINDOW_MODULES = [
    f"tenon.ops.{name}" for name in ("convolution", "pooling", "padding", "resampling")
]
EXPORTED = [
    name for name, op in OPS.items() if name not in DATA_DEPENDENT and op.name not in REFUSALS
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def test_every_primitive_has_a_rule_a_decomposition_or_a_refusal():
    names = {op.name for op in PRIMITIVES if not isinstance(op, FusedOp)} | set(CONTROL_FLOW_OPS)
    assert not names - RULES.keys() - REFUSALS.keys()
    for op in PRIMITIVES:
        if op.name in REFUSALS:
            with pytest.raises(tn.TraceError, match=rf"'{op.name}' cannot be .*: .+\. [A-Z].+\."):
                find_rule(op)


def test_a_python_op_is_refused_by_name(path):
    @tn.op
    def cube_for_onnx(x):
        return x**3

    with pytest.raises(tn.TraceError, match=r"'cube_for_onnx' cannot be exported.*Tenon's own ops"):
        tn.export(cube_for_onnx, path, {"x": tn.Spec((2,))})
    assert not path.exists()


def assert_same(arrays, tensors):
    for array, x in zip(arrays, tensors, strict=True):
        assert (array.dtype, array.shape) == (x.dtype.numpy, x.shape)
        expected = to_wide_array(x)
        assert not describe_mismatch(array.astype(expected.dtype), expected, x.dtype, term=1)


@pytest.mark.parametrize("name", EXPORTED)
def test_an_op_and_its_gradients_match_in_onnx_runtime(name, path):
    op = OPS[name]
    # Any other composite only repeats the primitives' rules, so one sample of it is enough.
    has_own_rules = isinstance(op, Primitive) or op.__module__ in WINDOW_MODULES
    dtypes = {tn.float32, tn.int32, tn.bool} if isinstance(op, Primitive) else {tn.float32}
    for dtype in dtypes & set(op.dtypes) or op.dtypes[-1:]:
        functions, inputs = [], []
        samples = list(sample_functions(op, dtype))
        for function, tensors in samples if has_own_rules else samples[-1:]:
            # ONNX Runtime cannot return bfloat16 to NumPy.
            if all(tn.is_tensor(y) and y.dtype is not tn.bfloat16 for y in function(*tensors)):
                indices = slice(len(inputs), len(inputs) + len(tensors))
                functions.append((with_gradients(function), indices))
                inputs += tensors

        def run_all(*xs, functions=functions):
            return [y for function, indices in functions for y in function(*xs[indices])]

        if functions:
            tn.export(run_all, path, {f"x{index}": x for index, x in enumerate(inputs)})
            assert_same(in_onnx_runtime(path)([x.numpy() for x in inputs]), run_all(*inputs))


@pytest.mark.parametrize("name", ["_lstm_layer", "_gru_layer", "_rnn_layer"])
def test_a_recurrent_op_matches_without_its_gradients(name, path):
    for function, inputs in sample_functions(OPS[name], tn.float32):
        tn.export(function, path, {f"x{index}": x for index, x in enumerate(inputs)})
        assert_same(in_onnx_runtime(path)([x.numpy() for x in inputs]), function(*inputs))


def test_the_gradient_of_a_recurrent_layer_needs_a_fixed_length(path):
    layer = tn.nn.GRU(2, 3)
    with pytest.raises(tn.TraceError, match=r"gru: its gradient .* fixed length"):
        tn.export(gradient_of(lambda x: layer(x)[0]), path, {"x": tn.Spec(("t", 1, 2))})


def gradient_of(function):
    return lambda x: with_gradients(lambda x: [function(x)])(x)


_KERNEL = tn.tensor(normal(4, 2, 3, 2))
# Each case is a function of images, and the ONNX op that it must use, if any.
IMAGE_CASES = {
    "strided conv": (lambda x: F.conv2d(x, _KERNEL, None, 2, 1, (1, 2)), "Conv"),
    "same conv": (lambda x: F.conv2d(x, _KERNEL, padding="same"), "Conv"),
    "conv gradient": (gradient_of(lambda x: F.conv2d(x, _KERNEL, None, 3, 1)), "ConvTranspose"),
    "transposed": (lambda x: F.conv_transpose2d(x, _KERNEL[:2], None, 2, 1, 1), "ConvTranspose"),
    "ceil max pool": (lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), "MaxPool"),
    "padded ceil max pool": (lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True), "MaxPool"),
    "ceil avg pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), "AveragePool"),
    "pool indices": (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), None),
    "adaptive pool": (gradient_of(lambda x: F.adaptive_avg_pool2d(x, (3, 7))), None),
    "nearest": (lambda x: F.interpolate(x, scale_factor=3), "Resize"),
    "nearest 1.5": (lambda x: F.interpolate(x[..., ::2], scale_factor=1.5), "Resize"),
    "nearest to a size": (lambda x: F.interpolate(x, (13, 7)), None),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), "Resize"),
    "bilinear 0.7": (lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear"), None),
    "bicubic": (lambda x: F.interpolate(x, (9, 5), None, "bicubic", True), "Resize"),
    "reflect": (lambda x: F.pad(x, (1, 2, 3, 0), "reflect"), "Pad"),
    "activations": (lambda x: F.hardswish(x) + F.elu(x) + x.clamp(min=0.5), "HardSwish"),
    "slices": (lambda x: (x.flip(2)[:, :, 1::2, -3:], x.roll(2, 3).tril()), "Slice"),
    "scans": (lambda x: (x.cumprod(2), x.cumsum(3), x.sort(3).values), "Loop"),
    "gather": (lambda x: x.gather(3, x[:, :1, 1:].argsort(3)), "GatherElements"),
    "masks": (lambda x: (x[x > 0], (x > 1).nonzero()), "NonZero"),
    "sizes": (lambda x: x.flatten(2).reshape(-1, x.shape[2]) / x.shape[3] ** 0.5, "Shape"),
}


@pytest.mark.parametrize("name", IMAGE_CASES)
def test_dynamic_sizes_match_in_both_runtimes(name, path):
    function, op_type = IMAGE_CASES[name]
    tn.export(function, path, {"x": tn.Spec(("batch", 2, "height", "width"))})
    shapes = [(1, 2, 8, 6), (3, 2, 11, 13), (2, 2, 10, 9)]
    assert_runtimes_match(path, function, *([normal(*shape)] for shape in shapes))
    assert op_type is None or op_type in op_types(path)


def test_branches_and_loops_become_if_and_loop(path):
    def function(x, count):
        (y,) = cond(x.sum() > 0, lambda: [x[1:]], lambda: [-x])
        (grown,), _ = loop(lambda i, c: (None, [tn.cat([c[0], y * i])], []), [x[:0]], count, None)
        _, (steps,) = loop(lambda i, c: (c[0].abs().sum() < 50, [c[0] * 2], c), [x], None, None)
        return grown, steps, tn.arange(size_from(count) * 2)

    tn.export(function, path, {"x": tn.Spec(("n",)), "count": tn.Spec((), tn.int64)})
    inputs = [np.float32([1, 2, 3]), np.array(3)], [np.float32([-4, 1]), np.array(2)]
    assert_runtimes_match(path, function, *inputs)
    assert {"If", "Loop"} <= set(op_types(path))


@pytest.mark.parametrize("name", ["expm1", "log1p", "trunc", "atan2", "remainder", "floor_divide"])
def test_an_op_that_onnx_lacks_keeps_its_special_values(name, path):
    values = np.float32(
        [0, -0.0, 1e-12, -1e-6, 0.3, -1, 2.5, -7, 60, math.inf, -math.inf, math.nan]
    )
    numpy_function = getattr(np, name)
    inputs = list(map(np.ravel, np.meshgrid(values, values)))[: numpy_function.nin]
    tn.export(getattr(tn, name), path, {f"x{i}": tn.tensor(x) for i, x in enumerate(inputs)})
    with np.errstate(all="ignore"):
        expected = numpy_function(*inputs)
    np.testing.assert_allclose(in_onnx_runtime(path)(inputs)[0], expected, rtol=2e-6)


def test_erf_is_accurate_in_float64(path):
    x = np.append(np.linspace(-7, 7, 1001), [1e-200, math.inf, math.nan])
    tn.export(tn.erf, path, {"x": tn.Spec(("n",), tn.float64)})
    np.testing.assert_allclose(in_onnx_runtime(path)([x])[0], list(map(math.erf, x)), rtol=1e-14)


@pytest.mark.parametrize("dtype", [tn.float16, tn.bfloat16, tn.uint8])
def test_a_narrow_dtype_is_computed_in_a_wider_one(dtype, path):
    def function(x):
        y = (x.abs() * 60).clamp(max=255).to(dtype)
        return ((y + y) * 0.5).to(dtype).mT.amax(0).float(), (y[:, :2] - y[:, 2:] * 3).float()

    tn.export(function, path, {"x": tn.Spec(("n", 4))})
    options = {"runtimes": [in_onnx_runtime], "tolerance": 2e-3}
    assert_runtimes_match(path, function, [normal(5, 4)], **options)
