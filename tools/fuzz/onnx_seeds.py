"""Small ONNX models that together reach every kind of layer, each with inputs that it accepts."""

import functools
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.runtime.graphs import floats


class Seed(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]


def parse_model(text, opset=21, **weights):
    """A model from ONNX's text syntax, with `weights` as its initializers."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def integers(dtype, *shape):
    return (np.abs(floats(*shape)) * 100).astype(dtype)


def _quantization():
    """The scales and the zero points that the quantised models share."""
    return {"s": np.float32(0.05), "z": np.uint8(120), "ws": np.float32(0.01), "wz": np.int8(0)}


def _bottleneck():
    model = parse_model(
        """g (float[n, 4, height, width] x) => (float[n, 4, ?, ?] y)
        <float[4] scales = {1, 1, 2, 2}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
            a = Conv<kernel_shape = [1, 1]>(x, expand, bias)
            b = Relu(a)
            c = Conv<group = 16, pads = [1, 1, 1, 1], strides = [1, 1]>(b, depthwise, bias)
            d = Relu(c)
            e = Conv(d, project)
            f = Add(e, x)
            g = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 0>(f)
            h = Resize<mode = "linear">(g, , scales)
            i = ConvTranspose<strides = [2, 2], dilations = [1, 1]>(h, upsample)
            j = BatchNormalization<epsilon = 0.001>(i, positive, positive, positive, positive)
            k = LeakyRelu<alpha = 0.1>(j)
            y = Pad<mode = "reflect">(k, pads)
        }""",
        expand=floats(16, 4, 1, 1),
        bias=floats(16),
        depthwise=floats(16, 1, 3, 3),
        project=floats(4, 16, 1, 1),
        upsample=floats(4, 4, 2, 2),
        positive=floats(4) + 2,
    )
    return Seed(model, {"x": floats(1, 4, 6, 8)})


def _recurrent():
    model = parse_model(
        """g (int64[length, 2] x) => (float[?, 2, 2] y, int64[?, 2, 2] indices)
        <int64[1] one = {1}, int64[1] two = {2}, int64[1] nine = {9}, int64[3] shape = {0, 2, -1}> {
            a = Gather<axis = 0>(table, x)
            b = LSTM<hidden_size = 8, direction = "forward">(a, lstm, lstm)
            c = Reshape(b, shape)
            d = GRU<hidden_size = 8, linear_before_reset = 1>(c, gru, gru)
            e = Squeeze(d, one)
            f = LayerNormalization<axis = -1>(e, gain)
            g = Slice(f, one, nine, two, two)
            h = Softmax<axis = 2>(g)
            y, indices = TopK(h, two)
        }""",
        table=floats(40, 8),
        lstm=floats(1, 32, 8),
        gru=floats(1, 24, 8),
        gain=floats(8),
    )
    return Seed(model, {"x": np.int64([[1, 39], [0, 5], [7, 7]])})


def _control_flow():
    """The loop has both a count and a condition, so that one mutation cannot make it endless."""
    model = parse_model(
        """g (float[n, 3] x, int64 count) => (float[n, 3] y, float[?, n, 3] steps, float[n, 3] sums)
        <int64 limit = {3}, float zero = {0}, float[3] start = {0, 0, 0}> {
            total = ReduceSum<keepdims = 0>(x)
            is_positive = Greater(total, zero)
            a = If(is_positive) <
                then_branch = t () => (float[n, 3] b) { b = local.Scaled<factor = 2.0>(x) },
                else_branch = e () => (float[n, 3] c) { c = Neg(x) }>
            begins = Less(count, limit)
            y, steps = Loop(count, begins, a) <body = l (int64 i, bool on, float[n, 3] v)
                => (bool goes_on, float[n, 3] w, float[n, 3] step) {
                goes_on = Less(i, limit)
                w = Add(v, x)
                step = Identity(w)
            }>
            last, sums = Scan(start, x) <num_scan_inputs = 1, body = s (float[3] old, float[3] row)
                => (float[3] new, float[3] partial) {
                new = Add(old, row)
                partial = Identity(new)
            }>
        }
        <domain: "local", opset_import: ["": 21]>
        Scaled <factor> (p) => (q) {
            f = Constant<value_float: float = @factor>()
            q = Mul(p, f)
        }"""
    )
    return Seed(model, {"x": floats(2, 3) + 1, "count": np.array(2)})


def _qdq():
    model = parse_model(
        """g (float[n, 8, height, width] x) => (float[n, 8] y, float[n, 8, ?, ?] features) {
            xq = QuantizeLinear(x, s, z)
            xd = DequantizeLinear(xq, s, z)
            wd = DequantizeLinear<axis = 0>(filters, channel_scales)
            a = Conv<pads = [1, 1, 1, 1]>(xd, wd, bias)
            aq = QuantizeLinear(a, s, z)
            ad = DequantizeLinear(aq, s, z)
            features = Conv<strides = [2, 2]>(ad, wd, bias)
            b = GlobalAveragePool(ad)
            c = Flatten(b)
            cq = QuantizeLinear(c, s, z)
            cd = DequantizeLinear(cq, s, z)
            md = DequantizeLinear(matrix, ws, wz)
            d = Gemm<transB = 1>(cd, md, bias)
            dq = QuantizeLinear(d, s, z)
            dd = DequantizeLinear(dq, s, z)
            y = MatMul(dd, md)
        }""",
        filters=integers(np.int8, 8, 8, 3, 3),
        channel_scales=(floats(8) + 2) / 999,
        bias=floats(8),
        matrix=integers(np.int8, 8, 8),
        **_quantization(),
    )
    return Seed(model, {"x": floats(2, 8, 5, 6)})


def _qoperator():
    model = parse_model(
        """g (float[n, 8, height, width] x) => (float[n, 8, ?, ?] y, int32[n, 8, ?, ?] sums,
                                                uint8[n, 8] classes, int32[n, 8] products) {
            a = QuantizeLinear(x, s, z)
            b = QLinearConv<group = 8, pads = [1, 1, 1, 1]>(a, s, z, depthwise, ws, wz, s, z, bias)
            c = com.microsoft.QLinearSigmoid(b, s, z, s, z)
            d = MaxPool<kernel_shape = [2, 2]>(c)
            e = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2]>(c, s, z, s, z)
            f = com.microsoft.QLinearAdd(d, s, z, e, s, z, s, z)
            y = DequantizeLinear(f, s, z)
            sums = ConvInteger<dilations = [2, 1]>(a, filters, z)
            g = com.microsoft.QLinearGlobalAveragePool(f, s, z, s, z)
            h = Flatten(g)
            classes = QLinearMatMul(h, s, z, matrix, ws, wz, s, z)
            products = MatMulInteger(h, matrix, z, wz)
        }""",
        depthwise=integers(np.int8, 8, 1, 3, 3),
        bias=integers(np.int32, 8),
        filters=integers(np.int8, 8, 8, 2, 2),
        matrix=integers(np.int8, 8, 8),
        **_quantization(),
    )
    return Seed(model, {"x": floats(2, 8, 5, 6)})


def _low_bit():
    model = parse_model(
        """g (float[rows, 32] x) => (float[rows, 8] y) {
            a = com.microsoft.MatMulNBits<K = 32, N = 32, bits = 4, block_size = 16>
                (x, packed, scales, zero_points)
            b = com.microsoft.MatMulNBits<K = 32, N = 32, block_size = 16, accuracy_level = 4>
                (a, packed, scales)
            w = DequantizeLinear<axis = 0, block_size = 16>(nibbles, block_scales)
            c = MatMul(b, w)
            y = com.microsoft.DynamicQuantizeMatMul(c, matrix, ws, wz)
        }""",
        packed=integers(np.uint8, 32, 2, 8),
        scales=floats(64),
        zero_points=integers(np.uint8, 32),
        block_scales=floats(2, 8),
        matrix=integers(np.int8, 8, 8),
        ws=np.float32(0.01),
        wz=np.int8(0),
    )
    nibbles = integers(np.uint8, 128).tobytes()
    int4 = onnx.TensorProto.INT4
    model.graph.initializer.append(helper.make_tensor("nibbles", int4, (32, 8), nibbles, raw=True))
    return Seed(model, {"x": floats(3, 32)})


def _decoder():
    past, present = "float[batch, 1, past_length, 16]", "float[batch, 1, ?, 16]"
    model = parse_model(
        f"""g (float[batch, new, 32] x, int64[batch, new] positions, int32[batch] last,
               int64[batch, total] mask, {past} past_key, {past} past_value)
        => (float[batch, new, 32] y, {present} key, {present} value, {present} k2, {present} v2) {{
            a = RMSNormalization<axis = -1, epsilon = 0.00001>(x, gain)
            q = RotaryEmbedding<num_heads = 2, interleaved = 0>(a, angles, angles, positions)
            kv = MatMul(a, projection)
            sizes = Shape<start = 1>(mask)
            length = Cast<to = 6>(sizes)
            b, key, value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
                (q, kv, kv, past_key, past_value, last, length)
            y, k2, v2 = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>
                (b, kv, kv, , past_key, past_value)
        }}""",
        opset=23,
        gain=floats(32),
        angles=floats(8, 8),
        projection=floats(32, 16),
    )
    inputs = {
        "x": floats(1, 2, 32),
        "positions": np.int64([[3, 4]]),
        "last": np.int32([4]),
        "mask": np.ones((1, 5), np.int64),
        "past_key": floats(1, 1, 3, 16),
        "past_value": floats(1, 1, 3, 16, seed=1),
    }
    return Seed(model, inputs)


@functools.cache
def seeds():
    makers = _bottleneck, _recurrent, _control_flow, _qdq, _qoperator, _low_bit, _decoder
    return {make.__name__.lstrip("_"): make() for make in makers}
