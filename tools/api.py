"""The snapshot of the public API. `python -m tools.api` adds to it, and refuses to take away."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tenon.core.files import replace_atomically

SNAPSHOT = Path(__file__).parent.parent / "tests" / "project" / "api.txt"

# For each public name, its parameters if it is callable. A parameter is `name` or `name=default`,
# or one of the markers that a signature has: `*`, `*name` and `**name`.
Api = dict[str, list[str] | None]


def _default(value: Any) -> str:
    is_plain = isinstance(value, int | float | str | tuple | None)
    return repr(value).replace(", ", ",") if is_plain else "..."


def _parameters(value: Any) -> list[str] | None:
    try:
        named = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    words: list[str] = []
    for p in named:
        if p.kind is p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(stars + p.name + ("" if p.default is p.empty else f"={_default(p.default)}"))
    return words


def _members(path: str, value: Any) -> Iterator[tuple[str, list[str] | None]]:
    if isinstance(value, ModuleType):
        yield path, None
        for name in value.__all__:
            inner = getattr(value, name, None)
            inner = importlib.import_module(f"{path}.{name}") if inner is None else inner
            yield from _members(f"{path}.{name}", inner)
        return
    yield path, _parameters(value)
    if not isinstance(value, type):
        return
    # What a class inherits from a public one is listed there.
    for base in value.__mro__:
        if base is not value and base.__name__ in ("Module", "Tensor", "Optimizer", "LRScheduler"):
            break
        for name in vars(base) if base.__module__.startswith("tenon") else ():
            if not name.startswith("_"):
                yield f"{path}.{name}", _parameters(getattr(value, name, None))


def current() -> Api:
    return dict(sorted(_members("tenon", importlib.import_module("tenon")), key=lambda m: m[0]))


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
    if faults := breaks(promised(), api := current()):
        sys.exit("\n".join([*faults, "Keep these working, with `deprecated` if they must retire."]))
    lines = [
        name if words is None else f"{name}({', '.join(words)})" for name, words in api.items()
    ]
    with replace_atomically(SNAPSHOT) as file:
        file.write("\n".join([*lines, ""]).encode())
