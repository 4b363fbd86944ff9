"""A result shares memory with an input exactly where PyTorch's does."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.dispatch.samples import RandomTensor, Sample
from tests.conformance.cases import OPS, largest_numel, leaves, map_leaves, sample_arrays
from tests.conformance.test_against_pytorch import PUBLIC, pytorch_equivalent, to_torch

# Tenon's `unfold` returns a read-only copy, and PyTorch has no `reshape_` or `flatten_`.
DELIBERATE = {"unfold", "reshape_", "flatten_"}
LAYOUTS = ("contiguous", "convolved", "channels-last", "transposed")
# What either library raises when a variant of a sample is not a valid call.
INVALID_CALL_ERRORS = (
    RuntimeError,
    IndexError,
    ValueError,
    TypeError,
    ZeroDivisionError,
    AssertionError,
)


def degenerate_variants(sample):
    """The sample itself, then with sizes of 1, and with its integers replaced by 0 or 1."""

    def with_ones_from(axis):
        def shrink(value):
            if not isinstance(value, RandomTensor):
                return value
            shape = value.shape[:axis] + (1,) * len(value.shape[axis:])
            return dataclasses.replace(value, shape=shape)

        return shrink

    def with_integers(number):
        return lambda value: number if type(value) is int else value

    shapes = [lambda value: value, with_ones_from(0), with_ones_from(2)]
    integers = [lambda value: value, with_integers(0), with_integers(1)]
    for change_shape, change_integer in itertools.product(shapes, integers):
        args, kwargs = map_leaves(
            map_leaves((sample.args, sample.kwargs), change_shape), change_integer
        )
        yield Sample(*args, **kwargs)


def in_layout(library, array, layout):
    x = library.tensor(array)
    if layout == "transposed" and x.ndim > 1:
        return x.transpose(0, -1).contiguous().transpose(0, -1)
    if layout == "channels-last" and x.ndim == 4:
        return x.contiguous(memory_format=library.channels_last)
    if layout == "convolved" and x.ndim == 4 and x.is_floating_point() and x.numel():
        identity = library.tensor(np.eye(x.shape[1])[:, :, None, None])
        return library.nn.functional.conv2d(x, identity)
    return x


def call(library, function, arguments, layout):
    """The tensors among the arguments, and the non-empty tensors among the results."""

    def convert(value):
        if isinstance(value, np.ndarray):
            return in_layout(library, value, layout)
        return to_torch(value) if library is torch else value

    args, kwargs = map_leaves(arguments, convert)
    results = leaves(function(*args, **kwargs), library.Tensor)
    return leaves([args, kwargs], library.Tensor), [y for y in results if y.numel()]


def sharing(library, inputs, results):
    """For each result, whether it shares memory with each input."""

    def memory(x):
        return x.untyped_storage().data_ptr() if library is torch else x._base_id

    return [[memory(y) == memory(x) for x in inputs] for y in results]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", sorted(set(PUBLIC) - DELIBERATE))
def test_results_alias_inputs_as_in_pytorch(name):
    op = OPS[name]
    dtype = tn.float64 if tn.float64 in op.dtypes else tn.int64
    compared = 0
    for sample in [sample for sample in op.options["samples"] if largest_numel(sample) < 10_000][
        :4
    ]:
        for variant in degenerate_variants(sample):
            arguments = sample_arrays(op, variant, dtype)
            has_images = any(array.ndim == 4 for array in leaves(arguments, np.ndarray))
            for layout in LAYOUTS if has_images else ("contiguous", "transposed"):
                try:
                    torch_inputs, torch_results = call(
                        torch, pytorch_equivalent(op), arguments, layout
                    )
                    inputs, results = call(tn, op, arguments, layout)
                except INVALID_CALL_ERRORS:
                    continue
                case = layout, variant.args, variant.kwargs
                expected = sharing(torch, torch_inputs, torch_results)
                assert sharing(tn, inputs, results) == expected, case
                if layout == "convolved":
                    # Nominal strides decide whether a later `reshape` of the result aliases it.
                    is_contiguous = [y._layout.nominal.is_dense_in_order() for y in results]
                    assert is_contiguous == [y.is_contiguous() for y in torch_results], case
                compared += 1
    assert compared
