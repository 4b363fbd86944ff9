"""The snapshot of the public API. `python -m tools.api` adds to it, and refuses to take away.

It also writes the manual's pages of reference.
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

# For each public name or command, its parameters if it has any, as `public.parameters_of` has them.
Api = dict[str, list[str] | None]


def _flags(arguments: list[argparse.Action]) -> list[str]:
    """A command's arguments as parameters. Its options are those that go by name."""

    def word(name: str, action: argparse.Action) -> str:
        is_needed = action.required and action.nargs not in ("?", "*")
        default = None if action.default is argparse.SUPPRESS else action.default
        return name if is_needed else f"{name}={default}"

    positional = [word(x.metavar or x.dest, x) for x in arguments if not x.option_strings]
    return [
        *positional,
        "*",
        *sorted(word(flag, x) for x in arguments for flag in x.option_strings),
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
        api[name] = [word for word in parameters.split(", ") if word] if is_callable else None
    return api


def _positional(words: list[str]) -> list[str]:
    stars = [place for place, word in enumerate(words) if word.startswith("*")]
    return [word.partition("=")[0] for word in words[: min(stars, default=len(words))]]


def _faults(old: list[str], new: list[str]) -> Iterator[str]:
    defaults = {word.partition("=")[0]: word for word in new}
    for word in old:
        now = defaults.get(word.partition("=")[0])
        if word != "*" and (now is None or ("=" in word and now != word)):
            yield f"lost the argument {word}"
    if _positional(new)[: len(_positional(old))] != _positional(old):
        yield "changed the order of its arguments"
    for word in set(new) - set(old):
        if "=" not in word and not word.startswith("*"):
            yield f"now needs the argument {word}"


def breaks(old: Api, new: Api) -> list[str]:
    """What a program written against `old` could no longer do."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name, words in old.items():
        if words is not None and name in new:
            found += [f"{name} {fault}" for fault in _faults(words, new[name] or [])]
    return found


if __name__ == "__main__":
    api = current()
    if SNAPSHOT.exists() and (faults := breaks(promised(), api)):
        sys.exit("\n".join([*faults, "Keep these working, with `deprecated` if they must retire."]))
    lines = [
        name if words is None else f"{name}({', '.join(words)})" for name, words in api.items()
    ]
    for path, text in {SNAPSHOT: "\n".join([*lines, ""]), **reference.pages()}.items():
        with replace_atomically(ROOT / path) as file:
            file.write(text.encode())
