"""The native convolutions by Winograd's method, and those with few filters, against PyTorch."""

from math import inf, nan

import numpy as np
import pytest
import torch

import tenon as tn
from tests.ops.test_packed_convolutions import assert_near, run_natively, to_torch_float64

F = tn.nn.functional

# The op, the shapes of its input and its weight, its options, and the kernel that must run it.
CASES = [
    ("conv2d", (2, 67, 23, 30), (75, 67, 3, 3), {"padding": (1, 3)}, "winograd4"),
    ("conv2d", (1, 256, 6, 6), (256, 256, 3, 3), {"padding": 1}, "winograd2"),
    ("conv2d", (1, 48, 41, 30), (48, 48, 3, 3), {"padding": 2, "dilation": (2, 3)}, "winograd4"),
    ("conv2d", (1, 48, 21, 24), (64, 48, 3, 7), {"padding": 2, "stride": (2, 1)}, "winograd1x4"),
    ("conv1d", (3, 128, 61), (130, 128, 3), {"padding": 1}, "winograd1x4"),
    ("conv1d", (1, 64, 900), (64, 64, 5), {"padding": 12, "dilation": 6}, "winograd1x4"),
    ("conv1d", (2, 40, 333), (48, 40, 7), {"dilation": 3}, "winograd1x4"),
    ("conv1d", (1, 64, 200), (64, 64, 11), {"padding": 5}, "winograd1x4"),
    ("conv_transpose1d", (2, 128, 91), (128, 96, 8), {"stride": 4, "padding": 2}, "winograd1x5"),
    ("conv_transpose2d", (1, 96, 17, 14), (96, 80, 4, 4), {"stride": 2, "padding": 1}, "winograd3"),
    ("conv_transpose2d", (1, 64, 18, 22), (64, 64, 3, 3), {}, "winograd4"),
    ("conv2d", (2, 64, 59, 60), (96, 64, 4, 3), {"stride": 2, "padding": 1}, "winograd5"),
    ("conv1d", (1, 96, 700), (96, 96, 9), {"stride": 3, "padding": 2}, "winograd1x4"),
]
FEW_FILTERS = [
    ("conv1d", (2, 32, 301), (1, 32, 7), {"padding": 3}, "few filters"),
    ("conv3d", (1, 19, 4, 5, 21), (1, 19, 2, 3, 3), {"stride": 2, "padding": 1}, "few filters"),
    ("conv_transpose2d", (2, 24, 9, 140), (24, 1, 2, 3), {"stride": 3}, "few filters"),
]


def assert_kernel(kernels, expected):
    """The cheapest kernel depends on the width of the vectors. The cases name those of AVX2."""
    (kernel,) = kernels
    assert kernel == expected or tn._runtime.instruction_set() != "avx2"


def operands(op, image, weight):
    filters = weight[1] if "transpose" in op else weight[0]
    return tn.randn(image), tn.randn(weight), tn.randn(filters)


@pytest.mark.parametrize(("op", "image", "weight", "options", "kernel"), CASES + FEW_FILTERS)
def test_the_result_matches_pytorch_and_is_the_same_on_any_threads(
    op, image, weight, options, kernel
):
    inputs = operands(op, image, weight)
    expected = getattr(torch.nn.functional, op)(*map(to_torch_float64, inputs), **options)
    results = [run_natively(lambda: getattr(F, op)(*inputs, **options), n) for n in (1, 2, 7)]
    assert_near(results[0][0], expected)
    for y, kernels in results:
        assert_kernel(kernels, kernel)
        np.testing.assert_array_equal(y, results[0][0])


@pytest.mark.parametrize("special", [nan, inf])
@pytest.mark.parametrize("operand_index", range(2))
@pytest.mark.parametrize("case", [CASES[0], CASES[6], CASES[8], FEW_FILTERS[2]], ids=lambda c: c[0])
def test_a_nan_or_infinity_affects_only_the_results_that_depend_on_it(case, operand_index, special):
    op, image, weight, options, _ = case
    inputs = operands(op, image, weight)
    inputs[operand_index].view(-1)[37] = special
    with tn.verify():
        y, _ = run_natively(lambda: getattr(F, op)(*inputs, **options), 2)
    assert not np.isfinite(y).all()
    assert np.isfinite(y).mean() > 0.8


@pytest.mark.parametrize("case", [CASES[2], CASES[5], CASES[9], *FEW_FILTERS], ids=lambda c: c[0])
def test_a_residual_and_an_activation_are_fused(case, tmp_path):
    op, image, weight, options, kernel = case
    x, *parameters = operands(op, image, weight)
    residual = tn.randn_like(getattr(F, op)(x, *parameters, **options))

    def layer(F, x, residual, *parameters):
        return F.leaky_relu(getattr(F, op)(x, *parameters, **options) + residual, 0.2) * 3

    tn.export(
        lambda x: layer(F, x, residual, *parameters), tmp_path / "m.tenon", {"x": tn.Spec(image)}
    )
    predictor = tn.inference.Predictor(tmp_path / "m.tenon", use_onednn=False, threads=3)
    with tn.profile() as profile:
        (y,) = predictor.run({"x": x.numpy()}).values()
    kernels = [event.kernel for event in profile.events if event.op != "copy"]
    assert_kernel(kernels, kernel)
    assert_near(y, layer(torch.nn.functional, *map(to_torch_float64, (x, residual, *parameters))))


def test_a_slice_of_the_channels_is_read_in_place():
    x = tn.randn(1, 80, 20, 20).contiguous(memory_format=tn.channels_last)[:, 9:70]
    weight = tn.randn(64, 61, 3, 3)
    y, kernels = run_natively(lambda: F.conv2d(x, weight, padding=1), 2)
    assert kernels == ["winograd4"]
    assert_near(y, torch.conv2d(to_torch_float64(x), to_torch_float64(weight), padding=1))


def test_training_keeps_the_direct_method():
    x, weight = tn.randn(1, 64, 20, 20), tn.randn(64, 64, 3, 3, requires_grad=True)
    with tn.flags(use_onednn=False), tn.profile() as profile:
        F.conv2d(x, weight)
    assert [event.kernel for event in profile.events] == ["panels"]


@pytest.mark.parametrize("use_onednn", [False, True])
def test_a_model_with_dynamic_sizes_uses_it_without_jit_compilation(tmp_path, use_onednn):
    conv = tn.nn.Conv2d(48, 48, 3, padding=1)
    tn.export(conv, tmp_path / "m.tenon", {"x": tn.Spec((1, 48, "height", "width"))})
    predictor = tn.inference.Predictor(tmp_path / "m.tenon", use_onednn=use_onednn)
    for size in [(24, 40), (37, 31)]:
        x = tn.randn(1, 48, *size)
        with tn.profile() as profile:
            (y,) = predictor.run({"x": x.numpy()}).values()
        convolutions = [event for event in profile.events if event.op == "conv2d"]
        assert [(event.backend, event.kernel) for event in convolutions] == [
            ("native", "winograd4")
        ]
        assert_near(y, torch.conv2d(*map(to_torch_float64, (x, conv.weight, conv.bias)), padding=1))
