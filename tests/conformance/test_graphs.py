"""Every op traces with dynamic shapes, and gives the same results compiled and exported."""

import numpy as np
import pytest

import tenon as tn
from tenon.dispatch.verify import describe_mismatch
from tests.conformance.cases import (
    OPS,
    arrays_to_tensors,
    largest_numel,
    leaves,
    map_leaves,
    sample_arrays,
    sample_fits_dtype,
    to_wide_array,
)

# These ops read their inputs' values in Python, so tracing them may fail.
DATA_DEPENDENT = {
    "equal",
    "allclose",
    "one_hot",
    "repeat_interleave",
}


def sample_functions(op, dtype):
    """Yield each of an op's samples as a function of tensors, and those tensors."""
    for sample in op.options["samples"]:
        if sample_fits_dtype(sample, dtype) and largest_numel(sample) < 20_000:
            arguments = arrays_to_tensors(sample_arrays(op, sample, dtype))
            inputs = leaves(arguments, tn.Tensor)

            def function(*values, arguments=arguments, inputs=inputs):
                replacements = dict(zip(map(id, inputs), values, strict=True))
                args, kwargs = map_leaves(arguments, lambda x: replacements.get(id(x), x))
                if op.name.endswith("_"):
                    args = (args[0].clone(), *args[1:])
                return leaves(op(*args, **kwargs))

            yield function, inputs


def with_gradients(function):
    """Wrap `function` so that it also returns the gradients of a loss on its outputs."""

    def forward_and_backward(*inputs):
        trainable = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        outputs = function(*trainable)
        losses = [y.sin().sum() for y in outputs if isinstance(y, tn.Tensor) and y.requires_grad]
        trainable = [x for x in trainable if x.requires_grad]
        gradients = tn.grad(losses, trainable, materialize_grads=True) if losses else ()
        return [*outputs, *gradients]

    return forward_and_backward


def assert_same(actual, expected):
    for x, y in zip(map(tn.asarray, actual), map(tn.asarray, expected), strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        assert not describe_mismatch(to_wide_array(x), to_wide_array(y), x.dtype, term=1)


@pytest.mark.parametrize("name", OPS)
def test_compiled_and_saved_ops_and_their_gradients(name, tmp_path):
    op = OPS[name]
    path = tmp_path / "op.tenon"
    for dtype in {tn.float64, tn.int32} & set(op.dtypes):
        for forward, inputs in sample_functions(op, dtype):
            function = with_gradients(forward)
            expected = function(*inputs)
            try:
                assert_same(tn.compile(function)(*inputs), expected)
            except tn.TraceError:
                assert name in DATA_DEPENDENT
                continue
            if not all(map(tn.is_tensor, expected)):
                continue
            names = {f"x{index}": x for index, x in enumerate(inputs)}
            tn.export(function, path, names)
            assert_same(tn.inference.Predictor(path).run(names).values(), expected)


@pytest.mark.parametrize(
    "name", [name for name, op in OPS.items() if op.names and name not in DATA_DEPENDENT]
)
def test_a_compiled_op_matches_eager_at_smaller_sizes(name):
    op = OPS[name]
    random = np.random.default_rng(0)
    for forward, inputs in sample_functions(
        op, tn.float64 if tn.float64 in op.dtypes else tn.int32
    ):
        function = with_gradients(forward)
        compiled = tn.compile(function)
        compiled(*inputs)
        # Shrink each distinct size in turn, on every axis of every input that has that size.
        for size in {n for x in inputs for n in x.shape if n > 1}:
            for new_size in {1, int(random.integers(1, size))}:
                sliced = [
                    x[tuple(slice(new_size if n == size else n) for n in x.shape)] for x in inputs
                ]
                try:
                    expected = function(*sliced)
                except tn.TenonError:
                    with pytest.raises(tn.TenonError):
                        compiled(*sliced)
                else:
                    assert_same(compiled(*sliced), expected)
