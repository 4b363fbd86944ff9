"""Random choices, and random sizes that favour the edges of a kernel's blocks."""

import math
import random
from typing import TypeVar

T = TypeVar("T")

MAX_CHANNELS = 2048
MAX_INNER = 16_384
# A case that exceeds either budget is drawn again.
MAX_MULTIPLY_ADDS = 1 << 27
MAX_ELEMENTS = 1 << 21


class Sampler(random.Random):
    """A seeded source of the sizes and options of one case."""

    def pick(self, *choices: T) -> T:
        return self.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self, high: int, low: int = 1) -> int:
        """A size from `low` to `high`, about uniform in its logarithm.

        Half of the sizes are round, as those of real models are: a power of two, or three times
        one. A quarter lie next to a round size, where a block has a remainder.
        """
        exponent = self.uniform(math.log2(low), math.log2(high))
        size = round(2**exponent)
        if self.chance(0.75):
            size = 1 << math.ceil(exponent)
            if self.chance(0.25):
                size = size * 3 // 4
            if self.chance(1 / 3):
                size += self.pick(-1, 1)
        return min(max(size, low), high)

    def channels(self) -> int:
        """A channel count, which is usually at least as wide as a SIMD vector."""
        return self.size(MAX_CHANNELS, low=self.pick(1, 16, 16))

    def batch(self) -> int:
        return self.pick(1, 1, 2, 3, self.size(64))

    def image(self, rank: int) -> tuple[int, ...]:
        """The spatial sizes of an input with `rank` spatial axes."""
        high = {1: MAX_INNER, 2: 256, 3: 40}[rank]
        return self.per_axis(rank, lambda: self.size(high, low=self.pick(1, 3)))

    def per_axis(self, rank: int, draw) -> tuple[int, ...]:
        """A value of `draw()` for each axis. As in real models, they are usually all equal."""
        if self.chance(0.6):
            return (draw(),) * rank
        return tuple(draw() for _ in range(rank))
