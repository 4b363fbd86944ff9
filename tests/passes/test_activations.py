"""Activations, scales and shifts fuse into the layer before them, and give PyTorch's results."""

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tests.passes.test_passes import kernels, random_batch_norm

F = nn.functional

ACTIVATIONS = {
    "silu": lambda F, x: F.silu(x),
    "spelled silu": lambda F, x: x.sigmoid() * x,
    "hardswish": lambda F, x: F.hardswish(x),
    "hardswish of PaddleOCR": lambda F, x: x * F.relu6(x + 3) / 6 * 0.7 - 0.2,
    "hardswish of ONNX": lambda F, x: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    "leaky_relu": lambda F, x: F.leaky_relu(x, 0.1),
    "steep leaky_relu": lambda F, x: F.leaky_relu(x, -3.0),
    "gelu": lambda F, x: F.gelu(x),
    "sigmoid": lambda F, x: 2 * x.sigmoid() - 1,
    "relu": lambda F, x: 1 - x.relu(),
}
# The weight's shape, and the groups. They reach each algorithm, Winograd's included.
LAYERS = [((40, 32, 1, 1), 1), ((40, 32, 3, 3), 1), ((32, 1, 5, 5), 32), ((32, 4, 3, 3), 8)]


@pytest.mark.parametrize("use_onednn", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_an_activation_is_the_epilogue_of_a_convolution(activation, use_onednn):
    random = np.random.default_rng(0)
    x = random.normal(size=(1, 32, 17, 24)).astype(np.float32)
    special = x.copy()
    special[0, 3, 2, 2], special[0, 5, 12, 20] = np.nan, np.inf
    for shape, groups in LAYERS:
        weight = random.normal(size=shape).astype(np.float32) / 4

        def layer(F, x, weight, groups=groups):
            return activation(F, F.conv2d(x, weight, padding=1, groups=groups) * 0.9 + 0.1)

        constant = tn.tensor(weight)
        compiled = tn.compile(lambda x, layer=layer, weight=constant: layer(F, x, weight))
        for image in (x, special):
            with tn.no_grad(), tn.flags(use_onednn=use_onednn, threads=3):
                actual = compiled(tn.tensor(image)).numpy()
            inputs = torch.tensor(image).double(), torch.tensor(weight).double()
            expected = layer(torch.nn.functional, *inputs).numpy()
            # The libraries differ on which activation of an infinity is NaN.
            is_finite = np.isfinite(expected)
            np.testing.assert_allclose(actual[is_finite], expected[is_finite], rtol=1e-4, atol=1e-4)
            assert not np.isfinite(actual[~is_finite]).any()
        assert [node.op.name for node in compiled.graph.nodes if not node.constant] == [
            "fused_conv"
        ]


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_an_activation_is_the_epilogue_of_a_linear_layer(activation, dtype):
    layer = nn.Linear(40, 37, dtype=dtype)
    x = tn.randn(2, 5, 40, dtype=dtype) * 5
    assert kernels(lambda x: activation(F, layer(x)), x) == ["fused_linear"]


@pytest.mark.parametrize(
    "other",
    [
        lambda y: y * F.relu6(y + 2),
        lambda y: y * F.relu6(y + 3, 5.0),
        lambda y: y * (y * 0.2 + 0.5).clamp(0, 1),
        lambda y: y * (y / 6 + 0.5).clamp(0.1, 1),
        lambda y: y * (2 * y).sigmoid(),
        lambda y: tn.where(y > 1, y, y * 0.1),
        lambda y: F.hardswish(y) + y,
    ],
)
def test_a_near_miss_of_an_activation_is_not_fused(other):
    conv = nn.Conv2d(4, 4, 1)
    assert kernels(lambda x: other(conv(x)), tn.randn(2, 4, 5, 5) * 5)[0] == "conv"


@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_convolution_absorbs_a_bias_and_a_batch_norm(groups):
    conv = nn.ConvTranspose2d(4, 6, 2, stride=2, groups=groups, bias=False)
    bias, norm = tn.randn(1, 6, 1, 1), random_batch_norm(6)
    assert kernels(lambda x: norm(conv(x) + bias) / 3, tn.randn(2, 4, 5, 5)) == ["conv_transpose"]


def test_a_transposed_convolutions_residual_avoids_onednns_scalar_code(tmp_path):
    weight = tn.randn(128, 64, 1, 1)
    inputs = {"x": tn.randn(4, 128, 28, 28), "residual": tn.randn(4, 64, 56, 56)}
    window = {"stride": 2, "output_padding": 1}

    def block(x, residual):
        return F.conv_transpose2d(x, weight, **window) + residual

    specs = {name: tn.Spec(x.shape) for name, x in inputs.items()}
    tn.export(block, tmp_path / "m.tenon", specs, ["y"])
    with tn.profile() as profile:
        actual = tn.inference.Predictor(tmp_path / "m.tenon").run(inputs)["y"]
    # The fused op has four operands. oneDNN calls its generic deconvolution "conv:any".
    (fused,) = (event for event in profile.events if len(event.shapes) == 4)
    assert not fused.kernel.startswith("conv:any")
    *operands, residual = (
        torch.tensor(x.numpy()) for x in (inputs["x"], weight, inputs["residual"])
    )
    expected = torch.nn.functional.conv_transpose2d(*operands, **window) + residual
    np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=1e-4)


def test_rounding_by_a_large_shift_is_not_merged_away():
    conv, x, large = nn.Conv2d(4, 4, 1), tn.randn(2, 4, 5, 5) * 5, 1.5 * 2**23
    for layer in (conv, lambda x: conv(x).relu()):
        with tn.no_grad():
            rounded = tn.compile(lambda x, layer=layer: layer(x) + large - large)(x)
        assert tn.equal(rounded, rounded.round())
