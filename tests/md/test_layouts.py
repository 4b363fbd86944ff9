"""Both neighbour layouts, with the options that every kind of descriptor shares.

`option_models` holds tiny models with random weights, and what DeePMD-kit 3.2.0's PyTorch backend
computes with them. `by-type` is an se_e2_a model and `mixed` an se_atten_v2 model. Both have
`fparam`, `aparam`, `atom_ener`, a case embedding, `out_bias` and all three exclusion lists. The
`-full` models have `pair_exclude_types`, and fewer slots than the atoms have neighbours.
"""

import dataclasses
import functools
import lzma
import pickle
from pathlib import Path

import ase
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tenon as tn
from tenon.md import Potential, formats
from tenon.md.formats import containers
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.serialize import serialize
from tenon.md.frames import make_frames
from tenon.md.network import PotentialNetwork
from tenon.md.verify import random_frames, verify_potential
from tests.capi.runner import run_from_c

pytestmark = pytest.mark.filterwarnings("ignore:an atom has")
assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-10)

MODELS = Path(__file__).with_name("option_models")
ANSWERS = dict(np.load(MODELS / "answers.npz"))
COORD, BOX, TYPES = ANSWERS["coord"], ANSWERS["box"], ANSWERS["types"]
NAMES = ["by-type", "by-type-full", "mixed", "mixed-full"]


@functools.cache
def model_tree(name):
    return containers.load_hdf5(lzma.decompress((MODELS / f"{name}.dp.xz").read_bytes()))


def model(name):
    return deserialize(model_tree(name))


@functools.cache
def potential(name):
    return Potential(model(name))


def parameters(config):
    return {key: ANSWERS[key] for key in ("fparam", "aparam") if config.fitting.num_parameters}


def assert_gives_answers(potential, name):
    names = np.array(["O", "H", "C"])[TYPES]
    result = potential.evaluate(COORD, BOX, names, **parameters(potential.config))
    for field in ("atom_energy", "force", "virial"):
        assert_close(getattr(result, field), ANSWERS[f"{name}/{field}"])


@pytest.mark.parametrize("name", NAMES)
def test_the_options_give_deepmd_kits_answers(name):
    assert_gives_answers(potential(name), name)


@pytest.mark.parametrize("name", ["by-type", "mixed"])
def test_reordering_the_types_changes_no_result(name):
    assert_gives_answers(Potential(model(name).reorder_types([2, 0, 1]), exact=True), name)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_is_written_with_deepmd_kits_settings_and_read_back(name, tmp_path):
    config, theirs = model(name).replace_fitting(excluded_types=()), model_tree(name)["model"]
    ours = serialize(config)["model"]
    for key in ("pair_exclude_types", "atom_exclude_types"):
        assert ours[key] == theirs[key]
    for key in ("mixed_types", "dim_case_embd", "dim_descrpt"):
        assert ours["fitting"][key] == theirs["fitting"][key]
    assert ours["fitting"]["nets"]["ndim"] == theirs["fitting"]["nets"]["ndim"]
    formats.write(config, tmp_path / "model.yaml")
    read_back = formats.read(tmp_path / "model.yaml")
    np.testing.assert_equal(dataclasses.asdict(read_back), dataclasses.asdict(config))


def test_an_exclusion_that_deepmd_kit_would_drop_is_not_written():
    with pytest.raises(tn.ModelFileError, match="fitting net's exclude_types"):
        serialize(model("mixed"))


@pytest.mark.parametrize(
    ("name", "interface"), [("by-type", "1"), ("by-type-full", "1"), ("mixed", "2")]
)
def test_a_saved_potential_loads_unchanged(name, interface, tmp_path):
    potential(name).save(path := tmp_path / "model.tenon")
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata()["md.interface"] == interface
    loaded = pickle.loads(pickle.dumps(Potential.load(path)))
    np.testing.assert_equal(dataclasses.asdict(loaded.config), dataclasses.asdict(model(name)))


@pytest.fixture(scope="module")
def mixed_file(tmp_path_factory):
    potential("mixed").save(path := tmp_path_factory.mktemp("layouts") / "mixed.tenon")
    return path


def test_the_mixed_interface_runs_from_c_and_ignores_empty_slots(mixed_file):
    vectors = np.random.default_rng(0).normal(size=(1, 40, 3))
    neighbour_types = np.int32([[2, 1] + [-1] * 38])
    inputs = {
        "vectors": vectors,
        "neighbour_types": neighbour_types,
        "atom_types": np.int32([1]),
        "parameters": np.array([[0.3, -0.2, 0.5]]),
    }
    outputs = run_from_c(mixed_file, inputs)
    coord = np.vstack([np.zeros(3), vectors[0, :2]])
    expected = potential("mixed").evaluate(coord, None, [1, 2, 1], fparam=[0.3, -0.2], aparam=0.5)
    assert_close(outputs["energy"], expected.atom_energy[0, :1])
    assert outputs["gradient"][0, :2].all()
    assert not outputs["gradient"][0, 2:].any()


