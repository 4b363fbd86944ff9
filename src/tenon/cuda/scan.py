"""Divides a scan among the GPU's warps, and launches the kernels of `scan.cu`."""

import functools
import math
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from tenon.core.device import CUDA
from tenon.core.dtypes import DType, float32, float64, int64, widened
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.cuda.memory import allocate, cupy, store, values_of

# A value and its total. Unsigned integers wrap around, where signed ones would be undefined.
TYPES = {
    float32: ("float", "double"),
    float64: ("double", "double"),
    int64: ("unsigned long long", "unsigned long long"),
}
_LANES, _BLOCK = 32, 128
# A multiprocessor has the registers for this many warps of these kernels.
_WARPS_AT_ONCE = 32
# The rounds of a warp over the shortest chunk that is worth another launch.
_LEAST_ROUNDS = 32
# The most rounds that a warp spends on the sums of earlier chunks. More of them are scanned first.
_MOST_CARRY_ROUNDS = 192


def source(dtype: DType, is_product: bool) -> str:
    value, total = TYPES[dtype]
    prelude = f"using Value = {value};\nusing Total = {total};\n"
    prelude += f"constexpr bool kProduct = {str(is_product).lower()};\n"
    return prelude + (files("tenon.cuda") / "scan.cu").read_text()


@functools.cache
def _kernels(dtype: DType, is_product: bool) -> tuple[Any, ...]:
    return tuple(cupy.RawKernel(source(dtype, is_product), name) for name in ("total", "scan"))


class Plan(NamedTuple):
    blocks: int
    chunks: int
    window: np.int64
    # What both kernels take last.
    arguments: tuple[Any, ...]


@functools.lru_cache(maxsize=1024)
def plan(outer: int, size: int, inner: int, is_product: bool, *mode: bool) -> Plan:
    """Chunks enough to fill the device, and no more: a second wave of warps would be a thin one.

    A product goes in order: a part of it could overflow where the whole has met a zero.
    """
    warps = cupy.cuda.Device(0).attributes["MultiProcessorCount"] * _WARPS_AT_ONCE
    width = min(inner, _LANES)
    steps = 1 if is_product else min(size, _LANES // width)
    teams = -(-outer // (_LANES // (width * steps))) * -(-inner // width)
    rounds = max(-(-size // (steps * max(warps // teams, 1))), _LEAST_ROUNDS)
    length = size if is_product else rounds * steps
    chunks = -(-size // length)
    window = chunks if chunks <= steps * _MOST_CARRY_ROUNDS else 1
    sizes, numbers = (outer, size, inner, length), (width, steps, *mode)
    arguments = *map(np.int64, sizes), *map(np.int32, numbers)
    return Plan(-(-teams * chunks * _LANES // _BLOCK), chunks, np.int64(window), arguments)


def _launch(x: int, y: int, dtype: DType, shape: tuple[int, int, int], *kind: bool) -> None:
    """`kind` says whether it is a product, exclusive, and in reverse."""
    (outer, _, inner), (blocks, chunks, window, arguments) = shape, plan(*shape, *kind)
    total, scan = _kernels(dtype, kind[0])
    # The pool hands memory on in the stream's order, so it may go back before the kernels end.
    memory = cupy.cuda.alloc(8 * outer * chunks * inner if chunks > 1 else 0)
    given, made, sums = np.uint64(x), np.uint64(y), np.uint64(memory.ptr)
    if chunks > 1:
        total((blocks,), (_BLOCK,), (given, sums, *arguments))
    if window < chunks:
        wide = int64 if dtype is int64 else float64
        _launch(memory.ptr, memory.ptr, wide, (outer, chunks, inner), kind[0], False, False)
    scan((blocks,), (_BLOCK,), (given, made, sums, window, *arguments))


@functools.lru_cache(maxsize=1024)
def _staging(x: Layout, dim: int) -> tuple[Layout, tuple[int, int, int]]:
    """A dense layout like `x` that the kernels take, and its (outer, size, inner)."""
    layout = x.compact(widened(x.dtype)).on(CUDA)
    size = layout.sizes[dim]
    inner = layout.strides[dim] if size > 1 else 1
    return layout, (math.prod(layout.sizes) // (size * inner), size, inner)


def scan(x: Tensor, y: Tensor, is_product: bool, dim: int, exclusive: bool, reverse: bool) -> None:
    layout, shape = _staging(y._layout, dim)
    given = x if x._layout.matches(layout) else allocate(layout)
    made = y if y._layout.matches(layout) else allocate(layout)
    if given is not x:
        store(given, values_of(x))
    _launch(given._address, made._address, layout.dtype, shape, is_product, exclusive, reverse)
    if made is not y:
        store(y, values_of(made))
