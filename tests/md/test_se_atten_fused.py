"""The fast forms of DPA-1 against its definition in plain ops."""

import dataclasses
import itertools

import numpy as np
import pytest

import tenon as tn
from tenon.md import Potential
from tenon.md.accelerated import AcceleratedNetwork
from tenon.md.blocks import MixedBlock
from tenon.md.config import MLP, DenseLayer, EmbeddingTable, FittingConfig, PotentialConfig
from tenon.md.descriptors.se_atten import pair_series
from tenon.md.descriptors.se_atten.config import AttentionLayer, SeAttenConfig
from tenon.md.network import PotentialNetwork
from tenon.md.verify import random_frames, verify_potential

SLOTS, TEBD_DIM, WIDTH = 13, 2, 14
EXCLUDED = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], bool)


def random_net(rng, *sizes, activation="tanh"):
    layers = (
        DenseLayer(
            rng.normal(size=(inputs, outputs)) / inputs**0.5,
            rng.normal(size=outputs),
            rng.uniform(0.5, 1, outputs) if outputs > 1 else None,
            outputs in (inputs, 2 * inputs),
        )
        for inputs, outputs in itertools.pairwise(sizes)
    )
    return MLP(tuple(layers), activation)


def random_config(types=3, gated=True, layers=0, attn=19, first=7, activation="tanh", **options):
    rng = np.random.default_rng(0)

    def linear(*shape):
        return DenseLayer(rng.normal(size=shape) / 3, rng.normal(size=shape[1]), None, False)

    pair_size = TEBD_DIM * (1 if options.get("type_one_side") else 2)
    inputs = 1 if gated else 1 + pair_size
    attention = (
        AttentionLayer(linear(WIDTH, 3 * attn), linear(attn, WIDTH), *rng.normal(size=(2, WIDTH)))
        for _ in range(layers)
    )
    descriptor = SeAttenConfig(
        rcut=4.0,
        rcut_smth=0.7,
        sel=(SLOTS,),
        axis_neuron=3,
        env_mean=rng.uniform(0.05, 0.1, (types, 4)) * [1, 0, 0, 0],
        env_std=rng.uniform(0.1, 0.3, (types, 4)),
        excluded=options.pop("excluded", np.zeros((types, types), bool)),
        type_features=np.eye(types),
        type_embedding=random_net(rng, types, TEBD_DIM, activation="none"),
        embedding=random_net(rng, inputs, first, WIDTH, activation=activation),
        gate=random_net(rng, pair_size, 3, WIDTH) if gated else None,
        attention=tuple(attention),
        **options,
    )
    net = random_net(rng, descriptor.output_size, 5, 1)
    fitting = FittingConfig((net,), np.zeros(types), (False,) * types)
    return PotentialConfig(tuple(f"X{i}" for i in range(types)), descriptor, fitting, "float64")


def random_block(types=3):
    """The first atom has no neighbours. The second is full, with one too near for tables."""
    rng = np.random.default_rng(1)
    directions = rng.normal(size=(12, SLOTS, 3))
    distances = rng.uniform(0.9, 4, (12, SLOTS, 1))
    distances[1, :2, 0] = 0.3, 3.99
    neighbour_types = rng.integers(0, types, (12, SLOTS))
    counts = np.array([0, SLOTS, *rng.integers(1, SLOTS, 10)])
    neighbour_types[np.arange(SLOTS) >= counts[:, None]] = -1
    return MixedBlock(
        tn.tensor(rng.integers(0, types, 12), tn.int32),
        tn.tensor(directions * distances / np.linalg.norm(directions, axis=2, keepdims=True)),
        tn.tensor(neighbour_types, tn.int32),
    )


def assert_close(actual, expected, tolerance=1e-11):
    for x, y in zip(actual, expected, strict=True):
        x, y = x.detach().numpy(), y.detach().numpy()
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * max(np.abs(y).max(), 1))


def run_fast(config, builds_tables=True, requests_tables=False, tolerance=1e-11):
    """Compares the fast form with the definition, and returns the names of the ops that it ran."""
    block = random_block(config.num_types)
    network = AcceleratedNetwork(config, builds_tables, requests_tables)
    exact = PotentialNetwork(dataclasses.replace(config, precision="float64"))
    with tn.no_grad():
        with tn.profile() as profile:
            actual = network.pair_gradients(block, None)
        assert_close(actual, exact.pair_gradients(block, None), tolerance)
    return {event.op for event in profile.events}


VARIANTS = [
    {"smooth": True},
    {"smooth": True, "tensorflow_form": True, "excluded": EXCLUDED, "weight_radius": 1.4},
    {"smooth": True, "excluded": EXCLUDED, "excludes_rows_only": True, "attn_dotr": False},
    {"type_one_side": True, "attn_mask": True, "attn": 5, "empty_slot_type": 1},
    {"gated": False, "excluded": EXCLUDED, "env_protection": 0.1, "attn_scale": 0.3},
    {"gated": False, "smooth": True, "type_one_side": True, "normalize": False, "attn_scale": 0.1},
]


