"""Every op, on every backend, dtype and layout, against its reference."""

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.dispatch.op import TABLE
from tenon.dispatch.primitive import Primitive
from tenon.dispatch.verify import difference
from tenon.ops.added import AddedOp
from tests.conformance.cases import (
    LAYOUTS,
    ONEDNN_BACKWARD,
    ONEDNN_FORWARD,
    OPS,
    arrays_of,
    assert_onednn_ran,
    leaves,
    size_of,
    suits,
    tensors_of,
    values_of,
)
from tests.needs import needs_onednn

HALVES = (tn.float16, tn.bfloat16)


def run(op, arguments, layout, backend):
    args, kwargs = tensors_of(arguments, layout)
    with tn.testing.backend(backend), tn.verify(), tn.profile() as profile:
        results = leaves(op(*args, **kwargs), tn.Tensor)
    return results, profile.events


def significant_strides(x):
    return [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def layouts_for(op, sample, dtype, turn):
    """All of them in float32 and for small data. Otherwise the samples take them in turn."""
    layouts = LAYOUTS[: -1 if op.name.endswith("_") else None]
    if dtype is tn.float32 or (dtype in (tn.float64, tn.int64) and size_of(sample) < 1000):
        return layouts
    return ["row-major", layouts[1 + (turn + dtype.code) % (len(layouts) - 1)]]


@pytest.mark.parametrize("name", OPS)
def test_kernels_match_the_reference(name):
    op = OPS[name]
    float32_events = []
    for dtype in op.dtypes:
        backends = ["native", "onednn"] if dtype in (tn.float32, *HALVES) else ["native"]
        for turn, sample in enumerate(op.options["samples"]):
            if not suits(sample, dtype):
                continue
            arguments = arrays_of(op, sample, dtype)
            plain, _ = run(op, arguments, "row-major", "reference")
            for layout in layouts_for(op, sample, dtype, turn):
                strides = set()
                for backend in backends:
                    case = f"sample {turn} in {dtype.name}, {layout}, on {backend}"
                    try:
                        results, events = run(op, arguments, layout, backend)
                    except Exception as error:
                        error.add_note(case)
                        raise
                    reasons = {event.reason for event in events if event.backend == "reference"}
                    assert reasons <= {"a tensor is empty"}, case
                    assert backend == "onednn" or all(e.backend != "onednn" for e in events), case
                    if dtype is tn.float32:
                        float32_events += events
                    strides.add(repr(list(map(significant_strides, results))))
                    # A composite rounds to half at each step, so only its kernels are checked.
                    if layout == "broadcast" or dtype in HALVES:
                        continue
                    for x, y in zip(results, plain, strict=True):
                        assert (x.dtype, x.shape) == (y.dtype, y.shape), case
                        assert not difference(values_of(x), values_of(y), x.dtype, term=1), case
                assert len(strides) == 1, f"the backends' strides differ for {case}"
    assert_onednn_ran(name, float32_events, ONEDNN_FORWARD)


@needs_onednn
def test_every_onednn_kernel_is_required_to_run_for_some_op():
    kernels = set(_runtime.kernel_names(_runtime.Backend.onednn))
    assert kernels == {*ONEDNN_FORWARD, *ONEDNN_BACKWARD}
    listed = [*ONEDNN_FORWARD.values(), *ONEDNN_BACKWARD.values()]
    assert {name for names in listed for name in names} <= set(OPS)


@pytest.mark.parametrize("name", OPS)
def test_a_replayed_call_equals_the_first(name):
    op = OPS[name]
    for dtype in {tn.float32, tn.float64, tn.int64} & set(op.dtypes):
        for sample in op.options["samples"]:
            if not suits(sample, dtype) or size_of(sample) > 10_000:
                continue
            first = arrays_of(op, sample, dtype)
            # The same signature with other values, which a replay must not have frozen.
            second = arrays_of(TABLE["_getitem"], sample, dtype)
            expected, _ = run(op, second, "row-major", "native")
            with tn.testing.backend("native"):
                for arguments in (first, second):
                    args, kwargs = tensors_of(arguments)
                    results = leaves(op(*args, **kwargs), tn.Tensor)
            for x, y in zip(results, expected, strict=True):
                np.testing.assert_array_equal(x.numpy(), y.numpy(), strict=True)


def test_every_primitive_has_a_native_kernel():
    own = [op for op in TABLE.values() if not isinstance(op, AddedOp)]
    declared = {op.name for op in own if isinstance(op, Primitive) and not op.is_view}
    assert declared <= set(_runtime.kernel_names(_runtime.Backend.native))


def test_every_public_op_has_samples_unless_it_is_random():
    bare = {op for op in TABLE.values() if op.names and not op.options.get("samples")}
    assert {op.__module__ for op in bare} == {"tenon.ops.random"}
