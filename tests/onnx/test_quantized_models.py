"""The files of ONNX Runtime's tools run, convert and export.

Signed weights have 7 bits, so that ONNX Runtime's sums cannot saturate on any CPU.
"""

import onnx
import pytest
import safetensors.numpy

import tenon as tn
from tenon.io.conversion import convert
from tests.onnx import quantized_networks as networks
from tests.onnx.peer import all_runners, assert_agree, onnx_runtime
from tests.onnx.quantized_networks import quantize_dynamic, quantize_static, quantize_to_4_bits

IMAGES, TOKENS = (networks.convolutional, networks.images), (networks.sequential, networks.tokens)
SEVEN_BITS = {"reduce_range": True}
STATIC_OPS = "requantized_conv2d requantized_linear"


def then_optimize(tool):
    def run(source, path, **options):
        tool(source, source, **options)
        networks.optimize(source, path)

    return run


# The network, the tool and its options, ops that the file has, and ops that Tenon must run.
FILES = {
    "QDQ": (IMAGES, quantize_static, SEVEN_BITS, "DequantizeLinear", STATIC_OPS),
    "QOperator": (
        IMAGES,
        quantize_static,
        SEVEN_BITS | {"file_format": "QOperator"},
        "QLinearAdd QLinearMul QLinearConcat QLinearAveragePool QLinearLeakyRelu QGemm",
        STATIC_OPS,
    ),
    "dynamic": (
        TOKENS,
        quantize_dynamic,
        SEVEN_BITS | {"per_channel": True},
        "MatMulInteger ConvInteger DynamicQuantizeLSTM",
        "quantized_linear quantized_conv1d",
    ),
    "dynamic, optimised": (
        IMAGES,
        then_optimize(quantize_dynamic),
        SEVEN_BITS | {"op_types_to_quantize": ["MatMul", "Gemm"]},
        "DynamicQuantizeMatMul FusedConv QuickGelu",
        "quantized_linear",
    ),
    "4-bit": (
        TOKENS,
        quantize_to_4_bits,
        {"op_types_to_quantize": ("MatMul", "Gather")},
        "MatMulNBits GatherBlockQuantized",
        "linear_4bit",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_quantised_file_runs_on_integers_and_converts_both_ways(name, tmp_path):
    (network, make_inputs), tool, options, onnx_ops, tenon_ops = FILES[name]
    path, inputs = networks.make(network(), tmp_path, tool, **options), make_inputs()
    model = onnx.load(path)
    assert {node.op_type for node in model.graph.node} >= set(onnx_ops.split())
    expected = onnx_runtime(model)(inputs)
    # One rounding flip moves an 8-bit output by 1/255 of its range.
    tolerance = 1e-4 if name == "4-bit" else 1e-2
    module, predictor, from_c = all_runners(model, tmp_path)
    for run in (module, predictor, from_c):
        assert_agree(run(inputs), expected, tolerance)
    with tn.profile() as profile:
        predictor(inputs)
    ops = {event.op for event in profile.events}
    assert ops >= set(tenon_ops.split())
    assert not any(op.startswith("integer_") for op in ops)

    convert(tmp_path / "m.tenon", tmp_path / "back.onnx")
    assert_agree(onnx_runtime(tmp_path / "back.onnx")(inputs), expected, tolerance)
    stored = safetensors.numpy.load_file(tmp_path / "m.tenon").values()
    assert sum(x.nbytes for x in stored) < 0.35 * network().ByteSize()
    assert (tmp_path / "back.onnx").stat().st_size < 0.5 * network().ByteSize()


def test_a_quantised_module_trains_none_of_its_scales(tmp_path):
    path = networks.make(networks.sequential(), tmp_path, quantize_dynamic, per_channel=True)
    assert not [name for name, _ in tn.onnx.load(path).named_parameters() if "scale" in name]
