"""The op schemas and shape checks accept every call that eager code makes, and refuse others."""

import pytest

import tenon as tn
from tenon import _runtime
from tenon.core.dtypes import DType
from tenon.dispatch.launch import with_interceptor
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import Primitive
from tenon.ops.custom_base import CustomOp
from tests.conformance.cases import (
    OPS,
    arrays_to_tensors,
    largest_numel,
    leaves,
    sample_arrays,
    sample_fits_dtype,
)
from tests.runtime.graphs import Graph


def is_built_in(op):
    return isinstance(op, Primitive) and not isinstance(op, CustomOp)


def test_every_built_in_op_has_a_schema():
    g = Graph()
    g.json["ops"] = {op.name: op.version for op in OP_TABLE.values() if is_built_in(op)}
    assert len(g.json["ops"]) > 100
    assert g.model().outputs == []


class CallRecorder:
    """An interceptor that collects the distinct calls of built-in kernels."""

    depth = 0

    def __init__(self):
        self.calls = {}

    def __call__(self, call, inputs, outputs, proceed):
        if is_built_in(call.op):
            self.calls[repr((call.op.name, call.inputs, call.outputs, call.attributes))] = call
        return proceed()


def record_sample_calls():
    """The kernel calls of every op's samples, forward and backward, cycling through the dtypes."""
    recorder = CallRecorder()
    for op in OPS.values():
        is_differentiable = not op.name.endswith("_") and getattr(op, "gradients", True)
        for index, sample in enumerate(op.options["samples"]):
            dtypes = [dtype for dtype in op.dtypes if sample_fits_dtype(sample, dtype)]
            for dtype in dtypes[-1:] if largest_numel(sample) > 1000 else dtypes[index % 3 :: 3]:
                args, kwargs = arguments = arrays_to_tensors(sample_arrays(op, sample, dtype))
                for x in leaves(arguments, tn.Tensor):
                    x.requires_grad_(bool(is_differentiable) and x.is_floating_point())
                with tn.flags(use_onednn=False, threads=1), with_interceptor(recorder):
                    for y in leaves(op(*args, **kwargs), tn.Tensor):
                        if y.requires_grad:
                            y.sum().backward(retain_graph=True)
    return list(recorder.calls.values())


def encode_attribute(value):
    if isinstance(value, tuple) and any(type(item) is float for item in value):
        return {"floats": [encode_attribute(float(item))["float"] for item in value]}
    return {"float": str(value) if value * 0 else value} if type(value) is float else value


def single_node_graph(call):
    g = Graph()
    inputs = [g.input(f"x{i}", list(x.shape), x.dtype.name) for i, x in enumerate(call.inputs)]
    outputs = [g.value(list(y.shape), y.dtype.name) for y in call.outputs]
    unsaved = call.op.for_gradients
    attributes = {
        name: encode_attribute(value)
        for name, value in call.attributes.items()
        if value is not None and not isinstance(value, DType) and name not in unsaved
    }
    attributes |= {name: int(value) for name, value in attributes.items() if type(value) is bool}
    g.json["ops"][call.op.name] = call.op.version
    node = {"op": call.op.name, "inputs": inputs, "outputs": outputs, "attributes": attributes}
    g.json["nodes"].append(node)
    return g.returns(*outputs)


def test_every_call_of_every_sample_is_accepted():
    calls = record_sample_calls()
    assert len({call.op for call in calls}) > 100
    for call in calls:
        session = _runtime.Session(single_node_graph(call).model(use_onednn=False))
        steps = session.steps([_runtime.allocate(x.dense_like()) for x in call.inputs])
        assert call.is_empty or [op for op, _, _ in steps] == [call.op.name]


@pytest.mark.parametrize(
    ("op", "dtypes", "attributes", "message"),
    [
        ("linear", ["float32"] * 4, {}, "expected 2 or 3 inputs and 1 output, got 4 and 1"),
        ("concat", [], {"dim": 0}, "expected 1 or more inputs and 1 output, got 0 and 1"),
        ("exp", ["int32"], {}, "expected float16, bfloat16, float32 or float64, got int32"),
        ("cumsum", ["int8"], {"dim": 0}, "expected int64, float16, .* got int8"),
        ("sum", ["int8"], {"dims": []}, "expected the output to be int64 .* got int8"),
        ("mul", ["float32", "int64"], {}, "expected inputs of one dtype, got float32 .* and int64"),
        ("where", ["float32"] * 3, {}, "expected a bool condition"),
        ("exp", ["float32"], {"dim": 0}, "expected no attributes, got 'dim'"),
        ("softmax", ["float32"], {}, "expected the attribute 'dim', got a node without it"),
        ("softmax", ["float32"], {"dim": {"float": 0}}, "expected 'dim' to be an integer, got 0.0"),
        ("gelu", ["float32"], {"approximate": "x"}, ".* to be 'none' or 'tanh', got 'x'"),
        (
            "fused_conv",
            ["float32"] * 3,
            {"activation": "sin"},
            "expected 'activation' to be 'none', 'relu', .* or 'leaky_relu', got 'sin'",
        ),
    ],
)
def test_a_node_that_breaks_its_schema_is_refused(op, dtypes, attributes, message):
    g = Graph()
    inputs = [g.input(f"x{i}", [2, 2], dtype) for i, dtype in enumerate(dtypes)]
    g.returns(g.op(op, inputs, [2, 2], **attributes))
    with pytest.raises(tn.ModelFileError, match=f"{op}: {message}"):
        g.run(*(tn.zeros(2, 2, dtype=getattr(tn, dtype)) for dtype in dtypes))
