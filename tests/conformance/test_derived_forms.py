"""The `out=` argument and the in-place methods, which are derived from each op's declaration."""

import numpy as np
import pytest

import tenon as tn
from tests.conformance.cases import (
    OPS,
    arrays_to_tensors,
    largest_numel,
    leaves,
    sample_arrays,
    sample_fits_dtype,
    tensor_with_layout,
)
from tests.conformance.test_gradients import as_function

IN_PLACE = [name for name, op in OPS.items() if op.in_place and op.names]


def sample_calls(op, max_numel=10**6):
    """Yield the arguments of each of an op's samples, and the op's result for them."""
    dtype = tn.float64 if tn.float64 in op.dtypes else tn.int32
    for sample in op.options["samples"]:
        if sample_fits_dtype(sample, dtype) and largest_numel(sample) <= max_numel:
            arguments = sample_arrays(op, sample, dtype)
            args, kwargs = arrays_to_tensors(arguments)
            yield arguments, op(*args, **kwargs)


def fits_in_place(arguments, result):
    """Whether the result has the shape of the first argument, so that it can be written there."""
    return getattr(arguments[0][0], "shape", None) == result.shape


@pytest.mark.parametrize("name", [n for n, op in OPS.items() if op.names and "out" in op.extras])
def test_out_receives_the_result(name):
    for arguments, expected in sample_calls(OPS[name]):
        if not isinstance(expected, tn.Tensor):
            continue
        args, kwargs = arrays_to_tensors(arguments)
        for layout in ("row-major", "gaps", "transposed"):
            out = tensor_with_layout(np.ones(expected.shape, expected.dtype.numpy), layout)
            assert OPS[name](*args, **kwargs, out=out) is out
            np.testing.assert_allclose(out.numpy(), expected.numpy(), rtol=1e-12)
        with pytest.raises(tn.ShapeError, match=OPS[name].name):
            OPS[name](*args, **kwargs, out=expected.new_zeros(2, *expected.shape))


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_reuses_the_storage_and_increments_the_version(name):
    assert not hasattr(tn, f"{name}_")
    for arguments, expected in sample_calls(OPS[name]):
        if not fits_in_place(arguments, expected):
            continue
        # The second call in each layout comes from the dispatch cache.
        for layout in ("row-major", "gaps", "reversed") * 2:
            (x, *args), kwargs = arrays_to_tensors(arguments, layout)
            address = x.data_ptr()
            version = x.version
            assert getattr(x, f"{name}_")(*args, **kwargs) is x
            assert (x.data_ptr(), x.version) == (address, version + 1)
            np.testing.assert_allclose(x.numpy(), expected.numpy(), rtol=1e-12)


class InPlaceOnView:
    """The in-place form of an op, applied to a view of a copy of its first operand."""

    def __init__(self, name):
        self.name = name

    def __call__(self, x, *args, **kwargs):
        base = tn.stack([x * 2, x])
        getattr(base[1], f"{self.name}_")(*args, **kwargs)
        return base


@pytest.mark.parametrize("name", [name for name in IN_PLACE if tn.float64 in OPS[name].dtypes])
def test_gradients_flow_through_in_place_ops_on_views(name):
    for arguments, expected in sample_calls(OPS[name], max_numel=1000):
        if fits_in_place(arguments, expected) and leaves(arguments, np.ndarray):
            function, inputs = as_function(InPlaceOnView(name), arguments)
            assert tn.autograd.gradcheck(function, inputs, rtol=1e-6, fast_mode=True)
            assert tn.autograd.gradgradcheck(function, inputs, rtol=1e-6, fast_mode=True)
