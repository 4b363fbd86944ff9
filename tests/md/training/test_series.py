"""Compares a training step on series with one on the nets."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.md import formats
from tenon.md.network import PotentialNetwork
from tests.md.reference import random_config, replace_descriptor
from tests.md.trained_cases import answers, trained
from tests.md.training.samples import SYSTEMS, random_arrays

C = random_arrays(**SYSTEMS["c"])
FRAMES = C["coord"][:2].reshape(2, -1, 3), C["box"][:2], np.array(SYSTEMS["c"]["types"], np.int32)


def atoms(config, coord, box, types):
    by_type = [tn.tensor(np.flatnonzero(types == index)) for index in range(config.num_types)]
    return *map(tn.tensor, (coord, box, types)), by_type


def choose_pieces(config, frames):
    return PotentialNetwork(config).plan_batch(*atoms(config, *frames))


def results(config, pieces, frames):
    """Returns the predictions, and each weight's gradient for a loss that uses all of them."""
    network = PotentialNetwork(config)
    predicted = network(*atoms(config, *frames), plan=pieces)
    sum(x.square().mean().log() for x in predicted).backward()
    return [x.detach().numpy() for x in (*predicted, *(x.grad for x in network.parameters()))]


def assert_series_match(config, frames, tolerance):
    pieces = choose_pieces(config, frames)
    assert pieces is not None
    pairs = zip(results(config, pieces, frames), results(config, None, frames), strict=True)
    for ours, exact in pairs:
        assert_allclose(ours, exact, 0, tolerance * np.abs(exact).max())
    return pieces


@pytest.mark.parametrize("name", ["water", "shared/water"])
def test_the_series_of_a_trained_model_match_its_nets_to_rounding(name, request):
    if name == "water":
        request.getfixturevalue("with_series")
    (case,) = answers(name)
    frames = case["coord"][:1], case["box"][:1], case["types"].astype(np.int32)
    assert_series_match(formats.read(trained(f"{name}.dp")), frames, 1e-11)


@pytest.mark.usefixtures("with_series")
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"resnet_dt": True, "exclude_types": [(0, 1)], "activation": "gelu"}, 1e-10),
        ({"type_one_side": True, "sel": (12, 20, 0), "activation": "softplus"}, 1e-10),
        ({"precision": "float32"}, 1e-4),
    ],
)
def test_the_series_match_the_nets(options, tolerance):
    assert_series_match(random_config(0, **{"sel": (12, 20)} | options), FRAMES, tolerance)


@pytest.mark.usefixtures("with_series")
def test_a_steep_net_and_a_close_pair_get_more_pieces():
    plain = random_config(0, sel=(12, 20), type_one_side=True)
    first, *others = plain.descriptor.embeddings[0].layers
    layers = (dataclasses.replace(first, weight=30 * first.weight), *others)
    steep = (
        dataclasses.replace(plain.descriptor.embeddings[0], layers=layers),
        plain.descriptor.embeddings[1],
    )
    coord = FRAMES[0].copy()
    coord[0, 1] = coord[0, 0] + 0.02
    few = assert_series_match(plain, FRAMES, 1e-10)
    config = replace_descriptor(plain, embeddings=steep)
    many = assert_series_match(config, (coord, *FRAMES[1:]), 1e-9)
    assert all(a.shape[0] < b.shape[0] for a, b in zip(few, many, strict=True))


def test_a_small_batch_runs_the_nets_directly():
    assert choose_pieces(random_config(0), FRAMES) is None


@pytest.mark.usefixtures("with_series")
def test_a_net_with_kinks_has_no_series():
    assert choose_pieces(random_config(0, activation="relu"), FRAMES) is None
