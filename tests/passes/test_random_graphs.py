"""Seeded programs give the same results eager, compiled, with each pass off, saved, and from C."""

import random

import numpy as np
import pytest

import tenon as tn
from tenon.graph.verifier import verify_graph
from tenon.passes import run_passes
from tests.capi.runner import run_from_c

F = tn.nn.functional
C = 4


def program(seed, dtype):
    """A function of two images, with shared weights, fan-out, broadcasts, views and writes."""
    tn.manual_seed(seed)
    filters = [tn.randn(C, C, size, size, dtype=dtype) / (2 * size) for size in (1, 3)]
    matrix, vectors = tn.randn(C, C, dtype=dtype) / 2, list(tn.rand(4, C, dtype=dtype) + 0.5)

    def rows(x):
        return x.flatten(2).mT

    def function(x, y):
        choose, values = random.Random(seed), [x * 1, y]
        vector = lambda: choose.choice(vectors)  # noqa: E731

        def own(a):
            return a if a is not y and a._storage_id != y._storage_id else a.clone()

        def through_view(a, write):
            views = [
                lambda t: t[:, 1:3],
                lambda t: t[..., ::2],
                lambda t: t.mT[0],
                lambda t: t[-1, :, -1],
            ]
            write(choose.choice(views)(a := own(a)))
            return a

        def spelled_norm(a):
            centred = a - a.mean(-1, keepdim=True)
            return (
                centred / ((centred**2).mean(-1, keepdim=True) + 0.1).sqrt() * vector() + vector()
            )

        def attention(a, b):
            q, k, v = (
                (rows(a) @ (matrix * vector())).unflatten(2, (2, 2)).transpose(1, 2) / 2
                for _ in range(3)
            )
            shown = rows(y)[:, None, None, :, 0] > -0.5
            heads = F.scaled_dot_product_attention(q, k, v, choose.choice([None, shown]))
            return heads.transpose(1, 2).flatten(2).mT.reshape(a.shape)

        steps = [
            attention,
            lambda a, b: a + spelled_norm(rows(b) @ matrix + rows(a))[:, -1, :, None, None],
            lambda a, b: spelled_norm(rows(a)).mT.reshape(a.shape),
            lambda a, b: a * ((a / 2**0.5).erf() + 1) * 0.5,
            lambda a, b: F.gelu(rows(a) @ matrix + rows(b)).mT.reshape(a.shape),
            lambda a, b: F.conv2d(
                a, choose.choice(filters), choose.choice([None, vector()]), padding="same"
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
            lambda a, b: a + vector().exp().reshape(C, 1, 1),
            lambda a, b: a - b.mean((2, 3), keepdim=True),
            lambda a, b: a.cumsum(3, reverse=True) / a.shape[3],
            lambda a, b: tn.cat([a[:, 2:], b[:, :2]], 1),
            lambda a, b: F.avg_pool2d(a, 3, 1, 1) + F.max_pool2d(b, 3, 1, 1),
            lambda a, b: a[:, :, :, ::-1],
            lambda a, b: a.detach(),
            lambda a, b: own(a).add_(b),
            lambda a, b: own(a).relu_(),
            lambda a, b: through_view(a, lambda view: view.mul_(b.mean().tanh())),
            lambda a, b: through_view(a, lambda view: view.fill_(0.25)),
            lambda a, b: own(a).index_add_(1, tn.tensor([0, 0]), b[:, 2:]),
        ]
        for _ in range(10):
            a = values[-1] if choose.random() < 0.6 else choose.choice(values)
            values.append(choose.choice(steps)(a, choose.choice(values)))
        return [values[-1], *choose.sample(values, 2)]

    return function


@pytest.mark.parametrize("seed", range(60))
def test_every_way_to_run_a_program_agrees(seed, tmp_path):
    dtype, tolerance = (tn.float64, 1e-10) if seed % 2 else (tn.float32, 1e-4)
    function, path = program(seed, dtype), tmp_path / "program.tenon"
    spec = tn.Spec(("batch", C, "height", "width"), dtype)
    for _, graph in run_passes(tn.trace(function, spec, spec)):
        verify_graph(graph)
    tn.export(function, path, {"x": spec, "y": spec})

    def compiled(**options):
        fast = tn.compile(function, **options)
        return lambda inputs: [y.numpy() for y in fast(*inputs.values())]

    def predictor(**options):
        loaded = tn.inference.Predictor(path, **options)
        return lambda inputs: loaded.run(inputs).values()

    ways = [
        compiled(),
        *(compiled(disabled_passes=[name]) for name in tn.inference.PASSES),
        predictor(),
        predictor(use_onednn=False, threads=1),
        predictor(disabled_passes=tn.inference.PASSES),
        lambda inputs: run_from_c(path, inputs).values(),
    ]
    for shape in [(2, C, 5, 7), (1, C, 8, 3)]:
        inputs = {name: tn.randn(shape, dtype=dtype).numpy() for name in "xy"}
        copies = {name: array.copy() for name, array in inputs.items()}
        expected = function(*map(tn.tensor, inputs.values()))
        for way in ways:
            for a, b in zip(way(inputs), expected, strict=True):
                np.testing.assert_allclose(
                    a, b.numpy(), 0, tolerance * max(1, b.abs().max().item())
                )
        np.testing.assert_equal(inputs, copies)
