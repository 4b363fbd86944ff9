"""Tells the user which engine runs each model."""

import functools
import sys


@functools.cache
def notify(message: str) -> None:
    """Print a message on standard error, once in each process."""
    print(f"tenon exec: {message}", file=sys.stderr)
