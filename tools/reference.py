"""Generates the manual's reference pages for the Python API and the command line."""

import argparse
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import tenon
from tenon.dispatch.op import InPlaceOp, Op
from tools import public

_NOTICE = "<!-- Derived from the source by `make derive`. Do not edit. -->"


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def summary_of(value: Any) -> str:
    """The first paragraph of a docstring, or "" if the value is not defined by Tenon."""
    function = getattr(value, "fget", None) or getattr(value, "func", value)
    is_own = (getattr(function, "__module__", None) or "").startswith("tenon")
    text = (function.__doc__ or "") if is_own and callable(function) else ""
    return " ".join(text.partition("\n\n")[0].split())


def _usage(entry: public.Name, is_member: bool = False) -> str:
    words = entry.parameters
    if words and is_member and words[0] in ("self", "x"):
        words = words[1:]
    return entry.name + ("" if words is None else f"({', '.join(words)})")


def _join_usages(members: list[public.Name]) -> str:
    return ", ".join(f"`{_usage(member, is_member=True)}`" for member in members)


def _rows(entry: public.Name, members: list[public.Name]) -> Iterator[str]:
    """The table rows of a function or a class. A member with a docstring has its own row."""
    members = [
        x
        for x in members
        if not isinstance(x.value, Op | InPlaceOp) and _is_worth_listing(x, entry)
    ]
    plain = _join_usages([member for member in members if not summary_of(member.value)])
    summary = f"{summary_of(entry.value)} {f'It has {plain}.' if plain else ''}"
    yield row(f"`{_usage(entry)}`", summary.strip())
    for member in members:
        if summary := summary_of(member.value):
            yield row(f"`{entry.name}.{_usage(member, is_member=True)}`", summary)


def _module_section(module: ModuleType, names: list[public.Name]) -> Iterator[str]:
    own = [entry for entry in names if entry.owner == module.__name__]
    yield from (f"## {module.__name__}", "", " ".join(module.__doc__.split("\n\n")[0].split()), "")
    constants = [x for x in own if not callable(x.value) and not isinstance(x.value, ModuleType)]
    if constants:
        yield from ("Constants: " + ", ".join(f"`{entry.name}`" for entry in constants) + ".", "")
    rows = []
    for entry in (x for x in own if callable(x.value) and not isinstance(x.value, Op)):
        rows += _rows(entry, [x for x in names if x.owner == entry.path])
    if rows:
        yield from ("| Name | What it is |", "|---|---|", *rows, "")


def _is_worth_listing(member: public.Name, owner: public.Name) -> bool:
    """A layer's weights and standard methods are as in PyTorch, and are not listed."""
    is_layer = owner.owner == "tenon.nn" and owner.name != "Module"
    is_usual = member.name.startswith("reset_") or member.parameters in (None, ["self", "input"])
    return not (is_layer and is_usual)


def _api_page() -> Iterator[str]:
    names = list(public.exported_names())
    yield from (_NOTICE, "# Python API", "")
    yield "These names and [the ops](ops.md) are [the whole public API](index.md#compatibility)."
    yield from (
        "A name with no description behaves as in PyTorch. `help()` shows the full docstrings.",
        "",
    )
    for module in [tenon, *(entry.value for entry in names if isinstance(entry.value, ModuleType))]:
        yield from _module_section(module, names)
    yield from ("## Objects that Tenon returns", "", "Their classes cannot be imported.", "")
    yield from ("| Object | Members |", "|---|---|")
    for path, (origin, _) in public.RETURNED.items():
        yield row(origin.removesuffix("."), _join_usages(public.returned_names(path)))


def _argument_row(action: argparse.Action) -> str:
    value = action.metavar or "/".join(action.choices or ()) or action.dest.upper()
    value = {0: "", "?": f"[{value}]", "+": f"{value}..."}.get(action.nargs, value)
    meaning = re.sub(r"[*_<]", r"\\\g<0>", (action.help or "") % vars(action))
    usage = f"{', '.join(action.option_strings)} {value}".strip()
    return row(f"`{usage}`", meaning + " (required)" * (action.required and _is_option(action)))


def _commands_page() -> Iterator[str]:
    yield from (_NOTICE, "# Command line", "")
    yield "`python -m tenon` is the same command. The exit status is 1 after a failure, and 2 after"
    yield "a usage error."
    for command in public.commands():
        yield from ("", f"## {command.name}", "", command.summary)
        if command.arguments:
            yield from ("", "| Argument | Meaning |", "|---|---|")
            yield from map(_argument_row, sorted(command.arguments, key=_is_option))


def _is_option(action: argparse.Action) -> bool:
    return bool(action.option_strings)


def pages() -> dict[str, str]:
    lines = {"docs/api.md": _api_page(), "docs/commands.md": _commands_page()}
    return {path: "\n".join([*page, ""]) for path, page in lines.items()}
