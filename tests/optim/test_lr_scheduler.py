import io

import numpy as np
import pytest
import torch

import tenon as tn

STEPS = 24
METRICS = [5, 4, 4, 4, 4.1, 3.9999, 3, 3, 3, 3, 3, np.nan, 3, 3, 3, 2, 6, 6, 6, 6, 6, 7, 7, 7]


class StatefulDecay:
    def __init__(self):
        self.factor = 1.0

    def __call__(self, epoch):
        self.factor *= 0.9
        return self.factor


SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda epoch: 1 / (1 + epoch), StatefulDecay()]),
    "step": lambda s, o: s.StepLR(o, 5, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [0, 3, 3, 15]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 13),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 15),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 15),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, STEPS),
    "cosine past its end": lambda s, o: s.CosineAnnealingLR(o, 7, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 5),
    "longer restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "one cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], STEPS),
    "three phases": lambda s, o: s.OneCycleLR(
        o, 1.0, epochs=4, steps_per_epoch=6, anneal_strategy="linear", three_phase=True
    ),
    "no momentum": lambda s, o: s.OneCycleLR(o, 1.0, STEPS, pct_start=0.5, cycle_momentum=False),
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 20)], [4]
    ),
    "three in turn": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o, 0.5, 9), s.ExponentialLR(o, 0.9), s.LinearLR(o, 0.2)], [3, 14]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[0, 1e-3]),
    "rising plateau": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 2, 1.5, "abs", eps=0.02),
}


def make_optimizer(library, name="SGD"):
    groups = [{"params": [library.zeros(1)], "lr": rate} for rate in (0.1, 0.5)]
    return getattr(library.optim, name)(groups)


def build(library, schedule, name="SGD"):
    optimizer = make_optimizer(library, name)
    return optimizer, SCHEDULES[schedule](library.optim.lr_scheduler, optimizer)


def record_schedule(optimizer, scheduler, steps):
    """Return the learning rates and momenta before the first step and after each step."""

    def snapshot():
        groups = optimizer.param_groups
        momenta = [g["betas"][0] if "betas" in g else g["momentum"] for g in groups]
        return [g["lr"] for g in groups] + scheduler.get_last_lr() + momenta

    history = [snapshot()]
    for step in steps:
        optimizer.step()
        if "Plateau" in type(scheduler).__name__:
            scheduler.step(METRICS[step])
        else:
            scheduler.step()
        history.append(snapshot())
    return history


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_schedule_matches_pytorch(schedule, name):
    ours, theirs = (
        record_schedule(*build(lib, schedule, name), range(STEPS)) for lib in (tn, torch)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_resumes_exactly_from_a_file(schedule):
    first, second, file = build(tn, schedule), build(tn, schedule), io.BytesIO()
    record_schedule(*first, range(10))
    tn.save([part.state_dict() for part in first], file)
    file.seek(0)
    for part, state in zip(second, tn.load(file), strict=True):
        part.load_state_dict(state)
    assert record_schedule(*second, range(10, STEPS)) == record_schedule(*first, range(10, STEPS))


def test_schedulers_can_be_chained_on_one_optimizer():
    def rates(library):
        optimizer, s = make_optimizer(library), library.optim.lr_scheduler
        chain = [s.LinearLR(optimizer), s.StepLR(optimizer, 3), s.CosineAnnealingLR(optimizer, 9)]
        return [record_schedule(optimizer, scheduler, [0]) for _ in range(8) for scheduler in chain]

    np.testing.assert_allclose(rates(tn), rates(torch), rtol=1e-12)


@pytest.mark.parametrize("growth", [1, 2])
def test_warm_restarts_accept_fractional_epochs(growth):
    def rates(library):
        optimizer = make_optimizer(library)
        optimizer.step()
        scheduler = library.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2, growth)
        return [scheduler.step(quarter / 4) or scheduler.get_last_lr() for quarter in range(40)]

    np.testing.assert_allclose(rates(tn), rates(torch), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StepLR", [3]),
        ("MultiStepLR", [[6]]),
        ("ExponentialLR", [0.9]),
        ("ConstantLR", [0.5, 6]),
        ("LinearLR", [0.5, 1, 9]),
        ("CosineAnnealingLR", [STEPS]),
        ("CosineAnnealingWarmRestarts", [8]),
        ("OneCycleLR", [1.0, STEPS]),
    ],
)
def test_last_epoch_resumes_from_the_optimizers_state(name, options):
    def rates(library):
        optimizer, scheduler_class = (
            make_optimizer(library),
            getattr(library.optim.lr_scheduler, name),
        )
        record_schedule(optimizer, scheduler_class(optimizer, *options), range(6))
        return record_schedule(
            optimizer, scheduler_class(optimizer, *options, last_epoch=5), range(5)
        )

    np.testing.assert_allclose(rates(tn), rates(torch), rtol=1e-12)


def test_a_subclass_needs_only_get_lr():
    class Halving(tn.optim.lr_scheduler.LRScheduler):
        def get_lr(self):
            return [base / 2**self.last_epoch for base in self.base_lrs]

    optimizer = make_optimizer(tn)
    history = record_schedule(optimizer, Halving(optimizer), range(2))
    assert [row[1] for row in history] == [0.5, 0.25, 0.125]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s, o: s.StepLR(make_optimizer(torch), 1), "StepLR: got a torch.optim"),
        (lambda s, o: s.StepLR(o, 0), "step_size is 0"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), "Load the optimizer's state first"),
        (lambda s, o: s.LambdaLR(o, [abs]), "1 items for 2 groups"),
        (lambda s, o: s.LinearLR(o, 0.0), "Use a start_factor in"),
        (lambda s, o: s.OneCycleLR(o, 1.0, epochs=3), "Pass total_steps"),
        (
            lambda s, o: record_schedule(o, s.OneCycleLR(o, 1.0, 5), range(6)),
            "all 5 steps are taken",
        ),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [2]), "one milestone for each switch"),
        (lambda s, o: s.SequentialLR(o, [s.ReduceLROnPlateau(o)], []), "needs a metric"),
        (lambda s, o: s.ReduceLROnPlateau(o, "least"), "mode is 'least'"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict(s.LinearLR(o).state_dict()), "no 'step_size'"),
    ],
)
def test_invalid_use_raises_a_clear_error(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(tn.optim.lr_scheduler, make_optimizer(tn))
