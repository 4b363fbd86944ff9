"""Parses a pickle into inert placeholder objects.

Nothing that the pickle names is imported or called.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import Any

_LITERAL_OPCODES = (
    *("NONE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE"),
)
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# TorchScript calls the functions of this module only to tag a list or a dictionary with its type.
_TYPE_TAG_MODULE = "torch.jit._pickle."


@dataclass(eq=False, repr=False)
class PickledObject:
    """Stands for a global name, a call of one, or an instance with its attributes."""

    name: str
    arguments: Any = ()
    state: dict[Any, Any] = field(default_factory=dict)


def unpickle(data: bytes) -> Any:
    """Interprets the opcodes that TorchScript writes, and refuses all others."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop_from(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name
        if name in _LITERAL_OPCODES:
            stack.append(argument)
        elif name in ("NEWTRUE", "NEWFALSE"):
            stack.append(name == "NEWTRUE")
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if name == "EMPTY_LIST" else {})
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("BINPUT", "LONG_BINPUT"):
            memo[argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "TUPLE" or name in _TUPLE_LENGTHS:
            start = marks.pop() if name == "TUPLE" else len(stack) - _TUPLE_LENGTHS[name]
            stack.append(pop_from(start))
        elif name in ("APPEND", "APPENDS"):
            items = pop_from(-1 if name == "APPEND" else marks.pop())
            stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = pop_from(-2 if name == "SETITEM" else marks.pop())
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name == "GLOBAL":
            stack.append(PickledObject(str(argument).replace(" ", ".")))
        elif name in ("REDUCE", "NEWOBJ"):
            callee, arguments = pop_from(-2)
            is_tag = callee.name.startswith(_TYPE_TAG_MODULE)
            stack.append(arguments[0] if is_tag else PickledObject(callee.name, arguments))
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif name not in ("PROTO", "BINPERSID", "STOP"):
            raise ValueError(f"its pickle has the opcode {name}, which TorchScript does not write")
    return stack.pop()