def test_verify_passes_the_mixed_layout(mixed_file):
    frames = random_frames(model("mixed"))
    findings = list(verify_potential(potential("mixed"), str(mixed_file), frames, None))
    assert [finding for finding in findings if not finding.passed] == []
    assert len(findings) > 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SeAttenConfig", "Dpa9Config", "'Dpa9Config'.* Upgrade"),
        ('"attn_dotr"', '"future_option"', "future_option.* Upgrade"),
        ('"axis_neuron": 2', '"axis_neuron": 2.0', "damaged.*axis_neuron"),
        ('"axis_neuron": 2', '"axis_neuron": 3', "damaged"),
        ('"atom_exclude_types": [0]', '"atom_exclude_types": [3]', "damaged.*atom_exclude_types"),
        ('"pair_exclude_types": [[0, 1]]', '"pair_exclude_types": [[0]]', "damaged"),
        ("fitting.energy_bias", "missing", "damaged"),
    ],
)
def test_newer_and_damaged_settings_are_refused(old, new, message, mixed_file, tmp_path):
    with safetensors.safe_open(mixed_file, "np") as file:
        metadata = file.metadata()
    metadata["md.model"] = metadata["md.model"].replace(old, new)
    safetensors.numpy.save_file(safetensors.numpy.load_file(mixed_file), tmp_path / "m", metadata)
    with pytest.raises(tn.ModelFileError, match=message):
        Potential.load(tmp_path / "m")


def test_ase_runs_the_mixed_layout():
    symbols = np.array(["O", "H", "C"])[TYPES]
    atoms = ase.Atoms(symbols, COORD[0], cell=BOX.reshape(3, 3), pbc=True)
    atoms.info |= parameters(model("mixed"))
    atoms.calc = tn.md.Calculator(potential("mixed"))
    assert_close(atoms.get_forces(), ANSWERS["mixed/force"][0])


def test_too_few_slots_give_one_warning():
    with pytest.warns(
        RuntimeWarning, match=r"\d+ neighbours, and .* keeps the nearest 9"
    ) as caught:
        Potential(model("mixed-full"), exact=True).evaluate(COORD, BOX, TYPES)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("types", [[], [-1, -1], [1, -1]])
def test_the_mixed_layout_takes_virtual_atoms_and_none(types):
    coord = np.arange(3.0 * len(types)).reshape(1, -1, 3) / 3
    result = potential("mixed-full").evaluate(coord, None, np.int32(types))
    assert (result.atom_energy[0] != 0).tolist() == [atom_type >= 0 for atom_type in types]
    assert not result.force.any()


@pytest.mark.parametrize("name", ["mixed", "mixed-full"])
def test_training_takes_other_types_and_virtual_atoms_in_each_frame(name):
    config = model(name)
    other_types = np.random.default_rng(0).integers(-1, 3, len(TYPES))
    other = potential(name).evaluate(COORD, BOX, other_types, **parameters(config))
    given = parameters(config)
    frames = make_frames(config, COORD, BOX, TYPES, given.get("fparam"), given.get("aparam"))
    coord, box, both = (tn.tensor(x.repeat(2, 0)) for x in (COORD, BOX, frames.parameters))
    types = tn.tensor(np.int32([TYPES, other_types]))
    energy, force, virial = PotentialNetwork(config)(coord, box, types, (), both if given else None)
    assert_close(energy.detach(), [ANSWERS[f"{name}/atom_energy"].sum(), other.energy[0]])
    assert_close(force.detach(), [ANSWERS[f"{name}/force"][0], other.force[0]])
    assert_close(virial.detach(), [ANSWERS[f"{name}/virial"][0], other.virial[0]])


def test_the_mixed_layout_takes_a_fitting_net_for_each_type():
    config = model("mixed-full")
    (net,) = config.fitting.nets
    *hidden, last = net.layers
    doubled = dataclasses.replace(last, weight=2 * last.weight, bias=2 * last.bias)
    nets = net, dataclasses.replace(net, layers=(*hidden, doubled)), net
    result = Potential(config.replace_fitting(nets=nets), exact=True).evaluate(COORD, BOX, TYPES)
    bias = config.fitting.energy_bias[TYPES]
    expected = (ANSWERS["mixed-full/atom_energy"] - bias) * np.where(TYPES == 1, 2, 1) + bias
    assert_close(result.atom_energy, expected)
