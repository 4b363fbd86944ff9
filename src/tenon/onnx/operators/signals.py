"""Fourier transforms, as products with a matrix, and the mel filters."""

from __future__ import annotations

import math
from typing import Any

from tenon import ops
from tenon.core.dtypes import float64
from tenon.core.shapes import wrap_axis
from tenon.core.tensor import Tensor
from tenon.onnx.elements import dtype_of
from tenon.onnx.table import operator
from tenon.onnx.values import Int, Size
from tenon.ops.creation import _arange


def _transformed(x: Tensor, length: Any, count: Any, sign: int) -> Tensor:
    """The first `count` terms of a transform along the axis before the real and imaginary parts."""
    turns = _arange(x.shape[-2]).unsqueeze(1) * _arange(count) % length
    angles = turns.double() * (sign * 2 * math.pi) / length
    # Exact zeros keep a real signal's ends real.
    cos = angles.cos().where((4 * turns % length != 0) | (2 * turns % length == 0), 0)
    sin = angles.sin().where(2 * turns % length != 0, 0)
    real, *others = x.double().unbind(-1)
    parts = [real @ cos, real @ sin]
    for imaginary in others:
        parts = [parts[0] - imaginary @ sin, parts[1] + imaginary @ cos]
    return ops.stack(parts, -1)


def _dft(x: Tensor, length: Any, axis: int, inverse: int, onesided: int) -> Tensor:
    axis = wrap_axis(axis, x.ndim)
    y, is_half = x.movedim(axis, -2), bool(inverse and onesided)
    if length is None:
        length = 2 * (y.shape[-2] - 1) if is_half else y.shape[-2]
    y = y[..., : length // 2 + 1 if is_half else length, :]
    if is_half:
        # Each term but the ends stands for its mirror image too.
        y = y.double() * (1 + (2 * _arange(y.shape[-2]) % length != 0)).unsqueeze(1)
    count = length // 2 + 1 if onesided and not inverse else length
    y = _transformed(y, length, count, 1 if inverse else -1)
    y = y[..., :1] if is_half else y
    return (y / length if inverse else y).movedim(-2, axis).to(x.dtype)


@operator("DFT")
def dft_17(
    x: Tensor, length: Size | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return _dft(x, length, axis, inverse, onesided)


@operator("DFT", since=20)
def dft(
    x: Tensor, length: Size | None = None, axis: Int = -2, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return _dft(x, length, axis, inverse, onesided)


@operator("STFT")
def stft(
    signal: Tensor,
    step: Size,
    window: Tensor | None = None,
    length: Size | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal if signal.ndim == 3 else signal.unsqueeze(-1)
    length = (signal.shape[1] if window is None else window.shape[0]) if length is None else length
    starts = _arange((signal.shape[1] - length) // step + 1) * step
    frames = signal[:, starts.unsqueeze(1) + _arange(length)]
    return _dft(frames if window is None else frames * window.unsqueeze(1), None, 2, 0, onesided)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Size, length: Size, rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int = 1
) -> Tensor:
    low, high = (2595 * (1 + edge.double() / 700).log10() for edge in (low, high))
    mels = _arange(bands + 2, dtype=float64) * (high - low) / (bands + 2) + low
    edges = (700 * (10 ** (mels / 2595) - 1) * (length + 1) / rate).floor()
    left, centre, right = (edges.narrow(0, start, bands) for start in range(3))
    bins = _arange(length // 2 + 1).unsqueeze(1)
    slopes = ((bins - left) / (centre - left)).where(
        bins < centre, (right - bins) / (right - centre)
    )
    filters: Tensor = slopes.clamp(min=0).where(bins != centre, 1)
    return filters.to(dtype_of(output_datatype))
