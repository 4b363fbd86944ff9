"""Every op matches its reference on every backend, in every dtype and in every layout."""

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import Primitive
from tenon.dispatch.verify import describe_mismatch
from tenon.ops.custom_base import CustomOp
from tests.conformance.cases import (
    LAYOUTS,
    ONEDNN_BACKWARD,
    ONEDNN_FORWARD,
    OPS,
    arrays_to_tensors,
    assert_onednn_ran,
    largest_numel,
    leaves,
    ran_only_native,
    sample_arrays,
    sample_fits_dtype,
    to_wide_array,
)
from tests.needs import needs_onednn

HALF_DTYPES = (tn.float16, tn.bfloat16)


def run_verified(op, arguments, layout, backend):
    """Run an op with each kernel verified, and return its tensors and its profile's events."""
    args, kwargs = arrays_to_tensors(arguments, layout)
    with tn.testing.backend(backend), tn.verify(), tn.profile() as profile:
        results = leaves(op(*args, **kwargs), tn.Tensor)
    return results, profile.events


def significant_strides(x):
    """The strides that affect addresses: those of axes longer than 1."""
    return [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def layouts_for(op, sample, dtype, index):
    """The layouts in which to run a sample.

    float32 and small float64 or int64 samples run in all layouts. Any other runs in row-major and
    in one more layout, which rotates with the sample and the dtype.
    """
    # An in-place op cannot write to the last layout, "broadcast".
    layouts = LAYOUTS[:-1] if op.name.endswith("_") else LAYOUTS
    if dtype is tn.float32 or (dtype in (tn.float64, tn.int64) and largest_numel(sample) < 1000):
        return layouts
    return ["row-major", layouts[1 + (index + dtype.code) % (len(layouts) - 1)]]


@pytest.mark.parametrize("name", OPS)
def test_kernels_match_the_reference(name):
    op = OPS[name]
    float32_events = []
    for dtype in op.dtypes:
        backends = ["onednn", "native"] if dtype in (tn.float32, *HALF_DTYPES) else ["native"]
        for index, sample in enumerate(op.options["samples"]):
            if not sample_fits_dtype(sample, dtype):
                continue
            arguments = sample_arrays(op, sample, dtype)
            expected, _ = run_verified(op, arguments, "row-major", "reference")
            for layout in layouts_for(op, sample, dtype, index):
                strides = set()
                for backend in backends:
                    case = f"sample {index} in {dtype.name}, {layout}, on {backend}"
                    try:
                        results, events = run_verified(op, arguments, layout, backend)
                    except Exception as error:
                        error.add_note(case)
                        raise
                    reasons = {event.reason for event in events if event.backend == "reference"}
                    assert reasons <= {"a tensor is empty"}, case
                    assert backend == "onednn" or all(e.backend != "onednn" for e in events), case
                    if dtype is tn.float32:
                        float32_events += events
                    strides.add(repr(list(map(significant_strides, results))))
                    # A broadcast input has other values, and a composite rounds to half at each
                    # step. In those cases only `verify` checks the kernels.
                    if layout != "broadcast" and dtype not in HALF_DTYPES:
                        for x, y in zip(results, expected, strict=True):
                            assert (x.dtype, x.shape) == (y.dtype, y.shape), case
                            assert not describe_mismatch(
                                to_wide_array(x), to_wide_array(y), x.dtype, term=1
                            ), case
                    if ran_only_native(events):
                        break
                assert len(strides) == 1, f"the backends' strides differ for {case}"
    assert_onednn_ran(name, float32_events, ONEDNN_FORWARD)


@needs_onednn
def test_every_onednn_kernel_is_required_to_run_for_some_op():
    kernels = set(_runtime.kernel_names(_runtime.Backend.onednn))
    assert kernels == {*ONEDNN_FORWARD, *ONEDNN_BACKWARD}
    listed = [*ONEDNN_FORWARD.values(), *ONEDNN_BACKWARD.values()]
    assert {name for names in listed for name in names} <= set(OPS)


@pytest.mark.parametrize("name", OPS)
def test_a_call_from_the_dispatch_cache_equals_an_uncached_call(name):
    op = OPS[name]
    for dtype in {tn.float32, tn.float64, tn.int64} & set(op.dtypes):
        for sample in op.options["samples"]:
            if not sample_fits_dtype(sample, dtype) or largest_numel(sample) > 10_000:
                continue
            first = sample_arrays(op, sample, dtype)
            # Another op's seed gives other values with the same signature. The dispatch cache
            # must not have captured the first call's values.
            second = sample_arrays(OP_TABLE["_getitem"], sample, dtype)
            expected, _ = run_verified(op, second, "row-major", "native")
            with tn.testing.backend("native"):
                for arguments in (first, second):
                    args, kwargs = arrays_to_tensors(arguments)
                    results = leaves(op(*args, **kwargs), tn.Tensor)
            for x, y in zip(results, expected, strict=True):
                np.testing.assert_array_equal(x.numpy(), y.numpy(), strict=True)


def test_every_primitive_has_a_native_kernel():
    built_in = [op for op in OP_TABLE.values() if not isinstance(op, CustomOp)]
    declared = {op.name for op in built_in if isinstance(op, Primitive) and not op.is_view}
    assert declared <= set(_runtime.kernel_names(_runtime.Backend.native))


def test_every_public_op_has_samples_unless_it_is_random():
    without_samples = {op for op in OP_TABLE.values() if op.names and not op.options.get("samples")}
    assert {op.__module__ for op in without_samples} == {"tenon.ops.random"}