@pytest.mark.parametrize("options", VARIANTS)
def test_series_and_attention_match_the_definition(options):
    assert "embed_gated_series" in run_fast(random_config(**options))
    assert "embed_attention" in run_fast(random_config(layers=2, **options))


def loss_gradients(network):
    energies, gradients = network.pair_gradients(random_block(), None)
    return tn.grad(energies.square().sum() + gradients.square().sum(), [*network.parameters()])


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize(("layers", "op"), [(0, "embed_gated_series"), (2, "embed_attention")])
def test_the_gradients_of_a_loss_on_forces_match_the_definition(options, layers, op, monkeypatch):
    # Otherwise the net is cheaper than series on so few atoms.
    monkeypatch.setattr(pair_series, "_PASSES_PER_NEIGHBOUR", 1e6)
    network = PotentialNetwork(random_config(layers=layers, **options))
    expected = loss_gradients(network)
    plan = network.descriptor.plan_batch([random_block()])
    with network.descriptor.following_plan(plan), tn.profile() as profile:
        assert_close(loss_gradients(network), expected, 1e-10)
    assert f"{op}_second" in {event.op for event in profile.events}


def test_a_small_batch_trains_on_the_fused_net():
    network = PotentialNetwork(random_config())
    expected = loss_gradients(network)
    assert network.descriptor.plan_batch([random_block()]) is None
    with network.descriptor.following_plan(None):
        assert_close(loss_gradients(network), expected)


@pytest.mark.parametrize("layers", [0, 1])
def test_float32_is_close_to_float64(layers):
    config = dataclasses.replace(random_config(layers=layers, smooth=True), precision="float32")
    assert "prod_env_mat_mixed" in run_fast(config, tolerance=2e-4)


def test_a_compressed_model_runs_on_its_table():
    coefficients = np.random.default_rng(0).normal(size=(22, 6, WIDTH)) / 4 ** np.arange(6)[:, None]
    config = random_config(smooth=True)
    table = EmbeddingTable(-2, 4, 24, 0.5, 2, coefficients)
    descriptor = dataclasses.replace(config.descriptor, embedding=None, table=table)
    assert "embed_gated_table" in run_fast(dataclasses.replace(config, descriptor=descriptor))


@pytest.mark.parametrize(("bump", "op"), [(0, "embed_gated_series"), (1e-9, "embed_gated_table")])
def test_series_replace_a_stored_table_only_if_they_match_every_interval(bump, op):
    # Each interval has the Taylor polynomial of sin(x + phase) at its start.
    starts = -2 + np.arange(4096)[:, None, None] / 128
    powers = np.arange(6)[:, None]
    coefficients = np.sin(starts + np.arange(WIDTH) + powers * np.pi / 2)
    coefficients /= np.maximum(powers, 1).cumprod(0)
    coefficients[300, 0] += bump
    config = random_config(smooth=True)
    table = EmbeddingTable(-2, 14, 30, 1 / 128, 1 / 128, coefficients)
    descriptor = dataclasses.replace(config.descriptor, embedding=None, table=table)
    assert op in run_fast(dataclasses.replace(config, descriptor=descriptor))


def test_the_fused_net_serves_where_there_are_no_tables():
    assert "embed_attention" in run_fast(random_config(), builds_tables=False)
    assert "embed_attention" in run_fast(random_config(activation="relu"))
    for options, reason in [
        ({"types": 7, "gated": False}, "many types"),
        ({"layers": 1}, "attention"),
        ({"activation": "relu"}, "not smooth"),
    ]:
        with pytest.warns(RuntimeWarning, match=reason):
            assert "embed_attention" in run_fast(random_config(**options), requests_tables=True)


@pytest.mark.parametrize("options", [{"gated": False, "first": 5}, {"degree_gains": np.ones(1)}])
def test_an_option_without_a_kernel_warns_and_runs_on_the_definition(options):
    with pytest.warns(RuntimeWarning, match="no fused kernel"):
        assert "embed_attention" not in run_fast(random_config(layers=1, **options))


@pytest.mark.parametrize("options", [{"smooth": True}, {"gated": False, "layers": 1}])
def test_a_file_with_every_element_stores_nothing_for_each_pair(options, tmp_path):
    Potential(random_config(types=118, **options)).save(tmp_path / "potential.tenon")
    # One row of float64 for each pair of types would take 1.6 MB.
    assert (tmp_path / "potential.tenon").stat().st_size < 1_000_000


@pytest.mark.parametrize("options", [{"smooth": True}, {"gated": False, "layers": 1}])
def test_a_saved_file_passes_verify(options, tmp_path):
    path = str(tmp_path / "potential.tenon")
    Potential(random_config(**options)).save(path)
    potential = Potential.load(path)
    potential._has_warned_about_sel = True
    findings = verify_potential(potential, path, random_frames(potential.config), None)
    assert [finding for finding in findings if not finding.passed] == []
