"""Fourier transforms, computed as matmuls with a DFT matrix, and the mel filter bank."""

from __future__ import annotations

import math
from typing import Any

from tenon import ops
from tenon.core.dtypes import float64
from tenon.core.shapes import normalize_axis
from tenon.core.tensor import Tensor
from tenon.importers.values import IntInput, SizeInput
from tenon.onnx.element_types import dtype_from_code
from tenon.onnx.op_table import operator
from tenon.ops.creation import _arange

_FLOAT64_EPSILON = 2.0**-52


def _multiply_by_dft_matrix(x: Tensor, length: Any, bins: Any, sign: int) -> Tensor:
    """The first `bins` terms of a transform along axis -2.

    The last axis holds the real part and, unless the signal is real, the imaginary part.
    """
    # Each angle is `phases / length` of a full turn.
    phases = _arange(x.shape[-2]).unsqueeze(1) * _arange(bins) % length
    angles = phases.double() * (sign * 2 * math.pi) / length
    # Exact zeros keep the first and the middle term of a real signal real.
    is_half_turn = 2 * phases % length == 0
    is_quarter_turn = 4 * phases % length == 0
    cos = angles.cos().where(~is_quarter_turn | is_half_turn, 0)
    sin = angles.sin().where(~is_half_turn, 0)
    parts = x.double().unbind(-1)
    real, imaginary = parts[0] @ cos, parts[0] @ sin
    if len(parts) > 1:
        real = real - parts[1] @ sin
        imaginary = imaginary + parts[1] @ cos
    return ops.stack([real, imaginary], -1)


def _dft(x: Tensor, length: Any, axis: int, inverse: int, onesided: int) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    y = x.movedim(axis, -2)
    is_inverse_real = bool(inverse and onesided)
    if length is None:
        length = 2 * (y.shape[-2] - 1) if is_inverse_real else y.shape[-2]
    if is_inverse_real:
        y = y[..., : length // 2 + 1, :]
        # Each term but the first and the middle one stands for its mirror image too.
        has_mirror_image = 2 * _arange(y.shape[-2]) % length != 0
        y = y.double() * (1 + has_mirror_image).unsqueeze(1)
    else:
        y = y[..., :length, :]
    bins = length // 2 + 1 if onesided and not inverse else length
    y = _multiply_by_dft_matrix(y, length, bins, 1 if inverse else -1)
    if is_inverse_real:
        y = y[..., :1]
    if inverse:
        y = y / length
    return y.movedim(-2, axis).to(x.dtype)


@operator("DFT")
def dft_v17(
    x: Tensor,
    length: SizeInput | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return _dft(x, length, axis, inverse, onesided)


@operator("DFT", since=20)
def dft(
    x: Tensor,
    length: SizeInput | None = None,
    axis: IntInput = -2,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return _dft(x, length, axis, inverse, onesided)


def _move_off_real_axis(bins: Tensor, frames: Tensor) -> Tensor:
    """Replace an imaginary part of exactly 0 with a positive one, of the size of a rounding error.

    Exporters write a bin's phase as `Atan(imaginary / real)`. If `real < 0`, they add pi when
    `imaginary > 0`, and otherwise subtract it. On the real axis that gives -pi where `atan2` gives
    pi, and NaN at the origin. The bins of a frame of zeros stay exactly 0.
    """
    real, imaginary = bins.unbind(-1)
    error = frames.detach().abs().sum((2, 3)).unsqueeze(2) * _FLOAT64_EPSILON
    return ops.stack([real, imaginary + error.where(imaginary == 0, 0)], -1)


@operator("STFT")
def stft(
    signal: Tensor,
    frame_step: SizeInput,
    window: Tensor | None = None,
    frame_length: SizeInput | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.ndim != 3:
        signal = signal.unsqueeze(-1)
    if frame_length is None:
        frame_length = signal.shape[1] if window is None else window.shape[0]
    starts = _arange((signal.shape[1] - frame_length) // frame_step + 1) * frame_step
    frames = signal[:, starts.unsqueeze(1) + _arange(frame_length)]
    if window is not None:
        frames = frames * window.unsqueeze(1)
    bins = _dft(frames, length=None, axis=2, inverse=0, onesided=onesided)
    return _move_off_real_axis(bins, frames)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: SizeInput,
    dft_length: SizeInput,
    sample_rate: Tensor,
    low_hertz: Tensor,
    high_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangular filters whose edges are evenly spaced on the mel scale."""
    low, high = (2595 * (1 + hertz.double() / 700).log10() for hertz in (low_hertz, high_hertz))
    mels = _arange(bands + 2, dtype=float64) * (high - low) / (bands + 2) + low
    edges = (700 * (10 ** (mels / 2595) - 1) * (dft_length + 1) / sample_rate).floor()
    left, centre, right = (edges.narrow(0, start, bands) for start in range(3))
    bins = _arange(dft_length // 2 + 1).unsqueeze(1)
    rising = (bins - left) / (centre - left)
    falling = (right - bins) / (right - centre)
    filters: Tensor = rising.where(bins < centre, falling).clamp(min=0).where(bins != centre, 1)
    return filters.to(dtype_from_code(output_datatype))
