"""ONNX's native_types tests: through `Backend`, and converted to files that run from C."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tenon as tn
from tenon.core.dtypes import DTYPES
from tenon.io.conversion import convert
from tests.capi.runner import run_from_c
from tests.onnx import coverage, node_cases
from tests.onnx.node_cases import PASSED, RANDOM, REFUSED, ROUNDED, samples
from tests.onnx.peer import assert_agree, one_node, saved

# How many of the cases with common types in the default domain ONNX Runtime 1.32 passes.
ONNX_RUNTIME_PASSES = 1560


def test_no_case_is_wrong_and_the_docs_have_the_count():
    outcomes = node_cases.outcomes()
    assert not {n: o for n, o in outcomes.items() if o not in (PASSED, REFUSED, RANDOM, ROUNDED)}
    plain = [
        outcomes[case.name] for case in node_cases.cases() if node_cases.has_common_types(case)
    ]
    assert plain.count(PASSED) > ONNX_RUNTIME_PASSES
    assert coverage.PAGE.read_text() == coverage.page(), "Run `python -m tests.onnx.coverage`."


def test_the_cases_that_depend_on_rounding_agree_with_another_reference():
    for case in filter(
        lambda case: node_cases.indeterminate_reason(case) == ROUNDED, node_cases.cases()
    ):
        ((inputs, _),) = samples(case)
        (found,) = tn.onnx.Backend.run_model(case.model, inputs)
        if "logsoftmax" in case.name:
            reference = ReferenceEvaluator(case.model).run(None, inputs)
            node_cases.assert_as_expected(case, [found], reference)
        else:
            exact = np.fft.ifft(inputs["x"].astype(float).view(complex), axis=1)
            np.testing.assert_allclose(found, exact.copy().view(float), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "mean", "deviation"),
    [
        ("Bernoulli", {}, {}, 0.2, 0.4),
        ("Dropout", {"ratio": np.float32(0.8), "training": np.True_}, {}, 0.2, 0.4),
        ("RandomNormalLike", {}, {"mean": 3.0, "scale": 0.5}, 3, 0.5),
        ("RandomUniformLike", {}, {"low": 1.0, "high": 3.0}, 2, 3**-0.5),
        ("Multinomial", {}, {"sample_size": 3}, 0.5, 0.5),
    ],
)
def test_random_ops_have_the_specs_distribution(
    op, constants, attributes, mean, deviation, tmp_path
):
    inputs = {"x": np.full((10_000, 2), 0.2, np.float32)}
    model = one_node(op, 22, inputs | constants, {"x": ["n", 2]}, **attributes)
    predictor = tn.inference.Predictor(saved(model, tmp_path))
    first, second = (predictor.run(inputs)["y"] for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.02)
    assert (first != second).any()


def _convert_and_check(case, folder, with_constants):
    """Whether a case converts. If it does, the file must give the expected outputs from C.

    With `with_constants`, every small input after the first is a constant, as sizes and axes are
    in real models.
    """
    inputs, expected = samples(case)[0]
    model = onnx.ModelProto()
    constants = {name: x for name, x in list(inputs.items())[1:] if with_constants and x.size <= 8}
    model.CopyFrom(case.model)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    try:
        convert(saved(model, folder), folder / "m.tenon")
    except (tn.TraceError, tn.ShapeError):
        return False
    found = run_from_c(folder / "m.tenon", {n: x for n, x in inputs.items() if n not in constants})
    node_cases.assert_as_expected(case, found.values(), expected)
    return True


def test_a_case_of_each_op_runs_from_c(tmp_path):
    native_types = {dtype.name for dtype in DTYPES}
    chosen = {}
    for case in node_cases.cases():
        is_single = len(case.model.graph.node) == 1 and not node_cases.indeterminate_reason(case)
        if (
            is_single
            and node_cases.element_types(case) <= native_types
            and tn.onnx.Backend.is_compatible(case.model)
        ):
            chosen.setdefault(case.model.graph.node[0].op_type, case)
    for op, case in chosen.items():
        assert _convert_and_check(case, tmp_path, True), op
    assert len(chosen) > 150


def test_run_node_runs_one_node_at_a_given_opset():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    x = np.zeros((2, 2, 4), np.float32)
    assert_agree(tn.onnx.Backend.run_node(node, [x]), [x + 1 / 4])
    assert_agree(tn.onnx.Backend.run_node(node, [x], opset_version=11), [x + 1 / 8])
    assert not tn.onnx.Backend.supports_device("CUDA:0")
