"""What many declarations share. Every backend returns the strides that a layout rule gives."""

from collections.abc import Callable
from typing import Any

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, DType, bool_
from tenon.core.layout import Layout, channels_last_order, dense
from tenon.core.shapes import Shape, broadcast_shapes
from tenon.core.symbols import hint
from tenon.dispatch.op import F, Options
from tenon.dispatch.samples import Sample
from tenon.dispatch.verify import largest


def _broadcast(operands: tuple[Layout, ...], dtype: DType) -> Layout:
    shape = broadcast_shapes(*(x.shape for x in operands))
    model = next(
        (x for x in operands if x.sizes == tuple(map(hint, shape)) and not x.is_broadcast()), None
    )
    return model.compact(dtype) if model else dense(dtype, shape)


def elementwise(*operands: Layout, **_: Any) -> Layout:
    """The broadcast shape, in the memory order of the first operand that has it."""
    # A Python number beside half data is float32, and so the narrowest is the data's.
    return _broadcast(operands, min((x.dtype for x in operands[-2:]), key=lambda d: d.itemsize))


def predicate(*operands: Layout) -> Layout:
    return _broadcast(operands, bool_)


def like_first(x: Layout, *_: Layout, **__: Any) -> Layout:
    return x.compact()


def like_second(_: Layout, x: Layout, **__: Any) -> Layout:
    """For a backward kernel: the layout of the saved value, whatever the gradient's."""
    return x.compact()


def like_first_nominally_contiguous(x: Layout, *_: Layout, **__: Any) -> Layout:
    """The memory order of the first operand, for an op whose result is contiguous in PyTorch."""
    return x.compact().with_nominal_order()


def like_first_image(x: Layout, *_: Layout, **__: Any) -> Layout:
    """The memory order of the first operand, for an op that follows PyTorch's memory formats."""
    return with_memory_format_of(x.compact(), x)


def _is_nominally_channels_last(x: Layout) -> bool:
    nominal = x.nominal.compact()
    return nominal.has_order(channels_last_order(x.rank)) and not nominal.has_order()


def with_memory_format_of(result: Layout, *operands: Layout) -> Layout:
    """`result`, nominally channels-last if one of `operands` is so, and else nominally contiguous.

    That is how PyTorch lays out the results of its convolutions, pools and batch norms.
    """
    order = channels_last_order(result.rank)
    is_channels_last = result.rank in (4, 5) and any(map(_is_nominally_channels_last, operands))
    return result.with_nominal_order(order if is_channels_last else None)


def channels_last(dtype: DType, shape: Shape) -> Layout:
    return dense(dtype, shape, channels_last_order(len(shape)))


def largest_operand(*operands: Array, **_: Any) -> float:
    """The largest term of a sum of the operands' elements."""
    return max(map(largest, operands))


def largest_product(a: Array, b: Array, *addends: Array, **_: Any) -> float:
    """The largest term of a sum of products of `a` and `b`, and of `addends`."""
    return max([largest(a) * largest(b), *map(largest, addends)])


def functional(*samples: Sample) -> Options:
    """The options of an op on floats that `nn.functional` alone offers."""
    return {"home": "functional", "dtypes": FLOATS, "samples": samples}


def named_for_rank(rank: int) -> Callable[[F], F]:
    """Name a function for its number of spatial axes: `conv` becomes `conv2d`."""

    def rename(function: F) -> F:
        function.__name__ += f"{rank}d"
        return function

    return rename
