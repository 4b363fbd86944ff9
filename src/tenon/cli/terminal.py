"""Safe printing of untrusted text, such as a file's name or contents."""

import contextlib
import sys
import warnings
from collections.abc import Iterator


def escape_controls(text: str) -> str:
    """Escape control characters, newlines included, so that a terminal cannot interpret them."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def print_error(message: str) -> None:
    print(f"tenon: {escape_controls(message)}", file=sys.stderr)


def print_progress(line: str) -> None:
    print(f"...   {escape_controls(line)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Print each warning as one line, without the Python file and source line that raised it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")
        yield
