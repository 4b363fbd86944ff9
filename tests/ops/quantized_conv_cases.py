"""Random 8-bit convolutions, and their exact sums from NumPy's integers.

Run as a module, this checks the layers with the instruction set that the environment selects, and
prints a digest of the requantised results.
"""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tenon as tn
from tenon import _runtime
from tenon.ops.quantized_conv import _integer_conv, _requantized_conv


class Layer(NamedTuple):
    shape: tuple[int, ...]
    outputs: int
    kernel: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1


LAYERS = {
    "stem": Layer((2, 3, 37, 41), 32, (7, 7), 2, 3),
    "pointwise": Layer((1, 24, 29, 15), 150, (1, 1)),
    "pointwise with an odd depth": Layer((3, 37, 5, 5), 9, (1, 1)),
    "strided pointwise": Layer((1, 70, 9, 8), 40, (1, 1), 2),
    "padded pointwise": Layer((1, 6, 4, 4), 5, (1, 1), 1, 1),
    "dense": Layer((2, 64, 13, 15), 72, (3, 3), 1, 1),
    "dense without padding": Layer((1, 34, 19, 22), 35, (3, 3)),
    "dense with wide padding": Layer((1, 70, 8, 57), 33, (3, 3), 1, 3),
    "deep": Layer((1, 520, 3, 4), 70, (3, 3), 1, 1),
    "dilated": Layer((1, 10, 11, 12), 17, (3, 2), 1, 4, 3),
    "1-d": Layer((2, 20, 300), 33, (5,), 3, 2),
    "3-d": Layer((2, 5, 4, 5, 6), 7, (2, 3, 3), 1, 1),
    "wide groups": Layer((1, 60, 7, 9), 57, (3, 3), 2, 1, 1, 3),
    "narrow groups": Layer((2, 24, 6, 7), 24, (3, 3), 1, 1, 1, 12),
    "pointwise groups": Layer((1, 36, 5, 7), 12, (1, 1), groups=6),
    "channel multiplier": Layer((1, 10, 8, 8), 20, (3, 3), 1, 1, 1, 10),
    "depthwise": Layer((2, 83, 30, 14), 83, (3, 3), 1, 1, 1, 83),
    "wide depthwise": Layer((1, 16, 5, 290), 16, (3, 3), 2, 1, 1, 16),
    "5x5 depthwise": Layer((1, 70, 9, 16), 70, (5, 5), 1, 2, 1, 70),
    "strided 5x5 depthwise": Layer((1, 9, 14, 13), 9, (5, 5), 2, 2, 1, 9),
    "dilated depthwise": Layer((1, 21, 17, 12), 21, (3, 4), 2, 5, 2, 21),
    "1-d depthwise": Layer((2, 40, 200), 40, (31,), 1, 15, 1, 40),
    "largest depthwise": Layer((1, 3, 17, 18), 3, (16, 16), 1, 0, 1, 3),
    "larger depthwise": Layer((1, 3, 18, 18), 3, (17, 17), 1, 0, 1, 3),
}
# The dtypes of the input and of the weight, and how the values are drawn.
VARIANTS = [
    ("uint8", "int8", "symmetric"),
    ("int8", "uint8", "zero points"),
    ("uint8", "int8", "extreme"),
    ("int8", "uint8", "extreme"),
]


def full_range(random, shape, dtype):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def draw_operands(layer, x_dtype, weight_dtype, values):
    """The input, the weight and their zero points. The extreme ones give the largest sums."""
    random = np.random.default_rng(layer.shape)
    weight_shape = (layer.outputs, layer.shape[1] // layer.groups, *layer.kernel)
    x, weight = (
        full_range(random, layer.shape, x_dtype),
        full_range(random, weight_shape, weight_dtype),
    )
    x_zero = full_range(random, (), x_dtype)
    weight_zero = np.array(0, weight_dtype)
    if values == "zero points":
        weight_zero = full_range(random, layer.outputs, weight_dtype)
    if values == "extreme":
        x[x % 8 != 0] = np.iinfo(x_dtype).max
        x_zero = np.array(np.iinfo(x_dtype).min, x_dtype)
        weight[::2], weight[1::4] = np.iinfo(weight_dtype).max, np.iinfo(weight_dtype).min
    return x, weight, np.asarray(x_zero), weight_zero


def exact_sums(layer, x, weight, x_zero, weight_zero):
    rank = len(layer.kernel)
    image = np.pad(x.astype(np.int64) - x_zero, [(0, 0)] * 2 + [(layer.padding,) * 2] * rank)
    spans = [(taps - 1) * layer.dilation + 1 for taps in layer.kernel]
    windows = sliding_window_view(image, spans, tuple(range(2, 2 + rank)))
    steps = [layer.stride] * rank + [layer.dilation] * rank
    windows = np.moveaxis(windows[(..., *(slice(None, None, n) for n in steps))], 1, 1 + rank)
    filters = weight.reshape(layer.outputs, -1).astype(np.int64) - weight_zero.reshape(-1, 1)
    rows = windows.reshape(*windows.shape[: 1 + rank], layer.groups, -1)
    sums = np.einsum("...gk,gnk->...gn", rows, filters.reshape(layer.groups, -1, rows.shape[-1]))
    return np.moveaxis(sums.reshape(*sums.shape[:-2], -1), -1, 1)


def window_of(layer, result):
    names = "stride", "padding", "dilation"
    per_axis = {name: (getattr(layer, name),) * len(layer.kernel) for name in names}
    return {"size": result.shape[2:], "groups": layer.groups, **per_axis}


def check_case(layer, variant, threads):
    """Check the sums and the requantised result of one layer, and return the latter."""
    operands = draw_operands(layer, *variant)
    sums = exact_sums(layer, *operands)
    random = np.random.default_rng(0)
    spread = random.uniform(0.5, 1.5, layer.outputs)
    weight_scale = (spread * 300 / np.abs(sums).max()).astype(np.float32)
    bias = random.uniform(-2, 2, layer.outputs).astype(np.float32)
    residual = full_range(random, sums.shape, "int8")
    y_zero = np.array(7, variant[0])
    epilogue = [np.float32(1 / 32), weight_scale, bias, np.float32(0.03), y_zero]
    epilogue += [residual, np.float32(1 / 64), np.int8(-5)]
    inputs = [tn.tensor(np.asarray(x)) for x in (*operands, *epilogue)]
    window = window_of(layer, sums)
    for count in threads:
        with tn.flags(threads=count):
            np.testing.assert_array_equal(_integer_conv(*inputs[:4], **window).numpy(), sums)
            y = _requantized_conv(*inputs, activation="relu6", threshold=6.0, **window).numpy()
        real = (sums.swapaxes(1, -1) * weight_scale.astype(np.float64) / 32 + bias).swapaxes(1, -1)
        steps = np.clip(real + (residual + 5.0) / 64, 0, 6) / np.float32(0.03) + y_zero
        # Float32 may move a value across a tie, but not further.
        assert np.abs(y - np.minimum(steps, np.iinfo(y.dtype).max)).max() < 0.501
    return y


def digest_of_cases():
    """Check every layer with extreme values, and some with zero points, and hash the results."""
    digest = hashlib.sha256()
    for index, layer in enumerate(LAYERS.values()):
        for variant in VARIANTS[2 if index % 4 else 1 : 3]:
            digest.update(check_case(layer, variant, [3]).tobytes())
    return digest.hexdigest()


if __name__ == "__main__" and "integer_conv" in _runtime.kernel_names(_runtime.Backend.native):
    print(digest_of_cases())
