"""The normal numbers that TensorFlow draws for a seed, so that a model starts as in DeePMD-kit."""

from __future__ import annotations

import math

import numpy as np

from tenon.core.arrays import Array

# Of Philox 4x32-10, by Salmon, Moraes, Dror and Shaw (2011).
_FACTORS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_WORD = 2**32 - 1
# TensorFlow's key where a graph has no seed of its own, and the modulus of an op's seed.
_KEY, _SEEDS = 87654321, 2**31 - 1


def normals(seed: int, *shape: int) -> Array:
    """Those of `tf.random.normal(shape, dtype=tf.float64, seed=seed)`."""
    count = math.prod(shape)
    a: Array = np.arange((count + 1) // 2, dtype=np.uint64)
    b, c, d = (np.full_like(a, word) for word in (0, seed % _SEEDS, 0))
    for done in range(_ROUNDS):
        keys = (_KEY + done * _KEY_STEPS[0]) & _WORD, done * _KEY_STEPS[1] & _WORD
        first, second = a * _FACTORS[0], c * _FACTORS[1]
        a, b, c, d = (
            second >> 32 ^ b ^ keys[0],
            second & _WORD,
            first >> 32 ^ d ^ keys[1],
            first & _WORD,
        )
    # Box and Muller's transform, of two fractions of 52 bits.
    size, turn = (((high & 0xFFFFF) << 32 | low) / 2**52 for high, low in ((a, b), (c, d)))
    radius, angle = np.sqrt(-2 * np.log(np.maximum(size, 1e-7))), 2 * np.pi * turn
    pairs = np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1)
    return pairs.ravel()[:count].reshape(shape)
