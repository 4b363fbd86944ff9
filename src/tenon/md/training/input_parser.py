"""Reading the keys of an input file, so that none is misread or passed over in silence."""

from __future__ import annotations

import contextlib
import difflib
import json
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar, cast

from tenon.core.extras import require
from tenon.md.training.errors import InputError

T = TypeVar("T")
REQUIRED: Any = object()


# Each of these converts a value, or raises a ValueError that says what it should be.


def number(value: Any) -> float:
    # YAML 1.1 takes 1e-3 for text.
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    raise ValueError("a number")


def not_negative(value: Any) -> float:
    if number(value) < 0:
        raise ValueError("a number of 0 or more")
    return float(value)


def positive(value: Any) -> float:
    if number(value) <= 0:
        raise ValueError("a number above 0")
    return float(value)


def whole(least: int, most: int = 2**63 - 1) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        with contextlib.suppress(ValueError):
            if number(value).is_integer() and least <= float(value) <= most:
                return value if isinstance(value, int) else int(float(value))
        limits = f"of {least} or more" if most == 2**63 - 1 else f"from {least} to {most}"
        raise ValueError(f"a whole number {limits}")

    return convert


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("text in quotes")
    return value


def list_of(item: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    def convert(value: Any) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise ValueError("a list")
        try:
            return tuple(map(item, value))
        except ValueError as error:
            raise ValueError(f"a list in which each item is {error}") from None

    return convert


def one_of(*choices: str, **aliases: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        name = aliases.get(str(value).lower(), str(value).lower())
        if name not in choices:
            raise ValueError(f"what Tenon implements: {', '.join(choices)}")
        return name

    return convert


def _mapping(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise ValueError("a set of keys in braces")
    return value


def shown(value: Any) -> str:
    """A value as JSON spells it, cut short. YAML's anchors can make one endless."""
    spelled = ""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        for part in json.JSONEncoder(ensure_ascii=False, default=str).iterencode(value):
            if len(spelled := spelled + part) > 60:
                return spelled[:60] + "..."
    return spelled


class Section:
    """The keys of one level. A key that starts with `_` is a comment, and null is the default."""

    def __init__(self, file: Path, keys: dict[Any, Any], place: str = "") -> None:
        self._file, self._place = file, place
        self._left = {str(key): value for key, value in keys.items() if str(key)[:1] != "_"}
        self._known: list[str] = []
        self._sections: list[Section] = []

    def sets(self, key: str) -> bool:
        """Whether `key` is still to be taken, and is neither null, 0 nor empty."""
        return bool(self._left.get(key))

    def error(self, fault: str) -> InputError:
        """`fault` starts with a key of this section."""
        return InputError(f"{self._file}: {self._place}{fault}")

    def take(self, names: str, convert: Callable[[Any], T], default: Any = REQUIRED) -> T:
        """The value of a key. `names` is its name and then its aliases, between spaces."""
        self._known += names.split()
        given = [name for name in names.split() if name in self._left]
        if len(given) > 1:
            raise self.error(f"{given[0]} and {given[1]} are the same setting. Keep one.")
        value = self._left.pop(given[0]) if given else None
        if value is None and default is REQUIRED:
            for key in difflib.get_close_matches(names.split()[0], self._left, 1, 0.75):
                raise self._unknown(key)
            raise self.error(f"{names.split()[0]} is missing. Add it.")
        try:
            return cast(T, default) if value is None else convert(value)
        except ValueError as error:
            raise self.error(f"{given[0]} is {shown(value)}. Use {error}.") from None

    def optional(self, names: str, convert: Callable[[Any], T]) -> T | None:
        return self.take(names, convert, None)

    def section(self, name: str, required: bool = True) -> Section:
        keys: dict[Any, Any] = self.take(name, _mapping, REQUIRED if required else {})
        self._sections.append(Section(self._file, keys, f"{self._place}{name}."))
        return self._sections[-1]

    def ignore(self, names: str) -> None:
        """Keys that change neither the model nor its training."""
        for name in names.split():
            self.optional(name, bool)

    def refuse(self, names: str, harmless: Collection[Any] = ()) -> None:
        """Keys that are not implemented, unless their value is one that does nothing."""
        for name in names.split():
            value = self.optional(name, lambda value: value)
            if value is not None and value not in harmless:
                raise self.error(
                    f"{name} is set, and Tenon does not implement it. "
                    "Remove it, or train this model with DeePMD-kit."
                )

    def close(self) -> None:
        """Refuse any key that nothing asked for, here and below."""
        for key in self._left:
            raise self._unknown(key)
        for section in self._sections:
            section.close()

    def _unknown(self, key: str) -> InputError:
        close = difflib.get_close_matches(key.lower(), self._known, 1)
        remedy = f"Did you mean {close[0]}?" if close else "Remove it, or start it with _."
        return self.error(f"{key} is not a known key. {remedy}")


def read_keys(file: Path) -> Section:
    """The top level of a JSON or YAML file."""
    faults: tuple[type[Exception], ...] = ValueError, RecursionError
    kind, parse = "JSON", json.loads
    if file.suffix.lower() in (".yaml", ".yml"):
        yaml = require("yaml", "md", "Reading YAML")
        kind, parse, faults = "YAML", yaml.safe_load, (yaml.YAMLError, *faults)
    try:
        keys = parse(file.read_bytes())
    except faults as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file}: this is not {kind} ({cause}). Correct it.") from None
    if not isinstance(keys, dict):
        raise InputError(f"{file}: this holds no keys. Give a DeePMD-kit input file.")
    return Section(file, keys)
