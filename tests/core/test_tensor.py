"""Creating, printing, copying and sharing tensors, and type promotion."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.core.dtypes import DTYPES


def torch_dtype(dtype):
    return getattr(torch, dtype.name)


def test_python_data_takes_pytorchs_dtypes_and_arrays_keep_theirs():
    samples = [1.5, [1, 2], [True], [[1, 2.5]], [], np.zeros(2), np.float64(1), np.zeros(2, "int8")]
    for data in samples:
        assert torch_dtype(tn.tensor(data).dtype) is torch.tensor(data).dtype


def test_tensor_copies_and_asarray_shares():
    array = np.arange(3.0)
    copied, shared = tn.tensor(array), tn.asarray(array)
    array[0] = 7
    assert (copied[0].item(), shared[0].item()) == (0, 7)


@pytest.mark.parametrize("data", ["text", [[1], [1, 2]], [1j], [None], 2**70])
def test_non_numeric_data_is_refused(data):
    with pytest.raises(tn.TenonError, match="tensor: "):
        tn.tensor(data)


def test_type_promotion_matches_pytorch():
    def operands(library, dtype_of):
        tensors = [library.ones(s, dtype=dtype_of(d)) for d in DTYPES for s in [(2,), ()]]
        return [*tensors, True, 2, 2.5]

    ours = operands(tn, lambda dtype: dtype)
    theirs = operands(torch, torch_dtype)
    # The last three operands are Python numbers, which serve only on the right.
    for i, j in itertools.product(range(len(ours) - 3), range(len(ours))):
        for op in ("__add__", "__rmul__", "__truediv__", "__lt__"):
            expected = getattr(theirs[i], op)(theirs[j])
            actual = getattr(ours[i], op)(ours[j])
            assert torch_dtype(actual.dtype) is expected.dtype, (op, ours[i], ours[j])
            assert actual.tolist() == expected.tolist()


def test_a_number_that_the_dtype_cannot_hold_does_not_wrap_in_comparisons():
    x = tn.tensor([0, 44, 255], tn.uint8)
    assert (x < 200).tolist() == [True, True, False]
    assert (x < 300).tolist() == [True] * 3
    assert (x == 300).tolist() == [False] * 3
    assert x.clamp(-1, 300).tolist() == [0, 44, 255]
    with pytest.raises(tn.DTypeError, match="uint8 cannot hold 300"):
        x.fill_(300)


@pytest.mark.parametrize("dtype", DTYPES[6:])
def test_finfo_matches_pytorch(dtype):
    for name, value in vars(tn.finfo(dtype)).items():
        assert value == getattr(torch.finfo(torch_dtype(dtype)), name)


def test_repr_shows_values_dtype_and_gradient_state():
    x = tn.tensor([1.0, 2.5], requires_grad=True)
    assert repr(x) == "tensor([1.0000, 2.5000], requires_grad=True)"
    assert repr(x.sum() * 2) == "tensor(7., grad_fn=<mul>)"
    assert repr(tn.ones(2, dtype=tn.bfloat16)) == "tensor([1., 1.], dtype=tenon.bfloat16)"
    assert repr(tn.zeros(0, 3)) == "tensor([], size=(0, 3))"
    assert len(repr(tn.zeros(1000, 1000))) < 500
    assert f"{tn.tensor(0.125):.2f}" == "0.12"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_values_and_share_nothing(dtype, duplicate):
    x = tn.arange(12).reshape(3, 4).to(dtype).T[::-2].requires_grad_(dtype.is_floating_point)
    y = duplicate(x)
    assert (y.dtype, y.tolist(), y.requires_grad) == (dtype, x.tolist(), x.requires_grad)
    y.detach().zero_()
    assert x.any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_memory_with_pytorch_both_ways(dtype):
    ours = tn.zeros(3, 4, dtype=dtype)[:, ::2].T
    theirs = torch.from_dlpack(ours)
    assert (theirs.data_ptr(), theirs.stride(), theirs.dtype) == (
        ours.data_ptr(),
        ours.stride(),
        torch_dtype(dtype),
    )
    back = tn.from_dlpack(theirs[1:])
    del ours
    back.fill_(1)
    assert (back.dtype, theirs.tolist()) == (dtype, [[0, 0, 0], [1, 1, 1]])


def test_memory_is_shared_with_numpy_and_outlives_its_tensor():
    x = tn.arange(6.0).reshape(2, 3).T
    views = [x.numpy(), np.asarray(x), np.from_dlpack(x), np.asarray(memoryview(x))]
    x.mul_(2)
    del x
    tn.full((6,), 9.0)
    assert all(view.tolist() == [[0, 6], [2, 8], [4, 10]] for view in views)
    array = np.arange(4.0)[::-1]
    tn.from_dlpack(array).add_(1)
    assert array.tolist() == [4, 3, 2, 1]


def test_read_only_memory_is_not_written():
    array = np.zeros(3)
    array.flags.writeable = False
    with pytest.raises(tn.TenonError, match="read-only"):
        tn.asarray(array).add_(1)


def test_numpy_operands_give_tensors():
    x = tn.ones(2)
    for result in (np.ones(2, "f") + x, x + np.ones(2, "f"), np.float32(2) * x, x * np.int64(2)):
        assert isinstance(result, tn.Tensor)
        assert (result.dtype, result.tolist()) == (tn.float32, [2, 2])


def test_a_tensor_is_not_equal_to_a_non_number():
    assert tn.ones(2) not in [None, "a"]


def test_a_new_default_dtype_applies_to_cached_calls():
    assert (tn.zeros(2).dtype, (tn.arange(2) / 2).dtype) == (tn.float32, tn.float32)
    tn.set_default_dtype(tn.float64)
    try:
        assert (tn.zeros(2).dtype, (tn.arange(2) / 2).dtype) == (tn.float64, tn.float64)
    finally:
        tn.set_default_dtype(tn.float32)


def test_a_size_that_memory_cannot_hold_is_a_memory_error():
    for size in (2**44, 2**62):
        with pytest.raises(MemoryError):
            tn.zeros(size)
