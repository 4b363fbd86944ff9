"""ONNX's own tests of single ops, and the outcome of each in Tenon."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.runner import Runner

import tenon as tn
from tenon.onnx.element_types import DTYPES, STORAGE_DTYPES, type_name

PASSED = "passed"
REFUSED = "refused"
RANDOM = "random"
ROUNDED = "rounded"

_COMMON_TYPES = {*DTYPES} - {*STORAGE_DTYPES} | {"uint16", "uint32", "uint64"}
# The cases whose stored answers the spec does not determine. Each reason has a test of its own.
_INDETERMINATE = {
    RANDOM: r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)",
    ROUNDED: r"test_(logsoftmax_small_log_probability_float(32|64).*_expanded(_ver18)?"
    r"|dft_inverse(_opset19)?)",
}


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(), key=lambda case: case.name)


def element_types(case):
    infos = [*case.model.graph.input, *case.model.graph.output]
    return {type_name(info.type.tensor_type.elem_type) for info in infos}


def has_common_types(case):
    """Whether a case uses only the default domain, and tensors of booleans and usual numbers."""
    return element_types(case) <= _COMMON_TYPES and not any(
        entry.domain for entry in case.model.opset_import
    )


def indeterminate_reason(case):
    return next(
        (reason for reason, names in _INDETERMINATE.items() if re.fullmatch(names, case.name)), None
    )


def _to_array(x):
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic | int | float) else x


def samples(case):
    """A case's data sets, each as its inputs by name and its expected outputs."""
    names = [info.name for info in case.model.graph.input]
    return [
        (dict(zip(names, map(_to_array, inputs), strict=True)), list(map(_to_array, outputs)))
        for inputs, outputs in case.data_sets
    ]


def assert_as_expected(case, found, expected):
    """ONNX's own comparison. It cannot take a sequence of scalars, so sequences are unpacked."""
    for x, y in zip(found, expected, strict=True):
        assert isinstance(x, list) == isinstance(y, list)
        pair = (y, x) if isinstance(x, list) else ([y], [x])
        Runner.assert_similar_outputs(*pair, case.rtol, case.atol)


def _run_case(case):
    try:
        prepared = tn.onnx.Backend.prepare(case.model)
    except tn.ModelFileError:
        return REFUSED
    if indeterminate_reason(case) == RANDOM:
        return RANDOM
    try:
        for inputs, expected in samples(case):
            assert_as_expected(case, prepared.run(inputs), expected)
    except AssertionError as error:
        return indeterminate_reason(case) or f"wrong: {error}"
    return PASSED


@functools.cache
def outcomes():
    return {case.name: _run_case(case) for case in cases()}
