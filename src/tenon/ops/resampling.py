"""`unfold` and interpolation. Each works by selecting slices, one dimension at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenon import _runtime
from tenon.core.arrays import READ_ONLY
from tenon.core.dtypes import FLOATS, compute_dtype, float32, float64
from tenon.core.errors import ArgumentError, DTypeError, ShapeError
from tenon.core.shapes import Shape, expand_per_axis, replace_axis
from tenon.core.symbols import sym_max
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.parameters import Ints
from tenon.dispatch.samples import Sample, data
from tenon.ops.creation import _arange
from tenon.ops.gather_scatter import _take
from tenon.ops.pool_windows import Windows
from tenon.ops.pooling import _avg_pool, _pool


@composite(home="method", samples=[Sample(data(2, 7), -1, 3, 2), Sample(data(4, 3), 0, 2, 1)])
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return the sliding windows of length `size` along `dimension`, which are `step` apart.

    The elements of each window form a new last dimension. Unlike PyTorch's, the result is a
    read-only copy and not a view.
    """
    dim = x._normalize_dim(dimension)
    if not 0 < size <= x.shape[dim] or step < 1:
        raise ShapeError(
            f"expected 1 <= size <= {x.shape[dim]} and step >= 1 for dimension {dim} of the shape "
            f"{x.shape}, got size={size} and step={step}. Choose values in those ranges."
        )
    window_count = (x.shape[dim] - size) // step + 1
    indices = _arange(window_count, 0, step).unsqueeze(1) + _arange(size)
    result = _take(x, indices.flatten(), dim).unflatten(dim, indices.shape).movedim(dim + 1, -1)
    # PyTorch returns a view. Forbid writes, since they would silently fail to reach `x`.
    _runtime.set_access(result, READ_ONLY)
    return result


def _resize_nearest(x: Tensor, dim: int, size: int, step: float, centred: bool) -> Tensor:
    # Compute the coordinates in float32, so that the same pixels are picked as in PyTorch.
    indices = (_arange(size, 0.5 * centred, 1, float32) * step).long()
    return _take(x, indices.clamp(max=x.shape[dim] - 1), dim)


