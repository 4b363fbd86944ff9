"""Ops that make tensors, or that change their shapes."""

from __future__ import annotations

import itertools
import math
from typing import Literal

import numpy as np

from tenon import ops
from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.symbols import sym_min
from tenon.core.tensor import Tensor
from tenon.importers.lowering import shapes
from tenon.importers.op_table import ImportedNode
from tenon.importers.shape_tensors import make_shape_tensor
from tenon.importers.values import EdgeValue, SizesInput
from tenon.onnx.element_types import dtype_from_code
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange

operator("Reshape")(shapes.reshape)
operator("Flatten")(shapes.flatten_to_matrix)
operator("Squeeze")(shapes.squeeze)
operator("Unsqueeze")(shapes.unsqueeze)
operator("Expand")(shapes.broadcast_with_shape)
operator("Slice")(shapes.slice_axes)
operator("Pad")(shapes.pad_axes)


@operator("Identity")
def identity(x: EdgeValue) -> EdgeValue:
    return x


@operator("Shape")
def shape(x: EdgeValue, *, start: int = 0, end: int | None = None) -> EdgeValue:
    sizes = x.shape[start:end]
    return make_shape_tensor(sizes, (len(sizes),), dtypes.int64)


@operator("Size")
def size(x: EdgeValue) -> EdgeValue:
    return make_shape_tensor([math.prod(x.shape)], (), dtypes.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: SizesInput, *, value: Array = None) -> Tensor:
    value = np.zeros(1, np.float32) if value is None else value
    return ops.full(shape, value.item(), dtype=dtypes.as_dtype(value.dtype))


@operator("EyeLike")
def eye_like(x: EdgeValue, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    is_on_diagonal = _arange(rows).unsqueeze(1) + k == _arange(columns)
    return is_on_diagonal.to(dtype_from_code(dtype) if dtype else x.dtype)


@operator("Range")
def range_(start: EdgeValue, limit: EdgeValue, delta: EdgeValue, *, stash_type: int = 1) -> Tensor:
    return shapes.arange(start, limit, delta)


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.T if perm is None else x.permute(perm)


@operator("Tile")
def tile(x: Tensor, repeats: SizesInput) -> Tensor:
    return x.repeat(repeats)


@operator("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    return ops.cat(tensors, axis) if len(tensors) > 1 else tensors[0]


@operator("Split", max_outputs=None)
def split(
    x: Tensor,
    split: SizesInput | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    node: ImportedNode,
) -> tuple[Tensor, ...]:
    if not split:
        total = x.size(axis)
        count = num_outputs or len(node.outputs)
        chunk_size = -(-total // count)
        starts = [sym_min(chunk_size * index, total) for index in range(count)]
        split = [end - start for start, end in itertools.pairwise([*starts, total])]
    return x.split(split, axis)


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offsets = _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)
    diagonal = 0 if k is None else k.reshape(())
    return x.where(offsets >= diagonal if upper else offsets <= diagonal, False)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return ops.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    blocks = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize))
    channel_order = (3, 5, 1) if mode == "DCR" else (1, 3, 5)
    return blocks.permute(0, *channel_order, 2, 4).flatten(1, 3)
