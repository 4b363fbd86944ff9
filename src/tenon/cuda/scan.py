"""The host side of `cumsum` and `cumprod`: divides the work among warps and launches `scan.cu`."""

import functools
import math
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from tenon.core.device import CUDA
from tenon.core.dtypes import DType, compute_dtype, float32, float64, int64
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.cuda.memory import allocate, cupy, store, to_cupy

# The C types of an element and of its accumulator. Integers are unsigned so that they wrap around,
# since signed overflow is undefined.
TYPES = {
    float32: ("float", "double"),
    float64: ("double", "double"),
    int64: ("unsigned long long", "unsigned long long"),
}
_WARP_LANES = 32
_BLOCK_THREADS = 128
# One multiprocessor has enough registers to run this many warps of these kernels at once.
_RESIDENT_WARPS = 32
# In one round each lane of a warp handles one element. A chunk shorter than this many rounds is not
# worth an extra kernel launch.
_MIN_ROUNDS = 32
# The maximum number of rounds that a warp spends adding up the totals of earlier chunks. If there
# are more totals than that, they are scanned first.
_MAX_CARRY_ROUNDS = 192


def cuda_source(dtype: DType, is_product: bool) -> str:
    """Return `scan.cu`, preceded by the definitions that specialise it."""
    value, total = TYPES[dtype]
    prelude = f"using Value = {value};\nusing Total = {total};\n"
    prelude += f"constexpr bool kProduct = {str(is_product).lower()};\n"
    return prelude + (files("tenon.cuda") / "scan.cu").read_text()


@functools.cache
def _compile_kernels(dtype: DType, is_product: bool) -> tuple[Any, ...]:
    return tuple(cupy.RawKernel(cuda_source(dtype, is_product), name) for name in ("total", "scan"))


class ScanPlan(NamedTuple):
    """The launch configuration of one scan."""

    blocks: int
    chunks: int
    # How many of the preceding chunks' totals each chunk adds up.
    window: np.int64
    # The trailing arguments of both kernels.
    arguments: tuple[Any, ...]


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@functools.lru_cache(maxsize=1024)
def plan_scan(
    outer: int, size: int, inner: int, is_product: bool, exclusive: bool, reverse: bool
) -> ScanPlan:
    """Choose just enough chunks to fill the GPU, since a second wave of warps would be nearly idle.

    A product is computed sequentially, in one chunk: a partial product could overflow even though
    an earlier zero makes the true result zero.
    """
    warps = cupy.cuda.Device(0).attributes["MultiProcessorCount"] * _RESIDENT_WARPS
    # A warp's lanes cover `packs` outer indices, `steps` scan positions and `width` inner indices.
    width = min(inner, _WARP_LANES)
    steps = 1 if is_product else min(size, _WARP_LANES // width)
    packs = _WARP_LANES // (width * steps)
    warps_per_chunk = _ceil_div(outer, packs) * _ceil_div(inner, width)
    max_chunks = max(warps // warps_per_chunk, 1)
    rounds = max(_ceil_div(size, steps * max_chunks), _MIN_ROUNDS)
    chunk_length = size if is_product else rounds * steps
    chunks = _ceil_div(size, chunk_length)
    window = chunks if chunks <= steps * _MAX_CARRY_ROUNDS else 1
    blocks = _ceil_div(warps_per_chunk * chunks * _WARP_LANES, _BLOCK_THREADS)
    arguments = (
        *map(np.int64, (outer, size, inner, chunk_length)),
        *map(np.int32, (width, steps, exclusive, reverse)),
    )
    return ScanPlan(blocks, chunks, np.int64(window), arguments)


def _launch(
    x: int,
    y: int,
    dtype: DType,
    shape: tuple[int, int, int],
    is_product: bool,
    exclusive: bool = False,
    reverse: bool = False,
) -> None:
    """Scan the dense (outer, size, inner) array at the address `x` into the address `y`."""
    outer, _, inner = shape
    blocks, chunks, window, arguments = plan_scan(*shape, is_product, exclusive, reverse)
    total_kernel, scan_kernel = _compile_kernels(dtype, is_product)
    # The pool reuses memory in stream order, so this buffer may be freed before the kernels finish.
    totals = cupy.cuda.alloc(8 * outer * chunks * inner if chunks > 1 else 0)
    x_pointer, y_pointer, totals_pointer = np.uint64(x), np.uint64(y), np.uint64(totals.ptr)
    if chunks > 1:
        total_kernel((blocks,), (_BLOCK_THREADS,), (x_pointer, totals_pointer, *arguments))
    if window < chunks:
        total_dtype = int64 if dtype is int64 else float64
        _launch(totals.ptr, totals.ptr, total_dtype, (outer, chunks, inner), is_product)
    scan_arguments = (x_pointer, y_pointer, totals_pointer, window, *arguments)
    scan_kernel((blocks,), (_BLOCK_THREADS,), scan_arguments)


@functools.lru_cache(maxsize=1024)
def _staging_layout(x: Layout, dim: int) -> tuple[Layout, tuple[int, int, int]]:
    """Return a dense layout like `x` that the kernels accept, and its (outer, size, inner)."""
    layout = x.dense_like(compute_dtype(x.dtype)).on(CUDA)
    size = layout.sizes[dim]
    inner = layout.strides[dim] if size > 1 else 1
    return layout, (math.prod(layout.sizes) // (size * inner), size, inner)


def scan(x: Tensor, y: Tensor, is_product: bool, dim: int, exclusive: bool, reverse: bool) -> None:
    """Write the cumulative sum or product of `x` along `dim` into `y`."""
    layout, shape = _staging_layout(y._layout, dim)
    dense_x = x if x._layout.matches(layout) else allocate(layout)
    dense_y = y if y._layout.matches(layout) else allocate(layout)
    if dense_x is not x:
        store(dense_x, to_cupy(x))
    _launch(dense_x._address, dense_y._address, layout.dtype, shape, is_product, exclusive, reverse)
    if dense_y is not y:
        store(y, to_cupy(dense_y))
