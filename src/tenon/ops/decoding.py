"""The fused ops of a transformer decoder besides attention: rotary embedding and the KV cache."""

from __future__ import annotations

from typing import Any

from tenon.core.dtypes import FLOATS
from tenon.core.errors import ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import broadcast_shapes, replace_axis
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import AnyTensor
from tenon.dispatch.primitive import fused
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.attention import attention_layout
from tenon.ops.comparison import where
from tenon.ops.concat_split import cat, stack
from tenon.ops.creation import _arange
from tenon.ops.layout_rules import largest_product


def _rotary_rule(x: Layout, cos: Layout, sin: Layout, **_: Any) -> Layout:
    for table in (cos, sin):
        if (
            table.rank != x.rank
            or table.shape[-1] != x.shape[-1]
            or x.shape[-1] % 2
            or broadcast_shapes(x.shape, table.shape) != x.shape
        ):
            raise ShapeError(
                f"cosines or sines of shape {table.shape} do not fit an input of shape {x.shape}. "
                "Give one angle for each position and each pair of features."
            )
    return attention_layout(x, x.shape[-1])


@fused(
    _rotary_rule,
    dtypes=FLOATS,
    terms=lambda x, cos, sin, **_: max(largest_product(x, cos), largest_product(x, sin)),
    samples=[
        Sample(data(2, 3, 5, width), data(2, 1, 5, width), data(1, 1, 5, width), interleaved=flag)
        for width in (6, 38)
        for flag in (False, True)
    ],
)
def _rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    """Return `x * cos + rotated * sin`, where `rotated` has (-b, a) for each pair (a, b) of `x`.

    A pair is two adjacent features if `interleaved`, and otherwise one from each half.
    """
    if interleaved:
        rotated = stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    else:
        half = x.shape[-1] // 2
        rotated = cat([-x[..., half:], x[..., :half]], -1)
    return x * cos + rotated * sin


def _cache_rule(past: Layout, new: Layout, starts: Layout, size: int) -> Layout:
    if past.rank != 4 or new.rank != 4 or replace_axis(past.shape, 2) != replace_axis(new.shape, 2):
        raise ShapeError(
            f"a past of shape {past.shape} cannot take new rows of shape {new.shape}. Give both "
            "the shape (batch, heads, length, features)."
        )
    if starts.shape != past.shape[:1] or size < new.shape[2]:
        raise ShapeError(
            f"got sequence lengths of shape {starts.shape} and a total length of {size}, for new "
            f"rows of shape {new.shape}. Give a length for each batch entry, and the largest."
        )
    return dense_layout(past.dtype, replace_axis(past.shape, 2, size))


@fused(
    _cache_rule,
    dtypes=FLOATS,
    on_empty="run",
    samples=[Sample(data(3, 2, 4, 5), data(3, 2, 2, 5), indices(3, below=5), size=7)],
)
def _kv_cache_update(past: Tensor, new: Tensor, starts: AnyTensor, *, size: int) -> Tensor:
    """For each batch entry: its first `starts` rows of `past`, `new`, and zeros up to `size` rows.

    `past` and `new` have the shape (batch, heads, rows, features), and `starts` is int64.
    """
    batch, heads, past_rows, features = past.shape
    zero_row = past_rows + new.shape[2]
    rows = cat([past, new, new.new_zeros(batch, heads, 1, features)], 2)
    start = starts.reshape(batch, 1, 1, 1)
    end = start + new.shape[2]
    position = _arange(size).unsqueeze(1)
    index = where(position < end, position - start + past_rows, zero_row)
    index = where(position < start, position, index)
    # An invalid start becomes an index that `gather` refuses.
    index = where((start >= 0) & (start <= past_rows) & (end <= size), index, zero_row + 1)
    return rows.gather(2, index.expand(batch, heads, size, features))
