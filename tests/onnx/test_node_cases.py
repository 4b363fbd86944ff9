"""ONNX's own tests: through `Backend`, and converted to files that run from C."""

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

# What ONNX Runtime 1.32 passes of the cases with plain tensors in the default domain.
ONNX_RUNTIME_PASSES = 1560


def test_no_case_is_wrong_and_the_docs_have_the_count():
    outcomes = node_cases.outcomes()
    assert not {n: o for n, o in outcomes.items() if o not in (PASSED, REFUSED, RANDOM, ROUNDED)}
    plain = [outcomes[case.name] for case in node_cases.cases() if node_cases.is_plain(case)]
    assert plain.count(PASSED) > ONNX_RUNTIME_PASSES
    assert coverage.PAGE.read_text() == coverage.page(), "Run `python -m tests.onnx.coverage`."


def test_the_cases_whose_answers_depend_on_rounding():
    for case in filter(lambda case: node_cases.unfixed(case) == ROUNDED, node_cases.cases()):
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


def _converted(case, folder, fixes):
    """Whether it converts, in which case the file must pass.

    With `fixes`, small inputs but the first are constants, as sizes and axes are in real models.
    """
    (inputs, expected), model = samples(case)[0], onnx.ModelProto()
    fixed = {name: x for name, x in list(inputs.items())[1:] if fixes and x.size <= 8}
    model.CopyFrom(case.model)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in fixed.items())
    try:
        convert(saved(model, folder), folder / "m.tenon")
    except (tn.TraceError, tn.ShapeError):
        return False
    found = run_from_c(folder / "m.tenon", {n: x for n, x in inputs.items() if n not in fixed})
    node_cases.assert_as_expected(case, found.values(), expected)
    return True


def test_a_case_of_each_op_runs_from_c(tmp_path):
    own, chosen = {dtype.name for dtype in DTYPES}, {}
    for case in node_cases.cases():
        is_single = len(case.model.graph.node) == 1 and not node_cases.unfixed(case)
        if (
            is_single
            and node_cases.elements(case) <= own
            and tn.onnx.Backend.is_compatible(case.model)
        ):
            chosen.setdefault(case.model.graph.node[0].op_type, case)
    for op, case in chosen.items():
        assert _converted(case, tmp_path, True), op
    assert len(chosen) > 150


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    x = np.zeros((2, 2, 4), np.float32)
    assert_agree(tn.onnx.Backend.run_node(node, [x]), [x + 1 / 4])
    assert_agree(tn.onnx.Backend.run_node(node, [x], opset_version=11), [x + 1 / 8])
    assert not tn.onnx.Backend.supports_device("CUDA:0")
