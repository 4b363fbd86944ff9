"""Rounds a float weight to 8-bit or 4-bit integers."""

from typing import NamedTuple

import numpy as np

from tenon.core.arrays import Array

BLOCK_SIZE = 32
# The stored 4-bit integer that stands for zero.
ZERO_POINT_4BIT = 8
# The levels that a block's extreme element may be mapped to. Beyond -8 it is clipped, which buys
# the other elements a finer step.
_EXTREME_LEVELS = (-8.0, -7.0, -7.5, -8.5, -9.0)
# A weight is rounded in chunks of this many elements, which stay in the cache.
_CHUNK_ELEMENTS = 1 << 16
_MIN_SCALE = np.finfo(np.float32).tiny


class RoundedWeight(NamedTuple):
    integers: Array
    scale: Array


def round_to_int8(weight: Array, axis: int = 0) -> RoundedWeight:
    """Round symmetrically, with a scale for each index of `axis` that broadcasts to the weight."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    largest = np.maximum(weight.max(others, keepdims=True), -weight.min(others, keepdims=True))
    scale = np.maximum(largest / np.float32(127), _MIN_SCALE)
    scale[largest == 0] = 1
    levels = weight / scale
    return RoundedWeight(np.rint(levels, out=levels).astype(np.int8, order="C"), scale)


def round_to_4bit(matrix: Array) -> RoundedWeight:
    """Round each row in blocks, which have the layout that `linear_4bit` takes.

    Each scale is exactly a bfloat16, so that a file can store it in two bytes.
    """
    rows, width = matrix.shape
    blocks = np.pad(matrix, [(0, 0), (0, -width % BLOCK_SIZE)]).reshape(-1, BLOCK_SIZE)
    step = _CHUNK_ELEMENTS // BLOCK_SIZE
    chunks = [_round_blocks(blocks[i : i + step]) for i in range(0, len(blocks), step)]
    integers, scale = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
    return RoundedWeight(integers.reshape(rows, -1, BLOCK_SIZE // 2), scale.reshape(rows, -1))


def _round_blocks(blocks: Array) -> RoundedWeight:
    """Give each block the candidate scale with the least squared error."""
    # NumPy reduces much faster across rows than along short ones.
    columns = np.ascontiguousarray(blocks.T)
    low, high = columns.min(0), columns.max(0)
    extreme = np.where(high > -low, high, low)
    extreme[np.abs(extreme) < 16 * _MIN_SCALE] = 1
    scales = np.stack([_truncate_to_bfloat16(extreme / np.float32(n)) for n in _EXTREME_LEVELS])
    errors = []
    for scale in scales:
        levels = columns / scale
        errors.append(np.square(levels - _nearest_4bit(levels)).sum(0) * (scale / extreme) ** 2)
    scale = np.choose(np.argmin(errors, 0), scales)
    integers = (_nearest_4bit(columns / scale) + ZERO_POINT_4BIT).astype(np.uint8)
    return RoundedWeight((integers[::2] | integers[1::2] << 4).T, scale)


def _nearest_4bit(levels: Array) -> Array:
    nearest: Array = np.clip(np.rint(levels), -ZERO_POINT_4BIT, 15 - ZERO_POINT_4BIT)
    return nearest


def _truncate_to_bfloat16(x: Array) -> Array:
    truncated: Array = (x.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    return truncated
