"""Parses a JSON or YAML input file strictly, so that no key is misread or silently ignored."""

from __future__ import annotations

import contextlib
import difflib
import functools
import json
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

from tenon.core.extras import require
from tenon.md.training.errors import InputError

T = TypeVar("T")
REQUIRED: Any = object()
DECIMAL = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"


# Each converter below returns its value, or raises a ValueError whose text is what was expected.


def number(value: Any) -> float:
    # YAML 1.1 parses 1e-3 as a string, so numeric strings are accepted.
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    raise ValueError("a number")


def non_negative(value: Any) -> float:
    if number(value) < 0:
        raise ValueError("a number of 0 or more")
    return float(value)


def positive(value: Any) -> float:
    if number(value) <= 0:
        raise ValueError("a number above 0")
    return float(value)


def integer(minimum: int, maximum: int = 2**63 - 1) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        with contextlib.suppress(ValueError):
            if number(value).is_integer() and minimum <= float(value) <= maximum:
                return value if isinstance(value, int) else int(float(value))
        limits = f"of {minimum} or more" if maximum == 2**63 - 1 else f"from {minimum} to {maximum}"
        raise ValueError(f"a whole number {limits}")

    return convert


def boolean(value: Any) -> bool:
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
            raise ValueError(f"one of the values that Tenon implements: {', '.join(choices)}")
        return name

    return convert


