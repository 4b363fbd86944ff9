"""Random functions give the same results eager, compiled, with each pass off, saved, and from C."""

import random

import numpy as np
import pytest

import tenon as tn
from tenon.graph.verifier import verify_graph
from tenon.passes import run_passes
from tests.capi.runner import run_from_c

F = tn.nn.functional
CHANNELS = 4


def random_function(seed, dtype):
    """A function of two images, with shared weights, fan-out, broadcasts, views and writes."""
    tn.manual_seed(seed)
    filters = [
        tn.randn(CHANNELS, CHANNELS, size, size, dtype=dtype) / (2 * size) for size in (1, 3)
    ]
    matrix, vectors = (
        tn.randn(CHANNELS, CHANNELS, dtype=dtype) / 2,
        list(tn.rand(4, CHANNELS, dtype=dtype) + 0.5),
    )

    def rows(x):
        return x.flatten(2).mT

    def function(x, y):
        rng, values = random.Random(seed), [x * 1, y]
        vector = lambda: rng.choice(vectors)  # noqa: E731

        def writable(a):
            return a if a is not y and a._storage_id != y._storage_id else a.clone()

        def write_through_view(a, write):
            views = [
                lambda t: t[:, 1:3],
                lambda t: t[..., ::2],
                lambda t: t.mT[0],
                lambda t: t[-1, :, -1],
            ]
            write(rng.choice(views)(a := writable(a)))
            return a

        def manual_layer_norm(a):
            centred = a - a.mean(-1, keepdim=True)
            return (
                centred / ((centred**2).mean(-1, keepdim=True) + 0.1).sqrt() * vector() + vector()
            )

        def attention(a, b):
            q, k, v = (
                (rows(a) @ (matrix * vector())).unflatten(2, (2, 2)).transpose(1, 2) / 2
                for _ in range(3)
            )
            visible = rows(y)[:, None, None, :, 0] > -0.5
            heads = F.scaled_dot_product_attention(q, k, v, rng.choice([None, visible]))
            return heads.transpose(1, 2).flatten(2).mT.reshape(a.shape)

        steps = [
            attention,
            lambda a, b: a + manual_layer_norm(rows(b) @ matrix + rows(a))[:, -1, :, None, None],
            lambda a, b: manual_layer_norm(rows(a)).mT.reshape(a.shape),
            lambda a, b: a * ((a / 2**0.5).erf() + 1) * 0.5,
            lambda a, b: F.gelu(rows(a) @ matrix + rows(b)).mT.reshape(a.shape),
            lambda a, b: F.conv2d(
                a, rng.choice(filters), rng.choice([None, vector()]), padding="same"
            ),
            lambda a, b: F.batch_norm(
                F.conv2d(a, filters[1], padding=1), *(vector() for _ in range(4))
            ),
            lambda a, b: (F.conv2d(a, filters[0]) + b).relu(),
            lambda a, b: F.batch_norm(a, vector(), vector()),
            lambda a, b: (rows(a) @ matrix + vector()).mT.reshape(a.shape),
            lambda a, b: ((rows(a) @ rows(b).mT / 4).softmax(-1) @ rows(b)).mT.reshape(a.shape),
            lambda a, b: F.relu6(a, 1.5),
            lambda a, b: a + b,
            lambda a, b: a * b.sigmoid() - 0.5,
            lambda a, b: a + vector().exp().reshape(CHANNELS, 1, 1),
            lambda a, b: a - b.mean((2, 3), keepdim=True),
            lambda a, b: a.cumsum(3, reverse=True) / a.shape[3],
            lambda a, b: tn.cat([a[:, 2:], b[:, :2]], 1),
            lambda a, b: F.avg_pool2d(a, 3, 1, 1) + F.max_pool2d(b, 3, 1, 1),
            lambda a, b: a[:, :, :, ::-1],
            lambda a, b: a.detach(),
            lambda a, b: writable(a).add_(b),
            lambda a, b: writable(a).relu_(),
            lambda a, b: write_through_view(a, lambda view: view.mul_(b.mean().tanh())),
            lambda a, b: write_through_view(a, lambda view: view.fill_(0.25)),
            lambda a, b: writable(a).index_add_(1, tn.tensor([0, 0]), b[:, 2:]),
        ]
        for _ in range(10):
            a = values[-1] if rng.random() < 0.6 else rng.choice(values)
            values.append(rng.choice(steps)(a, rng.choice(values)))
        return [values[-1], *rng.sample(values, 2)]

    return function


@pytest.mark.parametrize("seed", range(60))
def test_every_way_to_run_a_program_agrees(seed, tmp_path):
    dtype, tolerance = (tn.float64, 1e-10) if seed % 2 else (tn.float32, 1e-4)
    function, path = random_function(seed, dtype), tmp_path / "program.tenon"
    spec = tn.Spec(("batch", CHANNELS, "height", "width"), dtype)
    for _, graph in run_passes(tn.trace(function, spec, spec)):
        verify_graph(graph)
    tn.export(function, path, {"x": spec, "y": spec})

    def compiled(**options):
        compiled_function = tn.compile(function, **options)
        return lambda inputs: [y.numpy() for y in compiled_function(*inputs.values())]

    def predictor(**options):
        loaded = tn.inference.Predictor(path, **options)
        return lambda inputs: loaded.run(inputs).values()

    runners = [
        compiled(),
        *(compiled(disabled_passes=[name]) for name in tn.inference.PASSES),
        predictor(),
        predictor(use_onednn=False, threads=1),
        predictor(disabled_passes=tn.inference.PASSES),
        lambda inputs: run_from_c(path, inputs).values(),
    ]
    for shape in [(2, CHANNELS, 5, 7), (1, CHANNELS, 8, 3)]:
        inputs = {name: tn.randn(shape, dtype=dtype).numpy() for name in "xy"}
        copies = {name: array.copy() for name, array in inputs.items()}
        expected = function(*map(tn.tensor, inputs.values()))
        for run in runners:
            for a, b in zip(run(inputs), expected, strict=True):
                np.testing.assert_allclose(
                    a, b.numpy(), 0, tolerance * max(1, b.abs().max().item())
                )
        np.testing.assert_equal(inputs, copies)
