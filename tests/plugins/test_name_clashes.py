"""A custom op keeps working when Tenon gains a built-in op of the same name."""

import numpy as np
import safetensors
import safetensors.numpy
from numpy.testing import assert_allclose

import tenon as tn
from tenon.inference import PASSES, Predictor
from tests.capi.runner import call, run_from_c

X = np.float32([[3, 4]])
RMS_NORM = X / np.sqrt((X**2).mean())


def built_in_rms_norm(x):
    return tn.nn.functional.rms_norm(x, (2,), tn.ones(2), 0.0)


def assert_file_gives(path, expected):
    plain = Predictor(path, disabled_passes=PASSES)
    for results in (Predictor(path).run({"x": X}), plain.run({"x": X}), run_from_c(path, {"x": X})):
        for actual, wanted in zip(results.values(), expected, strict=True):
            assert_allclose(actual, wanted, rtol=1e-6)


def test_a_plugin_op_and_the_built_in_op_of_its_name_run_side_by_side(variant, tmp_path):
    library = variant("norms", SECOND='.name="rms_norm"')
    ops = tn.load_plugin(library)
    call("load_plugin", library)
    assert ops.rms_norm(tn.tensor(X), fill=7).item() == 7

    path, inputs = tmp_path / "model.tenon", {"x": tn.Spec(("rows", 2))}
    tn.export(lambda x: (ops.rms_norm(x, fill=7), built_in_rms_norm(x)), path, inputs)
    assert_file_gives(path, [7, RMS_NORM])

    # A release that lacked the built-in op wrote the plug-in's op under its bare name.
    tn.export(lambda x: ops.rms_norm(x, fill=7), path, inputs)
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    assert '"op":"custom.rms_norm"' in metadata["tenon.graph"]
    bare = {key: text.replace("custom.", "") for key, text in metadata.items()}
    safetensors.numpy.save_file({}, path, bare)
    assert_file_gives(path, [7])


def test_a_python_op_does_not_replace_the_built_in_op_of_its_name():
    @tn.op
    def atanh(x):
        return x + 1

    atanh.gradient(lambda grad: 2 * grad)

    def both(x):
        return atanh(x) * tn.atanh(x)

    x = tn.tensor([0.5], requires_grad=True)
    for function in (both, tn.compile(both)):
        y = function(x)
        assert_allclose(y.item(), 1.5 * np.arctanh(0.5), rtol=1e-6)
        assert_allclose(tn.autograd.grad(y, x)[0].item(), 2 * np.arctanh(0.5) + 2, rtol=1e-6)
