"""Reads an ONNX file as a protobuf, and its tensors. The file is not trusted."""

from __future__ import annotations

import contextlib
import io
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tenon.core.arrays import Array, allocate, as_numpy
from tenon.core.errors import ModelFileError
from tenon.core.layout import dense_layout
from tenon.core.tensor import Tensor
from tenon.importers.formats import FAILED_DOWNLOADS, FileFormat, detect_format
from tenon.importers.model import DataSpan
from tenon.onnx.element_types import (
    dtype_from_code,
    is_native,
    numpy_dtype,
    tensor_from_array,
    type_name,
)
from tenon.onnx.protos import DecodeError, ModelProto, SparseTensorProto, TensorProto, import_onnx
from tenon.onnx.skeleton import INLINE_KEY, read_skeleton

# A sparse constant is made dense, so a small file could otherwise ask for any amount of memory.
_MAX_SPARSE_ELEMENTS = 1 << 28
# The field that holds a tensor's elements as numbers, if it has no raw data.
_NUMBER_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int32": "int32_data",
    "int64": "int64_data",
}


def open_model(source: str | bytes) -> BinaryIO:
    """Open the file at a path, or the bytes of a file."""
    try:
        file_format = detect_format(io.BytesIO(source) if isinstance(source, bytes) else source)
        if file_format not in (FileFormat.ONNX, FileFormat.UNKNOWN, FileFormat.SPECIAL):
            raise ModelFileError(file_format.mismatch("an ONNX model"))
        if isinstance(source, bytes):
            return io.BytesIO(source)
        if file_format is FileFormat.SPECIAL:
            # A pipe, such as a shell's process substitution, can be read only once.
            return io.BytesIO(Path(source).read_bytes())
        return open(source, "rb")
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(
            f"the file cannot be read ({error.strerror}). Check its path and its permissions."
        ) from None


def read_proto(file: BinaryIO) -> ModelProto:
    """Parse a model's skeleton. A `TensorReader` reads its large tensors from the same file."""
    file_format = detect_format(file)
    try:
        model: ModelProto = ModelProto.FromString(read_skeleton(file))
    except (DecodeError, RecursionError, ValueError):
        model = ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        problem = (
            "this ONNX model is damaged"
            if file_format is FileFormat.ONNX
            else "this is not an ONNX model"
        )
        raise ModelFileError(f"{problem}, or it is cut short. Download or export it again.")
    return model


class TensorReader:
    """Reads the tensors of a model. `path` is None for a model in memory."""

    def __init__(self, path: str | None, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        # The files that external data has been read from.
        self.data_files: set[Path] = set()
        self.data_spans: list[DataSpan] = []

    def __call__(self, tensor: TensorProto | SparseTensorProto) -> Tensor:
        values = tensor if isinstance(tensor, TensorProto) else tensor.values
        element_type = type_name(values.data_type)
        try:
            if isinstance(tensor, SparseTensorProto):
                return tensor_from_array(self._read_sparse(tensor), element_type)
            _check_shape(tensor)
            # Booleans must be checked, so they are not read straight into their tensor.
            is_plain = is_native(element_type) and element_type != "bool"
            if is_plain and tensor.data_location == tensor.EXTERNAL:
                return self._read_in_place(tensor)
            return tensor_from_array(self._read_array(tensor), element_type)
        except ModelFileError:
            raise
        except (ValueError, TypeError, LookupError, OSError) as error:
            raise ModelFileError(
                f"the tensor {values.name!r} is damaged ({error}). Download or export the model "
                "again."
            ) from None

    def _read_in_place(self, tensor: TensorProto) -> Tensor:
        with self._open_data(tensor) as (file, length):
            if length != _count_bytes(tensor):
                raise ValueError(f"it has {length} bytes for the shape {list(tensor.dims)}")
            x = allocate(dense_layout(dtype_from_code(tensor.data_type), tuple(tensor.dims)))
            if file.readinto(np.ravel(as_numpy(x, writable=True)).view(np.uint8)) != length:
                raise ValueError("its file shrank while it was read")
            return x

    def _read_array(self, tensor: TensorProto) -> Array:
        _check_shape(tensor)
        if tensor.data_location == tensor.EXTERNAL:
            with self._open_data(tensor) as (file, length):
                data = file.read(length)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        element_type = type_name(tensor.data_type)
        if is_native(element_type) and tensor.HasField("raw_data"):
            array = np.frombuffer(tensor.raw_data, numpy_dtype(element_type))
        elif element_type in _NUMBER_FIELDS:
            array = np.array(getattr(tensor, _NUMBER_FIELDS[element_type]), element_type)
        elif element_type == "bool":
            array = np.array(tensor.int32_data) != 0
        else:
            return import_onnx().numpy_helper.to_array(tensor)
        return array.reshape(tuple(tensor.dims))

    def _read_sparse(self, tensor: SparseTensorProto) -> Array:
        _check_shape(tensor)
        if math.prod(tensor.dims) > _MAX_SPARSE_ELEMENTS:
            raise ValueError(f"it is sparse, with more than {_MAX_SPARSE_ELEMENTS} elements")
        values = self._read_array(tensor.values)
        indices = self._read_array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim != 1:
            indices = np.ravel_multi_index(indices.T, dense.shape)
        dense.flat[indices] = values
        return dense

    @contextlib.contextmanager
    def _open_data(self, tensor: TensorProto) -> Iterator[tuple[Any, int]]:
        """Yield the file of a tensor's external data, at that data's offset, and its length."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        with contextlib.ExitStack() as stack:
            path, file = None, self._file
            if INLINE_KEY not in entries:
                path, resolved = self._find_data_file(location)
                file = stack.enter_context(resolved.open("rb"))
            offset = int(entries.get("offset", 0))
            length = int(entries["length"]) if "length" in entries else _count_bytes(tensor)
            file_size = file.seek(0, os.SEEK_END)
            if not 0 <= offset <= offset + length <= file_size:
                raise ModelFileError(
                    f"its external data, {location!r}, is cut short: it has {file_size} bytes, and "
                    f"{tensor.name!r} needs {length} from offset {offset}. Download it again."
                )
            self.data_spans.append(DataSpan(path, offset, length))
            file.seek(offset)
            yield file, length

    def _find_data_file(self, location: str) -> tuple[Path, Path]:
        """The path of a data file as the model names it, and with its links resolved."""
        resolved = _locate_external_data(location, self._path)
        path = Path(self._path or "").parent / location.replace("\0", "")
        # Raw data may start like any format, so only the long signatures prove anything.
        if path not in self.data_files and (found := detect_format(resolved)) in FAILED_DOWNLOADS:
            raise ModelFileError(
                f"its external data, {location!r}, is {found.description}. {found.remedy}"
            )
        self.data_files.add(path)
        return path, resolved


def _check_shape(tensor: TensorProto | SparseTensorProto) -> None:
    if any(size < 0 for size in tensor.dims):
        raise ValueError(f"its shape {list(tensor.dims)} has a negative size")


def _count_bytes(tensor: TensorProto) -> int:
    """The size of a tensor's data, in which elements of 2, 4 or 6 bits are packed."""
    packed = re.match(r"(?:u?int|float)([246])(?!\d)", type_name(tensor.data_type))
    itemsize = numpy_dtype(type_name(tensor.data_type)).itemsize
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
