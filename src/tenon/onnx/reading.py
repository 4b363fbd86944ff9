"""An ONNX file as a protobuf, and its tensors as arrays. The file is not trusted."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.onnx.elements import element_name

# A sparse constant becomes a dense one.
_MOST_SPARSE_ELEMENTS = 1 << 28
_POINTER = b"version https://git-lfs"


def read_model(path: str) -> onnx.ModelProto:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ModelFileError(f"it cannot be read ({error.strerror}). Check the path.") from None
    if content.startswith(_POINTER):
        raise ModelFileError("this is a Git LFS pointer and no model. Run `git lfs pull`.")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise ModelFileError("this is no ONNX model, or it is cut short. Fetch or export it again.")
    return model


class TensorReader:
    """Reads the tensors of the model at `path`, or of one that is in memory."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        # Those that it has read external data from.
        self.files: set[Path] = set()

    def __call__(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            if tensor.data_location == tensor.EXTERNAL:
                data, code = self._external_bytes(tensor), tensor.data_type
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=code, raw_data=data)
            return onnx.numpy_helper.to_array(tensor)
        except ModelFileError:
            raise
        except (ValueError, TypeError, LookupError, OSError) as error:
            raise ModelFileError(
                f"the tensor {name!r} is damaged ({error}). Fetch or export the model again."
            ) from None

    def _dense(self, tensor: onnx.SparseTensorProto) -> Array:
        if math.prod(tensor.dims) > _MOST_SPARSE_ELEMENTS:
            raise ValueError("it is too large to be made dense")
        values, places = self(tensor.values), self(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        places = places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)
        dense.flat[places] = values
        return dense

    def _external_bytes(self, tensor: onnx.TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        self.files.add(path := _external_file(location, self._path))
        packed = re.match(r"(?:u?int|float)([246])(?!\d)", element_name(tensor.data_type))
        itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        bits = math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * itemsize)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -(-bits // 8)))
        with path.open("rb") as file:
            if file.read(len(_POINTER)) == _POINTER:
                fault = "a Git LFS pointer. Run `git lfs pull`."
            elif not 0 <= offset <= offset + length <= path.stat().st_size:
                fault = "cut short. Fetch it again."
            else:
                file.seek(offset)
                return file.read(length)
        raise ModelFileError(f"its external data, {location!r}, is {fault}")


def _external_file(location: str, model: str | None) -> Path:
    if model is None:
        raise ModelFileError(f"the data in {location!r} is not loaded. Give the model's path.")
    # A hub's cache links both the model and its data into one other folder.
    folders = Path(model).parent.resolve(), Path(model).resolve().parent
    path = Path(os.path.realpath(folders[0] / location.replace("\0", "")))
    leaves = os.path.isabs(location) or ".." in Path(location).parts
    if leaves or not (path.is_relative_to(folders[0]) or path.parent == folders[1]):
        raise ModelFileError(
            f"its external data, {location!r}, lies outside the model's folder. "
            "Move the data beside the model, and save the model again."
        )
    if not path.is_file():
        raise ModelFileError(f"its external data, {location!r}, is missing. Fetch that too.")
    return path
