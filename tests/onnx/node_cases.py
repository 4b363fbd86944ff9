"""ONNX's own tests of single ops, and what becomes of each in Tenon."""

import contextlib
import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.runner import Runner

import tenon as tn
from tenon.onnx.conversion import convert
from tenon.onnx.elements import CARRIERS, DTYPES, element_name

_PLAIN = {*DTYPES} - {*CARRIERS} | {"uint16", "uint32", "uint64"}


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(), key=lambda case: case.name)


def _ports(case):
    return [*case.model.graph.input, *case.model.graph.output]


def is_plain(case):
    """Whether it has only the default domain, and tensors of booleans and the usual numbers."""
    elements = {element_name(port.type.tensor_type.elem_type) for port in _ports(case)}
    return elements <= _PLAIN and not any(entry.domain for entry in case.model.opset_import)


def is_random(case):
    """Whether it expects one sample of random numbers, which the spec does not fix."""
    drops = "training_dropout" in case.name and "zero_ratio" not in case.name
    return drops or "bernoulli" in case.name


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def _check(case, run):
    for inputs, expected in case.data_sets:
        found = run(_arrays(inputs))
        Runner.assert_similar_outputs(_arrays(expected), found, case.rtol, case.atol)


def check_eagerly(case):
    """True if it passes and False if it is refused at load. Anything else raises."""
    try:
        prepared = tn.onnx.Backend.prepare(case.model)
    except tn.ModelFileError:
        return False
    _check(case, prepared.run)
    return True


def _with_constants(model, arrays):
    """The model with these of its inputs as initializers."""
    twin = onnx.ModelProto()
    twin.CopyFrom(model)
    twin.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays.items())
    return twin


def check_converted(case, folder, constant):
    """Whether it converts, in which case the file must pass.

    With `constant`, small inputs but the first are constants, as sizes and axes are in real models.
    """
    ports = [port.type.tensor_type.elem_type for port in _ports(case)]
    if not all(element_name(code) in DTYPES.keys() - {"uint64"} for code in ports):
        return False

    def run(inputs):
        given = {p.name: np.asarray(x) for p, x in zip(case.model.graph.input, inputs, strict=True)}
        fixed = {n: x for n, x in list(given.items())[1:] if constant and x.size <= 8}
        onnx.save(_with_constants(case.model, fixed), folder / "m.onnx")
        convert(folder / "m.onnx", folder / "m.tenon")
        predictor = tn.inference.Predictor(folder / "m.tenon")
        carried = {n: given[n].astype(spec.dtype) for n, spec in predictor.inputs.items()}
        results = zip(predictor.run(carried).values(), case.data_sets[0][1], strict=True)
        return [
            x.astype(like.dtype)
            if x.dtype in (np.float32, "i", "l", "b", "B") and _is_carried(like)
            else x
            for x, like in ((x, _arrays([e])[0]) for x, e in results)
        ]

    with contextlib.suppress(tn.TraceError):
        _check(case, run)
        return True
    return False


def _is_carried(array):
    return element_name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)) in CARRIERS
