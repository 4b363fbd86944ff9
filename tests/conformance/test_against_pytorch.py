"""Each op's reference or decomposition gives the result of PyTorch's op of the same name."""

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.dispatch.verify import describe_mismatch
from tests.conformance.cases import (
    OPS,
    arrays_to_tensors,
    largest_numel,
    leaves,
    map_leaves,
    sample_arrays,
    sample_fits_dtype,
    to_wide_array,
)


def _scan(name, identity):
    def scan(x, axis=None, dtype=None, exclusive=False, reverse=False):
        x, axis = (x.flatten(), 0) if axis is None else (x, axis)
        x = x.flip(axis) if reverse else x
        if exclusive:
            x = x.roll(1, axis).index_fill(axis, torch.tensor(0), identity)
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
    """PyTorch's `topk` does not specify the order of ties, so this uses a stable sort."""
    return [part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True)]


# Equivalents for ops that PyTorch lacks, or that take more arguments in Tenon.
PYTORCH_EQUIVALENTS = {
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
    # For backward compatibility, PyTorch returns uint8 for a uint8 input.
    "any": lambda *args, **options: torch.any(*args, **options).bool(),
    "all": lambda *args, **options: torch.all(*args, **options).bool(),
}


def pytorch_equivalent(op):
    """The PyTorch function that should give the same result as `op`."""
    if op.name in PYTORCH_EQUIVALENTS:
        return PYTORCH_EQUIVALENTS[op.name]
    homes = {
        "functional": [torch.nn.functional],
        "method": [torch.Tensor],
        "linalg": [torch.linalg],
    }
    namespaces = homes.get(op.home, [torch, torch.nn.functional])
    return next(getattr(space, op.name) for space in namespaces if hasattr(space, op.name))


def to_torch(value):
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    return getattr(torch, value.name) if isinstance(value, tn.dtype) else value


PUBLIC = [name for name, op in OPS.items() if op.names]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_values_shapes_and_dtypes_match_pytorch(name):
    op = OPS[name]
    compared = set()
    for dtype in (dtype for dtype in op.dtypes if dtype not in (tn.float16, tn.bfloat16)):
        for index, sample in enumerate(op.options["samples"]):
            if not sample_fits_dtype(sample, dtype) or (
                largest_numel(sample) > 10_000 and dtype is not tn.float64
            ):
                continue
            arguments = sample_arrays(op, sample, dtype)
            args, kwargs = map_leaves(arguments, to_torch)
            try:
                expected = leaves(pytorch_equivalent(op)(*args, **kwargs))
            except (RuntimeError, NotImplementedError):
                if dtype.is_floating_point:
                    raise
                continue
            args, kwargs = arrays_to_tensors(arguments)
            with tn.flags(reference=True):
                actual = leaves(op(*args, **kwargs))
            compared.add(dtype)
            for x, y in zip(actual, expected, strict=True):
                case = f"sample {index} in {dtype.name}"
                if not isinstance(y, torch.Tensor):
                    assert x == y, case
                    continue
                y = tn.tensor(y)
                assert (x.dtype, x.shape) == (y.dtype, y.shape), case
                assert not describe_mismatch(to_wide_array(x), to_wide_array(y), x.dtype, term=1), (
                    case
                )
    assert compared
