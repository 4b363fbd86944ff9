"""Custom ops in compiled functions, in saved files, and from C."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import save_file

import tenon as tn
from tests.capi.runner import RUN, CError, call, run_from_c

ROWS = {"x": tn.Spec(("rows", 3), tn.float64)}


@pytest.fixture(autouse=True)
def _loaded_in_c(libraries):
    for path in libraries.values():
        call("load_plugin", path)


def export_to(function, folder, inputs=ROWS):
    tn.export(function, folder / "m.tenon", inputs=inputs, outputs=["y"])
    return folder / "m.tenon"


def edit_graph(path, change):
    with safe_open(path, "np") as file:
        metadata, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    for key in ("tenon.graph", "tenon.plain"):
        graph = json.loads(metadata[key])
        change(graph)
        metadata[key] = json.dumps(graph)
    save_file(tensors, path, metadata)


def test_one_file_serves_every_size_from_python_and_from_c(cubes, samples, tmp_path):
    weight = tn.randn(4, 3, dtype=tn.float64)

    def function(x):
        copies = samples.stack_copies(cubes.cube(x.T, scale=0.5).T, times=3)
        y = samples.project(samples.head(copies, rows=x.shape[0]), weight)
        return samples.parts(samples.add_copies(samples.stack_copies(y)))[1]

    path, compiled = export_to(function, tmp_path), tn.compile(function)
    predictor = tn.inference.Predictor(path)
    for rows in (2, 5, 40):
        x = tn.randn(rows, 3, dtype=tn.float64)
        expected = function(x).numpy()
        assert expected.shape == (rows + 1, 4)
        assert_allclose(compiled(x).numpy(), expected)
        assert_allclose(predictor.run({"x": x.numpy()})["y"], expected)
        assert_allclose(run_from_c(path, {"x": x.numpy()})["y"], expected)


def test_a_gradient_is_saved_like_any_graph(cubes, tmp_path):
    def force(x):
        x = x.detach().requires_grad_()
        return tn.grad(cubes.cube(x, scale=2).sum(), [x])[0]

    x = np.arange(12.0).reshape(4, 3)
    assert_allclose(run_from_c(export_to(force, tmp_path), {"x": x})["y"], 6 * x**2)


def test_a_kernel_gets_empty_operands_from_c(variant, tmp_path):
    call("load_plugin", library := variant("filler"))
    path = export_to(lambda x: tn.load_plugin(library).filler_first(x, fill=7), tmp_path)
    assert run_from_c(path, {"x": np.zeros((0, 3))})["y"] == 7


def test_a_kernels_message_reaches_c(samples, tmp_path):
    path = export_to(samples.never_negative, tmp_path)
    with pytest.raises(CError, match=r"never_negative.*element 0 is -1") as caught:
        run_from_c(path, {"x": np.array([[-1.0, 0, 0]])})
    assert caught.value.code == RUN


def test_a_file_that_lacks_an_attribute_gets_its_default(cubes, tmp_path):
    path = export_to(lambda x: cubes.cube(x, scale=5), tmp_path)
    edit_graph(path, lambda graph: graph["nodes"][0]["attributes"].pop("scale"))
    assert_allclose(run_from_c(path, {"x": np.full((2, 3), 2.0)})["y"], 8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph["ops"].update(stack_copies=2), "stack_copies"),
        (lambda graph: graph["nodes"][0]["attributes"].update(times=9), r"float64 \(18, 3\)"),
        (
            lambda graph: graph["nodes"][0]["attributes"].update(times="a"),
            "expected an integer, got 'a'",
        ),
        (lambda graph: graph["nodes"][0]["attributes"].update(other=1), "'other' is unknown"),
        (lambda graph: graph["nodes"][0]["inputs"].append(0), r"expected the inputs \(x\), got 2"),
    ],
)
def test_a_node_that_the_shape_rule_rejects_never_runs(change, message, samples, tmp_path):
    path = export_to(samples.stack_copies, tmp_path)
    edit_graph(path, change)
    with pytest.raises(CError, match=message):
        run_from_c(path, {"x": np.ones((2, 3))})


def test_a_model_names_the_plugin_that_it_lacks(cubes, tmp_path):
    code = "import sys, tenon; tenon.inference.Predictor(sys.argv[1])"
    command = [sys.executable, "-c", code, export_to(cubes.cube, tmp_path)]
    message = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert all(word in message for word in ("PluginError", "cube", "cubes", "load_plugin"))


def test_a_python_op_compiles_but_is_not_exported(tmp_path):
    @tn.op(shape=lambda x, times: (times * x.shape[0], *x.shape[1:]))
    def repeated(x, times: int):
        return np.repeat(x, times, axis=0)

    def function(x):
        return repeated(x + 1, 2) * 2

    compiled = tn.compile(function)
    for rows in (2, 3, 5):
        x = tn.randn(rows, 3)
        assert_allclose(compiled(x).numpy(), function(x).numpy())
    with pytest.raises(tn.TenonError, match=r"repeated.*Python"):
        export_to(function, tmp_path)
