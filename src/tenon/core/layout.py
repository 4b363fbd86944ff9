"""Where a tensor's elements lie in memory, and where PyTorch would have put them.

Tenon's kernels choose their own memory order: a convolution returns a channels-last tensor where
PyTorch returns a contiguous one. Strides decide whether `reshape` and `contiguous` alias or copy,
and programs rely on that. So a layout also has *nominal strides*, the ones that the tensor would
have in PyTorch, and these alone decide whether a result aliases. Where the nominal strides allow a
view and the real ones do not, the result is a *linked copy*: the runtime repeats every write to
either tensor in the other one.
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence

from tenon import _runtime
from tenon.core.device import CPU, CUDA, Device
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.shapes import MAX_RANK, Shape, Size
from tenon.core.symbols import hint
from tenon.core.tracing import current

_MOST_BYTES = 1 << 56


class Layout(_runtime.Layout):
    """A dtype, a shape, and strides in elements. The stride of an axis of size 1 means nothing.

    Get one from `strided` or `dense`. They give the same object for the same values, which lets
    caches compare layouts by identity. In a trace each is a new object, and its `shape` may hold
    symbols. `sizes` and the strides are then those of the example.
    """

    device = CPU
    # The strides that the tensor would have in PyTorch, or None if they equal `strides`.
    nominal_strides: Shape | None = None

    def __init__(self, dtype: DType, shape: Shape, strides: Shape) -> None:
        sizes = tuple(map(hint, shape))
        if any(size < 0 for size in sizes):
            raise ShapeError(f"the shape {shape} has a negative size. Use sizes of 0 or more.")
        if len(shape) > MAX_RANK:
            raise ShapeError(f"a tensor cannot have {len(shape)} axes. Use at most {MAX_RANK}.")
        if math.prod(size or 1 for size in sizes) * dtype.itemsize > _MOST_BYTES:
            raise MemoryError(f"A tensor of shape {shape} is too large to address.")
        super().__init__(dtype.code, sizes, strides)
        self.dtype = dtype
        self.shape, self.sizes = Size(shape), sizes
        self.strides = strides
        self.rank = len(shape)
        self.numel = math.prod(shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    def on(self, device: Device) -> "Layout":
        """This layout in the memory of `device`. All else here gives layouts on the CPU."""
        if device is self.device:
            return self
        return (_interned if device is CPU else _on_gpu)(self.dtype, self.sizes, self.strides, None)

    @property
    def nominal(self) -> "Layout":
        """The layout that the tensor would have in PyTorch."""
        if self.nominal_strides is None:
            return self
        return strided(self.dtype, self.shape, self.nominal_strides)

    def with_nominal(self, nominal: "Layout") -> "Layout":
        """This layout, with the strides of `nominal` as its nominal strides."""
        is_same = 0 in self.sizes or self.matches(nominal)
        nominal_strides = None if is_same else nominal.strides
        if nominal_strides == self.nominal_strides:
            return self
        return strided(self.dtype, self.shape, self.strides, nominal_strides)

    def with_nominal_order(self, order: Sequence[int] | None = None) -> "Layout":
        """This layout, for a result that PyTorch makes dense in `order`, by default row-major."""
        return self.with_nominal(dense(self.dtype, self.shape, order))

    def has_order(self, order: Sequence[int] | None = None) -> bool:
        """Whether this is dense with its axes in `order`, by default row-major."""
        return 0 in self.sizes or self.matches(dense(self.dtype, self.sizes, order))

    def is_broadcast(self) -> bool:
        return any(n > 1 and step == 0 for n, step in zip(self.sizes, self.strides, strict=True))

    def overlaps_itself(self) -> bool:
        """Whether two elements may share an address."""
        reach = 1
        for step, size in sorted(zip(map(abs, self.strides), self.sizes, strict=True)):
            if size > 1 and step < reach and 0 not in self.sizes:
                return True
            reach += (size - 1) * step
        return False

    def compact(self, dtype: DType | None = None, shape: Sequence[int] | None = None) -> "Layout":
        """A dense layout whose axes are in the same order as this one's, really and nominally."""
        order = None if self.is_broadcast() or self.has_order() else self.order()
        result = dense(dtype or self.dtype, self.shape if shape is None else shape, order)
        if self.nominal_strides is None:
            return result
        return result.with_nominal(self.nominal.compact(dtype, shape))


class _GpuLayout(Layout):
    device = CUDA


def _interning(kind: type[Layout]) -> Callable[[DType, Shape, Shape, Shape | None], Layout]:
    """Gives the same object for as long as a tensor or a cache holds it, or it was used of late."""
    alive = weakref.WeakValueDictionary[tuple[DType, Shape, Shape, Shape | None], Layout]()

    @functools.lru_cache(maxsize=1024)
    def interned(dtype: DType, shape: Shape, strides: Shape, nominal: Shape | None) -> Layout:
        key = dtype, shape, strides, nominal
        if layout := alive.get(key):
            return layout
        layout = kind(dtype, shape, strides)
        layout.nominal_strides = nominal
        return alive.setdefault(key, layout)

    return interned


_interned, _on_gpu = _interning(Layout), _interning(_GpuLayout)


def strided(
    dtype: DType, shape: Shape, strides: Shape, nominal_strides: Shape | None = None
) -> Layout:
    if tracer := current.tracer:
        layout = tracer.layout(dtype, shape, strides)
        layout.nominal_strides = nominal_strides
        return layout
    return _interned(dtype, tuple(map(hint, shape)), strides, nominal_strides)


def dense(dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None) -> Layout:
    """`order` lists the axes from outermost in memory to innermost. The default is row-major."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(hint(shape[axis]), 1)
    return strided(dtype, tuple(shape), tuple(strides))


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The layout that shows the same elements in `shape`, or None if no strides can."""
    if layout.has_order():
        return dense(layout.dtype, shape)
    # Each run is a stretch of axes that could be walked as one: its size and its stride.
    runs: list[tuple[int, int]] = []
    for size, step in zip(layout.sizes, layout.strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * step:
            runs[-1] = (runs[-1][0] * size, step)
        elif size > 1:
            runs.append((size, step))
    strides, left, step = [], 1, 1
    for size in map(hint, reversed(shape)):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return strided(layout.dtype, shape, tuple(reversed(strides)))
