"""Where a tensor's elements are in memory, and where PyTorch would have put them.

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

_MAX_BYTES = 1 << 56


class Layout(_runtime.Layout):
    """A dtype, a shape, and strides in elements. The stride of an axis of size 1 means nothing.

    Create layouts with `strided_layout` or `dense_layout`. They intern their results, so that
    caches can compare layouts by identity.

    During tracing every layout is a new object, and its `shape` may hold
    symbolic sizes. `sizes` and the strides then hold the values of the example input.
    """

    device = CPU
    # The strides that the tensor would have in PyTorch, or None if they equal `strides`.
    nominal_strides: Shape | None = None

    def __init__(self, dtype: DType, shape: Shape, strides: Shape) -> None:
        sizes = tuple(map(hint, shape))
        if sizes and min(sizes) < 0:
            raise ShapeError(f"the shape {shape} has a negative size. Use sizes of 0 or more.")
        if len(shape) > MAX_RANK:
            raise ShapeError(f"a tensor cannot have {len(shape)} axes. Use at most {MAX_RANK}.")
        if math.prod(filter(None, sizes)) * dtype.itemsize > _MAX_BYTES:
            raise MemoryError(f"A tensor of shape {shape} is too large to address.")
        super().__init__(dtype.code, sizes, strides)
        self.dtype = dtype
        self.shape = Size(shape)
        self.sizes = sizes
        self.strides = strides
        self.rank = len(shape)

    @functools.cached_property
    def numel(self) -> int:
        # Multiplying symbolic sizes out is slow, and most traced layouts never need it.
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    def on(self, device: Device) -> "Layout":
        """Return this layout on `device`. Every other function here returns CPU layouts."""
        if device is self.device:
            return self
        intern = _intern_on_cpu if device is CPU else _intern_on_gpu
        return intern(self.dtype, self.sizes, self.strides, None)

    @property
    def nominal(self) -> "Layout":
        """The layout that the tensor would have in PyTorch."""
        if self.nominal_strides is None:
            return self
        return strided_layout(self.dtype, self.shape, self.nominal_strides)

    @functools.cached_property
    def nominal_format(self) -> tuple[Shape, bool]:
        """The nominal memory order, and whether it has no gaps. They decide if ops alias."""
        nominal = self.nominal
        return tuple(nominal.dense_like().order()), 0 in self.sizes or nominal.is_dense()

    def with_nominal(self, nominal: "Layout") -> "Layout":
        """This layout, with the strides of `nominal` as its nominal strides."""
        is_same = 0 in self.sizes or self.matches(nominal)
        nominal_strides = None if is_same else nominal.strides
        if nominal_strides == self.nominal_strides:
            return self
        return strided_layout(self.dtype, self.shape, self.strides, nominal_strides)

    def with_nominal_order(self, order: Sequence[int] | None = None) -> "Layout":
        """This layout, for a result that PyTorch makes dense in `order`, by default row-major."""
        return self.with_nominal(dense_layout(self.dtype, self.shape, order))

    def is_dense_in_order(self, order: Sequence[int] | None = None) -> bool:
        """Whether this layout is dense with its axes in `order`, by default row-major."""
        expected_stride = 1
        for axis in reversed(order or range(self.rank)):
            size = self.sizes[axis]
            if size != 1 and self.strides[axis] != expected_stride:
                return 0 in self.sizes
            expected_stride *= size
        return True

    def is_broadcast(self) -> bool:
        axes = zip(self.sizes, self.strides, strict=True)
        return any(size > 1 and stride == 0 for size, stride in axes)

    def overlaps_itself(self) -> bool:
        """Whether two elements may share an address."""
        # The number of elements that the axes with smaller strides span.
        span = 1
        for stride, size in sorted(zip(map(abs, self.strides), self.sizes, strict=True)):
            if size > 1 and stride < span and 0 not in self.sizes:
                return True
            span += (size - 1) * stride
        return False

    def dense_like(
        self, dtype: DType | None = None, shape: Sequence[int] | None = None
    ) -> "Layout":
        """Return a dense layout with this layout's memory order, both real and nominal."""
        order = None if self.is_broadcast() or self.is_dense_in_order() else self.order()
        result = dense_layout(dtype or self.dtype, self.shape if shape is None else shape, order)
        if self.nominal_strides is None:
            return result
        return result.with_nominal(self.nominal.dense_like(dtype, shape))


class _GpuLayout(Layout):
    device = CUDA


def _make_interner(
    layout_class: type[Layout],
) -> Callable[[DType, Shape, Shape, Shape | None], Layout]:
    """Return a constructor that reuses an equal layout while it is alive or was recently used."""
    alive = weakref.WeakValueDictionary[tuple[DType, Shape, Shape, Shape | None], Layout]()

    @functools.lru_cache(maxsize=1024)
    def intern(dtype: DType, shape: Shape, strides: Shape, nominal: Shape | None) -> Layout:
        key = dtype, shape, strides, nominal
        if layout := alive.get(key):
            return layout
        layout = layout_class(dtype, shape, strides)
        layout.nominal_strides = nominal
        return alive.setdefault(key, layout)

    return intern


_intern_on_cpu = _make_interner(Layout)
_intern_on_gpu = _make_interner(_GpuLayout)


def strided_layout(
    dtype: DType, shape: Shape, strides: Shape, nominal_strides: Shape | None = None
) -> Layout:
    """Return the layout with these strides."""
    if tracer := current.tracer:
        layout = tracer.new_layout(dtype, shape, strides)
        layout.nominal_strides = nominal_strides
        return layout
    return _intern_on_cpu(dtype, tuple(map(hint, shape)), strides, nominal_strides)


def dense_layout(dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None) -> Layout:
    """Return a layout without gaps, by default row-major.

    `order` lists the axes from the outermost in memory to the innermost.
    """
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= max(hint(shape[axis]), 1)
    return strided_layout(dtype, tuple(shape), tuple(strides))


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def try_reshape(layout: Layout, shape: Shape) -> Layout | None:
    """Return the layout of a view of `layout` in `shape`, or None if that reshape needs a copy."""
    if layout.is_dense_in_order():
        return dense_layout(layout.dtype, shape)

    # Merge neighbouring axes that one stride can step through. Each run is a (size, stride) pair.
    runs: list[tuple[int, int]] = []
    for size, stride in zip(layout.sizes, layout.strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))

    # Split the runs into the new axes, innermost first. No new axis may straddle two runs.
    strides = []
    remaining = stride = 1
    for size in map(hint, reversed(shape)):
        if remaining == 1 and size > 1:
            remaining, stride = runs.pop()
        if remaining % size:
            return None
        strides.append(stride)
        remaining //= size
        stride *= size
    return strided_layout(layout.dtype, shape, tuple(reversed(strides)))
