"""Writing text that came from a file or its name."""

import sys


def plain(text: str) -> str:
    """`text` on one line, with control characters spelled out, so that no terminal obeys them."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def complain(message: str) -> None:
    print(f"tenon: {plain(message)}", file=sys.stderr)
