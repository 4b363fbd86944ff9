"""The first and second derivatives of every op, and the backward kernels that compute them."""

import numpy as np
import pytest

import tenon as tn
from tenon.dispatch.samples import RandomTensor
from tenon.dispatch.verify import describe_mismatch
from tests.conformance.cases import (
    LAYOUTS,
    ONEDNN_BACKWARD,
    OPS,
    arrays_to_tensors,
    assert_onednn_ran,
    largest_numel,
    leaves,
    map_leaves,
    ran_only_native,
    sample_arrays,
    sample_fits_dtype,
    tensor_with_layout,
    to_wide_array,
)

DIFFERENTIABLE = [name for name, op in OPS.items() if tn.float64 in op.dtypes]
# These ops take float64, but no floating result of theirs depends on a floating operand. For every
# other op, a test that compares no gradient fails.
WITHOUT_GRADIENT = {
    *("_full", "full", "zeros", "ones", "_arange", "arange", "linspace", "eye", "_uniform"),
    *("full_like", "zeros_like", "ones_like", "new_full", "new_zeros", "new_ones"),
    *("eq", "ne", "lt", "le", "gt", "ge", "isclose", "allclose", "equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite"),
    *("_argmax", "_argmin", "argmax", "argmin", "_argsort", "argsort", "searchsorted"),
    *("any", "all", "count_nonzero", "nonzero", "one_hot"),
    *("argwhere", "bucketize", "isin", "histc", "logspace", "hann_window"),
}


def assert_compared(name, count):
    """Assert that a test compared some gradients of an op, unless the op has none."""
    if name in WITHOUT_GRADIENT:
        assert count == 0, f"{name} has a gradient. Remove it from WITHOUT_GRADIENT."
    else:
        assert count > 0, (
            f"no sample of {name} gave a gradient. Add one, or add the op to WITHOUT_GRADIENT."
        )


def as_function(op, arguments, layout="row-major"):
    """Return the op as a function of its floating tensors, and those tensors as leaves."""
    arguments = arrays_to_tensors(arguments, layout)
    inputs = [x for x in leaves(arguments, tn.Tensor) if x.is_floating_point()]

    def function(*values):
        replacements = dict(zip(map(id, inputs), values, strict=True))
        args, kwargs = map_leaves(arguments, lambda x: replacements.get(id(x), x))
        if op.name.endswith("_"):
            args = (args[0].clone(), *args[1:])
        return [y for y in leaves(op(*args, **kwargs), tn.Tensor) if y.is_floating_point()]

    return function, [x.detach().requires_grad_() for x in inputs]


def shrink_sample(sample):
    """A copy of a large sample with smaller sizes, so that gradient checks are quick."""
    smaller_sizes = {57: 5, 59: 6, 50: 4, 70_001: 9, 9_001: 3, 301: 6, 217: 3}
    return type(sample)(
        *map_leaves(
            sample.args,
            lambda v: (
                RandomTensor(tuple(smaller_sizes.get(n, n) for n in v.shape), v.low, v.high, v.role)
                if isinstance(v, RandomTensor)
                else v
            ),
        ),
        **sample.kwargs,
    )


def gradient_cases(op, dtype):
    """Yield the index and the arguments of each of an op's samples that can run in `dtype`."""
    for index, sample in enumerate(op.options["samples"]):
        if sample_fits_dtype(sample, dtype) and op.name != "argsort":
            yield (
                index,
                sample_arrays(
                    op, shrink_sample(sample) if largest_numel(sample) > 10_000 else sample, dtype
                ),
            )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_match_finite_differences(name):
    compared = 0
    for index, arguments in gradient_cases(OPS[name], tn.float64):
        function, inputs = as_function(OPS[name], arguments)
        outputs = function(*inputs) if inputs else []
        if not outputs or any(y.dtype is not tn.float64 for y in outputs):
            continue
        try:
            assert tn.autograd.gradcheck(function, inputs, rtol=1e-6, fast_mode=True)
            assert tn.autograd.gradgradcheck(function, inputs, rtol=1e-6, fast_mode=True)
        except Exception as error:
            error.add_note(f"sample {index}")
            raise
        compared += any(y.requires_grad and y.numel() > 0 for y in outputs)
    assert_compared(name, compared)


def compute_gradients(op, arguments, layout):
    """The gradients of an op's floating inputs, for seeded random output gradients."""
    function, inputs = as_function(op, arguments, layout)
    outputs = [y for y in function(*inputs) if y.requires_grad] if inputs else []
    if not outputs:
        return []
    random = np.random.default_rng(0)
    output_grads = [
        np.asarray(random.uniform(-1, 1, y.shape)).astype(y.dtype.numpy) for y in outputs
    ]
    return tn.grad(
        outputs,
        inputs,
        [tensor_with_layout(s, layout) for s in output_grads],
        materialize_grads=True,
    )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_agree_on_every_backend_and_layout(name):
    op = OPS[name]
    compared = 0
    events = []
    for index, arguments in gradient_cases(op, tn.float32):
        with tn.testing.backend("reference"):
            expected = compute_gradients(op, arguments, "row-major")
        for layout in LAYOUTS[:-1] if expected else ():
            for backend in ("onednn", "native"):
                with tn.testing.backend(backend), tn.verify(), tn.profile() as profile:
                    actual = compute_gradients(op, arguments, layout)
                events += profile.events
                compared += sum(x.numel() > 0 for x in actual)
                for x, y in zip(actual, expected, strict=True):
                    mismatch = describe_mismatch(
                        to_wide_array(x), to_wide_array(y), x.dtype, term=1
                    )
                    assert not mismatch, f"sample {index}, {layout}, on {backend}"
                if ran_only_native(profile.events):
                    break
    assert_compared(name, compared)
    assert_onednn_ran(name, events, ONEDNN_BACKWARD)


@pytest.mark.parametrize("dtype", [tn.bfloat16, tn.float16, tn.float64])
def test_backward_kernels_match_their_references_in_other_dtypes(dtype):
    for name in DIFFERENTIABLE:
        results = []
        for _, arguments in gradient_cases(OPS[name], dtype):
            with tn.testing.backend("onednn"), tn.verify():
                results += compute_gradients(OPS[name], arguments, "channels-last")
        assert all(x.dtype is dtype for x in results)
        assert_compared(name, len(results))
