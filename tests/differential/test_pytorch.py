"""Random calls match PyTorch: its dtypes and shapes, and its values and gradients in float64."""

import contextlib

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.dispatch.verify import describe_mismatch
from tests.conformance.cases import leaves, map_leaves, to_wide_array
from tests.differential.calls import FAMILIES, Constant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def find_function(library, name):
    """Look up "name", "F.name" or the method ".name" in Tenon or PyTorch."""
    if name.startswith("F."):
        return getattr(library.nn.functional, name.removeprefix("F."))
    if name.startswith("."):
        return getattr(library.Tensor, name.removeprefix("."))
    return getattr(library, name)


class Operand:
    """One array in three forms.

    `tenon` is a Tenon tensor with random strides, `torch_same` is a PyTorch tensor of the same
    dtype, and `torch_wide` is a PyTorch tensor in float64 if the array is floating.
    """

    def __init__(self, draw, array):
        is_constant = isinstance(array, Constant)
        array = array.array if is_constant else array
        # Batch norm updates its running statistics in place, so a constant cannot be broadcast.
        if is_constant:
            x = draw.with_random_strides(array)
        else:
            array, x = draw.maybe_broadcast(array)
        self.requires_grad = x.is_floating_point() and not is_constant
        self.tenon = x.detach().requires_grad_(self.requires_grad)
        self.torch_same = torch.tensor(to_wide_array(tn.tensor(array))).to(
            getattr(torch, x.dtype.name)
        )
        wide_dtype = torch.float64 if x.is_floating_point() else self.torch_same.dtype
        wide = self.torch_same.to(wide_dtype, copy=True)
        self.torch_wide = wide.requires_grad_(self.requires_grad)

    def __repr__(self):
        return f"{self.tenon.dtype.name}{list(self.tenon.shape)} with strides {self.tenon.stride()}"


def run(function, arguments, form):
    """Call `function` with one form of each `Operand`, and return its results as a list."""

    def convert(x):
        if isinstance(x, tn.dtype) and form != "tenon":
            return getattr(torch, x.name)
        return getattr(x, form) if isinstance(x, Operand) else x

    args, kwargs = map_leaves(arguments, convert)
    return leaves(function(*args, **kwargs))


def assert_near(x, expected, dtype, label):
    assert x.shape == tuple(expected.shape), label
    expected_values = to_wide_array(tn.tensor(expected.detach()))
    assert not describe_mismatch(to_wide_array(x), expected_values, dtype, term=1), label


def compare(draw, name, arguments):
    """Compare one call with PyTorch, and return whether PyTorch accepts the call.

    If PyTorch rejects it, Tenon may either accept it or raise a `TenonError`.
    """
    # A compiled function whose output shape depends on the data has no backward pass.
    is_compiled = draw.flag(0.1) and name != "masked_select"
    function = tn.compile(find_function(tn, name)) if is_compiled else find_function(tn, name)
    try:
        same_outputs = run(find_function(torch, name), arguments, "torch_same")
        wide_outputs = run(find_function(torch, name), arguments, "torch_wide")
    except (RuntimeError, ValueError, IndexError, TypeError):
        with contextlib.suppress(tn.TenonError):
            run(function, arguments, "tenon")
        return False
    actual_outputs = run(function, arguments, "tenon")
    assert [f"torch.{y.dtype.name}" for y in actual_outputs] == [str(y.dtype) for y in same_outputs]
    for y, narrow, expected in zip(actual_outputs, same_outputs, wide_outputs, strict=True):
        assert_near(y, expected if y.is_floating_point() else narrow, y.dtype, "the result")

    inputs = [x for x in leaves(arguments, Operand) if x.requires_grad]
    pairs = [(y, z) for y, z in zip(actual_outputs, wide_outputs, strict=True) if z.requires_grad]
    if not pairs or name == "floor_divide":
        return True
    actual_outputs, wide_outputs = zip(*pairs, strict=True)
    output_grads = [Operand(draw, draw.array(y.shape, y.dtype, -1, 1)) for y in actual_outputs]
    actual = tn.grad(
        actual_outputs,
        [x.tenon for x in inputs],
        [s.tenon for s in output_grads],
        materialize_grads=True,
    )
    wide_output_grads = [
        s.torch_wide.to(y.dtype) for s, y in zip(output_grads, wide_outputs, strict=True)
    ]
    expected = torch.autograd.grad(
        wide_outputs, [x.torch_wide for x in inputs], wide_output_grads, allow_unused=True
    )
    least_precise = max(
        (x.dtype for x in (*actual_outputs, *actual)), key=lambda dtype: tn.finfo(dtype).eps
    )
    for index, (x, a, b) in enumerate(zip(inputs, actual, expected, strict=True)):
        assert a.dtype is x.tenon.dtype
        # Where the derivative does not exist, any value is acceptable.
        if b is not None and b.isfinite().all():
            assert_near(a, b, least_precise, f"the gradient of operand {index}")
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls(family, for_draws):
    def check(draw):
        name, *arguments = FAMILIES[family](draw)
        arguments = map_leaves(
            arguments, lambda x: Operand(draw, x) if isinstance(x, np.ndarray | Constant) else x
        )
        backend = draw.choice(["onednn", "native", None])
        try:
            with tn.testing.backend(backend) if backend else tn.flags():
                return compare(draw, name, arguments)
        except Exception as error:
            error.add_note(f"{name} of {arguments}, on {backend or 'the default backend'}")
            raise

    for_draws(check)
