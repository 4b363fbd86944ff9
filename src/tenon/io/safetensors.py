"""Reads and writes safetensors files: a length, a JSON header, then the tensors' row-major bytes.

Values stream between the file and each tensor's own memory, so no second copy is ever held.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import as_numpy
from tenon.core.errors import ModelFileError, ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.tensor import Tensor
from tenon.importers.formats import SAFETENSORS_FORMATS, FileFormat, detect_format
from tenon.io.tensor_reader import GET_IT_AGAIN, TensorReader, damaged_file_error, has_invalid_bools

# The one key of the header that does not name a tensor.
METADATA_KEY = "__metadata__"

_CODES = "BOOL U8 I8 I16 I32 I64 F16 BF16 F32 F64"
_DTYPES_BY_CODE = dict(zip(_CODES.split(), dtypes.DTYPES, strict=True))
_CODES_BY_DTYPE = {dtype: code for code, dtype in _DTYPES_BY_CODE.items()}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000


class _HeaderEntry(NamedTuple):
    """One tensor. Its data is the bytes from `begin` to `end`, counted from the header's end."""

    begin: int
    end: int
    name: str
    layout: Layout


def write_tensors(file: BinaryIO, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    # With the widest dtypes first, every tensor is aligned for a reader that maps the file.
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())
    # The header keeps the caller's order, which is the order in which the tensors are loaded.
    header: dict[str, Any] = {METADATA_KEY: metadata, **dict.fromkeys(tensors)}
    offset = 0
    for name in names:
        x = tensors[name]
        span = [offset, offset + x.nbytes]
        offset += x.nbytes
        header[name] = {"dtype": _CODES_BY_DTYPE[x.dtype], "shape": x.shape, "data_offsets": span}
    try:
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        context = error.object[max(error.start - 20, 0) : error.end]
        raise ModelFileError(
            f"a name is not valid Unicode: it has a lone surrogate, at {context!a}. Rename it."
        ) from None
    text += b" " * (-len(text) % _LENGTH_BYTES)
    if len(text) > _MAX_HEADER_BYTES:
        raise ModelFileError(
            f"names and plain values take {len(text)} bytes, and a file holds up to "
            f"{_MAX_HEADER_BYTES}. Turn long lists into tensors."
        )
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in names:
        file.write(np.ravel(as_numpy(tensors[name])).view(np.uint8).data)


def read_tensors(
    file: BinaryIO, use_mmap: bool = False
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read the tensors, in the header's order, and the metadata. The file is not trusted."""
    reader = TensorReader(file, use_mmap)
    size = reader.size
    header = _read_header(file, size)
    data_start = file.tell()
    metadata = _pop_metadata(header)

    entries = sorted(_parse_entry(name, fields) for name, fields in header.items())
    end = 0
    for entry in entries:
        if entry.begin != end:
            raise damaged_file_error(
                f"'{entry.name}' does not start where the previous tensor ends, at byte {end}, "
                f"but at byte {entry.begin}"
            )
        end = entry.end
    expected_size = data_start - reader.start + end
    if size < expected_size:
        raise ModelFileError(
            f"the file is cut short: it has {size} bytes of {expected_size}. {GET_IT_AGAIN}"
        )
    if size > expected_size:
        raise damaged_file_error(
            f"it has {size} bytes, and its header accounts for {expected_size}"
        )
    tensors = {entry.name: reader.read(data_start + entry.begin, entry.layout) for entry in entries}
    for name, x in tensors.items():
        if has_invalid_bools(x):
            raise damaged_file_error(f"'{name}' holds booleans that are neither 0 nor 1")
    return {name: tensors[name] for name in header}, metadata


def read_metadata(file: BinaryIO) -> dict[str, str]:
    """Read the metadata, and none of the tensors."""
    return _pop_metadata(_read_header(file, TensorReader(file, False).size))


def _pop_metadata(header: dict[str, Any]) -> dict[str, str]:
    metadata = header.pop(METADATA_KEY, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise damaged_file_error("its metadata is not a table of strings")
    return metadata


def _read_header(file: BinaryIO, size: int) -> dict[str, Any]:
    if size == 0:
        raise ModelFileError(f"the file is empty. {GET_IT_AGAIN}")
    start = file.tell()
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    text = file.read(min(length, size)) if length <= _MAX_HEADER_BYTES else b""
    if length > _MAX_HEADER_BYTES or (size > _LENGTH_BYTES and not text.startswith(b"{")):
        file.seek(start)
        file_format = detect_format(file)
        if file_format not in (FileFormat.UNKNOWN, *SAFETENSORS_FORMATS):
            raise ModelFileError(file_format.mismatch("a safetensors file"))
        raise ModelFileError(
            "this is not a safetensors file or another format that Tenon knows, or its start is "
            "damaged. Check the path. If it is right, get the file again."
        )
    if size < _LENGTH_BYTES + length:
        raise ModelFileError(f"the file is cut short: it ends within its header. {GET_IT_AGAIN}")
    try:
        header: dict[str, Any] = json.loads(text.decode(), object_pairs_hook=_reject_duplicate_keys)
    except (ValueError, RecursionError):
        raise damaged_file_error("its header is not JSON, or has one name twice") from None
    return header


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError
    return result


def _parse_entry(name: str, fields: Any) -> _HeaderEntry:
    match fields:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, begin, end)
        ):
            if code not in _DTYPES_BY_CODE:
                raise ModelFileError(
                    f"'{name}' has the dtype {code}, which Tenon lacks. "
                    f"Save it as one of {', '.join(_DTYPES_BY_CODE)}."
                )
            if end - begin != math.prod(shape) * _DTYPES_BY_CODE[code].itemsize:
                raise damaged_file_error(
                    f"'{name}' has {end - begin} bytes for {code} of shape {shape}"
                )
            try:
                return _HeaderEntry(begin, end, name, dense_layout(_DTYPES_BY_CODE[code], shape))
            except (ShapeError, MemoryError):
                raise damaged_file_error(
                    f"'{name}' has the shape {shape}, which no tensor can have"
                ) from None
    raise damaged_file_error(f"'{name}' has no valid dtype, shape and data_offsets")
