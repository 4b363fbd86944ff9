"""Reads protobuf messages by field number, so that a Paddle model needs no optional package."""

from __future__ import annotations

import struct
from typing import Any

from tenon.importers.protobuf import read_fields, read_varint
from tenon.paddle.program import TensorType, element_type_name


class Message:
    """The fields of one message, by number. Damaged data raises `ValueError` or `TypeError`."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[Any]] = {}
        for field in read_fields(data, 0, len(data)):
            item = data[field.data_start : field.end] if field.value is None else field.value
            self._fields.setdefault(field.number, []).append(item)

    def integers(self, number: int) -> list[int]:
        values = []
        for item in self._fields.get(number, ()):
            if isinstance(item, int):
                values.append(item)
                continue
            offset = 0
            while offset < len(item):
                value, offset = read_varint(item, offset)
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
