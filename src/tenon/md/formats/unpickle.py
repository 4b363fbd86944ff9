"""Reads a pickle into inert stand-ins. It imports nothing and calls nothing that the data names."""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import Any

_LITERALS = (
    *("NONE", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE"),
)
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# With these TorchScript only tags the type of a list or a dictionary.
_TAGS = "torch.jit._pickle."


@dataclass(eq=False, repr=False)
class Call:
    """Stands for a global, for a call of one, or for an instance with its attributes."""

    name: str
    arguments: Any = ()
    state: dict[Any, Any] = field(default_factory=dict)


def unpickle(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name
        if name in _LITERALS:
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
        elif name == "TUPLE" or name in _TUPLES:
            stack.append(take(marks.pop() if name == "TUPLE" else len(stack) - _TUPLES[name]))
        elif name in ("APPEND", "APPENDS"):
            items = take(-1 if name == "APPEND" else marks.pop())
            stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = take(-2 if name == "SETITEM" else marks.pop())
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name == "GLOBAL":
            stack.append(Call(str(argument).replace(" ", ".")))
        elif name in ("REDUCE", "NEWOBJ"):
            callee, arguments = take(-2)
            is_tag = callee.name.startswith(_TAGS)
            stack.append(arguments[0] if is_tag else Call(callee.name, arguments))
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif name not in ("PROTO", "BINPERSID", "STOP"):
            raise ValueError(f"its pickle has the instruction {name}")
    return stack.pop()
