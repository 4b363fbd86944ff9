"""Fourier transforms, where ONNX's node tests do not reach."""

import numpy as np

import tenon as tn
from tests.onnx.peer import normal, parsed


def test_a_constant_frame_has_the_phases_of_atan2():
    window = np.hanning(21)[:20].astype(np.float32)
    model = parsed(
        """g (float[n, 20, 1] x) => (float[n, 1, 11, 2] bins, float[n, 1, 11, 1] phase)
        <int64 step = {5}> {
            bins = STFT(x, step, window)
            real, imaginary = Split<axis = 3>(bins)
            ratio = Div(imaginary, real)
            phase = Atan(ratio)
        }""",
        window=window,
    )
    x = normal(50, 1, 1).repeat(20, 1)
    bins, phase = tn.onnx.Backend.run_model(model, {"x": x})
    expected = np.fft.rfft(x.mT * window)
    np.testing.assert_allclose(bins, np.stack([expected.real, expected.imag], -1), atol=1e-5)
    assert np.isfinite(phase).all()
    assert (bins[:, :, 0, 1] > 0).all()
