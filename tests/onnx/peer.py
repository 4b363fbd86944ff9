"""Small models for the tests, and ONNX Runtime's answers."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tenon as tn
from tenon.io.conversion import convert
from tenon.vision.hub import fetch
from tests.capi.runner import run_from_c
from tests.needs import unavailable

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


def parsed(text, opset=17, **weights):
    """A model from ONNX's own syntax for a graph, which may be followed by functions."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def one_node(op, opset, inputs, shapes, outputs=1, **attributes):
    """A model of one node. The inputs in `shapes` are the model's inputs.

    The other inputs are initializers, or are left out if they are None.
    """
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else name for name, x in inputs.items()]
    output_names = "yuvw"[:outputs]
    input_infos = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(inputs[n].dtype), shape)
        for n, shape in shapes.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op, names, list(output_names), domain=domain, **attributes)],
        op,
        input_infos,
        [onnx.ValueInfoProto(name=name) for name in output_names],
        [numpy_helper.from_array(np.asarray(inputs[n]), n) for n in names if n and n not in shapes],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def saved(model, folder, name="m.onnx", **options):
    onnx.save(model, folder / name, "protobuf", **options)
    return folder / name


def onnx_runtime(model):
    """ONNX Runtime as a function from a dict of inputs to a list of outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def all_runners(model, folder):
    """Functions from a dict of inputs to a list of outputs: the module, `Predictor`, and C."""
    path, converted = saved(model, folder), folder / "m.tenon"
    convert(path, converted)
    module, predictor = tn.onnx.load(path), tn.inference.Predictor(path)

    def run_module(inputs):
        outputs = module(**inputs)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        return [x.detach().numpy() for x in outputs]

    return [
        run_module,
        lambda inputs: list(predictor.run(inputs).values()),
        lambda inputs: list(run_from_c(converted, inputs).values()),
    ]


def assert_agree(found, expected, tolerance=1e-4):
    """Floats may differ by `tolerance` times the largest expected value."""
    for x, y in zip(found.values() if isinstance(found, dict) else found, expected, strict=True):
        scale = np.abs(y[np.isfinite(y)]).max(initial=0) if y.dtype.kind == "f" else 0
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale, strict=True)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def from_hub(file, model="Xenova/all-MiniLM-L6-v2"):
    try:
        return fetch(model, file)
    except tn.ModelFileError as error:
        unavailable(str(error))
