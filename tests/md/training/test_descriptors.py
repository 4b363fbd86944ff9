"""Starts, trains, resumes and fine-tunes each kind of descriptor."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.md.training.checkpoint import digest
from tenon.md.training.deepmd_files import load_model
from tenon.md.training.errors import InputError
from tenon.md.training.run import TrainingRun
from tenon.md.training.trainer import Trainer
from tests.md.trained_cases import trained
from tests.md.training.samples import SYSTEMS, random_arrays, write_input
from tests.md.training.test_trainer import make_trainer

RADIAL = {"type": "se_e2_r", "rcut": 4.0, "neuron": [4, 8], "seed": 1000}
SE_E2_A = RADIAL | {"type": "se_e2_a", "axis_neuron": 3}
SE_E3 = RADIAL | {"type": "se_e3"}
DPA1 = SE_E2_A | {"type": "se_atten_v2", "attn": 5, "sel": 30}
TYPE_EMBEDDING = {"neuron": [2, 4], "seed": 3000}
SHORT_RANGE = {"use_srtab": "table.txt", "smin_alpha": 0.3, "sw_rmin": 1.2, "sw_rmax": 2.2}
MODELS = {
    "DPA-1": {
        "descriptor": DPA1 | {"attn_layer": 1, "env_protection": 0.1},
        "pair_exclude_types": [[0, 0]],
        **SHORT_RANGE,
    },
    "hybrid": {"descriptor": {"type": "hybrid", "list": [RADIAL, SE_E3 | {"rcut": 3.0}]}},
    "type_embedding": {"descriptor": SE_E2_A, "type_embedding": TYPE_EMBEDDING},
}


def model_keys(model, type_map=("O", "H")):
    return {
        "model": {"type_map": type_map, "fitting_net": {"neuron": [6, 6], "seed": 2000}} | model
    }


def initial_model(model, start_from=None):
    data = {"training.training_data": {"systems": ["data/a", "data/b"], "batch_size": [3, 2]}}
    run = TrainingRun(write_input(model_keys(model, ("O", "H", "C")) | data))
    return run.initial_checkpoint(start_from, print).model


def last_weight(net):
    return net.layers[1].weight[-1, -1]


def evaluate(path):
    arrays = random_arrays(**SYSTEMS["a"])
    types = np.array(["O", "H"])[SYSTEMS["a"]["types"]]
    return tn.md.Potential.load(path, exact=True).evaluate(arrays["coord"], arrays["box"], types)


@pytest.fixture(autouse=True)
def table(folder):
    distances = np.linspace(0, 4, 41)
    np.savetxt("table.txt", np.c_[distances, np.outer((4 - distances) ** 3, [0.3, 0.2, 0.1])])


# The expected values in the next five tests are those of DeePMD-kit.


def test_dpa1_starts_with_deepmd_kits_statistics_and_weights():
    model = initial_model({"descriptor": DPA1})
    dpa1 = model.descriptor
    assert_allclose(dpa1.env_mean[0], [0.030950151613946583, 0, 0, 0])
    assert_allclose(dpa1.env_std[0], [0.0820938856100579, *[0.05065239986330484] * 3])
    assert_allclose(model.fitting.energy_bias, [-3.0522897376, -2.013304288, 0], atol=1e-9)
    (fitting,) = model.fitting.nets
    weights = [last_weight(net) for net in (dpa1.embedding, dpa1.gate, fitting)]
    assert_allclose(weights, [0.06352856912086935, 0.5066261539770965, 0.5158979039911228])
    first, second = dpa1.attention
    assert_allclose(first.out_proj.bias[-1], -0.6609298836150536)
    assert_allclose(second.in_proj.weight[-1, -1], 0.7063735674830507)


def test_se_atten_has_other_defaults_than_se_atten_v2():
    keys = {"type": "se_atten", "attn_layer": 1, "sel": [4, 6, 0]}
    dpa1 = initial_model({"descriptor": DPA1 | keys}).descriptor
    assert (dpa1.gate, dpa1.smooth, dpa1.env_mean.any()) == (None, False, False)
    assert_allclose(dpa1.env_std[0, :2], [0.12115137971975734, 0.08770223844781554])
    assert_allclose(dpa1.attention[0].out_proj.bias[-1], 0.5735407667947474)


def test_an_automatic_sel_of_dpa1_counts_all_types_together():
    keys = {"sel": "auto", "attn_layer": 0, "type_one_side": True, "exclude_types": [[0, 1]]}
    dpa1 = initial_model({"descriptor": DPA1 | keys, "type_embedding": TYPE_EMBEDDING}).descriptor
    assert dpa1.sel == (20,)
    assert_allclose(dpa1.env_mean[0, 0], 0.02310152354982532)
    assert_allclose(dpa1.env_std[0, :2], [0.07270537188680917, 0.0440444907319949])
    assert_allclose(last_weight(dpa1.type_embedding), 0.23278449215850477)


def test_each_part_of_a_hybrid_has_its_own_sel_statistics_and_seed():
    parts = [SE_E2_A, RADIAL | {"type": "se_r", "rcut": 3.0, "seed": 4000}]
    first, second = initial_model(
        {"descriptor": {"type": "hybrid", "list": parts}}
    ).descriptor.parts
    assert (sum(first.sel), sum(second.sel)) == (24, 12)
    assert_allclose(first.env_mean[0, 0, 0], 0.03868768951743324)
    assert_allclose(second.env_mean[0], 0.02649477796915568)
    assert_allclose(second.env_std[0], 0.07367278613412942)
    assert_allclose(last_weight(second.embeddings[5]), 0.03647211320294777)


def test_a_type_embedding_gives_se_e2_a_one_embedding_net_and_one_fitting_net():
    model = initial_model(MODELS["type_embedding"])
    nets = model.descriptor.type_embedding, model.descriptor.embedding, *model.fitting.nets
    weights = [0.23278449215850477, 0.06352856912086935, 0.5158979039911228]
    assert_allclose([last_weight(net) for net in nets], weights)


def test_se_e3_starts_from_the_weights_that_deepmd_kit_started_from():
    path = trained("hybrid.pb")
    run = TrainingRun(write_input({"model": json.loads(path.with_suffix(".json").read_text())}))
    models = run.initial_checkpoint(None, print).model, load_model(path)
    for ours, theirs in zip(
        *(model.descriptor.parts[1].embeddings for model in models), strict=True
    ):
        # Training moved the weights by less than this. Other draws would differ by about 1.
        assert_allclose(ours.layers[1].bias, theirs.layers[1].bias, atol=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_the_step_is_traced_once_and_its_gradient_equals_finite_differences(name, monkeypatch):
    calls, backward = [], Trainer._backward
    monkeypatch.setattr(Trainer, "_backward", lambda *args: calls.append(1) or backward(*args))
    keys = model_keys(MODELS[name]) | {"learning_rate": {"start_lr": 1e-300}}
    trainer, batches = make_trainer(keys)
    trainer.step(0), trainer.step(0)
    assert len(calls) == 1
    random = np.random.default_rng(0)
    weights = [x for x in trainer.network.parameters() if x.requires_grad]
    directions = [tn.tensor(random.normal(size=x.shape)) for x in weights]
    slope = sum((x.grad * step).sum().item() for x, step in zip(weights, directions, strict=True))
    losses = []
    with tn.no_grad():
        for shift in (1e-6, -2e-6):
            for x, direction in zip(weights, directions, strict=True):
                x.add_(direction, alpha=shift)
            batch = trainer.prepare_batch(0, batches.systems[0], np.arange(3))
            losses.append(trainer.loss(*batch)[0].item())
    assert all(x.grad.any() for x in weights)
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_restarts_starts_a_new_run_and_is_fine_tuned(name, dp, monkeypatch):
    monkeypatch.setattr("tenon.md.training.trainer._MAX_GRAPHS", 0)
    keys = model_keys(MODELS[name]) | {"training.numb_steps": 2, "training.save_freq": 1}
    write_input(keys)
    dp("train", "input.json")
    dp("freeze", "-o", "whole.tenon")
    whole = digest(load_model(Path()))
    assert digest(load_model(Path("model.ckpt-1"))) != whole
    dp("train", "input.json", "--restart", "model.ckpt-1")
    assert digest(load_model(Path())) == whole

    # The settings that the run wrote describe its model.
    written = json.loads(Path("out.json").read_text())["model"]
    write_input({"model": written, "training.numb_steps": 0})
    dp("train", "input.json", "--init-frz-model", "whole.tenon")
    assert digest(load_model(Path())) == whole

    write_input({"model": {"type_map": ["H", "O"]}, "training.numb_steps": 0})
    dp("train", "input.json", "--finetune", "whole.tenon")
    dp("freeze", "-o", "tuned.tenon")
    before, after = evaluate("whole.tenon"), evaluate("tuned.tenon")
    assert_allclose(after.force, before.force, atol=1e-9)
    assert_allclose(after.energy.mean(), np.load("data/a/set.000/energy.npy").mean())


@pytest.mark.parametrize("name", ["attention.pb", "stripped.pb", "attention-pt.pth", "hybrid.pb"])
def test_a_model_of_deepmd_kits_is_the_one_that_its_input_describes(name):
    path = trained(f"{name}")
    run = TrainingRun(write_input({"model": json.loads(path.with_suffix(".json").read_text())}))
    theirs = load_model(path)
    assert digest(run.initial_checkpoint(theirs, print).model) == digest(theirs)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"descriptor": SE_E2_A}, "descriptor.type"),
        ({"descriptor": DPA1 | {"attn_layer": 1}}, "descriptor.attn_layer"),
        ({"descriptor": DPA1 | {"tebd_dim": 4}}, "descriptor.tebd_dim"),
        ({"atom_exclude_types": [1]}, "atom_exclude_types"),
    ],
)
def test_another_starting_model_is_refused(changes, key):
    with pytest.raises(InputError, match=f"model.{key} gives .* the starting model has"):
        initial_model({"descriptor": DPA1} | changes, initial_model({"descriptor": DPA1}))


def test_only_the_trainable_parts_have_gradients():
    parts = [RADIAL, DPA1 | {"trainable": False, "lmax": 3}]
    trainer, _ = make_trainer(model_keys({"descriptor": {"type": "hybrid", "list": parts}}))
    radial, dpa1 = trainer.network.descriptor.parts
    assert all(x.requires_grad for x in radial.parameters())
    assert dpa1.degree_gains.shape == (2,)
    assert not any(x.requires_grad for x in dpa1.parameters())


def test_an_excluded_atom_takes_no_share_of_the_energy_bias():
    keys = model_keys({"descriptor": SE_E2_A, "atom_exclude_types": [1]})
    model = TrainingRun(write_input(keys)).initial_checkpoint(None, print).model
    energy = np.load("data/a/set.000/energy.npy").mean()
    assert_allclose(model.fitting.energy_bias, [energy / 6, 0])


def test_a_lone_atom_has_its_atom_ener_and_a_dp_file_is_refused_before_training(md):
    keys = model_keys({"descriptor": DPA1 | {"attn_layer": 0, "set_davg_zero": True}})
    write_input(keys | {"model.fitting_net.atom_ener": [-2.0, -1.0], "training.numb_steps": 0})
    assert "atom_ener" in md("train", "input.json", "-o", "model.dp", status=1)
    assert not Path("lcurve.out").exists()
    md("train", "input.json")
    result = tn.md.Potential.load("model.tenon").evaluate([[0, 0, 0], [9, 0, 0]], None, [0, 1])
    assert_allclose(result.atom_energy, [[-2, -1]])
