"""ONNX's own tests of single ops, and what becomes of each in Tenon."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.runner import Runner

import tenon as tn
from tenon.onnx.element_types import DTYPES, STORAGE_DTYPES, type_name

PASSED, REFUSED, RANDOM, ROUNDED = "passed", "refused", "random", "rounded"

_PLAIN = {*DTYPES} - {*STORAGE_DTYPES} | {"uint16", "uint32", "uint64"}
# The cases whose stored answers the spec does not fix. Each kind has a test of its own.
_UNFIXED = {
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


def elements(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    return {type_name(port.type.tensor_type.elem_type) for port in ports}


def is_plain(case):
    """Whether it has only the default domain, and tensors of booleans and the usual numbers."""
    return elements(case) <= _PLAIN and not any(entry.domain for entry in case.model.opset_import)


def unfixed(case):
    return next((kind for kind, names in _UNFIXED.items() if re.fullmatch(names, case.name)), None)


def _array(x):
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic | int | float) else x


def samples(case):
    """Its inputs by name, each time with the outputs that it expects."""
    names = [port.name for port in case.model.graph.input]
    return [
        (dict(zip(names, map(_array, inputs), strict=True)), list(map(_array, outputs)))
        for inputs, outputs in case.data_sets
    ]


def assert_as_expected(case, found, expected):
    """ONNX's own comparison. It cannot take a sequence of scalars, so this opens sequences."""
    for x, y in zip(found, expected, strict=True):
        assert isinstance(x, list) == isinstance(y, list)
        pair = (y, x) if isinstance(x, list) else ([y], [x])
        Runner.assert_similar_outputs(*pair, case.rtol, case.atol)


def _outcome(case):
    try:
        prepared = tn.onnx.Backend.prepare(case.model)
    except tn.ModelFileError:
        return REFUSED
    if unfixed(case) == RANDOM:
        return RANDOM
    try:
        for inputs, expected in samples(case):
            assert_as_expected(case, prepared.run(inputs), expected)
    except AssertionError as error:
        return unfixed(case) or f"wrong: {error}"
    return PASSED


@functools.cache
def outcomes():
    return {case.name: _outcome(case) for case in cases()}
