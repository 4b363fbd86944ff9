"""The 8-bit convolutions give exact sums on any number of threads and any instruction set."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.ops.quantized_conv import _integer_conv
from tests.ops.quantized_conv_cases import (
    LAYERS,
    VARIANTS,
    check_case,
    digest_of_cases,
    draw_operands,
    exact_sums,
    window_of,
)


@pytest.mark.parametrize("name", LAYERS)
def test_sums_are_exact_and_results_are_rounded_to_nearest(name):
    for index, variant in enumerate(VARIANTS):
        check_case(LAYERS[name], variant, [1, (2, 7, 3, 16)[index]])


def test_the_other_instruction_sets_give_the_same_bytes():
    names = ["baseline", "avx2", "avx512"]
    narrower = names[: names.index(_runtime.instruction_set())]
    settings = [(name, "0") for name in narrower]
    if _runtime.backend_facts(_runtime.Backend.native)["vnni"] == "yes":
        settings.append((_runtime.instruction_set(), "0"))
    if "avx2" in narrower and "avx_vnni" in Path("/proc/cpuinfo").read_text().split():
        settings.append(("avx2", "1"))
    expected = digest_of_cases()
    for name, vnni in settings:
        result = subprocess.run(
            [sys.executable, "-m", "tests.ops.quantized_conv_cases"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TENON_ISA": name, "TENON_VNNI": vnni, "OMP_WAIT_POLICY": "passive"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{name}, VNNI {vnni}: {result.stderr}"
        # A build may leave out the narrower instruction sets.
        assert result.stdout.split() in ([expected], []), f"{name}, VNNI {vnni}"


@pytest.mark.parametrize("name", ["dense", "narrow groups", "depthwise"])
def test_a_cached_weight_follows_changes_of_itself_and_of_its_zero_point(name):
    layer = LAYERS[name]
    operands = [tn.tensor(x) for x in draw_operands(layer, *VARIANTS[0])]
    for changed in (None, None, 3, None, 1):
        if changed:
            operands[changed] += 9
        expected = exact_sums(layer, *(x.clone().numpy() for x in operands))
        sums = _integer_conv(*operands, **window_of(layer, expected))
        np.testing.assert_array_equal(sums.numpy(), expected)


def test_the_longest_sum_is_exact_and_a_longer_one_is_refused():
    window = {"size": (1,), "stride": (1,), "padding": (0,), "dilation": (1,), "groups": 1}
    zero_points = tn.tensor(0, dtype=tn.uint8), tn.tensor(255, dtype=tn.uint8)

    def convolve(channels):
        x = tn.full((1, channels, 4), 255, dtype=tn.uint8)
        return _integer_conv(x, tn.zeros_like(x), *zero_points, **window)

    assert convolve(8192).item() == -255 * 255 * 32768
    with pytest.raises(tn.ShapeError, match="at most 32768 weights"):
        convolve(8193)
