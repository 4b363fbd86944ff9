"""Protobuf's wire format. Damaged data raises `ValueError`."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

_VARINT = 0
_LENGTH_DELIMITED = 2
# The size in bytes of each wire type that has a fixed one.
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10


class Sliceable(Protocol):
    def __getitem__(self, span: slice, /) -> bytes: ...


class Field(NamedTuple):
    """A field of a message, from `start` to `end`. Its value follows its key and any length."""

    number: int
    # The value of a varint. It is None for any other field, whose value is its bytes.
    value: int | None
    start: int
    data_start: int
    end: int


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """The signed 64-bit integer at `offset`, and the offset after it."""
    if offset < len(data) and data[offset] < 0x80:
        return data[offset], offset + 1
    value = 0
    for index, byte in enumerate(data[offset : offset + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, offset + index + 1
    raise ValueError("a varint is truncated")


def read_fields(data: Sliceable, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in `data[start:end]`. Only their headers are read."""
    while start < end:
        header = data[start : min(start + 2 * _MAX_VARINT_BYTES, end)]
        key, header_size = read_varint(header, 0)
        number, wire_type = divmod(key, 8)
        value, size = None, _FIXED_SIZES.get(wire_type, -1)
        if wire_type == _VARINT:
            value, value_end = read_varint(header, header_size)
            size = value_end - header_size
        elif wire_type == _LENGTH_DELIMITED:
            size, header_size = read_varint(header, header_size)
        data_start = start + header_size
        if not 0 <= size <= end - data_start:
            raise ValueError("a field runs past the end of its message")
        yield Field(number, value, start, data_start, data_start + size)
        start = data_start + size


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def encode_field(number: int, content: bytes) -> bytes:
    """A field that holds a message or a string."""
    return _encode_varint(number * 8 + _LENGTH_DELIMITED) + _encode_varint(len(content)) + content
