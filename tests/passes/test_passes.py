"""Each pass fires where it should, and nowhere that would change a result."""

import pytest

import tenon as tn
from tenon import nn
from tenon.graph.interpreter import run_graph
from tenon.graph.verifier import verify_graph
from tenon.passes import run_passes
from tenon.testing import assert_close

F = nn.functional


def kernels(function, *inputs):
    """Check every pass and the compiled function against eager. Returns the ops of a warm run."""
    copies = [x.clone() for x in inputs]
    with tn.no_grad():
        expected = function(*inputs)
        expected = expected if isinstance(expected, tuple) else (expected,)
        for _, graph in run_passes(tn.trace(function, *inputs)):
            verify_graph(graph)
            with tn.verify():
                results = run_graph(graph, inputs)
            for a, b in zip(results, expected, strict=True):
                assert_close(a, b, rtol=1e-4, atol=1e-4)
        compiled = tn.compile(function)(*inputs)
    for a, b in zip(compiled if isinstance(compiled, tuple) else [compiled], expected, strict=True):
        assert_close(a, b, rtol=1e-4, atol=1e-4)
    assert all(map(tn.equal, inputs, copies))
    return [node.op.name for node in graph.nodes if not node.constant and not node.op.is_view]


def random_batch_norm(channels, dtype=tn.float32):
    layer = nn.BatchNorm2d(channels, dtype=dtype).eval()
    for x in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(x, 0.5, 2)
    return layer


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
def test_a_residual_block_is_one_kernel_and_leaves_its_residual_alone(dtype):
    conv, bn = nn.Conv2d(8, 8, 3, padding=1, dtype=dtype), random_batch_norm(8, dtype)
    x, r = tn.randn(2, 2, 8, 5, 5, dtype=dtype)
    assert kernels(lambda x, r: (F.relu6(r + bn(conv(x)), 1.5), r * 2), x, r) == [
        "fused_conv",
        "mul",
    ]


def test_one_weight_feeds_two_batch_norms():
    weight, one, zero = tn.full((1, 1, 1, 1), 2.0), tn.ones(1), tn.zeros(1)

    def function(a, b):
        pairs = (a, one * 3), (b, one * 5)
        return tuple(
            F.batch_norm(F.conv2d(x, weight), zero, one, scale, eps=0) for x, scale in pairs
        )

    inputs = tn.ones(1, 1, 1, 1), tn.full((1, 1, 1, 1), 2.0)
    assert kernels(function, *inputs) == ["conv", "conv"]
    assert [y.item() for y in tn.compile(function)(*inputs)] == [6, 20]
    assert weight.item() == 2


def test_a_value_with_another_use_is_not_fused_away():
    conv, bn, x = nn.Conv2d(4, 4, 1), random_batch_norm(4), tn.randn(2, 4, 3, 3)
    assert kernels(lambda x: ((y := conv(x)), bn(y)), x) == ["conv", "batch_norm"]
    assert kernels(lambda x: (y := conv(x)) + y, x) == ["conv", "add"]
    assert kernels(lambda x: (conv(x).relu(), conv(x)), x) == ["conv", "relu"]


def test_ops_that_an_epilogue_cannot_express_are_not_fused():
    conv, x = nn.Conv2d(4, 4, 1, bias=False), tn.randn(2, 4, 4, 4)
    channels, columns = tn.randn(4, 1, 1), tn.randn(4)
    assert kernels(lambda x: (conv(x) + channels).relu(), x) == ["fused_conv"]
    assert kernels(lambda x: conv(x) + columns, x) == ["conv", "add"]
    assert kernels(lambda x: conv(x).add(x, alpha=2), x) == ["conv", "add"]
    assert kernels(lambda x: conv(x).relu() + x, x) == ["fused_conv", "add"]
    assert kernels(lambda x: conv(x[:1]) + x, x) == ["conv", "add"]
    assert kernels(lambda x, w: FIXED_NORM(F.conv2d(x, w)), x, tn.randn(4, 4, 1, 1)) == [
        "conv",
        "batch_norm",
    ]


FIXED_NORM = random_batch_norm(4)


def test_a_matmul_fuses_its_bias_residual_and_activation_through_reshapes():
    weight, bias = tn.randn(6, 6), tn.randn(6)
    assert kernels(lambda x: (x @ weight + bias + x).relu(), tn.randn(2, 3, 6)) == ["fused_linear"]


def test_dead_repeated_and_constant_work_is_removed():
    weight = tn.randn(3)

    def function(x):
        x.cumsum(0)
        return x.clone().T.T.sum(0) @ (x.sum(0) * weight.exp())

    assert kernels(function, tn.randn(2, 3)) == ["sum", "mul", "matmul"]


def test_equal_weights_are_not_merged():
    a, b = tn.ones(1), tn.ones(1)
    compiled = tn.compile(lambda x: x * a - x * b)
    assert compiled(tn.ones(1)).item() == 0
    a += 1
    assert compiled(tn.ones(1)).item() == 1


def test_elementwise_chains_are_grouped_if_they_round_alike():
    def chain(x, b):
        y = x + b
        return tn.where(y > 0, F.gelu(y, "tanh"), y.sub(x * 2, alpha=3)).relu6(2)

    x, b = tn.randn(5, 37), tn.randn(37)
    assert kernels(chain, x, b) == ["elementwise_group"]
    assert kernels(lambda x, b: x + b.exp(), x, b) == ["exp", "add"]
    assert kernels(lambda x: x * 100 + 1, x.abs().byte()) == ["mul", "add"]
    assert kernels(lambda x: x * 3 + x, x.bfloat16()) == ["mul", "add"]


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
def test_attention_is_fused_only_along_the_keys(dtype):
    q, k, v = tn.randn(3, 2, 100, 3, 8, dtype=dtype).transpose(2, 3)
    mask = tn.randn(2, 1, 1, 100, dtype=dtype)
    assert kernels(lambda q, k, v, m: (q @ k.mT / 3 + m).softmax(-1) @ v, q, k, v, mask) == [
        "attention"
    ]
    assert kernels(F.scaled_dot_product_attention, q, k, v) == ["attention"]
    assert "attention" not in kernels(lambda q, k, v: (q @ k.mT).softmax(-2) @ v, q, k, v)


def test_passes_are_listed_and_can_be_switched_off():
    model, x = nn.Sequential(nn.Conv2d(4, 4, 1), random_batch_norm(4)), tn.ones(1, 4, 2, 2)
    assert "fold_batch_norm" in tn.inference.PASSES
    for disabled in ([], ["fold_batch_norm"]):
        compiled = tn.compile(model, disabled_passes=disabled)
        compiled(x)
        assert ("= batch_norm(" in str(compiled.graph)) == bool(disabled)
    with pytest.raises(tn.TenonError, match=r"no pass 'fold'.* fold_batch_norm"):
        tn.compile(model, disabled_passes=["fold"])


def test_the_verifier_can_fail():
    graph = tn.trace(lambda x: x.exp().sum(0), tn.ones(2, 3))
    with pytest.raises(tn.TenonError, match="is used before it is defined"):
        verify_graph(graph.replace(nodes=graph.nodes[::-1]))
