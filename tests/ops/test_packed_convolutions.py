"""The native convolutions on packed weights, alone and as bottlenecks, across several bands."""

from math import inf, nan

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tests.needs import needs_onednn

F = nn.functional


def run_natively(function, threads):
    """Call `function` without oneDNN, and return its values and the names of its kernels."""
    with tn.no_grad(), tn.flags(use_onednn=False, threads=threads), tn.profile() as profile:
        return function().numpy(), [event.kernel for event in profile.events]


def assert_near(actual, expected):
    expected = expected.numpy()
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * scale)


def to_torch_float64(x):
    return torch.from_numpy(x.detach().double().numpy())


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_of_one_group_matches_pytorch(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    kernel = pick((1, 1), (1, 1), (3, 2))
    inputs = pick(3, 17, 600)
    outputs = pick(16, 29, 72, 200)
    x = tn.randn(pick(1, 3), inputs, pick(5, 9, 30), pick(3, 7, 13))
    weight = tn.randn(outputs, inputs, *kernel)
    bias = tn.randn(outputs)
    window = pick(1, 2, (3, 1)), pick(0, 0, (1, 2)), pick(1, 2)
    y, kernels = run_natively(lambda: F.conv2d(x, weight, bias, *window), pick(1, 2, 3, 8))
    assert kernels == ["panels"] or (kernel == (3, 2) and kernels[0].startswith("winograd"))
    assert_near(
        y,
        torch.conv2d(
            to_torch_float64(x), to_torch_float64(weight), to_torch_float64(bias), *window
        ),
    )


@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 32, 64])
@pytest.mark.parametrize(
    ("shape", "stride", "padding", "threads"),
    [((3, 37, 40), 1, 1, 2), ((5, 6, 7), 2, 1, 3), ((2, 9, 3), (1, 2), (4, 0), 1)],
)
def test_narrow_groups_match_pytorch(width, shape, stride, padding, threads):
    groups = 3 if width > 8 else 11
    x = tn.randn(shape[0], groups * width, *shape[1:])
    weight = tn.randn(groups * width, width, 3, 3)
    y, kernels = run_natively(
        lambda: F.conv2d(x, weight, None, stride, padding, 1, groups), threads
    )
    assert kernels == ["bands"]
    assert_near(
        y,
        torch.conv2d(
            to_torch_float64(x), to_torch_float64(weight), None, stride, padding, 1, groups
        ),
    )


