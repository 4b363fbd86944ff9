import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn
from tenon.core.tracing import current
from tenon.md.training import trainer as trainer_module
from tenon.md.training.errors import InputError
from tenon.md.training.run import TrainingRun
from tests.md.training.samples import write_input, write_system


def make_trainer(changes=()):
    run = TrainingRun(write_input(changes))
    state = run.initial_checkpoint(None, print)
    batches, _ = run.make_samplers(state.model.type_map, state.seed)
    return trainer_module.Trainer(run.settings, state.model, batches, state.steps), batches


def flat_weights(module):
    return np.concatenate([x.detach().numpy().ravel() for x in module.parameters()])


@pytest.mark.parametrize(
    "changes",
    [
        {
            "loss": {
                "start_pref_e": 0,
                "limit_pref_e": 0,
                "start_pref_f": 0,
                "limit_pref_f": 0,
                "start_pref_v": 1,
            }
        },
        {
            "loss": {
                "start_pref_e": 1,
                "start_pref_f": 9,
                "start_pref_v": 2,
                "start_pref_pf": 3,
                "relative_f": 0.5,
            },
            "model.descriptor.resnet_dt": True,
            "model.descriptor.activation_function": "gelu",
            "model.descriptor.exclude_types": [[1, 1]],
            "model.fitting_net": {
                "neuron": [6, 6],
                "seed": 1,
                "numb_fparam": 2,
                "numb_aparam": 1,
                "atom_ener": [-2],
            },
        },
    ],
    ids=["virial", "all"],
)
@pytest.mark.parametrize("by_series", [False, True])
def test_the_compiled_gradient_equals_finite_differences(changes, by_series, request):
    if by_series:
        request.getfixturevalue("with_series")
    trainer, batches = make_trainer(changes | {"learning_rate": {"start_lr": 1e-300}})
    trainer.step(0)
    (*inputs, pieces), *rest = trainer.prepare_batch(0, batches.systems[0], np.arange(3))
    assert (pieces is not None) == by_series
    # The finite differences always use the nets, never the series.
    operands = (*inputs, None), *rest
    random = np.random.default_rng(0)
    for name, x in trainer.network.named_parameters():
        direction, losses = tn.tensor(random.normal(size=x.shape)), []
        with tn.no_grad():
            for shift in (1e-5, -2e-5, 1e-5):
                x.add_(direction, alpha=shift)
                losses.append(trainer.loss(*operands)[0].item())
        slope = (losses[0] - losses[1]) / 2e-5
        assert (x.grad * direction).sum().item() == pytest.approx(slope, rel=1e-6, abs=1e-8), name


def test_many_systems_share_a_few_graphs_and_the_rest_run_eagerly(monkeypatch):
    for oxygens, hydrogens in itertools.product([0, 1, 5, 7, 8], [5, 7, 8, 9]):
        write_system(f"many/{oxygens}-{hydrogens}", [0] * oxygens + [1] * hydrogens, 2)
    keys = {
        "training.training_data": {"systems": "many", "batch_size": 2},
        "training.numb_steps": 30,
    }
    traces, backward = [], trainer_module.Trainer._backward

    def counted(self, inputs, *rest):
        traces.append(current.tracer is not None)
        return backward(self, inputs, *rest)

    monkeypatch.setattr(trainer_module.Trainer, "_backward", counted)
    weights = []
    for max_graphs, expected in ((24, 3), (1, 1)):
        monkeypatch.setattr(trainer_module, "_MAX_GRAPHS", max_graphs)
        traces.clear()
        trainer, _ = make_trainer(keys)
        for number in range(30):
            trainer.step(number)
        assert sum(traces) == expected
        weights.append(flat_weights(trainer.network))
    assert_allclose(*weights, atol=1e-8)


def test_a_system_without_forces_trains_as_if_the_loss_had_no_force_term(capsys):
    without_term, _ = make_trainer({"loss.start_pref_f": 0, "loss.limit_pref_f": 0})
    Path("data/a/set.000/force.npy").unlink()
    without_label, _ = make_trainer({})
    assert "data/a has no force (looked for set.*/force.npy)" in capsys.readouterr().out
    assert without_label.step(0) == pytest.approx(without_term.step(0), rel=1e-12)
    assert_allclose(flat_weights(without_label.network), flat_weights(without_term.network))
    for name in ("energy", "virial"):
        Path(f"data/a/set.000/{name}.npy").unlink()
    with pytest.raises(InputError, match="no label for any other term"):
        make_trainer({})


def test_adamw_shrinks_the_weights_by_the_rate_times_the_decay():
    plain, _ = make_trainer({})
    decayed, _ = make_trainer({"optimizer": {"type": "AdamW", "weight_decay": 0.5}})
    start = flat_weights(plain.network)
    plain.step(0), decayed.step(0)
    difference = flat_weights(plain.network) - flat_weights(decayed.network)
    assert_allclose(difference, 0.01 * 0.5 * start, atol=1e-9)


def test_the_gradient_is_scaled_down_to_gradient_max_norm():
    gradients = []
    for changes in ({}, {"training.gradient_max_norm": 0.5}):
        trainer, _ = make_trainer(changes)
        trainer.step(0)
        gradients.append(
            np.concatenate([x.grad.numpy().ravel() for x in trainer.network.parameters()])
        )
    assert_allclose(gradients[1], 0.5 * gradients[0] / np.linalg.norm(gradients[0]), rtol=1e-6)


@pytest.mark.parametrize("frozen", ["descriptor", "fitting_net"])
def test_weights_that_are_not_trainable_do_not_change(frozen):
    precisions = {f"model.{part}.precision": "float32" for part in ("descriptor", "fitting_net")}
    trainer, _ = make_trainer({f"model.{frozen}.trainable": False} | precisions)
    parts = {
        "descriptor": trainer.network.descriptor.embeddings.nets,
        "fitting_net": trainer.network.fitting.nets,
    }
    before = {name: flat_weights(part) for name, part in parts.items()}
    losses = [trainer.step(number) for number in range(2)]
    assert losses[1] < losses[0]
    for name, part in parts.items():
        assert np.array_equal(flat_weights(part), before[name]) == (name == frozen)
