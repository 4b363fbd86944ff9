"""Schedules for an optimizer's rates. Call a scheduler's `step` after the optimizer's.

`StepLR`, `MultiStepLR`, `ExponentialLR`, `ConstantLR`, `LinearLR` and `CosineAnnealingLR` scale the
rate that they find, so several can act on one optimizer. The others set it outright.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat, TypeVar

from tenon.core.errors import ArgumentError
from tenon.core.tracing import at_every_call, current
from tenon.optim.optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

T = TypeVar("T")


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class LRScheduler:
    """The base of schedulers. A subclass defines `get_lr`, the rates for epoch `last_epoch`."""

    # The attributes that hold code or other objects, which `state_dict` leaves out.
    _unsaved: tuple[str, ...] = ("optimizer",)
    # Whether, given a `last_epoch`, it takes the optimizer's rate as that of the next epoch.
    _resumes_from_rate = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            self._require(
                last_epoch == -1 or "initial_lr" in group,
                f"last_epoch is {last_epoch}, but no scheduler has run on this optimizer. "
                "Load the optimizer's state first.",
            )
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        if last_epoch != -1 and self._resumes_from_rate:
            self.last_epoch += 1
        else:
            self.step()

    def _attach(self, optimizer: Optimizer) -> None:
        kind = f"{type(optimizer).__module__}.{type(optimizer).__name__}"
        self._require(isinstance(optimizer, Optimizer), f"got a {kind}. Give a Tenon optimizer.")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _require(self, condition: bool, fault: str) -> None:
        if not condition:
            raise ArgumentError(f"{type(self).__name__}: {fault}")

    def _require_count(self, name: str, value: float) -> None:
        self._require(value > 0, f"{name} is {value}. Use at least 1.")

    def _per_group(self, name: str, value: T | Sequence[T]) -> list[T]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, Sequence) else [value] * count
        self._require(
            len(values) == count,
            f"{name} has {len(values)} items for {count} groups. Give one in all, or one for each.",
        )
        return values

    def _rates(self, factor: float = 1) -> list[float]:
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        # A group that was added after the scheduler has no base rate, and may be left out.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate
        self._last_lr = self._rates()

    def _restart(self) -> None:
        """Begin at the first epoch, from the base rates."""
        self._set_rates(self.base_lrs)
        self.last_epoch = -1
        self.step()

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr(). Use get_last_lr().")

    def get_last_lr(self) -> list[float]:
        """Each group's rate, as this scheduler last set it."""
        if current.tracer:
            current.tracer.state.add_attribute(self, "_last_lr")
        return list(self._last_lr)

    def __init_subclass__(cls) -> None:
        cls.step = at_every_call(cls.step)  # type: ignore[method-assign]

    def step(self) -> None:
        """Move on by one epoch, or by one batch if the schedule counts those."""
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """The settings and the progress. The rate itself is part of the optimizer's state."""
        return copy.deepcopy({k: v for k, v in vars(self).items() if k not in self._unsaved})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved state. Load the optimizer's too, after making the scheduler."""
        for name in vars(self):
            self._require(
                name in state_dict or name in self._unsaved or name.startswith("_"),
                f"the saved state has no '{name}'. Load it into the kind that saved it.",
            )
        state = {k: v for k, v in state_dict.items() if k not in self._unsaved}
        vars(self).update(copy.deepcopy(state))


