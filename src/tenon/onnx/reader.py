"""Reads an ONNX file as a protobuf, and its tensors as arrays. The file is not trusted."""

from __future__ import annotations

import io
import math
import os
import re
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.importers.formats import FAILED_DOWNLOADS, FileFormat, detect_format
from tenon.onnx.element_types import type_name

# A sparse constant is made dense, so a small file could otherwise ask for any amount of memory.
_MAX_SPARSE_ELEMENTS = 1 << 28


def read_proto(source: str | bytes) -> onnx.ModelProto:
    """Parse the file at a path, or the bytes of a file."""
    try:
        file_format = detect_format(io.BytesIO(source) if isinstance(source, bytes) else source)
        # A pipe, such as a shell's process substitution, can be read only once.
        is_candidate = file_format in (FileFormat.ONNX, FileFormat.UNKNOWN, FileFormat.SPECIAL)
        if not is_candidate:
            raise ModelFileError(file_format.mismatch("an ONNX model"))
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(
            f"the file cannot be read ({error.strerror}). Check its path and its permissions."
        ) from None
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        problem = (
            "this ONNX model is damaged"
            if file_format is FileFormat.ONNX
            else "this is not an ONNX model"
        )
        raise ModelFileError(f"{problem}, or it is cut short. Download or export it again.")
    return model


class TensorReader:
    """Reads the tensors of the model at `path`, or of a model in memory if `path` is None."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        # The files that external data has been read from.
        self.data_files: set[Path] = set()

    def __call__(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError(f"its shape {list(tensor.dims)} has a negative size")
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._read_sparse(tensor)
            if tensor.data_location == tensor.EXTERNAL:
                data = self._read_external_data(tensor)
                code = tensor.data_type
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=code, raw_data=data)
            return onnx.numpy_helper.to_array(tensor)
        except ModelFileError:
            raise
        except (ValueError, TypeError, LookupError, OSError) as error:
            raise ModelFileError(
                f"the tensor {name!r} is damaged ({error}). Download or export the model again."
            ) from None

    def _read_sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        if math.prod(tensor.dims) > _MAX_SPARSE_ELEMENTS:
            raise ValueError(f"it is sparse, with more than {_MAX_SPARSE_ELEMENTS} elements")
        values = self(tensor.values)
        indices = self(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim != 1:
            indices = np.ravel_multi_index(indices.T, dense.shape)
        dense.flat[indices] = values
        return dense

    def _read_external_data(self, tensor: onnx.TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        path = _locate_external_data(location, self._path)
        # Raw data may start like any format, so only the long signatures prove anything.
        if path not in self.data_files and (found := detect_format(path)) in FAILED_DOWNLOADS:
            raise ModelFileError(
                f"its external data, {location!r}, is {found.description}. {found.remedy}"
            )
        self.data_files.add(path)
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", _count_bytes(tensor)))
        file_size = path.stat().st_size
        if not 0 <= offset <= offset + length <= file_size:
            raise ModelFileError(
                f"its external data, {location!r}, is cut short: it has {file_size} bytes, and "
                f"{tensor.name!r} needs {length} from offset {offset}. Download it again."
            )
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


def _count_bytes(tensor: onnx.TensorProto) -> int:
    """The size of a tensor's data, in which elements of 2, 4 or 6 bits are packed."""
    packed = re.match(r"(?:u?int|float)([246])(?!\d)", type_name(tensor.data_type))
    itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    element_bits = int(packed[1]) if packed else 8 * itemsize
    return (math.prod(tensor.dims) * element_bits + 7) // 8


def _locate_external_data(location: str, model_path: str | None) -> Path:
    """The path of a data file, which must be in the model's folder."""
    if model_path is None:
        raise ModelFileError(
            f"the external data in {location!r} is not loaded. Give the model's path instead."
        )
    folder = Path(model_path).parent.resolve()
    # A hub's cache links both the model and its data into one other folder.
    link_target_folder = Path(model_path).resolve().parent
    path = Path(os.path.realpath(folder / location.replace("\0", "")))
    names_other_folder = os.path.isabs(location) or ".." in Path(location).parts
    if names_other_folder or not (path.is_relative_to(folder) or path.parent == link_target_folder):
        raise ModelFileError(
            f"its external data, {location!r}, is outside the model's folder. "
            "Move the data beside the model, and save the model again."
        )
    if not path.is_file():
        raise ModelFileError(
            f"its external data, {location!r}, is missing. Put that file beside the model."
        )
    return path
