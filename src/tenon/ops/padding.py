"""Padding and cropping, one dimension at a time."""

from __future__ import annotations

from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import replace_axis
from tenon.core.symbols import sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _take
from tenon.ops.views import _slice, _slice_scatter

_PAD_MODES = ("constant", "reflect", "replicate", "circular")


def _pad_dim(x: Tensor, dim: int, before: int, after: int, mode: str, value: float) -> Tensor:
    """Pad one dimension of `x`. A negative amount crops."""
    size = x.shape[dim]
    cropped = sym_max(-before, 0)
    total = before + size + after
    kept = size - cropped - sym_max(-after, 0)
    limit = {"reflect": size - 1, "circular": size, "replicate": None if size else 0}.get(mode)
    if kept < 0 or (limit is not None and sym_max(before, after) > limit):
        raise ShapeError(
            f"dimension {dim} of size {size} is too short for a {mode} padding of ({before}, "
            f"{after}). Pad by less: reflect allows size - 1 on each side and circular allows "
            "size, and negative padding cannot remove more than size."
        )
    if mode == "constant":
        background = x.new_full((), value).expand(replace_axis(x.shape, dim, total))
        return _slice_scatter(background, _slice(x, dim, cropped, kept), dim, sym_max(before, 0))
    indices = _arange(total, -before)
    if mode == "reflect":
        indices = size - 1 - (size - 1 - indices.abs()).abs()
    elif mode == "circular":
        indices = (indices - cropped) % kept + cropped
    return _take(x, indices.clamp(0, size - 1), dim)


@composite(
    home="functional",
    samples=[
        *(Sample(data(2, 3, 4, 5), (2, 3, 0, 1), mode) for mode in _PAD_MODES),
        *(Sample(data(2, 3, 6), (-1, 2), mode) for mode in _PAD_MODES),
        Sample(data(2, 0), (1, 1), value=1),
    ],
)
def pad(x: Tensor, pad: Ints, mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad `x`. `pad` holds (before, after) pairs, starting from the last dimension.

    `mode` is "constant" (which fills with `value`, 0 by default), "reflect", "replicate" or
    "circular". A negative amount crops.
    """
    if mode not in _PAD_MODES:
        raise ArgumentError(f"mode is {mode!r}, which is not supported. Use one of {_PAD_MODES}.")
    if value and mode != "constant":
        raise ArgumentError(
            f"mode is {mode!r}, which takes no value, got {value}. Omit it, or use 'constant'."
        )
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ArgumentError(
            f"pad is {pad}, but must hold at most {x.ndim} (before, after) pairs for the shape "
            f"{x.shape}. Pass two numbers for each padded dimension."
        )
    result = x
    for from_end, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        if before or after:
            result = _pad_dim(result, x.ndim - from_end, before, after, mode, value or 0)
    return x.clone() if result is x else result