class LambdaLR(LRScheduler):
    """The base rate times `lr_lambda(epoch)`. Only a callable object's attributes are saved."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas: list[Callable[[int], float]] = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        states = [None if hasattr(f, "__name__") else dict(vars(f)) for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for factor, state in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ()), strict=False):
            if state:
                vars(factor).update(state)


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require_count("step_size", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._rates(self.gamma if is_due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._rates(self.gamma ** self.milestones.get(self.last_epoch, 0))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    _resumes_from_rate = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._rates(self.gamma if self.last_epoch else 1)


class ConstantLR(LRScheduler):
    """Holds the rate at `factor` of itself for `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < factor <= 1, f"factor is {factor}. Use a number in (0, 1].")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        power = (self.last_epoch == 0) - (self.last_epoch == self.total_iters)
        return self._rates(self.factor**power)


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in a line."""

    _resumes_from_rate = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(
            0 < start_factor <= 1 and 0 <= end_factor <= 1,
            f"the factors are {start_factor} and {end_factor}. Start in (0, 1], and end in [0, 1].",
        )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _linear(self.start_factor, self.end_factor, epoch / self.total_iters)

    def get_lr(self) -> list[float]:
        epoch = self.last_epoch
        if epoch == 0:
            return self._rates(self.start_factor)
        if epoch > self.total_iters:
            return self._rates()
        return self._rates(self._factor(epoch) / self._factor(epoch - 1))


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine of `T_max` epochs, then follows it on."""

    _resumes_from_rate = True

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require_count("T_max", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._rates()
        before, now = (_cosine(1, 0, (self.last_epoch - back) / self.T_max) for back in (1, 0))
        # From the bottom of the curve there is nothing left to scale.
        rates, share = (self._rates(), now / before) if before else (self.base_lrs, now)
        return [_linear(self.eta_min, rate, share) for rate in rates]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`: the first of `T_0` epochs, each next `T_mult` as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require_count("T_0", T_0)
        self._require(T_mult >= 1, f"T_mult is {T_mult}. Use at least 1.")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or to `epoch`, which may lie between two."""
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self._require(epoch >= 0, f"epoch is {epoch}. Use 0 or more.")
        # The place within the present cycle, and its length.
        self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self.last_epoch = math.floor(epoch)
        self._set_rates(self.get_lr())

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it far below its start, stepping once a batch.

    Momentum, or Adam's first beta, moves the opposite way unless `cycle_momentum` is off.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(
            total > 0, "there are no steps. Give total_steps, or epochs and steps_per_epoch."
        )
        self._require(0 <= pct_start <= 1, f"pct_start is {pct_start}. Use a number in [0, 1].")
        self._require(
            anneal_strategy in ("cos", "linear"),
            f"anneal_strategy is {anneal_strategy!r}. Use 'cos' or 'linear'.",
        )
        self._require(
            not cycle_momentum or "momentum" in optimizer.defaults or "betas" in optimizer.defaults,
            "the optimizer has no momentum. Pass cycle_momentum=False.",
        )
        self.total_steps, self.cycle_momentum = total, cycle_momentum
        self._anneal_strategy = anneal_strategy
        # Each turn of the schedule: its step, and the options that hold its rate and its momentum.
        start, peak = ("initial_lr", "max_momentum"), pct_start * total - 1
        self._turns = [(0.0, *start), (peak, "max_lr", "base_momentum")]
        self._turns += [(2 * peak, *start)] * three_phase + [(total - 1, "min_lr", "max_momentum")]
        if last_epoch == -1:
            for group, top, low, high in zip(
                optimizer.param_groups,
                self._per_group("max_lr", max_lr),
                self._per_group("base_momentum", base_momentum),
                self._per_group("max_momentum", max_momentum),
                strict=True,
            ):
                first = top / div_factor
                group |= {"initial_lr": first, "max_lr": top, "min_lr": first / final_div_factor}
                if cycle_momentum:
                    group |= {"base_momentum": low, "max_momentum": high}
        super().__init__(optimizer, last_epoch)

    def _annealed(self, column: int) -> list[float]:
        """Each group's value now, between the options in `column` of the turns on either side."""
        step, turns = self.last_epoch, self._turns
        index = next((i for i in range(1, len(turns)) if step <= turns[i][0]), len(turns) - 1)
        start, end = turns[index - 1], turns[index]
        progress = (step - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 1
        curve = _cosine if self._anneal_strategy == "cos" else _linear
        keys = str(start[column]), str(end[column])
        return [curve(g[keys[0]], g[keys[1]], progress) for g in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        return self._annealed(1)

    def step(self) -> None:
        self._require(
            self.last_epoch < self.total_steps,
            f"all {self.total_steps} steps are taken. Give a total_steps that covers the run.",
        )
        super().step()
        if self.cycle_momentum:
            for group, momentum in zip(self.optimizer.param_groups, self._annealed(2), strict=True):
                if "betas" in group:
                    group["betas"] = (momentum, *group["betas"][1:])
                else:
                    group["momentum"] = momentum


class SequentialLR(LRScheduler):
    """Runs `schedulers` in turn. At each of `milestones`, the next starts from its base rates."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(
            len(milestones) == len(schedulers) - 1 and list(milestones) == sorted(milestones),
            f"{len(schedulers)} schedulers have the milestones {list(milestones)}. "
            "Give one between each two, in rising order.",
        )
        for scheduler in schedulers:
            self._require(
                scheduler.optimizer is optimizer, "a scheduler has another optimizer. Use only one."
            )
            self._require(
                not isinstance(scheduler, ReduceLROnPlateau),
                "ReduceLROnPlateau needs a metric at each step. Step it by itself.",
            )
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def _restart(self) -> None:
        self.last_epoch = -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        scheduler = self._schedulers[sum(epoch <= self.last_epoch for epoch in self._milestones)]
        if self.last_epoch in (0, *self._milestones):
            scheduler._restart()
        else:
            scheduler.step()
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        states = state_dict.get("_schedulers", ())
        self._require(
            len(states) == len(self._schedulers),
            f"the saved state is of {len(states)} schedulers. Build the sequence that saved it.",
        )
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(mode in ("min", "max"), f"mode is {mode!r}. Use 'min' or 'max'.")
        self._require(0 <= factor < 1, f"factor is {factor}. Use a number in [0, 1).")
        self._require(
            threshold_mode in ("rel", "abs"),
            f"threshold_mode is {threshold_mode!r}. Use 'rel' or 'abs'.",
        )
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs: list[float] = self._per_group("min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """End an epoch whose metric, such as the validation loss, was `metrics`."""
        self.last_epoch += 1
        if improved := self._improves(float(metrics)):
            self.best = float(metrics)
        self.num_bad_epochs = 0 if improved or self.cooldown_counter else self.num_bad_epochs + 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self.num_bad_epochs > self.patience:
            self.num_bad_epochs, self.cooldown_counter = 0, self.cooldown
            for place, group in enumerate(self.optimizer.param_groups):
                # A group that was added later has the floor of the last one.
                lowered = max(group["lr"] * self.factor, self.min_lrs[: place + 1][-1])
                if group["lr"] - lowered > self.eps:
                    group["lr"] = lowered
        self._last_lr = self._rates()