def interpolation_weight(distance: Tensor, cubic: float | None) -> Tensor:
    """The triangle filter, or Keys' cubic filter with the coefficient `cubic`."""
    if cubic is None:
        return (1 - distance).clamp(min=0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * cubic
    return near.where(distance <= 1, far.where(distance < 2, 0))


def _resize_interpolated(
    x: Tensor, dim: int, size: int, step: float, aligned: bool, cubic: bool
) -> Tensor:
    """Resize one dimension by linear or cubic interpolation. `step` is input pixels per output."""
    last = x.shape[dim] - 1
    centres = _arange(size, 0, 1, float64)
    centres = centres * (last / sym_max(size - 1, 1)) if aligned else (centres + 0.5) * step - 0.5
    centres = centres if cubic else centres.clamp(min=0)
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        indices = centres.floor() + offset
        distance = (centres - indices).abs().reshape(replace_axis([1] * x.ndim, dim, size))
        weight = interpolation_weight(distance, -0.75) if cubic else 1 - distance
        terms.append(_take(x, indices.long().clamp(0, last), dim) * weight.to(x.dtype))
    return sum(terms[1:], terms[0])


def _resize_antialiased(
    x: Tensor, dim: int, size: int, step: float, aligned: bool, cubic: bool
) -> Tensor:
    """Resize one dimension with Pillow's filters, which widen as the image shrinks."""
    old_size = x.shape[dim]
    if aligned:
        step = (old_size - 1) / (size - 1) if size > 1 else 0.0
    centres = (_arange(size, 0.5, 1, float64) * step).unsqueeze(1)
    width = (centres.new_ones(()) * step).clamp(min=1)
    distances = (_arange(old_size, 0.5, 1, float64) - centres).abs() / width
    weights = interpolation_weight(distances, -0.5 if cubic else None)
    weights = (weights / weights.sum(1, keepdim=True)).to(x.dtype)
    return (x.movedim(dim, -1) @ weights.T).movedim(-1, dim)


def _output_size(sizes: Shape, size: Shape | None, factors: list[float] | None) -> Shape:
    if (size is None) == (factors is None):
        raise ArgumentError(
            f"expected exactly one of size and scale_factor, got size={size} and "
            f"scale_factor={factors}. Pass one of them."
        )
    if factors is not None:
        if len(factors) != len(sizes) or not all(0 < factor < math.inf for factor in factors):
            raise ArgumentError(
                f"scale_factor is {factors}, but must be positive and finite. Pass one number, or "
                f"one for each of the {len(sizes)} spatial dimensions."
            )
        size = tuple(
            n * int(k) if k % 1 == 0 else math.floor(n * k)
            for n, k in zip(sizes, factors, strict=True)
        )
    return expand_per_axis(size or (), len(sizes), "the new size")


# The modes that interpolate between neighbours, each with its number of spatial dimensions.
_INTERPOLATING_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_ANY_RANK_MODES = ("nearest", "nearest-exact", "area")


@composite(
    home="functional",
    dtypes=FLOATS,
    samples=[
        *(Sample(data(2, 3, 5, 4), (3, 9), mode=mode) for mode in _ANY_RANK_MODES),
        *(Sample(data(1, 2, 5, 4), scale_factor=1.7, mode=mode) for mode in _ANY_RANK_MODES),
        *(
            Sample(data(2, 2, *(3, 5, 4)[-rank:]), size, factor, mode, aligned)
            for mode, rank in _INTERPOLATING_MODES.items()
            for size, factor, aligned in [(None, 1.7, False), (7, None, True), (2, None, None)]
        ),
        Sample(data(1, 2, 9, 4), (3, 6), mode="bicubic", antialias=True),
    ],
)
def interpolate(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial dimensions of a (batch, channels, *spatial) tensor.

    Pass either `size` or `scale_factor`. `mode` is "nearest", "nearest-exact", "area", "linear",
    "bilinear", "bicubic" or "trilinear". `align_corners` applies only to the last four.
    `antialias` filters an image that shrinks, as Pillow does, in "bilinear" and "bicubic" mode.
    """
    rank, sizes = x.ndim - 2, x.shape[2:]
    if mode not in (*_ANY_RANK_MODES, *_INTERPOLATING_MODES) or (
        align_corners is not None and mode not in _INTERPOLATING_MODES
    ):
        raise ArgumentError(
            f"mode is {mode!r} with align_corners={align_corners}, which is not supported. Use one "
            f"of {(*_INTERPOLATING_MODES,)}, or without align_corners one of {_ANY_RANK_MODES}."
        )
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"mode {mode!r} has no antialias. Use 'bilinear' or 'bicubic'.")
    if not 1 <= rank <= 3 or _INTERPOLATING_MODES.get(mode, rank) != rank or 0 in sizes:
        raise ShapeError(
            f"mode {mode!r} expects batch, channels and {_INTERPOLATING_MODES.get(mode, '1 to 3')} "
            f"non-empty spatial dimensions, got shape {x.shape}. Reshape the input, or choose the "
            "mode for its rank."
        )
    if mode in _INTERPOLATING_MODES and not x.is_floating_point():
        raise DTypeError(f"mode {mode!r} does not take {x.dtype.name}. Convert it with float().")
    listed = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    factors = None if scale_factor is None else [float(factor or 0) for factor in listed]
    target = _output_size(sizes, size, factors)
    if mode == "area":
        return _pool(_avg_pool, x, target, Windows())
    result = x.to(compute_dtype(x.dtype)) if mode in _INTERPOLATING_MODES else x
    for dim, (old, new) in enumerate(zip(sizes, target, strict=True), 2):
        step = 1 / factors[dim - 2] if factors and not recompute_scale_factor else old / new
        if mode in _INTERPOLATING_MODES:
            resize = _resize_antialiased if antialias else _resize_interpolated
            result = resize(result, dim, new, step, bool(align_corners), mode == "bicubic")
        else:
            result = _resize_nearest(result, dim, new, step, mode == "nearest-exact")
    return (result.contiguous() if antialias else result).to(x.dtype)
