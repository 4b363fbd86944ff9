"""Reproduces TensorFlow's seeded normal samples, so that weights start as in DeePMD-kit."""

from __future__ import annotations

import math

import numpy as np

from tenon.core.arrays import Array

# The constants of Philox 4x32-10, by Salmon, Moraes, Dror and Shaw (2011).
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_MASK_32 = 2**32 - 1
# TensorFlow uses this key if the graph has no seed, and reduces an op's seed by this modulus.
_DEFAULT_KEY = 87654321
_SEED_MODULUS = 2**31 - 1


def random_normal(seed: int, *shape: int) -> Array:
    """Returns the values of `tf.random.normal(shape, dtype=tf.float64, seed=seed)`."""
    count = math.prod(shape)
    # a, b, c and d are the four 32-bit words of the counter. Each counter gives two samples.
    a: Array = np.arange((count + 1) // 2, dtype=np.uint64)
    b, c, d = (np.full_like(a, word) for word in (0, seed % _SEED_MODULUS, 0))
    for round_index in range(_ROUNDS):
        keys = (
            (_DEFAULT_KEY + round_index * _KEY_INCREMENTS[0]) & _MASK_32,
            round_index * _KEY_INCREMENTS[1] & _MASK_32,
        )
        first = a * _MULTIPLIERS[0]
        second = c * _MULTIPLIERS[1]
        a, b, c, d = (
            second >> 32 ^ b ^ keys[0],
            second & _MASK_32,
            first >> 32 ^ d ^ keys[1],
            first & _MASK_32,
        )
    # The Box-Muller transform of two uniform samples of 52 bits each.
    u1, u2 = (((high & 0xFFFFF) << 32 | low) / 2**52 for high, low in ((a, b), (c, d)))
    radius = np.sqrt(-2 * np.log(np.maximum(u1, 1e-7)))
    angle = 2 * np.pi * u2
    pairs = np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1)
    return pairs.ravel()[:count].reshape(shape)
