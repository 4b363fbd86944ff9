"""Ops that change a tensor's shape, or join, split and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from tenon import ops
from tenon.core.dtypes import int64
from tenon.core.shapes import normalize_axis
from tenon.core.symbols import data_symbols, statically_equal
from tenon.core.tensor import Tensor
from tenon.importers.lowering import shapes
from tenon.importers.shape_tensors import make_shape_tensor
from tenon.importers.values import EdgeValue, is_from_data
from tenon.ops.creation import _arange
from tenon.paddle.op_table import Int, Ints, Number, Numbers, Sizes, Tensors, operator

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _to_vector(numbers: Sequence[EdgeValue]) -> EdgeValue:
    """The vector of integers that the shared lowerings take, from `Numbers`."""
    if not any(map(is_from_data, numbers)):
        return make_shape_tensor(numbers, (len(numbers),), int64)
    return ops.stack([n.long() if isinstance(n, Tensor) else ops.full((), n) for n in numbers])


@operator("assign share_data")
def assign(x: EdgeValue) -> EdgeValue:
    return x


@operator("assign_out =")
def assign_out(x: EdgeValue, target: EdgeValue) -> EdgeValue:
    return x


@operator("reshape = reshape2 reshape: X ShapeTensor|Shape|shape", moves_elements=True)
def reshape(x: Tensor, shape: Numbers) -> Tensor:
    return shapes.reshape(x, _to_vector(shape))


@operator("flatten = flatten_contiguous_range", moves_elements=True)
def flatten(x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    return x.flatten(start_axis, stop_axis) if x.ndim else x.reshape(1)


@operator("= flatten2 flatten")
def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    return shapes.flatten_to_matrix(x, axis=axis)


@operator("squeeze = squeeze2 squeeze: X axes", moves_elements=True)
def squeeze(x: Tensor, axes: Ints = ()) -> Tensor:
    """An axis whose size is not 1 stays."""
    if not axes or not x.ndim:
        return x.squeeze()
    dropped = [axis for axis in axes if data_symbols(x.shape[axis]) or x.shape[axis] == 1]
    return shapes.squeeze(x, dropped) if dropped else x


@operator("unsqueeze = unsqueeze2 unsqueeze: X AxesTensor|AxesTensorList|axes", moves_elements=True)
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


@operator("transpose = transpose2 transpose; perm=axis", moves_elements=True)
def transpose(x: Tensor, *, perm: list[int]) -> Tensor:
    return x.permute(perm)


@operator("concat: X AxisTensor|axis", moves_elements=True)
def concat(tensors: Tensors, axis: Int = 0) -> Tensor:
    # Old programs join scalars as if they were vectors.
    tensors = [x if x.ndim else x.reshape(1) for x in tensors]
    return ops.cat(tensors, axis) if len(tensors) > 1 else tensors[0]


@operator("stack -> Y", moves_elements=True)
def stack(tensors: Tensors, *, axis: int = 0) -> Tensor:
    return ops.stack(tensors, axis)


@operator("split: X SectionsTensorList|sections AxisTensor|axis", moves_elements=True)
def split(x: Tensor, sections: Sizes = (), axis: Int = 0, *, num: int = 0) -> tuple[Tensor, ...]:
    total = x.shape[axis]
    if num:
        return x.split([total // num] * num, axis)
    # The sum includes the -1 of the section that takes the rest.
    rest = total - sum(sections) - 1
    return x.split([rest if statically_equal(size, -1) else size for size in sections], axis)


@operator("split_with_num =", moves_elements=True)
def split_with_num(x: Tensor, axis: Int, *, num: int) -> tuple[Tensor, ...]:
    return split(x, axis=axis, num=num)


@operator("unbind", "unstack -> Y", moves_elements=True)
def unbind(x: Tensor, *, axis: int = 0, num: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.unbind(axis))


@operator("expand = expand_v2: X Shape|expand_shapes_tensor|shape", moves_elements=True)
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return x.expand(shape)


@operator("expand_as = expand_as_v2: X Y")
def expand_as(x: Tensor, y: EdgeValue = None, *, target_shape: Sequence[int] = ()) -> Tensor:
    return x.expand(target_shape if y is None else y.shape)


@operator(
    "tile: X RepeatTimes|repeat_times_tensor|repeat_times",
    "= expand: X ExpandTimes|expand_times_tensor|expand_times",
    moves_elements=True,
)
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return x.repeat([*[1] * (x.ndim - len(repeats)), *repeats])


@operator("repeat_interleave; repeats=Repeats axis=dim")
def repeat_interleave(x: Tensor, *, repeats: int, axis: int = 0, output_size: int = -1) -> Tensor:
    return x.repeat_interleave(repeats, axis)


@operator("flip", moves_elements=True)
def flip(x: Tensor, *, axis: list[int]) -> Tensor:
    return x.flip(axis)


@operator("roll: X ShiftsTensor|shifts")
def roll(x: Tensor, shifts: Numbers, *, axis: Sequence[int] = ()) -> Tensor:
    y = x if axis else x.flatten()
    for dim, shift in zip(axis or [0], shifts, strict=True):
        size = y.shape[dim]
        y = y.index_select(dim, (_arange(size) - shift) % size)
    return y.reshape(x.shape)


def _diagonal_offsets(x: Tensor) -> Tensor:
    return _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)


@operator("tril = tril_triu")
def tril(x: Tensor, *, diagonal: int = 0, lower: bool = True) -> Tensor:
    offsets = _diagonal_offsets(x)
    return x.where(offsets <= diagonal if lower else offsets >= diagonal, False)


@operator("triu =")
def triu(x: Tensor, *, diagonal: int = 0) -> Tensor:
    return tril(x, diagonal=diagonal, lower=False)


@operator("pixel_shuffle")
def pixel_shuffle(
    x: Tensor, *, upscale_factor: int = 1, data_format: Literal["NCHW"] = "NCHW"
) -> Tensor:
    return ops.pixel_shuffle(x, upscale_factor)


@operator("channel_shuffle", "shuffle_channel; groups=group")
def channel_shuffle(x: Tensor, *, groups: int = 1, data_format: str = "NCHW") -> Tensor:
    axis = normalize_axis(-1 if data_format == "NHWC" else 1, x.ndim)
    return x.unflatten(axis, (groups, -1)).transpose(axis, axis + 1).flatten(axis, axis + 1)


def _pad(
    x: Tensor, pairs: Sequence[EdgeValue], axes: Sequence[int], mode: Any, value: Any
) -> Tensor:
    """`pairs` has the amounts before and after each axis in turn."""
    amounts = _to_vector([*pairs[::2], *pairs[1::2]])
    fill = value.to(x.dtype) if isinstance(value, Tensor) else float(value)
    return shapes.pad_axes(x, amounts, fill, list(axes), mode=mode)


@operator("pad: X pad_value")
def pad(x: Tensor, pad_value: Number = 0.0, *, paddings: list[int]) -> Tensor:
    return _pad(x, paddings, range(x.ndim), "constant", pad_value)


@operator("pad3d: X Paddings|paddings; pad_value=value")
def pad3d(
    x: Tensor,
    paddings: Numbers,
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Tensor:
    axes = (4, 3, 2) if data_format == "NCDHW" else (3, 2, 1)
    return _pad(x, paddings, axes, _PAD_MODES[mode], pad_value)


@operator("= pad2d: X Paddings|paddings")
def pad2d(
    x: Tensor,
    paddings: Numbers,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Tensor:
    return _pad(x, paddings, (2, 3) if data_format == "NCHW" else (1, 2), mode, pad_value)
