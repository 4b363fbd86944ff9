"""The scaling of integer sums joins their layer only where the layer can do it."""

import numpy as np
import pytest

import tenon as tn
from tenon.graph.interpreter import run_graph
from tenon.ops.quantized_linear import _integer_linear
from tenon.passes.fuse_integer_ops import fuse_integer_ops

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 256, (4, 9), np.uint8)
WEIGHT = RANDOM.integers(-128, 128, (4, 9), np.int8)
SUMS = (X.astype(np.int32) - 3) @ WEIGHT.T.astype(np.int32)
VECTOR, INTEGERS = np.float32([1, 2, 3, 4]), np.int32([5, -60, 700, 8000])

# A function of the sums, `VECTOR` and `INTEGERS` in either library, and whether the pass fires.
CASES = {
    "a scalar": (lambda to_float, sums, v, n: to_float(sums) * v[1], True),
    "two factors": (lambda to_float, sums, v, n: (v * v[2]) * to_float(sums), True),
    "a bias": (lambda to_float, sums, v, n: to_float(sums + n) * v, True),
    "a batch": (lambda to_float, sums, v, n: to_float(sums.reshape(2, 2, 4)) * v, True),
    "a scale by row": (lambda to_float, sums, v, n: to_float(sums) * v.reshape(4, 1), False),
    "a bias by row": (lambda to_float, sums, v, n: to_float(sums + n.reshape(4, 1)) * v, False),
    "a higher rank": (lambda to_float, sums, v, n: to_float(sums) * v.reshape(1, 1, 4), False),
    "split channels": (lambda to_float, sums, v, n: to_float(sums.reshape(8, 2)) * v[:2], False),
    "another use": (lambda to_float, sums, v, n: to_float(sums) * v + to_float(-sums), False),
}


@pytest.mark.parametrize(("function", "fires"), CASES.values(), ids=CASES)
def test_a_scale_and_a_bias_fuse_if_they_are_by_channel(function, fires):
    weight, vector, integers = map(tn.tensor, (WEIGHT, VECTOR, INTEGERS))

    def layer(x):
        sums = _integer_linear(x, weight, x.new_full((), 3), weight.new_zeros(()))
        return function(tn.Tensor.float, sums, vector, integers)

    graph = fuse_integer_ops(tn.trace(layer, tn.tensor(X)))
    assert ("quantized_linear" in {op.name for op in graph.ops}) == fires
    (y,) = run_graph(graph, [tn.tensor(X)])
    np.testing.assert_allclose(y.numpy(), function(np.float32, SUMS, VECTOR, INTEGERS), rtol=1e-6)
