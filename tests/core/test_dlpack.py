"""Exporting and importing tensors follows the DLPack specification."""

import ctypes

import numpy as np
import pytest
import torch
from PIL import Image

import tenon as tn

IS_COPIED = 2


def capsule_field(capsule, c_type, offset):
    """Return the member at byte `offset` of the capsule's DLManagedTensorVersioned."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return c_type.from_address(address + offset)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_an_unversioned_capsule_is_writable_and_can_be_imported_once(dtype):
    theirs = torch.zeros(2, 3, dtype=dtype)
    capsule = torch.to_dlpack(theirs.T[1:])
    tn.from_dlpack(capsule).fill_(1)
    assert theirs.tolist() == [[0, 1, 1]] * 2
    with pytest.raises(tn.TenonError, match="consumed only once"):
        tn.from_dlpack(capsule)


def test_the_read_only_flag_is_obeyed():
    array = np.zeros(2)
    array.flags.writeable = False
    with pytest.raises(tn.TenonError, match="read-only"):
        tn.from_dlpack(array.__dlpack__(max_version=(1, 0))).add_(1)


def test_another_major_version_is_refused():
    capsule = np.zeros(2).__dlpack__(max_version=(1, 0))
    capsule_field(capsule, ctypes.c_uint32, 0).value = 2
    with pytest.raises(tn.TenonError, match="major version"):
        tn.from_dlpack(capsule)


def test_an_unsupported_dtype_is_refused():
    with pytest.raises(tn.TenonError, match="of a dtype that Tenon has"):
        tn.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fn))


@pytest.mark.parametrize("dtype", [tn.float32, tn.bfloat16])
def test_an_exported_copy_has_the_is_copied_flag(dtype):
    x = tn.from_numpy(tn.arange(3).to(dtype).numpy()[::-1])
    capsule = x.__dlpack__(max_version=(1, 0))
    assert capsule_field(capsule, ctypes.c_uint64, 24).value == IS_COPIED
    assert torch.from_dlpack(x).tolist() == [2, 1, 0]


@pytest.mark.parametrize("convert", [tn.tensor, tn.asarray, tn.from_numpy, tn.from_dlpack])
def test_any_nonzero_byte_of_a_bool_array_counts_as_true(convert):
    array = np.asarray(Image.new("1", (3, 1), 255))
    assert array.view(np.uint8).max() == 255
    mask = convert(array)
    assert (mask.sum().item(), (~mask).any().item()) == (3, False)