def bottleneck(library, x, first, grouped, last, bias, stride=1, padding=1):
    """A bottleneck block in Tenon or PyTorch: a dense, a grouped and a pointwise convolution."""
    functional = library.nn.functional
    groups = grouped.shape[0] // grouped.shape[1]
    y = functional.relu6(functional.conv2d(x, first, bias, padding=first.shape[2] // 2))
    y = functional.conv2d(y, grouped, bias, stride, padding, groups=groups).relu()
    y = functional.conv2d(y, last)
    return y + x if (stride, padding) == (1, 1) else y


def bottleneck_operands(shape, channels, width, taps=1):
    """A random input, the three weights of a bottleneck, and a bias."""
    weights = (channels, shape[1], taps, taps), (channels, width, 3, 3), (shape[1], channels, 1, 1)
    return [tn.randn(shape), *(tn.randn(size) / 4 for size in weights), tn.randn(channels)]


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("shape", "channels", "width", "taps", "window"),
    [
        ((1, 24, 45, 50), 144, 1, 1, (1, 1)),
        ((3, 3, 41, 38), 200, 4, 3, (2, 1)),
        ((1, 70, 7, 7), 256, 32, 1, (1, 1)),
        ((12, 9, 8, 8), 300, 1, 1, (2, 0)),
        ((7, 16, 1, 2), 40, 8, 1, (1, 3)),
    ],
)
def test_a_bottleneck_matches_pytorch(shape, channels, width, taps, window, threads):
    operands = bottleneck_operands(shape, channels, width, taps)
    compiled = tn.compile(lambda x: bottleneck(tn, x, *operands[1:], *window))
    run_natively(lambda: compiled(operands[0]), threads)
    y, kernels = run_natively(lambda: compiled(operands[0]), threads)
    assert kernels == ["bands"]
    assert_near(y, bottleneck(torch, *map(to_torch_float64, operands), *window))


@pytest.mark.parametrize("special", [nan, inf, -inf])
@pytest.mark.parametrize("operand_index", range(4))
def test_a_nan_or_infinity_in_a_bottleneck_affects_only_the_results_that_depend_on_it(
    special, operand_index
):
    operands = bottleneck_operands((2, 10, 6, 9), 20, 4)
    operands[operand_index][1, 2, 0, 0] = special
    with tn.verify():
        y = tn.compile(lambda *given: bottleneck(tn, *given))(*operands).numpy()
    expected = bottleneck(torch, *map(to_torch_float64, operands)).numpy()
    np.testing.assert_array_equal(np.isnan(y), np.isnan(expected))
    np.testing.assert_array_equal(np.isinf(y), np.isinf(expected))


def test_a_denormal_weight_times_an_infinity_is_an_infinity():
    x = tn.ones(1, 8, 5, 5)
    weight = tn.full((32, 8, 1, 1), 1e-40)
    x[0, 0, 0, 0] = inf
    y, kernels = run_natively(lambda: F.conv2d(x, weight), 2)
    assert kernels == ["panels"]
    assert (y[0, :, 0, 0] == inf).all()
    assert (tn.tensor(1e-40) * 2).item() > 0


def test_a_bottleneck_is_not_fused_if_an_intermediate_value_is_used():
    x, first, grouped, last, _ = bottleneck_operands((1, 8, 5, 5), 16, 1)

    def op_names(returns_hidden):
        def function(x):
            hidden = F.conv2d(F.conv2d(x, first), grouped, groups=16)
            return F.conv2d(hidden, last), hidden if returns_hidden else None

        compiled = tn.compile(function)
        compiled(x)
        return [node.op.name for node in compiled.graph.nodes if not node.constant]

    assert (op_names(False), op_names(True)) == (["bottleneck"], ["bottleneck", "conv"])


def test_an_exported_mobilenet_runs_as_bottlenecks_at_any_size(tmp_path):
    model = tn.vision.mobilenet_v2(num_classes=5).eval()
    path = tmp_path / "m.tenon"
    model = model.features[:5]
    tn.export(model, path, {"x": tn.Spec(("batch", 3, "height", "width"))})
    predictor = tn.inference.Predictor(path)
    for shape in [(1, 3, 64, 47), (3, 3, 9, 30)]:
        x = tn.randn(shape)
        with tn.no_grad():
            assert_near(predictor.run({"x": x})["output_0"], model(x))
    with tn.profile() as profile:
        predictor.run({"x": x})
    assert [e.op for e in profile.events if "conv" in e.op or e.kernel] == ["bottleneck"] * 4


@needs_onednn
@pytest.mark.parametrize(
    ("weight_shape", "groups"), [((64, 4, 3, 3), 16), ((256, 64, 1, 1), 1), ((64, 64, 3, 3), 1)]
)
def test_eager_mode_chooses_the_kernel_that_a_graph_does(weight_shape, groups, tmp_path):
    x, weight, bias = tn.randn(1, 64, 28, 28), tn.randn(weight_shape), tn.randn(weight_shape[0])

    def layer(x):
        return F.conv2d(x, weight, bias, groups=groups).relu()

    tn.export(layer, tmp_path / "m.tenon", {"x": tn.Spec(x.shape)})
    predictor = tn.inference.Predictor(tmp_path / "m.tenon")
    with tn.profile() as profile:
        layer(x)
        predictor.run({"x": x.numpy()})
    choices = [(event.backend, event.kernel) for event in profile.events if event.op == "conv2d"]
    assert choices == [choices[0]] * 2
    assert groups == 1 or choices[0] == ("native", "bands")