def _mapping(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise ValueError("a set of keys in braces")
    return value


def format_value(value: Any) -> str:
    """Formats a value as JSON, truncated. With YAML's anchors a value can be infinitely long."""
    encoded = ""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        for part in json.JSONEncoder(ensure_ascii=False, default=str).iterencode(value):
            encoded += part
            if len(encoded) > 60:
                return encoded[:60] + "..."
    return encoded


class InputSection:
    """One dictionary of the input file.

    Keys are removed as they are read. A key that starts with `_` is a comment, and null selects the
    default.
    """

    def __init__(self, file: Path, keys: dict[Any, Any], prefix: str = "") -> None:
        self._file = file
        self._prefix = prefix
        self._unread = {str(key): value for key, value in keys.items() if str(key)[:1] != "_"}
        self._known: list[str] = []
        self._sections: list[InputSection] = []
        # These values take the place of the file's, by the key's name.
        self.inherited: dict[str, Any] = {}
        self._overridden: list[str] = []
        # The full name under which the file has each key that was moved here.
        self._old_names: dict[str, str] = {}

    @property
    def location(self) -> str:
        """The file and this section, which a key's name follows in a message."""
        return f"{self._file}: {self._prefix}"

    def peek(self, key: str) -> Any:
        """Returns the value of an unread key, or None."""
        return self.inherited.get(key, self._unread.get(key))

    def is_set(self, key: str) -> bool:
        """Returns whether `key` is present and unread, and is not null, 0 or empty."""
        return bool(self._unread.get(key))

    def error(self, message: str) -> InputError:
        """Returns an error for `message`, which must start with a key of this section."""
        key, space, rest = message.partition(" ")
        name = self._old_names.get(key, self._prefix + key)
        return InputError(f"{self._file}: {name}{space}{rest}")

    def take(self, names: str, convert: Callable[[Any], T], default: Any = REQUIRED) -> T:
        """Reads and converts a key.

        `names` holds its name and then its aliases, separated by spaces.
        """
        self._known += names.split()
        given = [name for name in names.split() if name in self._unread]
        if len(given) > 1:
            raise self.error(f"{given[0]} and {given[1]} are the same setting. Keep one.")
        value = self._unread.pop(given[0]) if given else None
        if (name := names.split()[0]) in self.inherited:
            if value is not None:
                with contextlib.suppress(ValueError):
                    value = convert(value)
                if value != self.inherited[name]:
                    self._overridden.append(self._prefix + given[0])
            return cast(T, self.inherited[name])
        if value is None and default is REQUIRED:
            for key in difflib.get_close_matches(names.split()[0], self._unread, 1, 0.75):
                raise self._unknown_key_error(key)
            raise self.error(f"{names.split()[0]} is missing. Add it.")
        try:
            return cast(T, default) if value is None else convert(value)
        except ValueError as error:
            raise self.error(f"{given[0]} is {format_value(value)}. Use {error}.") from None

    def optional(self, names: str, convert: Callable[[Any], T]) -> T | None:
        return self.take(names, convert, None)

    def section(self, name: str, required: bool = True) -> InputSection:
        inherited = self.inherited.pop(name, {})
        keys = self.take(name, _mapping, REQUIRED if required and not inherited else {})
        return self._add_section(name, keys, inherited)

    def sections(self, name: str, max_count: int) -> list[InputSection]:
        """Reads a key that holds a list of sections."""
        inherited = self.inherited.pop(name, [])
        items = self.take(name, list_of(_mapping), () if inherited else REQUIRED)
        if inherited and len(items) != len(inherited):
            if items:
                self._overridden.append(self._prefix + name)
            items = ({},) * len(inherited)
        if not 0 < len(items) <= max_count:
            raise self.error(f"{name} has {len(items)} items. Give 1 to {max_count}.")
        return [
            self._add_section(f"{name}[{index}]", keys, inherited[index] if inherited else {})
            for index, keys in enumerate(items)
        ]

    def _add_section(
        self, name: str, keys: dict[Any, Any], inherited: dict[str, Any]
    ) -> InputSection:
        section = InputSection(self._file, keys, f"{self._prefix}{name}.")
        section.inherited = inherited
        self._sections.append(section)
        return section

    def overridden(self) -> list[str]:
        """Returns the keys, here and in subsections, whose value an inherited one has replaced."""
        return self._overridden + [key for inner in self._sections for key in inner.overridden()]

    def move_to(self, section: InputSection, **new_names: str) -> None:
        """Moves keys that older input files have here to `section`, which has them today."""
        for old, new in new_names.items():
            self._known.append(old)
            value = self._unread.pop(old, None)
            if value is None:
                continue
            if section._unread.get(new) not in (None, value):
                raise self.error(
                    f"{old} and {section._prefix}{new} are the same setting. Keep the second."
                )
            section._unread[new] = value
            section._old_names[new] = self._prefix + old

    def ignore(self, names: str) -> None:
        """Accepts keys that affect neither the model nor its training."""
        for name in names.split():
            self.optional(name, bool)

    def refuse(self, names: str, harmless: Collection[Any] = ()) -> None:
        """Refuses keys that Tenon does not implement, unless their value is one of `harmless`."""
        for name in names.split():
            value = self.optional(name, lambda value: value)
            if value is not None and value not in harmless and name not in self.inherited:
                raise self.error(
                    f"{name} is set to {format_value(value)}, and Tenon does not implement it. "
                    "Remove it, or train this model with DeePMD-kit."
                )

    def close(self) -> None:
        """Refuses any key that has not been read, in this section and its subsections."""
        for key in self._unread:
            raise self._unknown_key_error(key)
        for section in self._sections:
            section.close()

    def _unknown_key_error(self, key: str) -> InputError:
        matches = difflib.get_close_matches(key.lower(), self._known, 1)
        remedy = (
            f"Did you mean {matches[0]}?" if matches else "Remove it, or comment it out with a _."
        )
        return self.error(f"{key} is not a known key. {remedy}")


def _warn_of_repeated_keys(file: Path, keys: Iterable[str]) -> None:
    for key, count in Counter(keys).items():
        if count > 1 and not key.startswith("_"):
            warnings.warn(
                f"{file}: one section has the key {key:.60} {count} times. As in DeePMD-kit, only "
                "the last counts. Remove the others.",
                RuntimeWarning,
                stacklevel=1,
            )


def _parse_json(file: Path) -> Any:
    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _warn_of_repeated_keys(file, (key for key, _ in pairs))
        return dict(pairs)

    return json.loads(file.read_bytes(), object_pairs_hook=to_dict)


def _parse_yaml(yaml: Any, file: Path) -> Any:
    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        def compose_mapping_node(self, anchor: str | None) -> Any:
            node = super().compose_mapping_node(anchor)
            keys = (key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            _warn_of_repeated_keys(file, (key for key in keys if key != "<<"))
            return node

    return yaml.load(file.read_bytes(), Loader)


def parse_input_file(file: Path) -> dict[Any, Any]:
    """Returns the top level of a JSON or YAML file."""
    parse_errors: tuple[type[Exception], ...] = ValueError, RecursionError
    language = "JSON"
    parse: Callable[[Path], Any] = _parse_json
    if file.suffix.lower() in (".yaml", ".yml"):
        yaml = require("yaml", "md", "Reading YAML")
        language = "YAML"
        parse = functools.partial(_parse_yaml, yaml)
        parse_errors = (yaml.YAMLError, *parse_errors)
    try:
        keys = parse(file)
    except parse_errors as error:
        cause = " ".join(str(error).split())
        remedy = "Correct it."
        if isinstance(error, json.JSONDecodeError) and error.doc.startswith(("/", "#"), error.pos):
            remedy = 'JSON has no comments. Write this one as a key, as in "_comment": "text".'
        raise InputError(f"{file}: this is not valid {language} ({cause}). {remedy}") from None
    if not isinstance(keys, dict):
        raise InputError(
            f"{file}: this file holds {format_value(keys)}, expected sections such as model and "
            "training. Give a DeePMD-kit input file."
        )
    return keys
