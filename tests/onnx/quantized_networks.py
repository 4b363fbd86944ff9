"""Small networks, and the files that ONNX Runtime's quantisers and optimiser make of them."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tests.onnx.peer import normal, parsed, saved


def convolutional():
    return parsed(
        """g (float[n, 3, 12, 12] x) => (float[n, 10] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, stem, stem_bias)
            b = Relu(a)
            c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            d = Conv<pads = [1, 1, 1, 1], group = 16>(c, depthwise)
            e = LeakyRelu(d)
            f = Add(e, c)
            g = Sigmoid(f)
            h = Mul(f, g)
            i = Concat<axis = 1>(h, c)
            j = AveragePool<kernel_shape = [3, 3]>(i)
            k = Conv(j, pointwise)
            l = GlobalAveragePool(k)
            m = Flatten(l)
            o = Gemm<transB = 1>(m, hidden, hidden_bias)
            p = Relu(o)
            y = MatMul(p, head)
        }""",
        stem=normal(16, 3, 3, 3) / 4,
        stem_bias=normal(16),
        depthwise=normal(16, 1, 3, 3) / 3,
        pointwise=normal(128, 32, 1, 1) / 6,
        hidden=normal(256, 128) / 11,
        hidden_bias=normal(256),
        head=normal(256, 10) / 16,
    )


def sequential():
    return parsed(
        """g (int64[t, 2] x) => (float[t, 2, 10] y) <int64[1] axis = {1}> {
            a = Gather(table, x)
            b = Transpose<perm = [1, 2, 0]>(a)
            c = Conv<pads = [1, 1]>(b, filters, filter_bias)
            d = Transpose<perm = [2, 0, 1]>(c)
            e = LSTM<hidden_size = 32>(d, input_weight, state_weight)
            f = Squeeze(e, axis)
            g = MatMul(f, up)
            h = Add(g, up_bias)
            i = Relu(h)
            y = MatMul(i, down)
        }""",
        table=normal(2000, 32),
        filters=normal(8, 32, 3) / 10,
        filter_bias=normal(8),
        input_weight=normal(1, 128, 8) / 3,
        state_weight=normal(1, 128, 32) / 6,
        up=normal(32, 2048) / 6,
        up_bias=normal(2048) / 9,
        down=normal(2048, 10) / 45,
    )


def images(seed=0):
    return {"x": normal(3, 3, 12, 12, seed=seed)}


def tokens():
    return {"x": np.random.default_rng(0).integers(0, 2000, (5, 2))}


def quantize_static(source, path, file_format="QDQ", activations="QUInt8", **options):
    class Images(quantization.CalibrationDataReader):
        batches = map(images, [1, 2])

        def get_next(self):
            return next(self.batches, None)

    options["activation_type"] = quantization.QuantType[activations]
    file_format = quantization.QuantFormat[file_format]
    quantization.quantize_static(source, path, Images(), file_format, per_channel=True, **options)


def quantize_dynamic(source, path, **options):
    quantization.quantize_dynamic(source, path, **options)


def quantize_to_4_bits(source, path, file_format="QOperator", **options):
    file_format = quantization.QuantFormat[file_format]
    quantizer = MatMulNBitsQuantizer(
        str(source), block_size=32, quant_format=file_format, **options
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def optimize(source, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(str(source), options, ["CPUExecutionProvider"])


def make(model, folder, tool, **options):
    """The path of the file that `tool` makes of a model."""
    tool(saved(model, folder, "source.onnx"), folder / "made.onnx", **options)
    return folder / "made.onnx"
