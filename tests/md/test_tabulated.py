"""Adaptive series against known functions, and tabulated potentials against their nets."""

import dataclasses

import numpy as np
import pytest
from numpy.polynomial import polynomial

import tenon as tn
from tenon.md import Potential, series
from tenon.md.descriptors import embeddings
from tenon.md.descriptors.se_e2_a import module
from tests.md.reference import atom_energies, random_config, replace_descriptor
from tests.md.test_potential import BOX, cell
from tests.needs import shared

COORD, _, TYPES = cell()


def steepen(config, factor):
    """Returns the config with nets that rise `factor` times as steeply, at the same inputs."""
    nets = []
    for net in config.descriptor.embeddings:
        first, *others = net.layers
        first = dataclasses.replace(first, weight=factor * first.weight, bias=factor * first.bias)
        nets.append(dataclasses.replace(net, layers=(first, *others)))
    return replace_descriptor(config, embeddings=tuple(nets))


def assert_matches_the_nets(potential, coord=COORD, types=TYPES, **parameters):
    result = potential.evaluate(coord, BOX, types, **parameters)
    expected = Potential(potential.config, exact=True).evaluate(coord, BOX, types, **parameters)
    np.testing.assert_allclose(result.atom_energy, expected.atom_energy, rtol=1e-12, atol=1e-11)
    np.testing.assert_allclose(result.force, expected.force, rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize(("steepness", "max_pieces"), [(1, 16), (1e3, 32), (1e6, 48)])
def test_a_series_follows_a_steep_step_with_few_pieces(steepness, max_pieces):
    def function(x):
        return tn.tanh(steepness * (x - 0.3))

    bounds = series.find_pieces(function, -1, 100, 1e-12, max_pieces)
    assert (bounds[0, 0], bounds[-1, 1]) == (-1, 100)
    assert (bounds[1:, 0] == bounds[:-1, 1]).all()
    powers = series.to_powers(series.interpolate(function, tn.tensor(bounds))).numpy()[..., 0]
    u = np.linspace(-1, 1, 41)
    x = bounds[:, :1] + np.diff(bounds) * (u + 1) / 2
    # Rounding x already moves the function by 1e-16 times its steepness.
    np.testing.assert_allclose(
        polynomial.polyval(u, powers.T),
        np.tanh(steepness * (x - 0.3)),
        0,
        1e-12 + 1e-15 * steepness,
    )


def test_the_derivative_of_a_table_stays_exact_on_narrow_pieces():
    bounds = np.array([[0.3, 0.3 + 1e-6], [0.5, 0.6]])
    powers = series.to_powers(series.interpolate_slopes(tn.sin, tn.tensor(bounds))).numpy()[..., 0]
    u = np.linspace(-1, 1, 41)
    x = bounds[:, :1] + np.diff(bounds) * (u + 1) / 2
    slopes = polynomial.polyval(u, polynomial.polyder(powers.T)) * 2 / np.diff(bounds)
    np.testing.assert_allclose(polynomial.polyval(u, powers.T), np.sin(x), 0, 1e-15)
    np.testing.assert_allclose(slopes, np.cos(x), 0, 1e-14)


def test_the_pieces_stop_at_a_jump_and_at_their_limit():
    bounds = series.find_pieces(lambda x: (x > 0.3).double(), 0, 1, 1e-12, 100)
    assert bounds[-1, 1] == pytest.approx(0.3)
    bounds = series.find_pieces(tn.sin, 0, 1000, 1e-12, 10)
    assert len(bounds) == 10
    assert bounds[0, 0] == 0
    assert (bounds[1:, 0] == bounds[:-1, 1]).all()
    assert not len(series.find_pieces(lambda x: x * np.nan, 0, 1, 1e-12, 10))


@pytest.mark.parametrize("offset", [1.0, 0.1])
@pytest.mark.parametrize(
    "options",
    [
        {"neuron": (2, 120)},
        {"neuron": (2, 120), "type_one_side": True, "numb_fparam": 1},
        {"neuron": (20, 40), "activation": "none", "type_one_side": True},
        {"neuron": (4,), "axis_neuron": 4, "fitting_neuron": (16, 16)},
        {"activation": "gelu", "resnet_dt": True, "exclude_types": [(0, 1)]},
    ],
)
def test_tables_equal_the_nets_and_fall_back_to_them_for_very_near_atoms(options, offset):
    potential = Potential(random_config(2, sel=(20, 20), **options))
    assert "tabulated" in repr(potential)
    coord = COORD.copy()
    coord[4] = COORD[1] + [offset / 2, offset, 0]
    parameters = {"fparam": [0.3]} if potential.config.fitting.numb_fparam else {}
    assert_matches_the_nets(potential, coord, **parameters)


def test_five_types_with_a_net_for_each_pair_match_numpy():
    config = random_config(1, sel=(8, 8, 0, 8, 8))
    types = np.array([0, 1, 3, 4] * 5)
    potential = Potential(config)
    assert "tabulated" in repr(potential)
    energies = potential.evaluate(COORD, BOX, types).atom_energy[0]
    np.testing.assert_allclose(energies, atom_energies(config, COORD, BOX, types), 0, 1e-11)


def test_tables_are_narrower_than_their_nets():
    tables = Potential(
        random_config(2, sel=(20,), neuron=(2, 120))
    )._network.fast.descriptor.embeddings.series
    assert max(table.width for table in tables) < 100


def test_steep_nets_get_small_tables():
    config = steepen(random_config(2, sel=(20, 20), neuron=(2, 120), type_one_side=True), 300)
    potential = Potential(config)
    (table,) = potential._network.fast.descriptor.embeddings.series
    assert table.coefficients.numpy().nbytes < 2e6
    assert_matches_the_nets(potential)


def test_tables_can_be_built_in_inference_mode():
    with tn.inference_mode():
        assert_matches_the_nets(Potential(random_config(2, sel=(20, 20))))


def test_a_steep_trained_model_gives_deepmd_kits_energy():
    potential = Potential.load(shared("faults/steep.yaml"), tabulate=True)
    assert "tabulated" in repr(potential)
    energy = potential.evaluate([[0, 0, 0], [3.5, 0, 0]], None, [0, 0]).energy[0]
    assert energy == pytest.approx(1.4603413473904556, abs=1e-13)


def test_the_nets_serve_what_is_beyond_the_last_piece(monkeypatch):
    config = random_config(2, sel=(20, 20))
    whole = Potential(config)._network.fast.descriptor.embeddings.series[0].pieces
    monkeypatch.setattr(embeddings, "MAX_PIECES", 8)
    monkeypatch.setattr(module, "MAX_UNCOVERED_SHARE", 100.0)
    potential = Potential(config)
    assert (
        potential._network.fast.descriptor.embeddings.series[0].pieces.shape[0]
        == 16
        < whole.shape[0]
    )
    assert_matches_the_nets(potential)


def test_nets_that_are_not_smooth_run_as_they_are():
    config = random_config(0, sel=(20, 20), activation="relu")
    assert "tabulated" not in repr(Potential(config))
    potential = Potential(config, tabulate=True)
    with pytest.warns(RuntimeWarning, match="runs on the nets"):
        energies = potential.evaluate(COORD, BOX, TYPES).atom_energy[0]
    np.testing.assert_allclose(energies, atom_energies(config, COORD, BOX, TYPES), 0, 1e-12)
