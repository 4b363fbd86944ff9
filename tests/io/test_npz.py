"""A damaged `.npz` file gets an error that names it, whatever NumPy or the zip module raise."""

import io
import zipfile

import numpy as np
import pytest

import tenon as tn
from tenon.io.npz import read_arrays


def archive_with_header(header):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
    return file.getvalue()


def archive_with_shape(size):
    return archive_with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d,)}" % size)


def archive_without_its_start():
    np.savez(file := io.BytesIO(), x=np.ones(3))
    return file.getvalue()[16:]


DAMAGED = {
    "an unclosed header": archive_with_header(b"{'descr': '<f4', 'fort"),
    "a size beyond int64": archive_with_shape(2**64),
    "a size beyond any memory": archive_with_shape(2**58),
    "a member before the start": archive_without_its_start(),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named_in_the_error(damage, tmp_path):
    (path := tmp_path / "in.npz").write_bytes(DAMAGED[damage])
    with pytest.raises(tn.ArgumentError, match=r"in\.npz: expected an \.npz file"):
        read_arrays(str(path))
