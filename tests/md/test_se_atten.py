"""DPA-1 in plain ops, and as a `.dp` file. `test_torch_models.py` compares more of its options."""

import dataclasses
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.md import Potential, descriptors, formats
from tenon.md.blocks import MixedBlock
from tenon.md.electron_configurations import electron_configurations
from tests.md.torch_cases import NAMES, answers, assert_matches, files, read_model
from tests.md.trained_cases import trained
from tests.needs import deepmd_python

PLAIN = [name for name in NAMES if name not in ("hybrid", "zbl") and "compressed" not in name]


def replace_descriptor(config, **changes):
    return dataclasses.replace(config, descriptor=dataclasses.replace(config.descriptor, **changes))


def random_block(rows=3, slots=20):
    """Returns atoms with no neighbours, with some, and with all their slots filled."""
    rng = np.random.default_rng(0)
    counts = np.linspace(0, slots, rows)[:, None]
    types = np.where(np.arange(slots) < counts, rng.integers(3, size=(rows, slots)), -1)
    vectors = tn.tensor(rng.uniform(-2, 2, (rows, slots, 3)))
    return MixedBlock(tn.arange(rows).int() % 3, vectors, tn.tensor(types).int())


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("attention-pt", 1e-10),
        ("stripped-pt", 1e-10),
        ("shared/descriptors/attention-pt", 1e-10),
        ("shared/descriptors/stripped-pt", 1e-10),
        ("shared/trained/metals", 5e-5),
    ],
)
def test_a_trained_model_matches_deepmd(name, tolerance):
    path = trained(f"{name}.pth")
    assert_matches(Potential.load(path), dict(np.load(path.with_suffix(".npz"))), tolerance)


@pytest.mark.parametrize("name", ["concat-options", "concat-smooth", "v2-lmax"])
def test_the_gradient_of_a_force_loss_matches_finite_differences(name):
    module = descriptors.build(read_model(name).descriptor, "float64")
    block = random_block()
    parameters = list(module.parameters())
    rng = np.random.default_rng(1)
    directions = [tn.tensor(rng.normal(size=x.shape)) for x in parameters]

    def loss(step):
        with tn.no_grad():
            for parameter, direction in zip(parameters, directions, strict=True):
                parameter += step * direction
        vectors = block.vectors.detach().requires_grad_()
        energy = module(block._replace(vectors=vectors)).sin().sum()
        return tn.grad(energy, [vectors], create_graph=True)[0].square().sum()

    gradients = tn.grad(loss(0), parameters)
    slope = sum((x * y).sum().item() for x, y in zip(gradients, directions, strict=True))
    assert slope == pytest.approx((loss(1e-6).item() - loss(-2e-6).item()) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", ["concat", "v2-lmax"])
def test_the_order_of_neighbours_and_the_vectors_of_empty_slots_do_not_matter(name):
    module = descriptors.build(read_model(name).descriptor, "float64")
    atom_types, vectors, types = block = random_block()
    order = tn.tensor([*range(9, -1, -1), *range(10, 20)])
    cleared = tn.where(types.unsqueeze(2) < 0, 0.0, vectors)
    with tn.no_grad():
        shuffled = module(MixedBlock(atom_types, cleared[:, order], types[:, order]))
        np.testing.assert_allclose(shuffled.numpy(), module(block).numpy(), 0, 1e-13)


def test_fixed_biases_and_layer_norms_are_not_parameters():
    def names(model):
        module = descriptors.build(read_model(model).descriptor, "float64")
        return {name for name, _ in module.named_parameters()}

    optional = {"type_embedding.layers.0.bias", "attention.0.norm_weight"}
    assert names("concat") & optional == {"attention.0.norm_weight"}
    assert names("concat-options") & optional == {"type_embedding.layers.0.bias"}


@pytest.mark.parametrize("name", ["concat-smooth", "v2-lmax", "v2-one-side-compressed"])
def test_a_tenon_file_gives_the_same_results(name, tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no fused kernel")
        Potential(read_model(name)).save(tmp_path / "model.tenon")
        assert_matches(Potential.load(tmp_path / "model.tenon"), answers(name))


def test_reordered_types_survive_a_round_trip(tmp_path):
    order = [2, 0, 1]
    formats.write(read_model("v2").reorder_types(order), tmp_path / "model.yaml")
    expected = {
        key: np.argsort(order)[value] if key.endswith("types") else value
        for key, value in answers("v2").items()
    }
    assert_matches(Potential.load(tmp_path / "model.yaml", exact=True), expected)


def test_deepmd_gives_its_own_energies_for_the_written_models(tmp_path):
    python = deepmd_python()
    names = [name for name in PLAIN if "open/fparam" not in answers(name)]
    for name in names:
        formats.write(read_model(name), tmp_path / f"{name}.dp")
    frame = {key: answers("v2")[f"open/{key}"] for key in ("coord", "types")}
    np.savez(
        tmp_path / "frame.npz", coord=frame["coord"][0], types=frame["types"], box=np.eye(3) * 50
    )
    script = Path(__file__).with_name("formats_peer.py")
    command = [python, script, "frame.npz", "found.npz", *(f"{name}.dp" for name in names)]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "1"})
    found = np.load(tmp_path / "found.npz")
    for name in names:
        expected = answers(name)["open/atom_energy"][0].ravel()
        np.testing.assert_allclose(found[f"{name}.dp"][:, 0], expected, 0, 1e-10)


