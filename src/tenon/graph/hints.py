"""Chooses the example sizes, or *hints*, at which dynamic dimensions are traced."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

from tenon.core.symbols import SymInt
from tenon.graph.ir import Graph

# The lowest and the highest size of each dimension that has bounds. None means no upper bound.
Bounds = Mapping[str, tuple[int, int | None]]

# The first hint and the step between hints, in the order in which they are tried. Multiples of 32
# suit networks that downsample an image and upsample it again.
_PROGRESSIONS = ((224, 64), (96, 64), (28, 8), (7, 2), (2, 1))
_BATCH_PROGRESSION = (11, 2)


def _choose(
    progression: tuple[int, int], low: int, high: int | None, taken: Collection[int]
) -> int:
    """The first free term of the progression within the bounds, or else a round size in them."""
    start, step = progression
    start += max(-((start - low) // step), 0) * step
    size = next(n for n in itertools.count(start, step) if n not in taken)
    if high is None or size < high:
        return size
    # The upper bound comes last, because it is often the size of a table that the model slices.
    free = [n for n in range(high - 1, max(low, 2) - 1, -1)[: step + len(taken)] if n not in taken]
    return max(free, key=lambda n: math.gcd(n, step), default=high)


def candidate_hints(shapes: Sequence[Sequence[int | str]], bounds: Bounds) -> list[dict[str, int]]:
    """Hints for the named dimensions, largest first.

    The hints of a candidate all differ, so that no two dimensions are taken to be equal.
    """
    candidates: list[dict[str, int]] = []
    for progression in _PROGRESSIONS:
        hints: dict[str, int] = {}
        for shape in shapes:
            for axis, name in enumerate(shape):
                if isinstance(name, str) and name not in hints:
                    is_batch = axis == 0 and len(shape) > 2 and progression != _PROGRESSIONS[-1]
                    terms = _BATCH_PROGRESSION if is_batch else progression
                    hints[name] = _choose(terms, *bounds.get(name, (0, None)), hints.values())
        if hints not in candidates:
            candidates.append(hints)
    return candidates


def with_valid_hints(graph: Graph) -> Graph:
    """Give a decoded graph distinct hints for which its guards hold, so that it can be retraced."""
    symbols = [size for x in graph.inputs for size in x.shape if isinstance(size, SymInt)]
    shapes = [[repr(n) if isinstance(n, SymInt) else n for n in x.shape] for x in graph.inputs]
    for hints in candidate_hints(shapes, {}) if symbols else ():
        if all(guard.holds(hints) for guard in graph.guards):
            scope = symbols[0].scope
            return graph.substitute({name: scope.symbol(name, n) for name, n in hints.items()})
    return graph
