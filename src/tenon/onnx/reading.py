"""An ONNX file as a protobuf, and its tensors as arrays. The file is not trusted."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError

# A sparse constant becomes a dense one.
_MOST_SPARSE_ELEMENTS = 1 << 28


def read_model(path: str) -> onnx.ModelProto:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ModelFileError(f"it cannot be read ({error.strerror}). Check the path.") from None
    if content.startswith(b"version https://git-lfs"):
        raise ModelFileError("this is a Git LFS pointer and no model. Run `git lfs pull`.")
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise ModelFileError("this is no ONNX model, or it is cut short. Fetch or export it again.")
    return model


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
        raise ModelFileError(f"its external data, {location!r}, is missing. Put it beside it.")
    return path


def _external_bytes(tensor: onnx.TensorProto, model: str | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _external_file(entries.get("location", ""), model)
    itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    length = int(entries.get("length", min(size - offset, math.prod(tensor.dims) * itemsize)))
    if not 0 <= offset <= offset + length <= size:
        raise ModelFileError(f"its external data, {path.name}, is cut short. Fetch it again.")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def array_from(tensor: onnx.TensorProto | onnx.SparseTensorProto, model: str | None) -> Array:
    """`model` is the path of the file that holds the tensor."""
    name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
    try:
        if any(size < 0 for size in tensor.dims):
            raise ValueError("a size is negative")
        if isinstance(tensor, onnx.SparseTensorProto):
            return _dense(tensor, model)
        if tensor.data_location == tensor.EXTERNAL:
            data = _external_bytes(tensor, model)
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return onnx.numpy_helper.to_array(tensor)
    except ModelFileError:
        raise
    except (ValueError, TypeError, LookupError, OSError) as error:
        raise ModelFileError(
            f"the tensor {name!r} is damaged ({error}). Fetch or export the model again."
        ) from None


def _dense(tensor: onnx.SparseTensorProto, model: str | None) -> Array:
    if math.prod(tensor.dims) > _MOST_SPARSE_ELEMENTS:
        raise ValueError("it is too large to be made dense")
    values, places = array_from(tensor.values, model), array_from(tensor.indices, model)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)] = values
    return dense
