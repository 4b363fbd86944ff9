"""Reads protobuf's wire format, so that a Paddle model needs no optional package."""

from __future__ import annotations

import struct
from typing import Any

from tenon.paddle.program import TensorType, element_type_name

_VARINT = 0
_LENGTH_DELIMITED = 2
# The size in bytes of each wire type that has a fixed one.
_FIXED_SIZES = {1: 8, 5: 4}


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """The signed 64-bit integer at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, offset + index + 1
    raise ValueError("a number has no end")


class Message:
    """The fields of one message, by number. Damaged data raises `ValueError` or `TypeError`."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[Any]] = {}
        offset = 0
        while offset < len(data):
            key, offset = _read_varint(data, offset)
            number, wire_type = divmod(key, 8)
            value: int | bytes
            if wire_type == _VARINT:
                value, offset = _read_varint(data, offset)
            else:
                size = _FIXED_SIZES.get(wire_type, -1)
                if wire_type == _LENGTH_DELIMITED:
                    size, offset = _read_varint(data, offset)
                if not 0 <= size <= len(data) - offset:
                    raise ValueError("a field runs past the end of its message")
                value = data[offset : offset + size]
                offset += size
            self._fields.setdefault(number, []).append(value)

    def integers(self, number: int) -> list[int]:
        values = []
        for item in self._fields.get(number, ()):
            if isinstance(item, int):
                values.append(item)
                continue
            offset = 0
            while offset < len(item):
                value, offset = _read_varint(item, offset)
                values.append(value)
        return values

    def floats(self, number: int, code: str) -> list[float]:
        """`code` is "f" for a field of floats, and "d" for a field of doubles."""
        data = b"".join(self._fields.get(number, ()))
        if len(data) % struct.calcsize(code):
            raise ValueError("a float is cut short")
        return [value for (value,) in struct.iter_unpack(f"<{code}", data)]

    def strings(self, number: int) -> list[str]:
        return [str(item, "utf-8", "replace") for item in self._fields.get(number, ())]

    def messages(self, number: int) -> list[Message]:
        return [Message(item) for item in self._fields.get(number, ())]

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def string(self, number: int) -> str:
        return (self.strings(number) or [""])[-1]

    def message(self, number: int) -> Message:
        return Message(b"".join(self._fields.get(number, ())))


def read_tensor_type(description: Message) -> TensorType:
    """Read a `TensorDesc`, which both programs and weights hold."""
    return TensorType(element_type_name(description.integer(1)), description.integers(2))
