"""Layout rules, error scales and options that many op declarations share.

A layout rule gives the dtype, shape and strides of an op's result, and every backend must return
exactly those strides. An error scale (an op's `terms` option) gives the largest term that the op
sums, which sets the tolerance when its result is compared with the reference.

A tensor's *nominal* strides are the ones that it would have in PyTorch.
"""

from collections.abc import Callable
from typing import Any

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, DType, bool_
from tenon.core.layout import Layout, channels_last_order, dense_layout
from tenon.core.shapes import Shape, broadcast_shapes
from tenon.core.symbols import hint
from tenon.dispatch.op import F, OpOptions
from tenon.dispatch.samples import Sample
from tenon.dispatch.verify import max_abs_finite


def _broadcast(operands: tuple[Layout, ...], dtype: DType) -> Layout:
    shape = broadcast_shapes(*(x.shape for x in operands))
    # Compare the sizes of the traced example, so that choosing a memory order adds no guard.
    sizes = tuple(map(hint, shape))
    for x in operands:
        if x.sizes == sizes and not x.is_broadcast():
            return x.dense_like(dtype)
    return dense_layout(dtype, shape)


def elementwise(*operands: Layout, **_: Any) -> Layout:
    """Return the broadcast shape, in the memory order of the first operand that has that shape."""
    # A Python number that is combined with a half tensor arrives as float32, so the narrower of the
    # last two operands' dtypes is the tensor's.
    dtype = min((x.dtype for x in operands[-2:]), key=lambda dtype: dtype.itemsize)
    return _broadcast(operands, dtype)


def elementwise_bool(*operands: Layout) -> Layout:
    """Return the layout of `elementwise`, but with the dtype bool."""
    return _broadcast(operands, bool_)


def like_first(x: Layout, *_: Layout, **__: Any) -> Layout:
    """Return a dense layout with the dtype, shape and memory order of the first operand."""
    return x.dense_like()


def like_second(_: Layout, x: Layout, **__: Any) -> Layout:
    """Return a dense layout like the second operand: in a backward op, the saved tensor."""
    return x.dense_like()


def like_first_nominally_contiguous(x: Layout, *_: Layout, **__: Any) -> Layout:
    """Return a layout like the first operand, for an op whose result is contiguous in PyTorch."""
    return x.dense_like().with_nominal_order()


def like_first_with_memory_format(x: Layout, *_: Layout, **__: Any) -> Layout:
    """Return a layout like the first operand, for an op that follows PyTorch's memory formats."""
    return with_memory_format_of(x.dense_like(), x)


def _is_nominally_channels_last(x: Layout) -> bool:
    nominal = x.nominal.dense_like()
    return (
        nominal.is_dense_in_order(channels_last_order(x.rank)) and not nominal.is_dense_in_order()
    )


def with_memory_format_of(result: Layout, *operands: Layout) -> Layout:
    """Make `result` nominally channels-last if any operand is, and else nominally contiguous.

    This is how PyTorch lays out the results of its convolutions, pools and batch norms.
    """
    order = channels_last_order(result.rank)
    is_channels_last = result.rank in (4, 5) and any(map(_is_nominally_channels_last, operands))
    return result.with_nominal_order(order if is_channels_last else None)


def channels_last(dtype: DType, shape: Shape) -> Layout:
    return dense_layout(dtype, shape, channels_last_order(len(shape)))


def largest_operand(*operands: Array, **_: Any) -> float:
    """Return the largest magnitude in any operand: the error scale of a sum of their elements."""
    return max(map(max_abs_finite, operands))


def largest_product(a: Array, b: Array, *addends: Array, **_: Any) -> float:
    """Return a bound on the largest term in a sum of products of `a` and `b`, plus `addends`."""
    return max([max_abs_finite(a) * max_abs_finite(b), *map(max_abs_finite, addends)])


def functional(*samples: Sample) -> OpOptions:
    """Return the declaration options of a floating-point op in `nn.functional`."""
    return {"home": "functional", "dtypes": FLOATS, "samples": samples}


def named_for_rank(rank: int) -> Callable[[F], F]:
    """Append the number of spatial dimensions to a function's name: `conv` becomes `conv2d`."""

    def rename(function: F) -> F:
        function.__name__ += f"{rank}d"
        return function

    return rename
