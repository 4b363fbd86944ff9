"""Random shapes, dtypes, values and strides."""

import random

import numpy as np

import tenon as tn

FLOATS = [tn.float32] * 5 + [tn.float64] * 2 + [tn.float16, tn.bfloat16]
FULL_FLOATS = FLOATS[:-2]
INTEGERS = [tn.uint8, tn.int8, tn.int16, tn.int32, tn.int64]
NUMBERS = FLOATS + INTEGERS
EVERY = [*NUMBERS, tn.bool]
# On both sides of each width of a vector, a tile or a block.
EDGES = [7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 129, 257]


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numpy = np.random.default_rng(self.getrandbits(64))
        # Multiples of 1/16 are exact in every dtype, and bring ties.
        self.coarse = self.flag()

    def flag(self, chance=0.5):
        return self.random() < chance

    def size(self, most=300):
        return self.choice([n for n in [1, 1, 2, 2, 3, 3, 4, 5, 6] * 2 + EDGES if n <= most])

    def shape(self, least=0, most=5, empty=True):
        """Now and then it is empty, or large enough to be split among threads."""
        is_large = self.flag(0.1)
        room, sizes = 200_000 if is_large else 2000, []
        for _ in range(self.randint(least, most)):
            sizes.append(self.size(room))
            room //= sizes[-1]
        if sizes and is_large:
            sizes[0] *= room
        elif sizes and empty and self.flag(0.06):
            sizes[0] = 0
        self.shuffle(sizes)
        return tuple(sizes)

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.flag(0.4):
            return shape
        return tuple(1 if self.flag(0.3) else n for n in shape[self.randint(0, len(shape)) :])

    def axis(self, shape):
        rank = max(len(shape), 1)
        return self.randrange(-rank, rank)

    def axes(self, shape):
        rank = max(len(shape), 1)
        chosen = self.sample(range(rank), self.randint(1, rank))
        return tuple(axis - rank * self.flag() for axis in chosen)

    def number(self, dtype=tn.float32):
        return self.randint(-12, 12) / 4 if dtype.is_floating_point else self.randint(0, 5)

    def array(self, shape, dtype, low=-3, high=3):
        values = self.numpy.uniform(low, high, shape)
        if not dtype.is_floating_point:
            values = values > 0 if dtype is tn.bool else np.round(3 * values).astype(np.int64)
        elif self.coarse:
            values = np.round(16 * values) / 16
        return np.asarray(values).astype(dtype.numpy)

    def indices(self, shape, below):
        return np.asarray(self.numpy.integers(0, max(below, 1), shape))

    def strided(self, array):
        """A tensor of these values, with its axes in any order and direction, and gaps of 77."""
        if self.flag(0.25) or not array.size:
            return tn.tensor(array)
        if self.flag(0.2):
            return tn.tensor(array).to_onednn()
        order = self.sample(range(array.ndim), array.ndim)
        steps = [self.choice([1, 1, 1, 1, 2, -1]) for _ in order]
        margins = [self.choice([0, 0, 0, 1]) for _ in order]
        sizes = [abs(s) * array.shape[a] + m for a, s, m in zip(order, steps, margins, strict=True)]
        whole = np.full(sizes, 77).astype(array.dtype)
        window = [
            (slice(m, None), slice(None, None, s)) for m, s in zip(margins, steps, strict=True)
        ]
        view = whole[(*(first for first, _ in window), ...)][(*(then for _, then in window), ...)]
        view[...] = array.transpose(order)
        x = tn.tensor(whole)[(*(first for first, _ in window), ...)]
        return x[(*(then for _, then in window), ...)].permute(np.argsort(order).tolist())

    def repeating(self, array):
        """`array` and a tensor of it. At times one slice is repeated, by a stride of 0."""
        if not array.size or not array.ndim or self.flag(0.9):
            return array, self.strided(array)
        first = array.take([0], self.randrange(array.ndim))
        return np.broadcast_to(first, array.shape).copy(), self.strided(first).expand(array.shape)
