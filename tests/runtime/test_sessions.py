"""Sessions: allocation, the plan cache, threads and forks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon import _runtime
from tests.runtime.graphs import NO_WINDOW, Graph, floats, layout, run, window

WEIGHT, BIAS = floats(16, 8, 3, 3), floats(16)


def network(image=None):
    """A convolution with ReLU, then a global average, by default on images of any size."""
    g = Graph()
    image = image or [g.size("symbol", "height"), g.size("symbol", "width")]
    operands = [g.input("x", [1, 8, *image]), g.constant(WEIGHT), g.constant(BIAS)]
    fused = {"groups": 1, "activation": "relu", "threshold": 6, **window(2, padding=1)}
    y = g.op("fused_conv", operands, [1, 16, *image], order=[0, 2, 3, 1], **fused)
    return g.returns(g.op("avg_pool", [y], [1, 16, 1, 1], **NO_WINDOW))


def expected(x):
    """The result of `network` in float64, from eager ops."""
    y = tn.nn.functional.conv2d(*(tn.tensor(a).double() for a in (x, WEIGHT, BIAS)), padding=1)
    return y.relu().mean((2, 3), keepdim=True).numpy()


def test_a_warm_session_allocates_only_its_outputs():
    session, x = network().session(), tn.tensor(floats(1, 8, 6, 20))
    session.run([x], layout, True)
    before = _runtime.blocks_allocated()
    (y,) = session.run([x], layout, True)
    assert _runtime.blocks_allocated() == before + 1
    assert_allclose(y.numpy(), expected(x.numpy()), atol=1e-5)


def test_onednn_can_be_switched_off():
    if not _runtime.kernel_names(_runtime.Backend.onednn):
        pytest.skip("this build has no oneDNN")
    x = tn.tensor(floats(1, 8, 6, 20))
    for use_onednn, backend in [(True, "onednn"), (False, "native")]:
        steps = _runtime.Session(network([6, 20]).model(use_onednn)).steps([x])
        assert steps[0][:2] == ("fused_conv", backend)


def test_a_plan_that_reuses_nodes_gives_the_bits_of_a_first_plan():
    g = Graph()
    rows, columns = g.size("symbol", "rows"), g.size("symbol", "columns")
    x, y = g.input("x", [rows, 40]), g.input("y", [columns, 40])
    hidden = g.op("linear", [x, g.constant(floats(40, 40))])
    # Only an attribute of this node depends on a size.
    last = g.op("slice", [hidden], [1, 40], dim=0, start=g.size("add", rows, -1), step=1)
    # This node's input is static, and its output is not.
    repeated = g.op("neg", [g.op("expand", [last], [columns, 40])])
    g.returns(g.op("linear", [hidden, g.op("mul", [repeated, y])], [rows, columns]))
    session = g.session()
    for sizes in np.random.default_rng(0).integers(1, 7, (60, 2)):
        inputs = [floats(size, 40) for size in sizes]
        assert run(session, *inputs)[0].tobytes() == g.run(*inputs)[0].tobytes()


def test_a_nan_propagates_through_a_fused_activation():
    x = floats(1, 8, 6, 20)
    x[0, 0, 0, 0] = np.nan
    assert np.isnan(network().run(x)[0]).all()


def test_threads_share_a_model_and_keep_their_outputs():
    model = network().model()

    def serve(width):
        session = _runtime.Session(model)
        inputs = [floats(1, 8, 6, width + step % 3, seed=step) for step in range(9)]
        model.release()
        return [(x, run(session, x)[0]) for x in inputs]

    with ThreadPoolExecutor(8) as pool:
        for pairs in pool.map(serve, range(5, 13)):
            for x, y in pairs:
                assert_allclose(y, expected(x), atol=1e-5)


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_a_forked_child_makes_new_plans():
    session, x = network().session(), floats(1, 8, 6, 9)
    run(session, floats(1, 8, 6, 20))
    reference = expected(x)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(not np.allclose(run(session, x)[0], reference, atol=1e-5)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


VARYING_SIZES_SCRIPT = """
from tests.runtime.test_sessions import *
session = network().session()
for step in range(1801):
    x = floats(1, 8, 6 + step // 20, 6 + step % 20)
    (y,) = run(session, x)
    if step in (1300, 1800):
        assert_allclose(y, expected(x), atol=1e-5)
        print(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))
x[0, 0, 0, 0] = np.nan
assert np.isnan(run(session, x)[0]).all()
"""


def test_memory_levels_off_with_a_new_size_on_each_call():
    root = Path(__file__).parents[2]
    early, late = map(
        int, subprocess.check_output([sys.executable, "-c", VARYING_SIZES_SCRIPT], cwd=root).split()
    )
    assert late - early < 8 << 20
