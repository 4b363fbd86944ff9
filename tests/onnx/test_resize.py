"""Nearest-neighbour `Resize` picks the pixels that the spec's formulas give in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

import tenon as tn
from tests.onnx.peer import all_runners, one_node

HALF = Fraction(1, 2)
ROI = Fraction(1, 10), Fraction(7, 10)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
# Each maps an output index, the two lengths and the scale to a coordinate of the input.
COORDINATES = {
    "half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, old, new, scale: ((i + HALF) / scale - HALF) * (new > 1),
    "half_pixel_symmetric": lambda i, old, new, scale: (
        (i + HALF) / scale - HALF + old * HALF * (1 - new / (old * scale))
    ),
    "asymmetric": lambda i, old, new, scale: i / scale,
    "align_corners": lambda i, old, new, scale: Fraction(i * (old - 1), new - 1),
    "tf_half_pixel_for_nn": lambda i, old, new, scale: (i + HALF) / scale,
    "tf_crop_and_resize": lambda i, old, new, scale: (
        (ROI[0] + (ROI[1] - ROI[0]) * i / (new - 1)) * (old - 1)
    ),
}
# At these lengths, float32 arithmetic misses some ties.
LENGTHS = [(20, 6), (14, 46), (26, 22), (6, 74), (2, 82), (21, 13), (28, 34), (30, 9), (22, 26)]


def pixels(mode, rounding, old, new, scale):
    coordinates = (COORDINATES[mode](i, old, new, scale) for i in range(new))
    return [min(max(ROUNDINGS[rounding](x), 0), old - 1) for x in coordinates]


def resize(mode, rounding, **target):
    inputs = {"x": np.float32([0]), "roi": np.float32(ROI), "scales": None} | target
    shapes = {"x": ["n"]} | {name: [1] for name in target}
    options = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
    return one_node("Resize", 19, inputs, shapes, **options)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("mode", COORDINATES)
def test_ties_with_given_sizes(mode, rounding, tmp_path):
    for run in all_runners(resize(mode, rounding, sizes=np.int64([1])), tmp_path):
        for old, new in LENGTHS:
            (y,) = run({"x": np.arange(old, dtype=np.float32), "sizes": np.int64([new])})
            assert y.tolist() == pixels(mode, rounding, old, new, Fraction(new, old))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("mode", COORDINATES)
def test_a_float32_scale_stands_for_the_fraction_that_it_was_rounded_from(mode, rounding):
    module = tn.onnx.load(resize(mode, rounding, scales=np.float32([1])))
    for scale in map(Fraction, ["3/10", "1/3", "7/10", "11/10", "7/3"]):
        y = module(np.arange(40, dtype=np.float32), np.float32([scale]))
        assert y.tolist() == pixels(mode, rounding, 40, len(y), scale)
