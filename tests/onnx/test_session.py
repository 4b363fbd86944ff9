import concurrent.futures
import copy
import multiprocessing
import operator
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon as tn
from tenon.core.errors import ArgumentError, DeviceError, DTypeError, ModelFileError
from tenon.inference import Predictor
from tenon.io.conversion import convert

TEXT = """
<ir_version: 10, opset_import: ["": 21], producer_name: "by hand", doc_string: "A line.">
line (float[batch, 2] x, uint16[?] codes, float[1] bias) => (float[batch, 1] y, uint16[?] same)
    <float[2, 1] weight = {1, 2}, float[1] bias = {5}> {
    product = MatMul(x, weight)
    y = Add(product, bias)
    same = Identity(codes)
}"""
METADATA = {"character": "一\n二\n" * 5000, "tenon.graph": "x", "md.interface": "1"}
FEED = {"x": np.float32([[3, 4]]), "codes": np.uint16([1, 65535])}
PREDICTOR_FEED = {**FEED, "codes": np.int32([1])}


@pytest.fixture
def path(tmp_path):
    model = onnx.parser.parse_model(TEXT)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    onnx.helper.set_model_props(model, METADATA)
    onnx.save(model, tmp_path / "line.onnx")
    return tmp_path / "line.onnx"


@pytest.mark.parametrize("read", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_session_answers_as_onnx_runtime_does(path, read):
    ours, theirs = tn.onnx.InferenceSession(read(path)), onnxruntime.InferenceSession(path)
    describe = operator.attrgetter("name", "type", "shape")
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        actual, expected = (list(map(describe, getattr(s, method)())) for s in (ours, theirs))
        assert actual == expected
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name), name
    wrapped = onnxruntime.OrtValue.ortvalue_from_numpy(FEED["x"])
    for names, feed in [
        (None, FEED),
        ([], {**FEED, "x": [[1, 2], [3, 4]]}),
        (["same", "y"], {**FEED, "bias": np.float32([7])}),
        (["y"], {**FEED, "x": wrapped}),
    ]:
        for actual, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("options_class", [tn.onnx.SessionOptions, onnxruntime.SessionOptions])
def test_the_thread_count_reaches_the_engine_and_survives_pickling(path, options_class):
    options = options_class()
    with tn.flags(threads=2):
        default = tn.onnx.InferenceSession(path, options)
    options.intra_op_num_threads = 3
    chosen = tn.onnx.InferenceSession(path, options)
    sessions = default, chosen, pickle.loads(pickle.dumps(chosen))
    assert [s._engines._engines[0].options.threads for s in sessions] == [2, 3, 3]


def test_providers_must_allow_the_cpu(path):
    gpu = ("CUDAExecutionProvider", {"device_id": 0})
    session = tn.onnx.InferenceSession(path, providers=[gpu, "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(DeviceError, match=r"only on the CPU.*CUDAExecutionProvider"):
        tn.onnx.InferenceSession(path, providers=[gpu])
    with pytest.raises(DeviceError, match="only on the CPU"):
        session.set_providers([gpu])


def test_bad_calls_name_their_cause(path):
    session = tn.onnx.InferenceSession(path)
    with pytest.raises(ArgumentError, match="no output 'z'"):
        session.run(["z"], FEED)
    with pytest.raises(ArgumentError, match=r"got \['x'\].*'codes'"):
        session.run(None, {"x": FEED["x"]})
    with pytest.raises(DTypeError, match="Convert it to float32"):
        session.run(None, {**FEED, "x": np.float64([[3, 4]])})


@pytest.mark.parametrize("load", [Predictor, tn.onnx.InferenceSession])
def test_bad_bytes_are_refused(path, load):
    cases = {b"": "empty", path.read_bytes()[:99]: "cut short", b"<!DOCTYPE html>": "web page"}
    for content, cause in cases.items():
        with pytest.raises(ModelFileError, match=cause):
            load(content)


def test_metadata_survives_conversion_but_for_reserved_keys(path):
    assert Predictor(path).metadata == Predictor(path.read_bytes()).metadata == METADATA
    converted, exported = path.with_suffix(".tenon"), path.with_name("again.onnx")
    convert(path, converted)
    convert(converted, exported)
    kept = {"character": METADATA["character"]}
    assert Predictor(converted).metadata == kept
    assert Predictor(converted).run(PREDICTOR_FEED)["y"] == 16
    assert onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map == kept


def test_pickles_run_in_a_worker_with_another_working_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    convert(path, "line.tenon")
    predictors = [Predictor(x, outputs=["y"]) for x in ("line.tenon", path.read_bytes())]
    session = tn.onnx.InferenceSession("line.onnx")
    monkeypatch.chdir("/")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        for predictor in predictors:
            assert pool.submit(predictor.run, PREDICTOR_FEED).result() == {"y": 16}
        assert pool.submit(session.run, ["y"], FEED).result() == [16]


def test_a_changed_file_is_not_pickled_or_unpickled_but_copies_work(path):
    predictor = Predictor(bytes(path))
    pickled = pickle.dumps(predictor)
    path.write_bytes(b"another model")
    with pytest.raises(ModelFileError, match="changed or went missing"):
        pickle.loads(pickled)
    with pytest.raises(ModelFileError, match="changed or went missing"):
        pickle.dumps(predictor)
    for duplicate in (predictor.clone(), copy.copy(predictor)):
        assert duplicate.run(PREDICTOR_FEED)["y"] == 16


def test_a_random_model_runs_as_a_graph(monkeypatch):
    monkeypatch.delattr("tenon.inference.imported.ImportedEngines._run_node_by_node")
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        noise (float[n] x) => (float[n] y) { y = RandomUniformLike<low = 2.0, high = 3.0>(x) }""")
    session = tn.onnx.InferenceSession(model.SerializeToString())
    first, second = (session.run(None, {"x": np.zeros(50, np.float32)})[0] for _ in range(2))
    assert 2 <= first.min() < first.max() <= 3
    assert not np.array_equal(first, second)
