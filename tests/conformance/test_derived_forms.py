"""`out=` and the in-place methods, which the table derives."""

import numpy as np
import pytest

import tenon as tn
from tests.conformance.cases import OPS, arrays_of, laid_out, leaves, size_of, suits, tensors_of
from tests.conformance.test_gradients import as_function

IN_PLACE = [name for name, op in OPS.items() if op.in_place and op.names]


def calls(op, largest=10**6):
    """Arguments, and what the op makes of them."""
    dtype = tn.float64 if tn.float64 in op.dtypes else tn.int32
    for sample in op.options["samples"]:
        if suits(sample, dtype) and size_of(sample) <= largest:
            arguments = arrays_of(op, sample, dtype)
            args, kwargs = tensors_of(arguments)
            yield arguments, op(*args, **kwargs)


def fits(arguments, result):
    return getattr(arguments[0][0], "shape", None) == result.shape


@pytest.mark.parametrize("name", [n for n, op in OPS.items() if op.names and "out" in op.extras])
def test_out_receives_the_result(name):
    for arguments, expected in calls(OPS[name]):
        if not isinstance(expected, tn.Tensor):
            continue
        args, kwargs = tensors_of(arguments)
        for layout in ("row-major", "gaps", "transposed"):
            out = laid_out(np.ones(expected.shape, expected.dtype.numpy), layout)
            assert OPS[name](*args, **kwargs, out=out) is out
            np.testing.assert_allclose(out.numpy(), expected.numpy(), rtol=1e-12)
        with pytest.raises(tn.ShapeError, match=name):
            OPS[name](*args, **kwargs, out=expected.new_zeros(2, *expected.shape))


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_reuses_the_storage_and_counts_a_version(name):
    assert not hasattr(tn, f"{name}_")
    for arguments, expected in calls(OPS[name]):
        # The second of each layout is a replay.
        for layout in ("row-major", "gaps", "reversed") * 2 * fits(arguments, expected):
            (x, *args), kwargs = tensors_of(arguments, layout)
            address, version = x.data_ptr(), x.version
            assert getattr(x, f"{name}_")(*args, **kwargs) is x
            assert (x.data_ptr(), x.version) == (address, version + 1)
            np.testing.assert_allclose(x.numpy(), expected.numpy(), rtol=1e-12)


class OnAView:
    """The in-place form of an op, applied to a view of a copy of its first operand."""

    def __init__(self, name):
        self.name = name

    def __call__(self, x, *args, **kwargs):
        whole = tn.stack([x * 2, x])
        getattr(whole[1], f"{self.name}_")(*args, **kwargs)
        return whole


@pytest.mark.parametrize("name", [name for name in IN_PLACE if tn.float64 in OPS[name].dtypes])
def test_gradients_flow_through_in_place_ops_on_views(name):
    for arguments, expected in calls(OPS[name], largest=1000):
        if fits(arguments, expected) and leaves(arguments, np.ndarray):
            function, inputs = as_function(OnAView(name), arguments)
            assert tn.autograd.gradcheck(function, inputs, rtol=1e-6, fast_mode=True)
            assert tn.autograd.gradgradcheck(function, inputs, rtol=1e-6, fast_mode=True)