def test_writing_the_tensorflow_form_of_attention_warns(tmp_path):
    config = replace_descriptor(read_model("concat"), tensorflow_form=True)
    with pytest.warns(RuntimeWarning, match="neighbours very near rcut"):
        formats.write(config, tmp_path / "model.dp")


def test_a_model_that_depends_on_the_first_atom_warns(tmp_path):
    (tmp_path / "model.pth").write_bytes(files("concat-davg")["pth"])
    with pytest.warns(RuntimeWarning, match="for a first atom of type O"):
        formats.read(tmp_path / "model.pth")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("v2", {"tensorflow_form": True}, "smooth_type_embedding"),
        ("concat", {"attn_mask": True}, "attn_mask"),
        ("concat-davg", {"empty_slot_type": -1}, "empty slots"),
        ("strip", {"excludes_rows_only": True}, "exclude_types"),
        ("v2-one-side-compressed", {"embedding": None}, "no embedding nets"),
    ],
)
def test_a_function_that_a_dp_file_cannot_express_is_not_written(name, changes, message, tmp_path):
    with pytest.raises(ModelFileError, match=f"cannot hold.*{message}"):
        formats.write(replace_descriptor(read_model(name), **changes), tmp_path / "model.dp")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sel": (3, 4)}, "one number for sel"),
        ({"sel": (5000,)}, "at most 2048 with attention"),
        ({"axis_neuron": 5}, "axis_neuron of 1 to 4"),
        ({"env_std": np.zeros((3, 4))}, "nonzero standard deviations"),
        ({"embedding": None}, "an embedding net or a table"),
        ({"gate": None}, "an embedding net with 5 inputs"),
        ({"type_one_side": True}, "pairs of types with 2 inputs"),
        ({"type_features": np.eye(4)}, "the types' features"),
        ({"ln_eps": 0.0}, "positive ln_eps"),
        ({"empty_slot_type": 3}, "for empty slots"),
    ],
)
def test_an_invalid_descriptor_is_refused(changes, message):
    with pytest.raises(ArgumentError, match=message):
        replace_descriptor(read_model("v2"), **changes)


def test_electron_configurations_follow_the_periodic_table():
    occupied = electron_configurations(["H", "Cr", "Pd", "Og"]) > 0
    assert occupied.sum(1).tolist() == [1, 24, 46, 118]
    # Chromium has six unpaired electrons, and palladium has only closed subshells.
    assert (occupied[:, ::2] != occupied[:, 1::2]).sum(1).tolist() == [1, 6, 0, 0]
    with pytest.raises(ArgumentError, match="expected chemical symbols"):
        electron_configurations(["OW", "HW"])
