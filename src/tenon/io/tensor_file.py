"""The safetensors container: a length, a JSON header, then every tensor's row-major bytes.

Values stream between the file and each tensor's own memory, so no second copy is ever held.
"""

import json
import math
import os
from collections.abc import Mapping
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.arrays import array_of
from tenon.core.errors import ModelFileError, ShapeError
from tenon.core.layout import Layout, dense
from tenon.core.tensor import Tensor
from tenon.importers.formats import SAFETENSORS_FORMATS, FileFormat, detect_format

# The header's entry that is not a tensor.
METADATA = "__metadata__"

_CODES = "BOOL U8 I8 I16 I32 I64 F16 BF16 F32 F64"
_DTYPE_OF = dict(zip(_CODES.split(), dtypes.DTYPES, strict=True))
_CODE_OF = {dtype: code for code, dtype in _DTYPE_OF.items()}
_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000

_AGAIN = "Download, copy or save it again."


class _Entry(NamedTuple):
    begin: int
    end: int
    name: str
    layout: Layout


def damaged(fault: str) -> ModelFileError:
    return ModelFileError(f"the file is damaged: {fault}. {_AGAIN}")


def write_tensors(file: BinaryIO, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    # With the widest dtypes first, every tensor is aligned for a reader that maps the file.
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())
    header: dict[str, Any] = {METADATA: metadata, **dict.fromkeys(tensors)}
    offset = 0
    for name in names:
        x = tensors[name]
        span = [offset, offset := offset + x.nbytes]
        header[name] = {"dtype": _CODE_OF[x.dtype], "shape": x.shape, "data_offsets": span}
    try:
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end]
        raise ModelFileError(
            f"a name holds half of a surrogate pair, at {near!a}, and so is no Unicode. Rename it."
        ) from None
    text += b" " * (-len(text) % _LENGTH_BYTES)
    if len(text) > _MOST_HEADER_BYTES:
        raise ModelFileError(
            f"names and plain values take {len(text)} bytes, and a file holds up to "
            f"{_MOST_HEADER_BYTES}. Turn long lists into tensors."
        )
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in names:
        file.write(np.ravel(array_of(tensors[name])).view(np.uint8).data)


def read_tensors(file: BinaryIO) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, in the header's order, and the metadata. The file is not trusted."""
    if not file.seekable():
        file = BytesIO(file.read())
    start = file.tell()
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    header = _read_header(file, size)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise damaged("its metadata is not a table of strings")

    entries = sorted(_entry(name, fields) for name, fields in header.items())
    end = 0
    for entry in entries:
        if entry.begin != end:
            raise damaged(f"'{entry.name}' does not start where the tensor before it ends")
        end = entry.end
    needed = file.tell() - start + end
    if size < needed:
        raise ModelFileError(f"the file is cut short: it has {size} bytes of {needed}. {_AGAIN}")
    if size > needed:
        raise damaged(f"it has {size} bytes, and its header accounts for {needed}")
    tensors = {entry.name: _read_values(file, entry) for entry in entries}
    return {name: tensors[name] for name in header}, metadata


def _read_header(file: BinaryIO, size: int) -> dict[str, Any]:
    if size == 0:
        raise ModelFileError(f"the file is empty. {_AGAIN}")
    start = file.tell()
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    text = file.read(min(length, size) if length <= _MOST_HEADER_BYTES else 32)
    if length > _MOST_HEADER_BYTES or (size > _LENGTH_BYTES and not text.startswith(b"{")):
        file.seek(start)
        file_format = detect_format(file)
        if file_format not in (FileFormat.UNKNOWN, *SAFETENSORS_FORMATS):
            raise ModelFileError(file_format.mismatch("a safetensors file"))
        raise ModelFileError(
            "this is not a safetensors file, or its start is damaged. "
            "Give a file that tenon.save() or safetensors wrote."
        )
    if size < _LENGTH_BYTES + length:
        raise ModelFileError(f"the file is cut short: it ends within its header. {_AGAIN}")
    try:
        header: dict[str, Any] = json.loads(text.decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        raise damaged("its header is not JSON, or has one name twice") from None
    return header


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError
    return result


def _entry(name: str, fields: Any) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, begin, end)
        ):
            if code not in _DTYPE_OF:
                raise ModelFileError(
                    f"'{name}' has the dtype {code}, which Tenon lacks. "
                    f"Save it as one of {', '.join(_DTYPE_OF)}."
                )
            if end - begin != math.prod(shape) * _DTYPE_OF[code].itemsize:
                raise damaged(f"'{name}' has {end - begin} bytes for {code} of shape {shape}")
            try:
                return _Entry(begin, end, name, dense(_DTYPE_OF[code], shape))
            except (ShapeError, MemoryError):
                raise damaged(f"'{name}' has a shape that no tensor can have") from None
    raise damaged(f"'{name}' has no valid dtype, shape and data_offsets")


def _read_values(file: Any, entry: _Entry) -> Tensor:
    x = _runtime.allocate(entry.layout)
    raw = array_of(x, writable=True).reshape(-1).view(np.uint8)
    filled = 0
    while filled < raw.size:
        if not (count := file.readinto(raw[filled:])):
            raise damaged("it shrank while it was read")
        filled += count
    # Kernels rely on a boolean being 0 or 1.
    if x.dtype is dtypes.bool_ and raw.max(initial=0) > 1:
        raise damaged(f"'{entry.name}' holds booleans that are neither 0 nor 1")
    return x
