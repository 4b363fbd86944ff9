"""Mixed-type data must give what the same frames give as ordinary systems."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.md.training.data import read_systems
from tenon.md.training.errors import InputError
from tenon.md.training.run import TrainingRun
from tests.md.training.samples import random_arrays, write_input, write_system
from tests.md.training.test_descriptors import DPA1, model_keys
from tests.md.training.test_trainer import flat_weights, make_trainer

TYPES = [[0, 1, 1] * 3, [1, 0] * 3, [0, 1, 1] * 3, [1] * 7]
ATOMS = 10
PER_ATOM = {"coord": 3, "force": 3, "aparam": 1, "atom_pref": 1}
DPA1_KEYS = model_keys({"descriptor": DPA1 | {"attn_layer": 1, "sel": 12}})


@pytest.fixture(autouse=True)
def mixed(folder):
    """Writes each frame as a system under plain/, and all, padded and shuffled, to mixed/."""
    random = np.random.default_rng(0)
    frames = []
    for index, types in enumerate(TYPES):
        write_system(f"plain/{index}", types, 1)
        arrays = {name: x[0] for name, x in random_arrays(types, 1).items()}
        slots = random.permutation(ATOMS)[: len(types)]
        # The labels of the virtual atoms are not zeros, and they all lie in one place.
        for name, width in PER_ATOM.items():
            padded = np.ones((ATOMS, width))
            padded[slots] = arrays[name].reshape(-1, width)
            arrays[name] = padded.ravel()
        # The mixed system lists its types in another order.
        arrays["real_atom_types"] = np.full(ATOMS, -1)
        arrays["real_atom_types"][slots] = 2 - np.array(types)
        frames.append(arrays)
    write_system("mixed", [0] * ATOMS, len(frames), names="C H O")
    for name in frames[0]:
        np.save(f"mixed/set.000/{name}", [frame[name] for frame in frames])


def data_keys(systems):
    return {"training.training_data": {"systems": systems, "batch_size": len(TYPES)}}


@pytest.mark.parametrize("keys", [DPA1_KEYS, {}], ids=["DPA-1", "se_e2_a"])
def test_the_statistics_are_those_of_the_frames(keys):
    keys = keys | {"model.fitting_net.numb_aparam": 1}
    plain, mixed = (
        TrainingRun(write_input(keys | data_keys(name))).initial_checkpoint(None, print).model
        for name in ("plain", "mixed")
    )
    assert mixed.layout == plain.layout
    assert_allclose(mixed.descriptor.env_mean, plain.descriptor.env_mean)
    assert_allclose(mixed.descriptor.env_std, plain.descriptor.env_std)
    assert_allclose(mixed.fitting.energy_bias, plain.fitting.energy_bias)
    assert_allclose(mixed.fitting.parameter_mean, plain.fitting.parameter_mean)


def test_the_loss_of_a_batch_is_the_mean_over_its_frames():
    keys = DPA1_KEYS | {"loss.start_pref_pf": 1, "model.descriptor.attn_layer": 0}
    plain, plain_batches = make_trainer(keys | data_keys("plain"))
    mixed, mixed_batches = make_trainer(keys | data_keys("mixed"))
    losses, energy_errors = [], []
    for system in plain_batches.systems:
        total, squares = plain.loss(*plain.prepare_batch(0, system, np.arange(1)))
        (total / len(TYPES)).backward()
        losses.append(total.item())
        energy_errors.append(squares[0].item() / system.atoms**2)
    assert_allclose(mixed.errors(0, mixed_batches, 1)[1], np.mean(energy_errors) ** 0.5)
    before = flat_weights(mixed.network)
    assert_allclose(mixed.step(0), np.mean(losses))
    assert (flat_weights(mixed.network) != before).any()
    for ours, theirs in zip(mixed.network.parameters(), plain.network.parameters(), strict=True):
        assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-8)


def test_a_mixed_batch_joins_frames_of_several_systems():
    data = {"training.training_data": {"systems": "plain", "batch_size": "mixed:5"}}
    trainer, batches = make_trainer(DPA1_KEYS | data)
    with tn.no_grad():
        losses = [
            trainer.loss(*trainer.prepare_batch(0, system, np.arange(1)))[0].item()
            for system in batches.systems
        ]
        joined, _ = trainer.loss(*trainer.prepare_batch(0, *batches.draw(0, 0, 1)))
    assert sum(batches.drawn) == 5 > max(batches.drawn)
    assert_allclose(joined.item(), np.average(losses, weights=batches.drawn))


def test_the_log_gives_the_size_of_a_mixed_batch(dp):
    data = {"training.training_data": {"systems": "plain", "batch_size": "mixed:5"}}
    write_input(DPA1_KEYS | data | {"training.numb_steps": 0})
    assert "Each training batch joins 5 frames" in dp("train", "input.json")


def test_splitting_by_formula_keeps_each_atom_with_its_labels():
    (system,) = read_systems(["mixed"], ["force"])
    parts = system.with_type_map(["O", "H"]).split_by_formula()
    assert sorted((part.atoms, part.frames) for part in parts) == [(6, 1), (7, 1), (9, 2)]

    def atoms(system):
        columns = system.types, system.arrays["coord"][0], system.arrays["force"][0]
        return sorted(map(tuple, np.column_stack(columns)))

    plain = {system.atoms: system for system in read_systems(["plain"], ["force"])}
    assert all(atoms(part) == atoms(plain[part.atoms]) for part in parts)


def test_a_descriptor_with_sections_refuses_settings_for_single_systems():
    keys = {"training.training_data": {"systems": "mixed", "batch_size": [2]}}
    with pytest.raises(InputError, match="batch_size refers to single systems"):
        make_trainer(keys)


def test_the_commands_give_the_results_for_the_frames(dp):
    for seed in (1, 2):
        keys = {"model.descriptor.seed": seed, "training.save_ckpt": f"run{seed}"}
        write_input(
            keys | {"training.numb_steps": 0, "model.descriptor.activation_function": "relu"}
        )
        dp("train", "input.json")

    def results(systems):
        errors = dp("test", "-m", "run1", "-s", systems).partition("weighted average")[2]
        counts = dp("neighbor-stat", "-s", systems, "-r", 4, "-t", "O", "H")
        bias = dp("change-bias", "run1", "-s", systems, "-o", "changed.tenon")
        dp("model-devi", "-m", "run1", "run2", "-s", systems, "--relative", 0.1)
        printed = re.findall(r"(?:RMSE|MAE|_nbor_|goes from).*", errors + counts + bias)
        return printed, np.loadtxt("model_devi.out")[:, 1:]

    plain, mixed = results("plain"), results("mixed")
    assert len(plain[0]) > 10
    assert mixed[0] == plain[0]
    assert_allclose(mixed[1], plain[1], rtol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([3] * ATOMS, "a type other than 0 to 2, .* in frame 1"),
        ([0.5] * ATOMS, "a type other than 0 to 2"),
        ([-1] * ATOMS, "only virtual atoms in frame 1"),
        (None, "is missing"),
    ],
)
def test_invalid_types_are_refused(row, message):
    folder = Path("mixed/set.001")
    folder.mkdir()
    for name, array in random_arrays([0] * ATOMS, 2).items():
        np.save(folder / name, array)
    if row:
        np.save(folder / "real_atom_types", [[0] * ATOMS, row])
    with pytest.raises(InputError, match=f"set.001/real_atom_types.npy.* {message}"):
        read_systems(["mixed"])
