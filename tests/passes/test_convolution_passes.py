"""The passes around convolutions: padding, channel scales and gates, resizing, and layer pairs."""

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import _runtime, nn
from tests.ops.test_packed_convolutions import assert_near, run_natively, to_torch_float64
from tests.passes.test_passes import kernels

F = nn.functional


@pytest.mark.parametrize("padding", [(0, 1, 0, 1), (2, 0, 0, 0), (1, 4, 3, 2)])
@pytest.mark.parametrize("options", [{"stride": 2}, {"padding": 1, "groups": 8}, {"dilation": 2}])
def test_zero_padding_is_folded_into_the_convolution(padding, options):
    conv = nn.Conv2d(8, 8, 3, **options)
    assert kernels(lambda x: conv(F.pad(x, padding)), tn.randn(2, 8, 9, 10)) == ["conv"]


@pytest.mark.parametrize(
    "pad",
    [
        lambda x: F.pad(x, (1, 1), value=1.0),
        lambda x: F.pad(x, (0, 5)),
        lambda x: F.pad(x[:, 1:], (0, 0, 0, 0, 1, 0)),
    ],
)
def test_other_padding_stays(pad):
    conv = nn.Conv2d(8, 8, 3)
    assert kernels(lambda x: conv(pad(x)), tn.randn(2, 8, 9, 10)) == ["slice_scatter", "conv"]


def test_causal_padding_is_folded_for_any_length(tmp_path):
    conv = nn.Conv1d(4, 6, 3, stride=2)
    path = tmp_path / "m.tenon"
    tn.export(lambda x: conv(F.pad(x, (2, 1))), path, {"x": tn.Spec((1, 4, "length"))})
    predictor = tn.inference.Predictor(path)
    for length in (1, 2, 7, 12):
        x = tn.randn(1, 4, length)
        with tn.profile() as profile:
            (y,) = predictor.run({"x": x.numpy()}).values()
        assert "slice_scatter" not in [event.op for event in profile.events]
        padded = torch.nn.functional.pad(to_torch_float64(x), (2, 1))
        assert_near(y, torch.conv1d(padded, *map(to_torch_float64, (conv.weight, conv.bias)), 2))


def test_a_constant_scale_and_shift_of_each_channel_are_folded():
    scale, shift = tn.randn(6, 1, 1), tn.randn(1, 6, 1, 1)
    for layer in (nn.Conv2d(4, 6, 3), nn.ConvTranspose2d(4, 6, 2, groups=2)):
        (op,) = kernels(lambda x, f=layer: (scale * f(x) + shift).relu(), tn.randn(2, 4, 5, 5))
        assert op.startswith("fused_conv")
    linear, gain = nn.Linear(6, 6), tn.randn(6)
    assert kernels(lambda x: x + gain * linear(x), tn.randn(2, 5, 6)) == ["fused_linear"]


@pytest.mark.parametrize(("batch", "gated_shape"), [(1, (3, 16, 1, 1)), (2, (2, 16, 12, 12))])
def test_a_gate_scales_the_weight_if_the_whole_batch_shares_it(batch, gated_shape):
    squeeze, project = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 3, 1)

    def block(x):
        return project(x * squeeze(x.mean((2, 3), keepdim=True)).sigmoid())

    x = tn.randn(batch, 16, 12, 12)
    kernels(block, x)
    compiled = tn.compile(block)
    with tn.no_grad():
        for image in (x, x + 1, x):
            tn.testing.assert_close(compiled(image), block(image))
    products = [node.output.shape for node in compiled.graph.nodes if node.op.name == "mul"]
    assert products == [gated_shape]


@pytest.mark.parametrize("memory_format", [tn.contiguous_format, tn.channels_last])
@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2},
        {"size": (5, 23), "mode": "nearest-exact"},
        {"scale_factor": 1.7, "mode": "bilinear"},
        {"size": (30, 4), "mode": "bicubic", "align_corners": True},
    ],
)
def test_interpolation_is_one_kernel_for_any_size(tmp_path, options, memory_format):
    def resize(x):
        return F.interpolate(x.contiguous(memory_format=memory_format), **options)

    tn.export(resize, tmp_path / "m.tenon", {"x": tn.Spec((2, 19, "height", "width"))})
    predictor = tn.inference.Predictor(tmp_path / "m.tenon", threads=3)
    for size in [(9, 11), (60, 41)]:
        x = tn.randn(2, 19, *size)
        with tn.profile() as profile:
            (y,) = predictor.run({"x": x.numpy()}).values()
        ops = [event.op for event in profile.events]
        assert (ops.count("resize"), ops.count("take")) == (1, 0)
        expected = torch.nn.functional.interpolate(torch.tensor(x.numpy()), **options)
        np.testing.assert_allclose(y, expected.numpy(), atol=1e-4)


