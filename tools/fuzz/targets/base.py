"""What the fuzzer needs to know about one way of corrupting one kind of file."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).parents[3] / "tests"


class Target(NamedTuple):
    name: str
    # The target's relative share of the mutants. Slow readers get few.
    share: float
    original: bytes
    mutation: Callable
    read: Callable[[Path], object]
    # Where a mutant must lie, if its reader goes by its name or needs the files around it.
    path: Path | None = None


def file_target(name, share, path, mutation, read):
    """A target whose mutants replace the existing file at `path`."""
    return Target(name, share, path.read_bytes(), mutation, read, path)
