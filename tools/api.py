"""Updates the snapshot of the public API, and refuses if anything was removed or changed.

`python -m tools.api` also writes the manual's API and command-line reference pages.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import tenon
from tenon.core.files import replace_atomically
from tools import public, reference

ROOT = Path(__file__).parent.parent
SNAPSHOT = ROOT / "tests" / "project" / "api.txt"

# Maps each public name or command to its parameters, in the form of `public.parameters_of`.
Api = dict[str, list[str] | None]


def _flags(arguments: list[argparse.Action]) -> list[str]:
    """A command's arguments, written like a function's. Its options are the keyword-only ones."""

    def parameter(name: str, action: argparse.Action) -> str:
        is_required = action.required and action.nargs not in ("?", "*")
        default = None if action.default is argparse.SUPPRESS else action.default
        return name if is_required else f"{name}={default}"

    positional = [parameter(x.metavar or x.dest, x) for x in arguments if not x.option_strings]
    return [
        *positional,
        "*",
        *sorted(parameter(flag, x) for x in arguments for flag in x.option_strings),
    ]


def current() -> Api:
    names = [*public.exported_names()]
    names += [name for path in public.RETURNED for name in public.returned_names(path)]
    api = {name.path: name.parameters for name in names}
    api |= {f"tenon.inference.PASSES['{name}']": None for name in tenon.inference.PASSES}
    api |= {f"$ {command.name}": _flags(command.arguments) for command in public.commands()}
    return dict(sorted(api.items()))


def promised() -> Api:
    api: Api = {}
    for line in SNAPSHOT.read_text().splitlines():
        name, is_callable, parameters = line.removesuffix(")").partition("(")
        api[name] = (
            [parameter for parameter in parameters.split(", ") if parameter]
            if is_callable
            else None
        )
    return api


def _positional(names: list[str]) -> list[str]:
    stars = [index for index, parameter in enumerate(names) if parameter.startswith("*")]
    return [parameter.partition("=")[0] for parameter in names[: min(stars, default=len(names))]]


def _signature_breaks(old: list[str], new: list[str]) -> Iterator[str]:
    defaults = {parameter.partition("=")[0]: parameter for parameter in new}
    for parameter in old:
        now = defaults.get(parameter.partition("=")[0])
        if parameter != "*" and (now is None or ("=" in parameter and now != parameter)):
            yield f"lost the argument {parameter}"
    if _positional(new)[: len(_positional(old))] != _positional(old):
        yield "changed the order of its arguments"
    for parameter in set(new) - set(old):
        if "=" not in parameter and not parameter.startswith("*"):
            yield f"now needs the argument {parameter}"


def breaks(old: Api, new: Api) -> list[str]:
    """The changes from `old` to `new` that would break an existing program."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name, names in old.items():
        if names is not None and name in new:
            found += [f"{name} {fault}" for fault in _signature_breaks(names, new[name] or [])]
    return found


if __name__ == "__main__":
    api = current()
    if SNAPSHOT.exists() and (faults := breaks(promised(), api)):
        sys.exit("\n".join([*faults, "Keep these working. To retire one, mark it `deprecated`."]))
    lines = [
        name if names is None else f"{name}({', '.join(names)})" for name, names in api.items()
    ]
    for path, text in {SNAPSHOT: "\n".join([*lines, ""]), **reference.pages()}.items():
        with replace_atomically(ROOT / path) as file:
            file.write(text.encode())
