import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tenon.md import formats
from tenon.md.training.errors import InputError
from tenon.md.training.run import TrainingRun
from tenon.md.training.tf_random import random_normal
from tests.md.trained_cases import trained
from tests.md.training.samples import write_input
from tests.needs import shared


def initial_model(changes=(), start_from=None):
    return TrainingRun(write_input(changes)).initial_checkpoint(start_from, print).model


def test_the_statistics_are_deepmd_kits():
    model = initial_model(
        {
            "model.type_map": ["O", "H", "C"],
            "model.descriptor.exclude_types": [[0, 1]],
            "model.fitting_net": {"numb_fparam": 2, "numb_aparam": 1, "atom_ener": [-2.0]},
            "training.training_data": {"systems": ["data/a", "data/b"], "batch_size": [3, 2]},
        }
    )
    assert model.descriptor.sel == (8, 16, 0)
    assert_allclose(
        model.descriptor.env_mean[0, :, 0], [0.019251269624854433, 0, 0.019251269624854433]
    )
    assert not model.descriptor.env_mean[..., 1:].any()
    assert_allclose(
        model.descriptor.env_std[:, 0],
        [
            [0.06692668770702104, *[0.040206935179568054] * 3],
            [0.07919181407389479, *[0.04903636681717601] * 3],
            [0.25] * 4,
        ],
    )
    assert_allclose(model.fitting.energy_bias, [-2, -2.612020862852959, 0])
    assert model.fitting.subtracts_vacuum == (True, False, False)
    assert_allclose(model.fitting.parameter_mean, [2.7438092558187943, 1, 0.9849056274692425])
    assert_allclose(model.fitting.parameter_scale, [0.7865070879394234, 100, 0.9670527792241799])


def test_the_statistics_of_water_differ_from_deepmd_kits_only_by_their_sample():
    ours = TrainingRun(shared("deepmd/input.json")).initial_checkpoint(None, print).model
    theirs = formats.read(shared("deepmd/water.dp"))
    assert_allclose(ours.descriptor.env_mean, theirs.descriptor.env_mean, rtol=1e-3)
    assert_allclose(ours.descriptor.env_std, theirs.descriptor.env_std, rtol=1e-3)
    assert_allclose(ours.fitting.energy_bias, theirs.fitting.energy_bias, atol=1e-3)


def test_the_layers_and_their_weights_start_as_deepmd_kits():
    keys = {"model.descriptor.neuron": [2, 5, 10, 10], "model.descriptor.resnet_dt": True}
    model = initial_model(keys | {"model.fitting_net.neuron": [30, 30, 60, 900]})
    embedding, fitting = model.descriptor.embeddings[0].layers, model.fitting.nets[0].layers
    assert [x.skip for x in embedding + fitting] == [1, 0, 1, 1, 0, 1, 0, 0, 0]
    assert all((x.timestep is not None) == x.skip for x in embedding + fitting)
    assert_allclose(embedding[3].timestep, 1, atol=0.005)
    assert_allclose(fitting[1].timestep, 0.1, atol=0.005)
    assert fitting[3].weight.std() == pytest.approx((60 + 900) ** -0.5, rel=0.02)
    assert fitting[3].bias.std() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("seed", "expected"),
    [
        (4, [-0.1020494103762314, 0.9181512852290497, 1.658511595987902]),
        (2**31 + 4, [-0.46540936664254984, -2.0646521014272525, -1.016005750552915]),
    ],
)
def test_a_seed_gives_tensorflows_numbers(seed, expected):
    assert_allclose(random_normal(seed, 1001)[[0, 1, 1000]], expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["parameters", "three-types"])
def test_a_seed_gives_the_weights_that_deepmd_kit_started_from(name):
    path = trained(f"{name}.pb")
    ours = initial_model({"model": json.loads(path.with_suffix(".json").read_text())})
    theirs = formats.read(path)
    nets = (model.descriptor.embeddings + model.fitting.nets for model in (ours, theirs))
    for one, other in zip(*nets, strict=True):
        for start, end in zip(one.layers, other.layers, strict=True):
            # Training moved the weights by less than this. Other draws would differ by about 1.
            assert_allclose(start.weight, end.weight, atol=0.1)
            assert_allclose(start.bias, end.bias, atol=0.1)


def test_a_seed_fixes_the_weights_of_its_own_nets():
    one, other = (initial_model({"model.fitting_net.seed": None}) for _ in range(2))
    assert np.array_equal(
        one.descriptor.embeddings[3].layers[1].weight,
        other.descriptor.embeddings[3].layers[1].weight,
    )
    assert not np.allclose(
        one.fitting.nets[0].layers[0].weight, other.fitting.nets[0].layers[0].weight
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.type_map", ["H", "O"]),
        ("model.descriptor.rcut", 4.5),
        ("model.descriptor.sel", [9, 20]),
        ("model.descriptor.type_one_side", True),
        ("model.descriptor.exclude_types", [[0, 0]]),
        ("model.fitting_net.neuron", [6]),
    ],
)
def test_a_starting_model_must_be_the_one_that_the_settings_describe(key, value):
    with pytest.raises(InputError, match=f"{key} gives .* the starting model has"):
        initial_model({key: value}, initial_model())
