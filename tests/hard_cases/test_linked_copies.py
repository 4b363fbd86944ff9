"""Reshaping a channels-last result aliases it wherever PyTorch's contiguous result is aliased."""

import random

import numpy as np
import pytest
import torch

import tenon as tn


def conv(library, x):
    """A convolution that doubles its input, so that every value is exact."""
    weight = library.eye(x.shape[1], dtype=x.dtype)[:, :, None, None] * 2
    return library.nn.functional.conv2d(x, weight)


def images(library, **options):
    return library.tensor(np.arange(96.0).reshape(2, 3, 4, 4) / 8 - 5, **options)


def assert_same(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        np.testing.assert_allclose(x.detach().numpy(), y.detach().numpy(), rtol=1e-9, atol=1e-9)


PRODUCERS = {
    "conv": conv,
    "elementwise": lambda library, x: (conv(library, x) + 1).relu(),
    "pool": lambda library, x: library.nn.functional.max_pool2d(conv(library, x), 2),
    "batch norm": lambda library, x: library.nn.functional.batch_norm(
        conv(library, x), None, None, training=True
    ),
    "cat": lambda library, x: library.cat([conv(library, x), x], 1),
    "clone": lambda library, x: conv(library, x).clone(),
    "zeros_like": lambda library, x: library.zeros_like(conv(library, x)),
    "softmax of a transpose": lambda library, x: x.transpose(1, 3).softmax(1),
    "channels-last conv": lambda library, x: conv(
        library, x.contiguous(memory_format=library.channels_last)
    ),
}
# The first of these alias in PyTorch, and the last three copy.
RESHAPES = [
    lambda y: y.flatten(1),
    lambda y: y.reshape(-1),
    lambda y: y.contiguous(),
    lambda y: y.detach().reshape(2, -1).detach(),
    lambda y: y[1].reshape(-1)[3:],
    lambda y: y[:, 1:].flatten(1),
    lambda y: y[:1].reshape(-1),
    lambda y: y[:, :, 1:].flatten(2),
    lambda y: y.transpose(2, 3).flatten(0, 1).transpose(1, 2).flatten(),
    lambda y: y.permute(0, 2, 3, 1).contiguous(),
    lambda y: y.permute(0, 2, 3, 1).reshape(2, -1),
    lambda y: y.transpose(2, 3).reshape(-1),
]


@pytest.mark.parametrize("mode", ["eager", "compiled", "compiled producer", "compiled reshape"])
@pytest.mark.parametrize("producer", PRODUCERS)
def test_writes_reach_the_other_tensor_exactly_as_in_pytorch(producer, mode):
    def program(library, x, reshape):
        def compiled_if(name, function):
            return tn.compile(function) if library is tn and mode == name else function

        y = compiled_if("compiled producer", lambda x: PRODUCERS[producer](library, x))(x)
        reshaped = compiled_if("compiled reshape", reshape)(y)
        reshaped[0] = 7
        after_first_write = y.clone()
        y.mul_(3)
        return after_first_write, y, reshaped

    for reshape in RESHAPES:
        expected = program(torch, images(torch), reshape)

        def run(x, reshape=reshape):
            return program(tn, x, reshape)

        function = tn.compile(run) if mode == "compiled" else run
        # The second call is replayed from the dispatch cache, or from the compiled graph.
        for _ in range(2):
            assert_same(function(images(tn)), expected)


def test_an_activation_runs_in_place_on_a_view(runner):
    def program(library, x):
        y = conv(library, x)
        return y, library.nn.ReLU(inplace=True)(y.view(2, -1))

    actual = runner(lambda x: program(tn, x))(images(tn).float())
    expected = program(torch, images(torch).float())
    assert_same(actual, expected)
    actual[1].add_(1)
    expected[1].add_(1)
    assert_same(actual, expected)


def test_a_compiled_function_writes_through_its_argument():
    for function in (lambda y: y.view(-1).mul_(2), lambda y: y.add_(1)):
        y, expected = conv(tn, images(tn)), conv(torch, images(torch))
        rows, expected_rows = y.flatten(1), expected.flatten(1)
        tn.compile(function)(y)
        tn.compile(function)(rows)
        function(expected)
        function(expected_rows)
        assert_same([y, rows], [expected, expected_rows])


def test_a_compiled_reshape_aliases_according_to_the_layout_of_each_call():
    def clear_flattened(y):
        y.reshape(-1).zero_()

    compiled = tn.compile(clear_flattened)
    for make in [
        lambda library: images(library).transpose(2, 3),
        lambda library: conv(library, images(library)),
        lambda library: images(library)[..., :2],
        lambda library: images(library).contiguous(memory_format=library.channels_last),
        images,
    ]:
        y, expected = make(tn), make(torch)
        compiled(y)
        clear_flattened(expected)
        assert_same([y], [expected])


VIEWS = [
    lambda x: x.reshape(-1),
    lambda x: x.flatten(0, 1) if x.ndim > 1 else x,
    lambda x: x.flatten(-2) if x.ndim > 1 else x,
    lambda x: x.contiguous(),
    lambda x: x.transpose(0, -1),
    lambda x: x.movedim(1, -1) if x.ndim > 1 else x,
    lambda x: x[1:] if len(x) > 1 else x,
    lambda x: x * 1.5,
]
WRITES = [
    lambda x, y: x.add_(y.mean()),
    lambda x, y: x[0].zero_(),
    lambda x, y: x.mul_(-0.5),
    lambda x, y: x[-1].copy_(y.sum()),
]


def random_program(library, x, seed):
    choose = random.Random(seed)
    values = [conv(library, x)]
    for _ in range(12):
        a, b = choose.choice(values), choose.choice(values)
        if choose.random() < 0.6:
            values.append(choose.choice(VIEWS)(a))
        else:
            choose.choice(WRITES)(a, b)
    return values


@pytest.mark.parametrize(("compiled", "count"), [(False, 150), (True, 25)])
def test_random_programs_have_pytorchs_values_and_gradients(compiled, count):
    for seed in range(count):
        results = []
        for library in (tn, torch):

            def run(x, library=library, seed=seed):
                return random_program(library, x, seed)

            x = images(library, requires_grad=True)
            values = (tn.compile(run) if compiled and library is tn else run)(x)
            sum(value.sin().sum() for value in values).backward()
            results.append([*values, x.grad])
        assert_same(*results)


def test_a_write_through_a_reshape_invalidates_a_saved_tensor():
    y = conv(tn, images(tn, requires_grad=True)).exp()
    y.view(-1).add_(1)
    with pytest.raises(tn.AutogradError, match="changed in place"):
        y.sum().backward()


def test_a_gradient_is_reshaped_like_its_leaf():
    x = images(tn, requires_grad=True)
    conv(tn, x.permute(0, 3, 1, 2)).sum().backward()
    x.grad.reshape(-1).zero_()
    assert not x.grad.any()


def test_writes_through_numpy_reach_the_other_tensor():
    y = conv(tn, images(tn))
    rows = y.flatten(1)
    rows.numpy()[:] = 1
    assert y.sum().item() == 96
    array = y.numpy()
    array[0] = 2
    assert rows.sum(1).tolist() == [96, 48]
    rows.zero_()
    assert not array.any()
    with pytest.raises(ValueError, match="read-only"):
        rows.numpy()[0] = 3
    del array, rows
    y.flatten(1).numpy()[:] = 4
    assert y.sum().item() == 384


def test_a_reshaped_broadcast_follows_its_source_and_refuses_writes():
    y = conv(tn, images(tn))
    rows = y[:1].expand(4, -1, -1, -1).flatten(1)
    y.fill_(1)
    assert rows.sum().item() == 4 * 48
    with pytest.raises(tn.ShapeError, match="the write would be lost"):
        rows[0].zero_()


def test_a_link_frees_its_memory_with_the_last_tensor():
    x = tn.ones(4, 8, 64, 64)
    conv(tn, x).flatten(1)
    before = tn._runtime.pooled_bytes_in_use()
    for _ in range(3):
        conv(tn, x).flatten(1).detach().relu_()
    assert tn._runtime.pooled_bytes_in_use() <= before + 4096
