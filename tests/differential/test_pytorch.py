"""Random calls give PyTorch's dtypes and shapes, and the values and gradients of its float64."""

import contextlib

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.dispatch.verify import difference
from tests.conformance.cases import leaves, values_of, walk
from tests.differential.calls import FAMILIES, Constant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def find(library, name):
    owner, _, name = name.rpartition(".") if "." in name else (None, None, name)
    return getattr({None: library, "F": library.nn.functional, "": library.Tensor}[owner], name)


class Operand:
    """One array as a tensor of Tenon's, with random strides, and as PyTorch's."""

    def __init__(self, d, array):
        is_constant = isinstance(array, Constant)
        array = array.array if is_constant else array
        # A batch norm writes its constants, which so cannot repeat.
        array, x = (array, d.strided(array)) if is_constant else d.repeating(array)
        self.varies = x.is_floating_point() and not is_constant
        self.ours = x.detach().requires_grad_(self.varies)
        self.same = torch.tensor(values_of(tn.tensor(array))).to(getattr(torch, x.dtype.name))
        wide = self.same.to(torch.float64 if x.is_floating_point() else self.same.dtype, copy=True)
        self.wide = wide.requires_grad_(self.varies)

    def __repr__(self):
        return f"{self.ours.dtype.name}{list(self.ours.shape)} by {self.ours.stride()}"


def run(function, arguments, form):
    def convert(x):
        if isinstance(x, tn.dtype) and form != "ours":
            return getattr(torch, x.name)
        return getattr(x, form) if isinstance(x, Operand) else x

    args, kwargs = walk(arguments, convert)
    return leaves(function(*args, **kwargs))


def assert_near(x, expected, dtype, what):
    assert x.shape == tuple(expected.shape), what
    assert not difference(values_of(x), values_of(tn.tensor(expected.detach())), dtype, term=1), (
        what
    )


def compare(d, name, arguments):
    """Whether PyTorch takes the call. If it does not, Tenon may, but must not fail otherwise."""
    # Backward cannot reach into a compiled function whose sizes depend on data.
    is_compiled = d.flag(0.1) and name != "masked_select"
    function = tn.compile(find(tn, name)) if is_compiled else find(tn, name)
    try:
        same, wide = (run(find(torch, name), arguments, form) for form in ("same", "wide"))
    except (RuntimeError, ValueError, IndexError, TypeError):
        with contextlib.suppress(tn.TenonError):
            run(function, arguments, "ours")
        return False
    ours = run(function, arguments, "ours")
    assert [f"torch.{y.dtype.name}" for y in ours] == [str(y.dtype) for y in same]
    for y, narrow, expected in zip(ours, same, wide, strict=True):
        assert_near(y, expected if y.is_floating_point() else narrow, y.dtype, "the result")

    inputs = [x for x in leaves(arguments, Operand) if x.varies]
    pairs = [(y, z) for y, z in zip(ours, wide, strict=True) if z.requires_grad]
    if not pairs or name == "floor_divide":
        return True
    ours, wide = zip(*pairs, strict=True)
    seeds = [Operand(d, d.array(y.shape, y.dtype, -1, 1)) for y in ours]
    actual = tn.grad(
        ours, [x.ours for x in inputs], [s.ours for s in seeds], materialize_grads=True
    )
    wide_seeds = [s.wide.to(y.dtype) for s, y in zip(seeds, wide, strict=True)]
    expected = torch.autograd.grad(wide, [x.wide for x in inputs], wide_seeds, allow_unused=True)
    coarsest = max((x.dtype for x in (*ours, *actual)), key=lambda dtype: tn.finfo(dtype).eps)
    for place, (x, a, b) in enumerate(zip(inputs, actual, expected, strict=True)):
        assert a.dtype is x.ours.dtype
        # Where there is no derivative, any answer is right.
        if b is not None and b.isfinite().all():
            assert_near(a, b, coarsest, f"the gradient of operand {place}")
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls(family, for_draws):
    def check(d):
        name, *arguments = FAMILIES[family](d)
        arguments = walk(
            arguments, lambda x: Operand(d, x) if isinstance(x, np.ndarray | Constant) else x
        )
        backend = d.choice(["onednn", "native", None])
        try:
            with tn.testing.backend(backend) if backend else tn.flags():
                return compare(d, name, arguments)
        except Exception as error:
            error.add_note(f"{name} of {arguments}, on {backend or 'the usual backend'}")
            raise

    for_draws(check)
