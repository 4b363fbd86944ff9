"""The se_e2_r, se_e3 and hybrid descriptors against DeePMD-kit and finite differences."""

import dataclasses
import subprocess

import numpy as np
import pytest

import tenon as tn
from tenon.md import Potential, formats
from tenon.md.descriptors.hybrid.config import HybridConfig
from tenon.md.descriptors.se_e3.config import AngleTable
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.serialize import serialize
from tenon.md.network import PotentialNetwork
from tests.md.descriptor_cases import ANSWERS, MODELS, NAMES, assert_close, evaluate, read_model
from tests.md.reference import replace_descriptor
from tests.needs import deepmd_python

pytestmark = pytest.mark.filterwarnings("ignore:this se_atten model has set_davg_zero")

# This runs in DeePMD-kit's own Python, on its NumPy backend.
PEER = """
import sys, numpy as np
from deepmd.dpmodel.model.base_model import BaseModel
from deepmd.dpmodel.utils.serialization import load_dp_model
frame = np.load(sys.argv[1])
inputs = [frame[key][None] for key in ("coord", "types", "box")]
models = {name: BaseModel.deserialize(load_dp_model(name)["model"]) for name in sys.argv[2:]}
np.savez("found", **{name: model(*inputs)["atom_energy"].ravel() for name, model in models.items()})
"""


def network_inputs(coord=ANSWERS["coord"]):
    types = ANSWERS["types"]
    by_type = [tn.tensor(np.flatnonzero(types == atom_type)) for atom_type in range(3)]
    return tn.tensor(coord[None]), tn.tensor(ANSWERS["box"][None]), tn.tensor(types).int(), by_type


@tn.no_grad()
def net_forces(config, coord=ANSWERS["coord"]):
    """Returns the forces from the nets, without tracing a graph."""
    return PotentialNetwork(config)(*network_inputs(coord))[1].numpy()[0]


@pytest.mark.parametrize("name", NAMES)
def test_a_model_matches_deepmd_after_a_round_trip(name):
    config = deserialize(serialize(read_model(name)))
    with tn.no_grad():
        energy, force, _ = PotentialNetwork(config)(*network_inputs())
    assert_close(energy.item(), ANSWERS[name][:, 0].sum())
    assert_close(force.numpy()[0], ANSWERS[name][:, 1:])


@pytest.mark.parametrize("name", ["hybrid-small-sel", "mixed-small-sel"])
def test_a_hybrid_runs_on_the_tables_of_its_parts(name):
    potential = Potential(read_model(name))
    with tn.profile() as profile:
        assert_close(evaluate(potential), ANSWERS[name])
    assert {event.op for event in profile.events} >= {"embed_series", "embed_angles_series"}
    # The nets serve a neighbour that is closer than the tables reach.
    coord = ANSWERS["coord"].copy()
    coord[1] = coord[0] + [0.1, 0.2, 0.1]
    expected = net_forces(potential.config, coord)
    assert_close(evaluate(potential, coord)[:, 1:], expected, 1e-10 * np.abs(expected).max())


def test_a_tenon_file_keeps_every_kind(tmp_path):
    Potential(read_model("hybrid-small-sel"), exact=True).save(tmp_path / "model.tenon")
    force = net_forces(Potential.load(tmp_path / "model.tenon").config)
    assert_close(force, ANSWERS["hybrid-small-sel"][:, 1:])


def test_deepmd_loads_the_written_models(tmp_path):
    for name in NAMES:
        formats.write(read_model(name), tmp_path / f"{name}.dp")
    command = [deepmd_python(), "-c", PEER, MODELS / "answers.npz", *(f"{x}.dp" for x in NAMES)]
    subprocess.run(command, check=True, cwd=tmp_path)
    found = np.load(tmp_path / "found.npz")
    for name in NAMES:
        assert_close(found[f"{name}.dp"], ANSWERS[name][:, 0])


@pytest.mark.parametrize("name", ["se_e2_r", "se_e3", "zbl-excluded"])
def test_reordering_the_types_keeps_the_forces(name):
    order = [2, 0, 1]
    coord, box, types, by_type = network_inputs()
    types = tn.tensor(np.argsort(order)[ANSWERS["types"]]).int()
    network = PotentialNetwork(read_model(name).reorder_types(order))
    with tn.no_grad():
        _, force, _ = network(coord, box, types, [by_type[old] for old in order])
    assert_close(force.numpy()[0], ANSWERS[name][:, 1:])


