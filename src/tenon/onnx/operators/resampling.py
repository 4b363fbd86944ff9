"""Resizing, and sampling an image between its pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Unpack

from tenon import ops
from tenon.core.dtypes import float32, float64, iinfo
from tenon.core.errors import ArgumentError
from tenon.core.shapes import replaced, wrap_axes
from tenon.core.symbols import same
from tenon.core.tensor import Tensor
from tenon.onnx import values
from tenon.onnx.operators.elementwise import wide
from tenon.onnx.operators.shapes import along
from tenon.onnx.operators.windows import Sliding, axes_of
from tenon.onnx.table import operator
from tenon.onnx.values import Value, size_of
from tenon.ops.creation import _arange
from tenon.ops.gathering import _take

# Bounds on the relative error of a float32 input, and of a few steps of float64 arithmetic.
_FLOAT32_ERROR = 2.0**-24
_FLOAT64_ERROR = 2.0**-49


class _Resized(NamedTuple):
    """One axis. `scale` is a tensor, since it may come from data or from open sizes."""

    axis: int
    old: Any
    new: Any
    scale: Tensor
    # The size before it was rounded down.
    extent: Tensor
    # The relative error that `scale` may have.
    error: float


def _real(size: Any) -> Tensor:
    return ops.full((), size).double()


def _by_scales(x: Tensor, axes: Sequence[int], scales: Value, crops: bool) -> list[_Resized]:
    if isinstance(scales, list):
        scales = values.formula(scales, (len(scales),), float32)
    factors = values.tensor(scales)
    known = [None] * len(axes) if values.is_from_data(scales) else values.items(scales)
    resized = []
    for axis, number, scale in zip(axes, known, factors.detach().unbind(), strict=True):
        old = x.shape[axis]
        above, below = number.as_integer_ratio() if isinstance(number, float) else (0, 0)
        if 0 < below <= 256:
            new = old * above // below
        else:
            new = size_of((_real(old).float() * scale.float()).floor())
        if above != below or not below or crops:
            resized.append(
                _Resized(axis, old, new, scale.double(), scale.double() * old, _FLOAT32_ERROR)
            )
    return resized


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Value, policy: str) -> list[_Resized]:
    triples = [(a, x.shape[a], new) for a, new in zip(axes, values.sizes(sizes), strict=True)]
    resized = [
        _Resized(a, n, new, _real(new) / n, _real(new), _FLOAT64_ERROR) for a, n, new in triples
    ]
    if policy == "stretch":
        return resized
    scales = ops.stack([axis.scale for axis in resized])
    scale = scales.amin() if policy == "not_larger" else scales.amax()
    resized = []
    for axis, old, _ in triples:
        extent = scale * old
        new = size_of((_snap_to_halves(extent, extent * _FLOAT64_ERROR) + 0.5).floor())
        resized.append(_Resized(axis, old, new, scale, extent, _FLOAT64_ERROR))
    return resized


def _snap_to_halves(x: Tensor, tolerance: Tensor) -> Tensor:
    """Move values within `tolerance` of a multiple of 0.5 onto it.

    Exact coordinates are fractions with small denominators, so one that is this close to a tie is
    a tie. Rounding the result then gives what exact arithmetic does.
    """
    halves = (2 * x).round() / 2
    return halves.where((x - halves).abs() <= tolerance, x)


def _centres(axis: _Resized, mode: str, roi: Sequence[Tensor]) -> Tensor:
    """Where in the input each output lies."""
    places, scale = _arange(axis.new, dtype=float64), axis.scale
    last: int = axis.old - 1
    steps: int = axis.new - 1
    is_single = ops.full((), axis.new) == 1
    if mode == "asymmetric":
        return places / scale
    if mode == "tf_half_pixel_for_nn":
        return (places + 0.5) / scale
    if mode == "align_corners":
        return (places * last / steps).where(~is_single, 0)
    if mode == "tf_crop_and_resize":
        start, end = (bound.double() for bound in roi)
        spread = start * last + places * (end - start) * last / steps
        return spread.where(~is_single, (start + end) / 2 * last)
    centres = (places + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        shift: Tensor = axis.old * (1 - axis.new / axis.extent) / 2
        return centres + shift
    return centres.where(~is_single, 0) if mode == "pytorch_half_pixel" else centres


def _nearest(centres: Tensor, mode: str, scale: Tensor) -> Tensor:
    if mode == "by_direction":
        return centres.ceil().where(scale < 1, centres.floor())
    if mode.startswith("round"):
        return (centres - 0.5).ceil() if mode.endswith("floor") else (centres + 0.5).floor()
    return centres.floor() if mode == "floor" else centres.ceil()


def _weight(distance: Tensor, cubic: float | None) -> Tensor:
    """A triangle, or Keys' kernel with the coefficient `cubic`."""
    if cubic is None:
        return (1 - distance).clamp(min=0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * cubic
    return near.where(distance <= 1, far.where(distance < 2, 0))


def _blended(
    x: Tensor, axis: _Resized, centres: Tensor, cubic: float | None, antialias: int, exclude: int
) -> Tensor:
    reach: Any = 1 if cubic is None else 2
    narrowing = axis.scale.clamp(max=1) if antialias else 1
    reach = size_of((reach / narrowing).ceil()) if antialias else reach
    places = centres.floor().long() + (_arange(2 * reach) + 1 - reach).unsqueeze(1)
    weights = _weight((places - centres).abs() * narrowing, cubic)
    inside = places.clamp(0, axis.old - 1)
    weights = weights.where(inside == places, 0) if exclude else weights
    weights = (weights / weights.sum(0) if exclude or antialias else weights).to(x.dtype)
    if antialias:
        met = _take(x, inside.flatten(), axis.axis).unflatten(axis.axis, inside.shape)
        shape = replaced([1] * x.ndim, axis.axis, *inside.shape)
        return (met * weights.reshape(shape)).sum(axis.axis)
    first, *others = (
        _take(x, at, axis.axis) * along(weight, axis.axis, x.ndim)
        for at, weight in zip(inside.unbind(), weights.unbind(), strict=True)
    )
    return sum(others, first)


def _is_given(value: Value) -> bool:
    return value is not None and (isinstance(value, list) or bool(math.prod(value.shape)))


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Value = None,
    sizes: Value = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_direction"
    ] = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: list[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    every, transform = wrap_axes(axes or range(x.ndim), x.ndim), coordinate_transformation_mode
    crops = transform == "tf_crop_and_resize"
    if _is_given(sizes):
        resized = _by_sizes(x, every, sizes, keep_aspect_ratio_policy)
    elif _is_given(scales):
        resized = _by_scales(x, every, scales, crops)
    else:
        raise ArgumentError("it has neither scales nor sizes. Give one.")
    y = x if mode == "nearest" else wide(x) if x.is_floating_point() else x.double()
    beyond = []
    for axis in resized:
        if _is_given(sizes) and same(axis.old, axis.new) and not crops:
            continue
        bounds = (
            roi.reshape(2, -1)[:, every.index(axis.axis)].unbind()
            if crops and roi is not None
            else ()
        )
        centres = _centres(axis, transform, bounds)
        error = _FLOAT64_ERROR if transform == "align_corners" else axis.error
        # A float32 scale or region stands for the short fraction that it was rounded from.
        tolerance = (_real(axis.old) + 1) * (_FLOAT32_ERROR if crops else error)
        exact = _snap_to_halves(centres, tolerance)
        if mode == "nearest":
            places = _nearest(exact, nearest_mode, axis.scale).long()
            y = _take(y, places.clamp(0, axis.old - 1), axis.axis)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _blended(y, axis, centres, cubic, antialias, exclude_outside)
        if crops:
            beyond.append(along((exact < 0) | (exact > axis.old - 1), axis.axis, x.ndim))
    for outside in beyond:
        y = y.masked_fill(outside, extrapolation_value)
    if y.dtype is not x.dtype and not x.is_floating_point():
        y = y.round().clamp(iinfo(x.dtype).min, iinfo(x.dtype).max)
    return y.to(x.dtype)


@operator("Upsample", "Resize")
def upsample(
    x: Tensor, scales: Value, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Tensor:
    return resize(
        x,
        scales=scales,
        mode="nearest" if mode == "nearest" else "linear",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="by_direction",
    )


def _reflected(at: Tensor, low: float, high: float) -> Tensor:
    span = _real(0) + high - low
    return low + (span - (span - (at - low) % (2 * span).clamp(min=1e-30)).abs()).to(at.dtype)


def _neighbours(at: Tensor, mode: str) -> list[tuple[Tensor, Any]]:
    """The pixels around each place along one axis, with their weights."""
    if mode == "nearest":
        return [(at.round(), 1)]
    cubic, offsets = (-0.75, (-1, 0, 1, 2)) if mode == "cubic" else (None, (0, 1))
    first = at.floor()
    if cubic is None:
        return [(first, 1 - (at - first)), (first + 1, at - first)]
    return [(first + n, _weight((first + n - at).abs(), cubic)) for n in offsets]


def sampled(
    x: Tensor,
    places: Sequence[Tensor],
    mode: str = "linear",
    edge: str = "zeros",
    margin: float = 0,
) -> Tensor:
    """(images, channels, points), from `places`, which has (images, points) for each axis."""
    planes, axes = x.flatten(2), []
    for at, size in zip(places, x.shape[2:], strict=True):
        taps = []
        for pixel, weight in _neighbours(at, mode):
            if edge == "reflection":
                pixel = _reflected(pixel, -margin, size - 1 + margin).round()
            inside = pixel.nan_to_num(0).clamp(0, size - 1)
            taps.append((inside.long(), weight * (inside == pixel) if edge == "zeros" else weight))
        axes.append(taps)
    total: Any = 0
    for corner in itertools.product(*axes):
        index: Any = 0
        share: Any = 1
        for (pixel, weight), size in zip(corner, x.shape[2:], strict=True):
            index, share = index * size + pixel, share * weight
        met = planes.take_along_dim(index.unsqueeze(1), 2)
        total = total + (met * share.unsqueeze(1) if isinstance(share, Tensor) else met)
    result: Tensor = total
    return result


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: int = 0,
) -> Tensor:
    kind, margin, places = mode.removeprefix("bi"), 0 if align_corners else 0.5, []
    for unit, size in zip(wide(grid).flatten(1, -2).unbind(-1)[::-1], x.shape[2:], strict=True):
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        if padding_mode == "reflection" and kind != "cubic":
            at = _reflected(at, -margin, size - 1 + margin).clamp(0, size - 1)
        places.append(at.clamp(0, size - 1) if padding_mode == "border" and kind != "cubic" else at)
    return sampled(x, places, kind, padding_mode, margin).unflatten(2, grid.shape[1:-1]).to(x.dtype)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Unpack[Sliding],
) -> Tensor:
    axes, batch, counts = (
        axes_of(x.shape[2:], weight.shape[2:], window),
        x.shape[0],
        offset.shape[2:],
    )
    rank, images, places = len(axes), batch * offset_group, []
    offset = wide(offset).reshape(images, *weight.shape[2:], rank, *counts)
    for dim, axis in enumerate(axes):
        taps = along(_arange(axis.kernel, 0, axis.dilation), dim, 2 * rank)
        starts = along(_arange(counts[dim], -axis.before, axis.stride), rank + dim, 2 * rank)
        places.append((offset.select(1 + rank, dim) + (taps + starts)).flatten(1))
    met = sampled(wide(x).reshape(images, -1, *x.shape[2:]), places)
    met = met if mask is None else met * mask.reshape(images, 1, -1)
    columns = met.reshape(batch, group, math.prod(weight.shape[1:]), math.prod(counts))
    y = (wide(weight).unflatten(0, (group, -1)).flatten(2) @ columns).reshape(batch, -1, *counts)
    return (y if bias is None else y + along(bias, 1, y.ndim)).to(x.dtype)
