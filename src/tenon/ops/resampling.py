"""Padding, windows and interpolation. All pick slices along one axis after another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenon import _runtime
from tenon.core.arrays import READ_ONLY
from tenon.core.dtypes import FLOATS, float32, float64, widened
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import Shape, per_axis, replaced
from tenon.core.symbols import most
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.ops.creation import _arange
from tenon.ops.gathering import _take
from tenon.ops.pooling import _avg_pool, _pool
from tenon.ops.views import _slice, _slice_scatter
from tenon.ops.windows import Windows

_PAD_MODES = ("constant", "reflect", "replicate", "circular")


def _padded(x: Tensor, dim: int, before: int, after: int, mode: str, value: float) -> Tensor:
    size = x.shape[dim]
    cut, total = most(-before, 0), before + size + after
    kept = size - cut - most(-after, 0)
    limit = {"reflect": size - 1, "circular": size, "replicate": None if size else 0}.get(mode)
    if kept < 0 or (limit is not None and most(before, after) > limit):
        raise ShapeError(
            f"axis {dim} of size {size} is too short for a {mode} padding of ({before}, {after}). "
            "Pad by less."
        )
    if mode == "constant":
        ground = x.new_full((), value).expand(replaced(x.shape, dim, total))
        return _slice_scatter(ground, _slice(x, dim, cut, kept), dim, most(before, 0))
    places = _arange(total, -before)
    if mode == "reflect":
        places = size - 1 - (size - 1 - places.abs()).abs()
    elif mode == "circular":
        places = (places - cut) % kept + cut
    return _take(x, places.clamp(0, size - 1), dim)


@composite(
    home="functional",
    samples=[
        *(Sample(data(2, 3, 4, 5), (2, 3, 0, 1), mode) for mode in _PAD_MODES),
        *(Sample(data(2, 3, 6), (-1, 2), mode) for mode in _PAD_MODES),
        Sample(data(2, 0), (1, 1), value=1),
    ],
)
def pad(x: Tensor, pad: Ints, mode: str = "constant", value: float | None = None) -> Tensor:
    """`x` with (before, after) places added to its last axis, then to the one before, and so on."""
    if mode not in _PAD_MODES or (value and mode != "constant"):
        raise ArgumentError(
            f"mode is {mode!r}. Use one of {_PAD_MODES}; only the first has a value."
        )
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ArgumentError(f"pad is {pad}. Give pairs, and no more than the {x.ndim} axes.")
    result = x
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        if before or after:
            result = _padded(result, x.ndim - back, before, after, mode, value or 0)
    return x.clone() if result is x else result


@composite(home="method", samples=[Sample(data(2, 7), -1, 3, 2), Sample(data(4, 3), 0, 2, 1)])
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A read-only copy of the windows along an axis, with their places on a new last axis."""
    dim = x._axis(dimension)
    if not 0 < size <= x.shape[dim] or step < 1:
        raise ShapeError(
            f"windows of {size} in steps of {step} do not suit axis {dim} of the shape {x.shape}. "
            "Use a step of 1 or more, and a size from 1 to that of the axis."
        )
    places = _arange((x.shape[dim] - size) // step + 1, 0, step).unsqueeze(1) + _arange(size)
    result = _take(x, places.flatten(), dim).unflatten(dim, places.shape).movedim(dim + 1, -1)
    # PyTorch gives a view, and a write that was meant for `x` would be lost.
    _runtime.set_access(result, READ_ONLY)
    return result


def _nearest(x: Tensor, dim: int, size: int, step: float, centred: bool) -> Tensor:
    # The rounding is float32's, so that the same pixels are picked as in PyTorch.
    places = (_arange(size, 0.5 * centred, 1, float32) * step).long()
    return _take(x, places.clamp(max=x.shape[dim] - 1), dim)


def _cubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = -0.75, for distances from 0 to 2."""
    near = (1.25 * distance - 2.25) * distance * distance + 1
    return near.where(distance <= 1, ((-0.75 * distance + 3.75) * distance - 6) * distance + 3)


def _blended(x: Tensor, dim: int, size: int, step: float, aligned: bool, cubic: bool) -> Tensor:
    last = x.shape[dim] - 1
    centres = _arange(size, 0, 1, float64)
    centres = centres * (last / most(size - 1, 1)) if aligned else (centres + 0.5) * step - 0.5
    centres = centres if cubic else centres.clamp(min=0)
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        places = centres.floor() + offset
        distance = (centres - places).abs().reshape(replaced([1] * x.ndim, dim, size))
        weight = _cubic(distance) if cubic else 1 - distance
        terms.append(_take(x, places.long().clamp(0, last), dim) * weight.to(x.dtype))
    return sum(terms[1:], terms[0])


def _target(sizes: Shape, size: Shape | None, factors: list[float] | None) -> Shape:
    if (size is None) == (factors is None):
        raise ArgumentError("got both size and scale_factor, or neither. Give one.")
    if factors is not None:
        if len(factors) != len(sizes) or not all(0 < factor < math.inf for factor in factors):
            raise ArgumentError(f"scale_factor is {factors}. Give 1 or {len(sizes)} above zero.")
        size = tuple(
            n * int(k) if k % 1 == 0 else math.floor(n * k)
            for n, k in zip(sizes, factors, strict=True)
        )
    return per_axis(size or (), len(sizes), "the new size")


# The modes that blend neighbours, each with the number of spatial axes that it is for.
_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_ANY_RANK = ("nearest", "nearest-exact", "area")


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[
        *(Sample(data(2, 3, 5, 4), (3, 9), mode=mode) for mode in _ANY_RANK),
        *(Sample(data(1, 2, 5, 4), scale_factor=1.7, mode=mode) for mode in _ANY_RANK),
        *(
            Sample(data(2, 2, *(3, 5, 4)[-rank:]), size, factor, mode, aligned)
            for mode, rank in _MODES.items()
            for size, factor, aligned in [(None, 1.7, False), (7, None, True), (2, None, None)]
        ),
    ],
)
def interpolate(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the axes after the channels.

    The modes are nearest, nearest-exact, area, linear, bilinear, bicubic and trilinear.
    """
    rank, sizes = x.ndim - 2, x.shape[2:]
    if mode not in (*_ANY_RANK, *_MODES) or (align_corners is not None and mode not in _MODES):
        raise ArgumentError(
            f"mode is {mode!r}. Use one of {_ANY_RANK}, or with align_corners one of {(*_MODES,)}."
        )
    if not 1 <= rank <= 3 or _MODES.get(mode, rank) != rank or 0 in sizes:
        raise ShapeError(
            f"mode {mode!r} does not suit the shape {x.shape}. Give a batch axis, channels, and "
            f"{_MODES.get(mode, 'up to 3')} axes that are not empty."
        )
    if mode in _MODES and not x.is_floating_point():
        raise DTypeError(f"mode {mode!r} does not take {x.dtype.name}. Convert it with float().")
    listed = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    factors = None if scale_factor is None else [float(factor or 0) for factor in listed]
    target = _target(sizes, size, factors)
    if mode == "area":
        return _pool(_avg_pool, x, target, Windows())
    result = x.to(widened(x.dtype)) if mode in _MODES else x
    for dim, (old, new) in enumerate(zip(sizes, target, strict=True), 2):
        step = 1 / factors[dim - 2] if factors and not recompute_scale_factor else old / new
        if mode in _MODES:
            result = _blended(result, dim, new, step, bool(align_corners), mode == "bicubic")
        else:
            result = _nearest(result, dim, new, step, mode == "nearest-exact")
    return result.to(x.dtype)