@pytest.mark.parametrize("name", ["se_e2_r", "mixed-excluded", "zbl-short"])
def test_the_gradient_of_a_force_loss_matches_finite_differences(name):
    network = PotentialNetwork(read_model(name))
    inputs = network_inputs()

    def loss():
        energy, force, _ = network(*inputs)
        return energy.sum() + force.square().sum()

    weights = list(network.parameters())
    directions = [tn.randn_like(weight) for weight in weights]
    loss().backward()
    pairs = list(zip(weights, directions, strict=True))
    slope = sum((x.grad * direction).sum().item() for x, direction in pairs if x.grad is not None)
    losses = []
    with tn.no_grad():
        for step in (1e-7, -2e-7):
            for weight, direction in pairs:
                weight += step * direction
            losses.append(loss().item())
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-7, rel=1e-6)


def test_training_se_e3_on_series_gives_the_gradients_of_the_nets(monkeypatch):
    # Series would not pay on so small a frame.
    monkeypatch.setattr("tenon.md.descriptors.embeddings._PASSES_PER_NEIGHBOUR", 1e9)
    network = PotentialNetwork(read_model("se_e3"))
    inputs = network_inputs()
    plan = network.plan_batch(*inputs)
    assert plan is not None
    gradients = []
    for each in (plan, None):
        energy, force, _ = network(*inputs, None, each)
        found = tn.grad(energy.sum() + force.square().sum(), list(network.parameters()))
        gradients.append(np.concatenate([x.numpy().ravel() for x in found]))
    assert_close(*gradients, 1e-10 * np.abs(gradients[1]).max())


def test_the_tensorflow_form_of_se_e2_r_omits_excluded_slots():
    config = replace_descriptor(read_model("se_e2_r"), tensorflow_form=True)
    # The written model has nets of zeros for those slots, and so needs no exclusion list.
    written = deserialize(serialize(config))
    unlisted = replace_descriptor(written, excluded=np.zeros((3, 3), bool))
    assert_close(net_forces(config), net_forces(unlisted))
    assert np.abs(net_forces(config) - ANSWERS["se_e2_r"][:, 1:]).max() > 1e-5


def test_a_compressed_se_e3_evaluates_each_segment_of_its_tables():
    config = read_model("se_e3")
    net = config.descriptor.embeddings[0]
    weight, bias = net.layers[0].weight * 0.01, net.layers[0].bias
    first = dataclasses.replace(net.layers[0], weight=weight, timestep=None, skip=False)
    last = dataclasses.replace(first, weight=np.arange(10.0).reshape(2, 5) / 9, bias=np.ones(5))
    line = dataclasses.replace(net, layers=(first, last), activation="none")
    # These are the starts of the intervals. The frame has inputs beyond both ends.
    starts = np.array([-6, -4, -2, -1, 0, 1, 2, 4])
    coefficients = np.zeros((len(starts), 6, 5))
    coefficients[:, 0] = (starts[:, None] * weight + bias) @ last.weight + 1
    coefficients[:, 1] = weight @ last.weight
    tables = (AngleTable(-2.0, 2.0, 6.0, 1.0, 2.0, coefficients),) * 6
    compressed = replace_descriptor(config, embeddings=(), tables=tables)
    expected = net_forces(replace_descriptor(config, embeddings=(line,) * 6))
    assert_close(evaluate(Potential(compressed))[:, 1:], expected)


def test_invalid_descriptors_are_refused():
    radial, two_body, three_body = read_model("hybrid-small-sel").descriptor.parts
    one_type = {"sel": (4,), "embeddings": radial.embeddings[:1]}
    one_type |= {key: getattr(radial, key)[:1, :1] for key in ("env_mean", "env_std", "excluded")}
    cases = {
        "at most 2048 slots": lambda: dataclasses.replace(three_body, sel=(1000,) * 3),
        r"unordered pair of types \(6\)": lambda: dataclasses.replace(
            three_body, embeddings=two_body.embeddings
        ),
        "env_protection": lambda: dataclasses.replace(three_body, env_protection=-1.0),
        r"the shape \(3, 3\)": lambda: dataclasses.replace(radial, env_mean=two_body.env_mean),
        "rcut_smth < rcut": lambda: dataclasses.replace(radial, rcut_smth=9.0),
        "1 to 16 parts": lambda: HybridConfig(()),
        "same number of types": lambda: HybridConfig(
            (two_body, dataclasses.replace(radial, **one_type))
        ),
    }
    for message, build in cases.items():
        with pytest.raises(tn.TenonError, match=message):
            build()
