from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.md.training.deepmd_files import load_model
from tests.md.trained_cases import answers, trained
from tests.md.training.samples import random_arrays, write_input, write_system


def write_labelled(folder, potential, names, types, shifts):
    """Writes a system whose labels are the potential's, with a shift for each type."""
    write_system(folder, types, 2, names=" ".join(names))
    arrays = random_arrays(types, 2)
    frames = arrays["coord"], arrays["box"], np.array(names)[types]
    result = potential.evaluate(*frames)
    np.save(f"{folder}/set.000/energy", result.energy + np.array(shifts)[types].sum())
    return frames


@pytest.mark.filterwarnings("ignore:an atom has")
@pytest.mark.parametrize("order", [[2, 0, 1], [2, 1]])
def test_other_types_and_energies_leave_the_pretrained_forces_as_they_are(order, md):
    source = trained("three-types.pb")
    pretrained = tn.md.Potential.load(source)
    names = [pretrained.type_map[index] for index in order]
    shifts = [-300, 5, 40][: len(names)]
    for index in range(len(names)):
        types = [*range(len(names))] * 2 + [index] * 3
        frames = write_labelled(f"new/{index}", pretrained, names, types, shifts)
    model = {"type_map": names, "descriptor": {"rcut": 9}}
    write_input({"model": model, "training.numb_steps": 0, "training.training_data.systems": "new"})
    assert "replace those of model.descriptor.rcut." in md(
        "train", "input.json", "--finetune", source
    )
    tuned = tn.md.Potential.load("model.tenon")
    assert tuned.type_map[: len(names)] == names
    before, after = pretrained.evaluate(*frames), tuned.evaluate(*frames)
    assert_allclose(after.force, before.force, atol=1e-9)
    assert_allclose(after.atom_energy, before.atom_energy + np.array(shifts)[types], atol=1e-8)
    assert "already trained" in md("train", "input.json", "--finetune", source)

    write_input({"model": {"type_map": ["Xe"]}})
    assert "type_map has Xe" in md("train", "input.json", "--finetune", source, "-o", "x", status=1)


def test_only_the_trainable_layers_change_and_a_restart_needs_no_architecture(dp):
    write_input({"training.numb_steps": 0, "training.save_ckpt": "base"})
    dp("train", "input.json")
    flags = {"descriptor": [False, True], "fitting_net": [True, False, True]}
    model = {name: {"trainable": trainable} for name, trainable in flags.items()}
    write_input({"model": model, "training.numb_steps": 2})
    dp("train", "input.json", "--finetune", "base")
    write_input({"model": model, "training.numb_steps": 3})
    dp("train", "input.json", "--restart", "model.ckpt")
    base, tuned = load_model(Path("base")), load_model(Path("model.ckpt-3"))
    groups = {
        "descriptor": (base.descriptor.embeddings, tuned.descriptor.embeddings),
        "fitting_net": (base.fitting.nets, tuned.fitting.nets),
    }
    for name, nets in groups.items():
        for old, new in zip(*nets, strict=True):
            layers = zip(old.layers, new.layers, strict=True)
            assert [(a.weight != b.weight).any() for a, b in layers] == flags[name]

    write_input({"model": model, "training.numb_steps": 0})
    dp("train", "input.json", "--finetune", "base", "--model-branch", "RANDOM")
    fresh = load_model(Path())
    assert (
        fresh.descriptor.embeddings[0].layers[1].weight
        == base.descriptor.embeddings[0].layers[1].weight
    ).all()
    assert (fresh.fitting.nets[0].layers[0].weight != base.fitting.nets[0].layers[0].weight).all()


def test_change_bias_after_training_leaves_no_mean_error_in_the_energy(md):
    write_input({"training.numb_steps": 1, "training.change_bias_after_training": True})
    md("train", "input.json")
    types = [0, 1, 1] * 6
    arrays = random_arrays(types, 3)
    result = tn.md.Potential.load("model.tenon").evaluate(arrays["coord"], arrays["box"], types)
    assert_allclose(result.energy.mean(), arrays["energy"].mean())


def test_a_bias_that_tensorflow_keeps_in_the_last_layer_is_replaced_and_not_added_to(md):
    source = trained("water.pb")
    md("change-bias", source, "-b", -10, -20, "-o", "water.dp")
    (case,) = answers("water")
    frame, types = (case["coord"], case["box"]), case["types"]
    energies = tn.md.Potential.load("water.dp").evaluate(*frame, types).atom_energy[0]
    assert_allclose(energies, np.array([-10, -20])[types], atol=3)
