"""Safe printing of untrusted text, such as a file's name or contents."""

import sys


def escape_controls(text: str) -> str:
    """Escape control characters, newlines included, so that a terminal cannot interpret them."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def print_error(message: str) -> None:
    print(f"tenon: {escape_controls(message)}", file=sys.stderr)
