"""The references and the composites mean what PyTorch's ops of the same names mean."""

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.dispatch.verify import difference
from tests.conformance.cases import (
    OPS,
    arrays_of,
    leaves,
    size_of,
    suits,
    tensors_of,
    values_of,
    walk,
)


def _scan(name, neutral):
    def scan(x, axis=None, dtype=None, exclusive=False, reverse=False):
        x, axis = (x.flatten(), 0) if axis is None else (x, axis)
        x = x.flip(axis) if reverse else x
        if exclusive:
            x = x.roll(1, axis).index_fill(axis, torch.tensor(0), neutral)
        y = getattr(torch, name)(x, axis, dtype=dtype)
        return y.flip(axis) if reverse else y

    return scan


def _scale(x, scale, bias, bias_after_scale=True):
    scale, bias = int(scale), int(bias)
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def _scatter(x, *args, overwrite=True):
    if isinstance(args[0], int):
        return x.scatter(*args)
    rows = list(x)
    for row in set(args[0].tolist()):
        updates = args[1][args[0] == row]
        rows[row] = updates[-1] if overwrite else updates.sum(0).to(x.dtype)
    return torch.stack(rows)


def _topk(x, k, dim=-1, largest=True):
    """PyTorch's own leaves the order of ties open."""
    return [part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True)]


# Where PyTorch has no op of that name, or Tenon's takes more.
TWINS = {
    "cumsum": _scan("cumsum", 0),
    "cumprod": _scan("cumprod", 1),
    "scale": _scale,
    "scatter": _scatter,
    "topk": _topk,
    "reshape_": torch.reshape,
    "flatten_": torch.flatten,
    "add": lambda a, b, **options: (
        torch.add(a, b) if a.dtype is torch.bool else a.add(b, **options)
    ),
    # PyTorch keeps uint8 here for the sake of old programs.
    "any": lambda *args, **options: torch.any(*args, **options).bool(),
    "all": lambda *args, **options: torch.all(*args, **options).bool(),
}


def twin_of(op):
    homes = {"functional": [torch.nn.functional], "method": [torch.Tensor]}
    owners = homes.get(op.home, [torch, torch.nn.functional])
    return TWINS.get(op.name) or next(getattr(o, op.name) for o in owners if hasattr(o, op.name))


def to_torch(value):
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    return getattr(torch, value.name) if isinstance(value, tn.dtype) else value


PUBLIC = [name for name, op in OPS.items() if op.names]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_values_shapes_and_dtypes(name):
    op, compared = OPS[name], set()
    for dtype in (dtype for dtype in op.dtypes if dtype not in (tn.float16, tn.bfloat16)):
        for turn, sample in enumerate(op.options["samples"]):
            if not suits(sample, dtype) or (size_of(sample) > 10_000 and dtype is not tn.float64):
                continue
            arguments = arrays_of(op, sample, dtype)
            args, kwargs = walk(arguments, to_torch)
            try:
                expected = leaves(twin_of(op)(*args, **kwargs))
            except (RuntimeError, NotImplementedError):
                if dtype.is_floating_point:
                    raise
                continue
            args, kwargs = tensors_of(arguments)
            with tn.flags(reference=True):
                actual = leaves(op(*args, **kwargs))
            compared.add(dtype)
            for x, y in zip(actual, expected, strict=True):
                case = f"sample {turn} in {dtype.name}"
                if not isinstance(y, torch.Tensor):
                    assert x == y, case
                    continue
                y = tn.tensor(y)
                assert (x.dtype, x.shape) == (y.dtype, y.shape), case
                assert not difference(values_of(x), values_of(y), x.dtype, term=1), case
    assert compared
