"""Compile time is linear in a graph's size. It is counted in Python calls, which are repeatable."""

import cProfile
import pstats

import pytest

import tenon as tn
from tenon import nn
from tenon.graph.encoding import decode, encode
from tenon.ops.control import cond
from tenon.passes import optimize


def make_encoder(count):
    return nn.Sequential(*(nn.TransformerEncoderLayer(4, 2, 4) for _ in range(count))).eval()


def make_branches(count):
    weights = tn.randn(3 * count, 4, 4)

    def function(x):
        for weight in weights:
            (x,) = cond(x.sum() > 0, lambda x=x, w=weight: [x @ w.exp()], lambda x=x: [-x])
        return x

    return function


def make_writes(count):
    def function(x):
        y = x.clone()
        for i in range(3 * count):
            y[..., i % 4] += x[..., 0]
        return y

    return function


def make_views(count):
    def function(x):
        for _ in range(10 * count):
            x = x.transpose(0, 2).unsqueeze(0)[0]
            total = x.sum()
        return x + total

    return function


def count_calls(function):
    with cProfile.Profile() as profile:
        tensors = {}
        decode(encode(optimize(tn.trace(function, tn.Spec((3, "n", 4)))), tensors), tensors)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("model", [make_encoder, make_branches, make_writes, make_views])
def test_ten_times_the_graph_is_ten_times_the_work(model):
    assert count_calls(model(20)) < 11 * count_calls(model(2))
