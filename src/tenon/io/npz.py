"""Reads a user's `.npz` file of input arrays. It never unpickles."""

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.importers.formats import describe_failed_download


def read_arrays(path: str) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        # The zip module, its decompressors and NumPy's header parser raise many exception types.
        # A damaged header can also ask for more memory than there is.
        except Exception as error:
            if problem := describe_failed_download(path, "an .npz file"):
                raise ArgumentError(f"{path}: {problem}") from None
            raise ArgumentError(
                f"{path}: expected an .npz file of numeric arrays, but could not read it "
                f"({error}). Write it with numpy.savez(path, name=array)."
            ) from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ArgumentError(
                f"{path}: expected an .npz file of arrays, but its member {name!r} is not one. "
                "Write it with numpy.savez(path, name=array)."
            )
    return arrays
