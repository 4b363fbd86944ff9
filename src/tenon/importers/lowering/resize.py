"""Resizing by nearest, linear or cubic interpolation, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tenon import ops
from tenon.core.dtypes import float32, float64, iinfo
from tenon.core.errors import ArgumentError
from tenon.core.shapes import normalize_axes, replace_axis
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.importers.example_run import size_from_tensor
from tenon.importers.lowering.shapes import align_to_axis
from tenon.importers.shape_tensors import make_shape_tensor
from tenon.importers.values import EdgeValue, is_from_data, to_list, to_sizes, to_tensor, widen_half
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _take
from tenon.ops.resampling import interpolation_weight

# Bounds on the relative error of a float32 input, and of a few steps of float64 arithmetic.
_FLOAT32_ERROR = 2.0**-24
_FLOAT64_ERROR = 2.0**-49
# A scale with at most this denominator gives an output size that is exact as a symbol.
_MAX_EXACT_DENOMINATOR = 256


class _ResizedAxis(NamedTuple):
    axis: int
    old_size: Any
    new_size: Any
    # These two are float64 tensors, since they may come from data or from dynamic dimensions.
    scale: Tensor
    unrounded_size: Tensor
    # The relative error that `scale` may have.
    scale_error: float


def _to_float64(size: Any) -> Tensor:
    return ops.full((), size).double()


def _snap_to_halves(x: Tensor, tolerance: Tensor) -> Tensor:
    """Move values within `tolerance` of a multiple of 0.5 onto it.

    Exact coordinates are fractions with small denominators, so one that is this close to a tie is
    a tie. Rounding the result then gives what exact arithmetic does.
    """
    halves = (2 * x).round() / 2
    return halves.where((x - halves).abs() <= tolerance, x)


def _axes_from_scales(
    x: Tensor, axes: Sequence[int], scales: EdgeValue, crops: bool
) -> list[_ResizedAxis]:
    if isinstance(scales, list):
        scales = make_shape_tensor(scales, (len(scales),), float32)
    scale_tensors = to_tensor(scales).detach().unbind()
    constants = [None] * len(axes) if is_from_data(scales) else to_list(scales)
    resized = []
    for axis, constant, scale in zip(axes, constants, scale_tensors, strict=True):
        is_constant = isinstance(constant, float)
        if is_constant and constant == 1 and not crops:
            continue
        old_size = x.shape[axis]
        numerator, denominator = constant.as_integer_ratio() if is_constant else (0, 0)  # type: ignore[union-attr]
        if 0 < denominator <= _MAX_EXACT_DENOMINATOR:
            new_size = old_size * numerator // denominator
        else:
            new_size = size_from_tensor((_to_float64(old_size).float() * scale.float()).floor())
        scale = scale.double()
        unrounded = scale * old_size
        resized.append(_ResizedAxis(axis, old_size, new_size, scale, unrounded, _FLOAT32_ERROR))
    return resized


def _axes_from_sizes(
    x: Tensor, axes: Sequence[int], sizes: EdgeValue, aspect_ratio_policy: str
) -> list[_ResizedAxis]:
    stretched = []
    for axis, new_size in zip(axes, to_sizes(sizes), strict=True):
        old_size, unrounded = x.shape[axis], _to_float64(new_size)
        scale = unrounded / old_size
        stretched.append(_ResizedAxis(axis, old_size, new_size, scale, unrounded, _FLOAT64_ERROR))
    if aspect_ratio_policy == "stretch":
        return stretched
    scales = ops.stack([each.scale for each in stretched])
    scale = scales.amin() if aspect_ratio_policy == "not_larger" else scales.amax()
    resized = []
    for each in stretched:
        unrounded = scale * each.old_size
        rounded = (_snap_to_halves(unrounded, unrounded * _FLOAT64_ERROR) + 0.5).floor()
        new_size = size_from_tensor(rounded)
        resized.append(each._replace(new_size=new_size, scale=scale, unrounded_size=unrounded))
    return resized


def _source_coordinates(axis: _ResizedAxis, mode: str, region: Sequence[Tensor]) -> Tensor:
    """The coordinate in the input of each output pixel."""
    indices = _arange(axis.new_size, dtype=float64)
    last_input: int = axis.old_size - 1
    last_output: int = axis.new_size - 1
    has_several = ops.full((), axis.new_size) != 1
    if mode == "asymmetric":
        return indices / axis.scale
    if mode == "tf_half_pixel_for_nn":
        return (indices + 0.5) / axis.scale
    if mode == "align_corners":
        return (indices * last_input / last_output).where(has_several, 0)
    if mode == "tf_crop_and_resize":
        start, end = (bound.double() for bound in region)
        spread = start * last_input + indices * (end - start) * last_input / last_output
        return spread.where(has_several, (start + end) / 2 * last_input)
    coordinates = (indices + 0.5) / axis.scale - 0.5
    if mode == "half_pixel_symmetric":
        shift: Tensor = axis.old_size * (1 - axis.new_size / axis.unrounded_size) / 2
        return coordinates + shift
    return coordinates.where(has_several, 0) if mode == "pytorch_half_pixel" else coordinates


def _round_coordinates(coordinates: Tensor, mode: str, scale: Tensor) -> Tensor:
    if mode == "by_direction":
        return coordinates.ceil().where(scale < 1, coordinates.floor())
    if mode == "round_prefer_floor":
        return (coordinates - 0.5).ceil()
    if mode == "round_prefer_ceil":
        return (coordinates + 0.5).floor()
    return coordinates.floor() if mode == "floor" else coordinates.ceil()


def _interpolate_axis(
    x: Tensor,
    axis: _ResizedAxis,
    coordinates: Tensor,
    cubic: float | None,
    antialias: int,
    exclude_outside: int,
) -> Tensor:
    radius: Any = 1 if cubic is None else 2
    # To antialias, the filter is stretched by the factor by which the image shrinks.
    filter_scale = axis.scale.clamp(max=1) if antialias else 1
    if antialias:
        radius = size_from_tensor((radius / filter_scale).ceil())
    # Each of these has the shape (taps, output pixels).
    indices = coordinates.floor().long() + (_arange(2 * radius) + 1 - radius).unsqueeze(1)
    inside = indices.clamp(0, axis.old_size - 1)
    weights = interpolation_weight((indices - coordinates).abs() * filter_scale, cubic)
    if exclude_outside:
        weights = weights.where(inside == indices, 0)
    if exclude_outside or antialias:
        weights = weights / weights.sum(0)
    weights = weights.to(x.dtype)
    dim = axis.axis
    if antialias:
        # The number of taps may be dynamic, so they are gathered at once.
        taps = _take(x, inside.flatten(), dim).unflatten(dim, inside.shape)
        return (taps * weights.reshape(replace_axis([1] * x.ndim, dim, *inside.shape))).sum(dim)
    first, *others = (
        _take(x, tap_indices, dim) * align_to_axis(tap_weights, dim, x.ndim)
        for tap_indices, tap_weights in zip(inside.unbind(), weights.unbind(), strict=True)
    )
    return sum(others, first)


def _is_given(value: EdgeValue) -> bool:
    """Exporters pass an empty tensor for an input that they leave out."""
    return value is not None and (isinstance(value, list) or bool(math.prod(value.shape)))


def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: EdgeValue = None,
    sizes: EdgeValue = None,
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
    """The options are those of ONNX's `Resize`, which cover the other frameworks' conventions.

    The further rounding `by_direction` rounds up when an axis shrinks, and down otherwise.
    """
    dims = normalize_axes(axes or range(x.ndim), x.ndim)
    transform = coordinate_transformation_mode
    crops = transform == "tf_crop_and_resize"
    if _is_given(sizes):
        resized = _axes_from_sizes(x, dims, sizes, keep_aspect_ratio_policy)
        resized = [
            axis for axis in resized if crops or not statically_equal(axis.old_size, axis.new_size)
        ]
    elif _is_given(scales):
        resized = _axes_from_scales(x, dims, scales, crops)
    else:
        raise ArgumentError("expected scales or sizes, got neither. Export the model again.")

    y: Tensor = x
    if mode != "nearest":
        y = widen_half(x) if x.is_floating_point() else x.double()
    outside_masks = []
    for axis in resized:
        region: Sequence[Tensor] = ()
        if crops and roi is not None:
            region = roi.reshape(2, -1)[:, dims.index(axis.axis)].unbind()
        coordinates = _source_coordinates(axis, transform, region)
        # A float32 scale or region stands for the short fraction that it was rounded from.
        error = _FLOAT32_ERROR if crops else axis.scale_error
        if transform == "align_corners":
            error = _FLOAT64_ERROR
        exact = _snap_to_halves(coordinates, (_to_float64(axis.old_size) + 1) * error)
        if mode == "nearest":
            indices = _round_coordinates(exact, nearest_mode, axis.scale).long()
            y = _take(y, indices.clamp(0, axis.old_size - 1), axis.axis)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate_axis(y, axis, coordinates, cubic, antialias, exclude_outside)
        if crops:
            is_outside = (exact < 0) | (exact > axis.old_size - 1)
            outside_masks.append(align_to_axis(is_outside, axis.axis, x.ndim))
    for mask in outside_masks:
        y = y.masked_fill(mask, extrapolation_value)
    if y.dtype is not x.dtype and not x.is_floating_point():
        y = y.round().clamp(iinfo(x.dtype).min, iinfo(x.dtype).max)
    return y.to(x.dtype)
