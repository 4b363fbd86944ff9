"""Parses a pickle into plain values and inert placeholder objects.

Nothing that the pickle names is imported or called. A malformed pickle raises `ValueError`,
`LookupError`, `TypeError` or `AttributeError`, which each reader turns into its own message.
"""

from __future__ import annotations

import io
import os
import pickletools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

from tenon.core.errors import ModelFileError

# A tensor takes about 30 opcodes, and a number in a list takes one.
MAX_OPCODES = 20_000_000
MAX_KEY_ITEMS = 256

_LITERAL_OPCODES = {
    *("NONE", "INT", "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_EMPTY_CONTAINERS = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# TorchScript calls the functions of this module only to tag a list or a dictionary with its type.
_TYPE_TAG_MODULE = "torch.jit._pickle."

T = TypeVar("T")


@dataclass(eq=False, repr=False, slots=True)
class PickledObject:
    """Stands for a global name, or for the result of calling it with `arguments`.

    The pickle may then set the result's `state`, append `items` to it, and assign `entries` in it.
    """

    name: str
    arguments: Any = None
    state: Any = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    entries: dict[Any, Any] = field(default_factory=dict)


def hashable(key: T) -> T:
    """Return `key` if it is small. Hashing a huge or deeply nested key can hang or crash Python."""
    parts: list[Any] = [key]
    for part in parts:
        if isinstance(part, slice):
            raise ValueError("a key of a dict or a set is a slice")
        if isinstance(part, tuple | frozenset):
            if len(parts) + len(part) > MAX_KEY_ITEMS:
                raise ValueError(f"a key of a dict or a set has more than {MAX_KEY_ITEMS} items")
            parts.extend(part)
        elif isinstance(part, int) and part.bit_length() > 64:
            raise ValueError("a key of a dict or a set is an integer of more than 64 bits")
    return key


class _BoundedReader:
    """Keeps a damaged length from making a file's `read` allocate more than the file holds."""

    def __init__(self, file: BinaryIO) -> None:
        start = file.tell()
        self._size = file.seek(0, os.SEEK_END) - start
        file.seek(start)
        self._file = file
        self.readline = file.readline

    def read(self, count: int) -> bytes:
        return self._file.read(min(count, self._size))


def unpickle(
    source: bytes | BinaryIO,
    persistent_load: Callable[[Any], Any] = lambda identifier: identifier,
    encoding: str = "utf-8",
) -> Any:
    """Parse one pickle of protocol 2 to 5. A seekable file is left at the pickle's end.

    `persistent_load` gives the value of a persistent id. `encoding` is that of Python 2's strings,
    and encoding one again with "surrogateescape" gives its original bytes.
    """
    file: Any = io.BytesIO(source) if isinstance(source, bytes) else _BoundedReader(source)
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    argument: Any
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count == MAX_OPCODES:
            raise ModelFileError(
                f"its pickle has more than {MAX_OPCODES} opcodes, which is the limit. "
                "Save long lists as tensors."
            )
        name = opcode.name
        if name in _LITERAL_OPCODES:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name == "TUPLE" or name in _TUPLE_LENGTHS:
            start = marks.pop() if name == "TUPLE" else len(stack) - _TUPLE_LENGTHS[name]
            stack.append(tuple(pop_from(start)))
        elif name in ("NEWTRUE", "NEWFALSE"):
            stack.append(name == "NEWTRUE")
        elif name in ("SHORT_BINSTRING", "BINSTRING"):
            stack.append(argument.encode("latin-1").decode(encoding, "surrogateescape"))
        elif name in _EMPTY_CONTAINERS:
            stack.append(_EMPTY_CONTAINERS[name]())
        elif name in ("APPEND", "APPENDS"):
            items = pop_from(-1 if name == "APPEND" else marks.pop())
            target = stack[-1]
            (target.items if isinstance(target, PickledObject) else target).extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = pop_from(-2 if name == "SETITEM" else marks.pop())
            _set_items(stack[-1], zip(items[::2], items[1::2], strict=True))
        elif name == "ADDITEMS":
            items = pop_from(marks.pop())
            set.update(stack[-1], map(hashable, items))
        elif name == "FROZENSET":
            stack.append(frozenset(map(hashable, pop_from(marks.pop()))))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            parts = argument.split(" ") if name == "GLOBAL" else pop_from(-2)
            stack.append(PickledObject(".".join(part[:200] for part in parts)))
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            callee, arguments, *_keywords = pop_from(-3 if name == "NEWOBJ_EX" else -2)
            is_tag = callee.name.startswith(_TYPE_TAG_MODULE)
            stack.append(arguments[0] if is_tag else PickledObject(callee.name, arguments))
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif name == "BINPERSID":
            stack.append(persistent_load(stack.pop()))
        elif name in ("POP", "POP_MARK"):
            pop_from(-1 if name == "POP" else marks.pop())
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"its pickle has the opcode {name}, which no checkpoint uses")
    return stack.pop()


def _set_items(target: Any, pairs: Iterable[tuple[Any, Any]]) -> None:
    entries = target.entries if isinstance(target, PickledObject) else target
    dict.update(entries, ((hashable(key), value) for key, value in pairs))