def test_a_resize_checks_its_indices():
    compiled = tn.compile(lambda x, i: x.index_select(2, i).index_select(3, i))
    x = tn.randn(1, 2, 5, 4)
    compiled(x, tn.tensor([0, 3]))
    assert "resize" in [node.op.name for node in compiled.graph.nodes]
    with pytest.raises(IndexError, match="index 4 is out of range for dimension 3 of size 4"):
        compiled(x, tn.tensor([0, 4]))


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2), (7, 1)])
@pytest.mark.parametrize(("expands", "projects"), [(True, True), (True, False), (False, True)])
def test_a_depthwise_layer_fuses_with_its_neighbours(expands, projects, taps, stride, threads):
    channels = 138
    shapes = (channels, channels, 1, 1), (channels, 1, taps, taps), (21, channels, 1, 1)
    weights = [tn.randn(shape) / 6 for shape in shapes]

    def block(F, x, first, depthwise, last):
        if expands:
            x = F.hardswish(F.conv2d(x, first)) * 0.5 + 0.25
        x = F.pad(x, (taps // 2 - 1, taps // 2) * 2)
        x = F.silu(F.conv2d(x, depthwise, stride=stride, groups=channels))
        return F.gelu(F.conv2d(x, last)) if projects else x

    x = tn.randn(2, channels, 29, 24)
    compiled = tn.compile(lambda x: block(F, x, *weights))
    run_natively(lambda: compiled(x), threads)
    y, names = run_natively(lambda: compiled(x), threads)
    assert names == ["bands"]
    assert_near(y, block(torch.nn.functional, *map(to_torch_float64, (x, *weights))))


@pytest.mark.parametrize("use_onednn", [False, True])
def test_layers_read_and_write_slices_of_a_concatenation(use_onednn):
    shapes = (48, 16, 3, 3), (32, 48, 3, 3), (32, 17, 2, 2), (5, 113, 1, 1)
    weights = [tn.randn(shape) / 8 for shape in shapes]

    def network(library, x, first, second, enlarge, last):
        functional = library.nn.functional
        skipped = functional.silu(functional.conv2d(x, first, padding=1))
        pooled = functional.max_pool2d(skipped, 2)
        middle = functional.conv2d(pooled, second, padding=1)
        parts = [
            skipped,
            functional.conv_transpose2d(middle, enlarge, stride=2).relu(),
            functional.avg_pool2d(skipped, 3, 1, 1),
        ]
        return functional.conv2d(library.cat(parts, 1), last)

    x = tn.randn(2, 16, 20, 26)
    with tn.no_grad(), tn.flags(use_onednn=use_onednn, threads=3):
        y = tn.compile(lambda x: network(tn, x, *weights))(x).numpy()
    assert_near(y, network(torch, *map(to_torch_float64, (x, *weights))))


def test_a_dense_block_copies_no_features(tmp_path):
    norms = [nn.BatchNorm2d(channels).eval() for channels in (32, 48)]
    convs = [nn.Conv2d(channels, 16, 3, padding=1) for channels in (3, 3, 32, 48)]
    for norm in norms:
        for statistic in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            nn.init.uniform_(statistic, 0.5, 2)

    def block(x):
        features = [convs[0](x), convs[1](x)]
        for norm, conv in zip(norms, convs[2:], strict=True):
            features.append(conv(norm(tn.cat(features, 1)).relu()))
        return features[-1].sum((2, 3))

    x = tn.randn(2, 3, 6, 7)
    tn.export(block, tmp_path / "m.tenon", {"x": tn.Spec((2, 3, 6, "width"))})
    predictor = tn.inference.Predictor(tmp_path / "m.tenon")
    steps = [op for op, _, _ in _runtime.Session(predictor._model.sessions.model).steps([x])]
    assert steps == ["conv", "conv", *["elementwise_group", "conv"] * 2, "sum"]
    (y,) = predictor.run({"x": x.numpy()}).values()
    np.testing.assert_allclose(y, block(x).detach().numpy(), atol=1e-4)
