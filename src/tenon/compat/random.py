"""The state of the default random number generator."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tenon.ops.generator import (
    Generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    set_rng_state,
)

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def seed() -> int:
    """Seed the default generator with a number that the operating system picks, and return it."""
    return manual_seed(Generator().seed()).initial_seed()


@contextlib.contextmanager
def fork_rng(devices: Sequence[Any] | None = None, enabled: bool = True) -> Iterator[None]:
    """Restore the default generator at the end of a `with` block. It serves all `devices`."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
