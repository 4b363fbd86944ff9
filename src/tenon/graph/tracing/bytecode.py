"""Finds the variables, attributes and items that a function's bytecode may read or write.

`self.config["scale"]` is the access path `self`, `.config`, `["scale"]`. Any instruction that this
module does not recognise ends a path, and the value at its end then counts as used in full. So an
unknown version of Python makes the analysis less precise, but does not make it miss an access.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple

# The names through which code can reach an attribute that its bytecode does not spell out.
_REFLECTION = frozenset({"getattr", "hasattr", "setattr", "delattr", "vars"})
_IGNORED_OPCODES = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL")

# What an instruction does, whatever its name is in this version of Python.
_ACTIONS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "load_global"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "store_global"),
    **dict.fromkeys(("STORE_FAST", "STORE_DEREF"), "store_local"),
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), "load_local"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), "load_attribute"),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), "store_attribute"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "load_constant"),
    "BINARY_SUBSCR": "load_item",
    "STORE_SUBSCR": "store_item",
}


class Accessor(NamedTuple):
    """One link of an access path: `.key`, `[key]`, or every element of a `for` loop."""

    type: Literal["attribute", "item", "elements"]
    key: Any = None


class AccessPath(NamedTuple):
    variable: str
    is_global: bool
    accessors: tuple[Accessor, ...] = ()
    # Whether the value at the end goes where this analysis cannot see, such as into a call.
    escapes: bool = True

    def extended(self, accessor: Accessor) -> AccessPath:
        return self._replace(accessors=(*self.accessors, accessor))


@dataclass
class CodeAccesses:
    """Everything that one code object may access, in any of its branches."""

    paths: set[AccessPath] = field(default_factory=set)
    # The attributes that it accesses on values of unknown origin, such as the result of a call.
    attribute_names: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    # Whether it may access attributes by computed names.
    uses_reflection: bool = False


class _Instruction(NamedTuple):
    action: str
    argument: Any = None
    is_jump_target: bool = False


def _decode(code: CodeType) -> list[_Instruction]:
    """The instructions of `code`, in a form that is the same in every version of Python."""
    result: list[_Instruction] = []
    is_jump_target = False
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        is_jump_target |= instruction.is_jump_target
        if name in _IGNORED_OPCODES:
            continue
        if "_FAST" in name and isinstance(argument, tuple):
            # One instruction accesses two locals, as STORE_FAST_LOAD_FAST does.
            first = "store_local" if name.startswith("STORE") else "load_local"
            second = "store_local" if name.endswith("STORE_FAST") else "load_local"
            result.append(_Instruction(first, argument[0], is_jump_target))
            result.append(_Instruction(second, argument[1]))
        elif name.startswith("LOAD_FAST"):
            result.append(_Instruction("load_local", argument, is_jump_target))
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            result.append(_Instruction("load_item", None, is_jump_target))
        else:
            result.append(_Instruction(_ACTIONS.get(name, name), argument, is_jump_target))
        is_jump_target = False
    return result


def _parameter_names(code: CodeType) -> tuple[str, ...]:
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[:count]


class _Parser:
    def __init__(self, code: CodeType) -> None:
        self.accesses = CodeAccesses()
        self._instructions = _decode(code)
        self._position = 0
        self._store_counts = Counter(
            instruction.argument
            for instruction in self._instructions
            if instruction.action == "store_local"
        )
        # The locals that have a value when the function starts.
        self._initial_locals = {*_parameter_names(code), *code.co_freevars}
        self._cell_names = code.co_cellvars
        # The path that each local stands for, as `config` does after `config = self.config`.
        self._aliases: dict[str, AccessPath] = {}

    def parse(self) -> None:
        while self._position < len(self._instructions):
            action, argument, _ = self._instructions[self._position]
            self._position += 1
            if action == "load_global" and argument in ("getattr", "hasattr"):
                self.accesses.uses_reflection |= not self._parse_constant_getattr()
            elif action in ("load_global", "load_local"):
                self.accesses.uses_reflection |= argument in _REFLECTION
                if path := self._parse_path(action, argument):
                    self._add_path(path)
            elif action == "store_global":
                self.accesses.paths.add(AccessPath(argument, True, escapes=False))
            elif action in ("load_attribute", "store_attribute", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
                self.accesses.attribute_names.add(argument)
            elif action == "IMPORT_NAME":
                self.accesses.imports.add(argument)
            elif action == "MATCH_CLASS":
                self.accesses.uses_reflection = True

    def _accept(self, *actions: str) -> list[_Instruction]:
        """Consume the next instructions if they are these, and no jump leads between them."""
        following = self._instructions[self._position : self._position + len(actions)]
        if tuple(instruction.action for instruction in following) != actions:
            return []
        # The only jump to FOR_ITER is the one that repeats its own loop.
        if any(each.is_jump_target and each.action != "FOR_ITER" for each in following):
            return []
        self._position += len(actions)
        return following

    def _parse_path(self, action: str, variable: str) -> AccessPath | None:
        """Parse the longest path from a variable. Returns it, if it is still to be added."""
        is_global = action == "load_global"
        if is_global or variable in self._initial_locals:
            path = AccessPath(variable, is_global)
        elif variable in self._aliases:
            path = self._aliases[variable]
        else:
            return None
        is_reassigned = not is_global and variable in self._initial_locals & {*self._store_counts}
        while True:
            if found := self._accept("load_attribute") or self._accept("store_attribute"):
                path = path.extended(Accessor("attribute", found[0].argument))
                if is_reassigned:
                    self.accesses.attribute_names.add(found[0].argument)
            elif found := (
                self._accept("load_constant", "load_item")
                or self._accept("load_constant", "store_item")
            ):
                if not isinstance(found[0].argument, int | str):
                    self.accesses.paths.add(path)
                    return None
                path = path.extended(Accessor("item", found[0].argument))
            elif is_reassigned:
                # The variable has other values too, so this path must not become an alias.
                self.accesses.paths.add(path)
                return None
            else:
                return path
            if found[-1].action.startswith("store"):
                self.accesses.paths.add(path._replace(escapes=False))
                return None

    def _add_path(self, path: AccessPath) -> None:
        """Add a path. Its value escapes unless it goes to a local that is assigned only once."""
        start = self._position
        if found := self._accept("GET_ITER", "FOR_ITER", "store_local"):
            source = path.extended(Accessor("elements"))
        else:
            found, source = self._accept("store_local"), path
        local = found[-1].argument if found else None
        is_shared = local in self._initial_locals or local in self._cell_names
        if local and self._store_counts[local] == 1 and not is_shared and not self._is_used(local):
            self._aliases[local] = source
            self.accesses.paths.add(source._replace(escapes=False))
        else:
            self._position = start
            self.accesses.paths.add(path)

    def _is_used(self, local: str) -> bool:
        """Whether an earlier instruction loads `local`, as one in a loop may."""
        earlier = self._instructions[: self._position]
        return any(each.action == "load_local" and each.argument == local for each in earlier)

    def _parse_constant_getattr(self) -> bool:
        """Parse the arguments of `getattr(path, "name", default)` as `path.name`, if possible."""
        start = self._position
        found = self._accept("load_local") or self._accept("load_global")
        if found and (path := self._parse_path(found[0].action, found[0].argument)):
            name = self._accept("load_constant", "CALL") or self._accept(
                "load_constant", "load_constant", "CALL"
            )
            if name:
                self.accesses.paths.add(path.extended(Accessor("attribute", name[0].argument)))
                return True
        self._position = start
        return False


@functools.lru_cache(maxsize=4096)
def find_accesses(code: CodeType) -> CodeAccesses:
    parser = _Parser(code)
    parser.parse()
    accesses = parser.accesses
    accesses.uses_reflection |= not {"__dict__", "attrgetter"}.isdisjoint(code.co_names)
    if accesses.uses_reflection:
        constants = [item for c in code.co_consts for item in (c if type(c) is tuple else [c])]
        accesses.attribute_names.update(item for item in constants if isinstance(item, str))
    if any(each.opname == "STORE_ATTR" for each in dis.get_instructions(code)):
        # After an assignment, a path may lead to a different object than it did at the start.
        accesses.attribute_names.update(code.co_names)
    return accesses
