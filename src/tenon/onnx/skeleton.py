"""Reads an ONNX file without the elements of its large tensors.

Parsing a whole file would hold each weight three times: in the file's bytes, in the protobuf and in
its tensor. So the parser gets a *skeleton*, in which each large tensor is external data that lies
in the file itself.
"""

from __future__ import annotations

import os
from typing import BinaryIO

from tenon.importers.protobuf import encode_field, read_fields
from tenon.onnx.protos import TensorProto

# The key of the `external_data` entry that marks such a tensor.
INLINE_KEY = "tenon.inline"

_MIN_BYTES = 1024
# For each message of onnx.proto, the numbers of the fields that lead to a tensor.
_PATHS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
# The fields of `TensorProto` that hold little-endian elements, and the type that each requires.
_ELEMENT_FIELDS = {9: None, 4: TensorProto.FLOAT, 10: TensorProto.DOUBLE}
_DATA_TYPE_FIELD = 2
# The fields for dims, data_type, name, doc_string and metadata_props.
_DESCRIPTIVE_FIELDS = (1, 2, 8, 12, 16)
_DATA_LOCATION_FIELD = 14


class _FileBytes:
    """The bytes of a file, which are read when they are sliced."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getitem__(self, span: slice) -> bytes:
        self._file.seek(span.start)
        return self._file.read(span.stop - span.start)


def read_skeleton(file: BinaryIO) -> bytes:
    """The serialized skeleton of the model in a seekable file. Damage raises `ValueError`."""
    return _strip(_FileBytes(file), "model", slice(0, file.seek(0, os.SEEK_END)))


def _strip(data: _FileBytes, message: str, span: slice) -> bytes:
    if message == "tensor":
        return _strip_tensor(data, span)
    parts = []
    copied = span.start
    for field in read_fields(data, span.start, span.stop):
        inner = _PATHS[message].get(field.number)
        if inner and field.value is None and field.end - field.data_start >= _MIN_BYTES:
            stripped = _strip(data, inner, slice(field.data_start, field.end))
            parts += [data[copied : field.start], encode_field(field.number, stripped)]
            copied = field.end
    return b"".join([*parts, data[copied : span.stop]])


def _strip_tensor(data: _FileBytes, span: slice) -> bytes:
    fields = list(read_fields(data, span.start, span.stop))
    data_type = {field.number: field.value for field in fields}.get(_DATA_TYPE_FIELD)
    others = [
        field
        for field in fields
        if field.number not in _DESCRIPTIVE_FIELDS
        and (field.number, field.value) != (_DATA_LOCATION_FIELD, TensorProto.DEFAULT)
    ]
    if len(others) != 1 or _ELEMENT_FIELDS.get(others[0].number, -1) not in (None, data_type):
        return data[span]
    (elements,) = others
    reference = TensorProto(data_location=TensorProto.EXTERNAL)
    reference.external_data.add(key=INLINE_KEY)
    reference.external_data.add(key="offset", value=str(elements.data_start))
    reference.external_data.add(key="length", value=str(elements.end - elements.data_start))
    # Serialized messages merge when they are concatenated.
    kept = data[span.start : elements.start] + data[elements.end : span.stop]
    return kept + bytes(reference.SerializeToString())
