"""Producers write into slices of a concatenation, which then copies only what is left."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime.graphs import Graph, floats, run

CHANNELS_LAST = [0, 2, 3, 1]
SHAPE = [2, 16, 3, 5]


def concat(g, inputs, dim=1, order=CHANNELS_LAST):
    shapes = [g.json["values"][x]["shape"] for x in inputs]
    shape = [*shapes[0][:dim], sum(s[dim] for s in shapes), *shapes[0][dim + 1 :]]
    return g.op("concat", inputs, shape, order=order, dim=dim)


def part(g, x, dim, start, size):
    shape = list(g.json["values"][x]["shape"])
    shape[dim] = size
    return g.op("slice", [x], shape, dim=dim, start=start, step=1)


def test_any_kernel_writes_a_dense_slice():
    g = Graph()
    x = g.input("x", [4, 4])
    g.returns(concat(g, [g.op("matmul", [x, x]), g.op("neg", [x])], dim=0, order=None))
    a = np.arange(16, dtype=np.float32).reshape(4, 4)
    assert g.steps(a) == ["matmul", "neg"]
    assert_array_equal(g.run(a)[0], np.concatenate([a @ a, -a]))


def test_only_an_input_of_the_graph_is_copied_into_channels():
    g = Graph()
    x = g.input("x", SHAPE)
    y = concat(g, [x, g.op("neg", [x], order=CHANNELS_LAST)])
    g.returns(g.op("abs", [y]))
    a = floats(*SHAPE)
    assert g.steps(a) == ["neg", "copy", "abs"]
    assert_array_equal(g.run(a)[0], abs(np.concatenate([a, -a], 1)))


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_concatenations_of_a_dense_block_share_one_buffer(is_nested):
    g = Graph()
    features = [joined := g.op("neg", [g.input("x", SHAPE)], order=CHANNELS_LAST)]
    expected = -floats(*SHAPE)
    for layer in range(3):
        newest = part(g, joined, 1, 16 * layer, 16)
        features.append(g.op("add", [newest, newest], alpha=1, order=CHANNELS_LAST))
        joined = concat(g, [joined, features[-1]] if is_nested else features[:])
        expected = np.concatenate([expected, 2 * expected[:, -16:]], 1)
    g.returns(g.op("neg", [joined]))
    assert g.steps(floats(*SHAPE)) == ["neg", "add", "add", "add", "neg"]
    assert_array_equal(g.run(floats(*SHAPE))[0], -expected)


def test_an_input_that_several_concatenations_share_is_copied_once():
    g = Graph()
    features = [g.input(name, SHAPE) for name in "abc"]
    g.returns(*(g.op("neg", [concat(g, features[:count])]) for count in (2, 3)))
    arrays = [floats(*SHAPE, seed=seed) for seed in range(3)]
    assert g.steps(*arrays) == ["copy", "copy", "neg", "copy", "neg"]
    for count, result in enumerate(g.run(*arrays), 2):
        assert_array_equal(result, -np.concatenate(arrays[:count], 1))


def test_a_value_that_is_split_and_joined_again_is_written_in_place():
    g = Graph()
    y = g.op("neg", [g.input("x", SHAPE)], order=CHANNELS_LAST)
    halves = [part(g, y, 1, 0, 8), part(g, y, 1, 8, 8)]
    g.returns(g.op("neg", [concat(g, [*halves, g.op("abs", [y], order=CHANNELS_LAST)])]))
    a = floats(*SHAPE)
    assert g.steps(a) == ["neg", "abs", "neg"]
    assert_array_equal(g.run(a)[0], np.concatenate([a, -abs(a)], 1))


def check_random_graph(seed):
    rng, g = random.Random(seed), Graph()
    shape = [rng.choice([1, 2]), 16, rng.choice([1, 3]), 2]
    orders = rng.choice([[None], [CHANNELS_LAST], [None, CHANNELS_LAST]])
    arrays = {g.input("x", shape): floats(*shape)}
    for _ in range(14):
        x, order = rng.choice(list(arrays)[-4:]), rng.choice(orders)
        a, dim = arrays[x], rng.choice([0, 1, 1, 1, 2])
        action = rng.choice(["concat", "concat", "add", "add", "split", "overwrite"])
        if action == "add":
            arrays[g.op("add", [x, g.constant(np.float32(len(arrays)))], order=order, alpha=1)] = (
                a + len(arrays)
            )
        elif action == "split" and a.shape[dim] > 1:
            half = a.shape[dim] // 2
            parts = [part(g, x, dim, 0, half), part(g, x, dim, half, a.shape[dim] - half)]
            arrays |= zip(parts, np.split(a, [half], dim), strict=True)
        elif action == "overwrite":
            x = rng.choice([x, part(g, x, 0, 0, len(a))])
            arrays[g.op("neg", [x], order=order, overwrites=[0])] = -a
        elif a.size < 4000:
            other_sizes = np.delete(a.shape, dim).tolist()
            fitting = [
                v for v, b in arrays.items() if np.delete(b.shape, dim).tolist() == other_sizes
            ]
            inputs = fitting[-rng.randint(1, 4) :]
            if rng.random() < 0.3:
                inputs = fitting[: rng.randint(1, 4)]
            elif rng.random() < 0.3:
                inputs = rng.choices(fitting, k=3)
            arrays[concat(g, inputs, dim, order)] = np.concatenate([arrays[v] for v in inputs], dim)
    outputs = [*rng.sample(list(arrays), 2), list(arrays)[-1]]
    results = run(g.returns(*outputs).session(), floats(*shape))
    for value, result in zip(outputs, results, strict=True):
        assert_array_equal(result, arrays[value])


def test_random_graphs_of_concatenations_agree_with_numpy():
    for seed in range(200):
        check_random_graph(seed)
