"""Random shapes, dtypes, values and strides for the differential tests."""

import random

import numpy as np

import tenon as tn

# A dtype is repeated to make it more likely.
FLOATS = [tn.float32] * 5 + [tn.float64] * 2 + [tn.float16, tn.bfloat16]
WIDE_FLOATS = FLOATS[:-2]
INTEGERS = [tn.uint8, tn.int8, tn.int16, tn.int32, tn.int64]
NUMBERS = FLOATS + INTEGERS
ALL_DTYPES = [*NUMBERS, tn.bool]
# Sizes on both sides of the widths of SIMD vectors, register tiles and cache blocks.
EDGE_SIZES = [7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 129, 257]


class Draw(random.Random):
    """A seeded source of the random arguments of one call."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numpy = np.random.default_rng(self.getrandbits(64))
        # Coarse values are multiples of 1/16, which are exact in every dtype and produce ties.
        self.coarse = self.flag()

    def flag(self, chance=0.5):
        return self.random() < chance

    def size(self, max_size=300):
        return self.choice(
            [n for n in [1, 1, 2, 2, 3, 3, 4, 5, 6] * 2 + EDGE_SIZES if n <= max_size]
        )

    def shape(self, min_rank=0, max_rank=5, empty=True):
        """A random shape. Some are empty, and some are large enough to be split among threads."""
        is_large = self.flag(0.1)
        budget = 200_000 if is_large else 2000
        sizes = []
        for _ in range(self.randint(min_rank, max_rank)):
            sizes.append(self.size(budget))
            budget //= sizes[-1]
        if sizes and is_large:
            sizes[0] *= budget
        elif sizes and empty and self.flag(0.06):
            sizes[0] = 0
        self.shuffle(sizes)
        return tuple(sizes)

    def broadcastable_shape(self, shape):
        """A random shape that broadcasts to `shape`."""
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

    def with_random_strides(self, array):
        """A tensor with the values of `array`, and with random strides.

        Its axes may be permuted or reversed, and may have gaps. The gaps hold 77.
        """
        if self.flag(0.25) or not array.size:
            return tn.tensor(array)
        if self.flag(0.2):
            return tn.tensor(array).to_onednn()
        order = self.sample(range(array.ndim), array.ndim)
        steps = [self.choice([1, 1, 1, 1, 2, -1]) for _ in order]
        margins = [self.choice([0, 0, 0, 1]) for _ in order]
        sizes = [abs(s) * array.shape[a] + m for a, s, m in zip(order, steps, margins, strict=True)]
        base = np.full(sizes, 77).astype(array.dtype)
        skip_margins = (*(slice(margin, None) for margin in margins), ...)
        take_steps = (*(slice(None, None, step) for step in steps), ...)
        base[skip_margins][take_steps] = array.transpose(order)
        view = tn.tensor(base)[skip_margins][take_steps]
        return view.permute(np.argsort(order).tolist())

    def maybe_broadcast(self, array):
        """Return an array and a tensor with equal values.

        Usually the values are those of `array`. Sometimes one slice of it is broadcast instead.
        """
        if not array.size or not array.ndim or self.flag(0.9):
            return array, self.with_random_strides(array)
        first = array.take([0], self.randrange(array.ndim))
        return np.broadcast_to(first, array.shape).copy(), self.with_random_strides(first).expand(
            array.shape
        )
