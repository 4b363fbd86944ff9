"""Every op traces with open sizes, and means the same compiled, and saved and loaded."""

import numpy as np
import pytest

import tenon as tn
from tenon.dispatch.verify import difference
from tests.conformance.cases import (
    OPS,
    arrays_of,
    leaves,
    size_of,
    suits,
    tensors_of,
    values_of,
    walk,
)

# The shapes or the results of these depend on values.
READ_VALUES = {
    "equal",
    "allclose",
    "one_hot",
    "repeat_interleave",
}


def cases(op, dtype):
    for sample in op.options["samples"]:
        if suits(sample, dtype) and size_of(sample) < 20_000:
            arguments = tensors_of(arrays_of(op, sample, dtype))
            inputs = leaves(arguments, tn.Tensor)

            def function(*values, arguments=arguments, inputs=inputs):
                given = dict(zip(map(id, inputs), values, strict=True))
                args, kwargs = walk(arguments, lambda x: given.get(id(x), x))
                if op.name.endswith("_"):
                    args = (args[0].clone(), *args[1:])
                return leaves(op(*args, **kwargs))

            yield function, inputs


def with_gradients(function):
    def both(*inputs):
        varied = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        outputs = function(*varied)
        losses = [y.sin().sum() for y in outputs if isinstance(y, tn.Tensor) and y.requires_grad]
        varied = [x for x in varied if x.requires_grad]
        gradients = tn.grad(losses, varied, materialize_grads=True) if losses else ()
        return [*outputs, *gradients]

    return both


def assert_same(actual, expected):
    for x, y in zip(map(tn.asarray, actual), map(tn.asarray, expected), strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        assert not difference(values_of(x), values_of(y), x.dtype, term=1)


@pytest.mark.parametrize("name", OPS)
def test_compiled_and_saved_ops_and_their_gradients(name, tmp_path):
    op, path = OPS[name], tmp_path / "op.tenon"
    for dtype in {tn.float64, tn.int32} & set(op.dtypes):
        for plain, inputs in cases(op, dtype):
            function = with_gradients(plain)
            expected = function(*inputs)
            try:
                assert_same(tn.compile(function)(*inputs), expected)
            except tn.TraceError:
                assert name in READ_VALUES
                continue
            if not all(map(tn.is_tensor, expected)):
                continue
            names = {f"x{place}": x for place, x in enumerate(inputs)}
            tn.export(function, path, names)
            assert_same(tn.inference.Predictor(path).run(names).values(), expected)


@pytest.mark.parametrize(
    "name", [name for name, op in OPS.items() if op.names and name not in READ_VALUES]
)
def test_a_trace_is_right_at_every_size_that_it_admits(name):
    op, random = OPS[name], np.random.default_rng(0)
    for plain, inputs in cases(op, tn.float64 if tn.float64 in op.dtypes else tn.int32):
        function = with_gradients(plain)
        fast = tn.compile(function)
        fast(*inputs)
        # Each size in turn shrinks, wherever it stands.
        for size in {n for x in inputs for n in x.shape if n > 1}:
            for new in {1, int(random.integers(1, size))}:
                cut = [x[tuple(slice(new if n == size else n) for n in x.shape)] for x in inputs]
                try:
                    expected = function(*cut)
                except tn.TenonError:
                    with pytest.raises(tn.TenonError):
                        fast(*cut)
                else:
                    assert_same(fast(*cut), expected)
