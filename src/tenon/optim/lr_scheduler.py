"""Learning rate schedulers. Call a scheduler's `step` after the optimizer's.

`StepLR`, `MultiStepLR`, `ExponentialLR`, `ConstantLR`, `LinearLR` and `CosineAnnealingLR` multiply
the optimizer's current learning rate, so several of them can be chained on one optimizer. The other
schedulers overwrite it.

A scheduler's attribute names, private ones included, are the keys of its saved state.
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
    """The base class of schedulers.

    A subclass defines `get_lr`, which returns each group's learning rate for epoch `last_epoch`.
    """

    # The attributes that hold code or other objects, which `state_dict` leaves out.
    _unsaved_attributes: tuple[str, ...] = ("optimizer",)
    # Whether resuming with `last_epoch` keeps the optimizer's learning rate for the next epoch.
    _resumes_from_current_lr = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._set_optimizer(optimizer)
        for group in optimizer.param_groups:
            self._check(
                last_epoch == -1 or "initial_lr" in group,
                f"last_epoch is {last_epoch}, but no scheduler has run on this optimizer. "
                "Load the optimizer's state first.",
            )
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        if last_epoch != -1 and self._resumes_from_current_lr:
            self.last_epoch += 1
        else:
            self.step()

    def _set_optimizer(self, optimizer: Optimizer) -> None:
        type_name = f"{type(optimizer).__module__}.{type(optimizer).__name__}"
        self._check(isinstance(optimizer, Optimizer), f"got a {type_name}. Pass a Tenon optimizer.")
        self.optimizer = optimizer
        self._last_lr = self._scaled_lrs()

    def _check(self, condition: bool, message: str) -> None:
        if not condition:
            raise ArgumentError(f"{type(self).__name__}: {message}")

    def _check_positive(self, name: str, value: float) -> None:
        self._check(value > 0, f"{name} is {value}. Use at least 1.")

    def _per_group(self, name: str, value: T | Sequence[T]) -> list[T]:
        """Return a value for each parameter group, given one for all or a sequence of them."""
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, Sequence) else [value] * count
        self._check(
            len(values) == count,
            f"{name} has {len(values)} items for {count} groups. "
            "Pass a single value, or one for each group.",
        )
        return values

    def _scaled_lrs(self, factor: float = 1) -> list[float]:
        """Each group's current learning rate, multiplied by `factor`."""
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _set_lrs(self, lrs: Iterable[float]) -> None:
        # A group that was added after the scheduler has no base learning rate, so it is skipped.
        for group, lr in zip(self.optimizer.param_groups, lrs, strict=False):
            group["lr"] = lr
        self._last_lr = self._scaled_lrs()

    def _restart(self) -> None:
        """Start again at the first epoch, from the base learning rates."""
        self._set_lrs(self.base_lrs)
        self.last_epoch = -1
        self.step()

    def get_lr(self) -> list[float]:
        """Compute each group's learning rate for the epoch `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr(). Use get_last_lr().")

    def get_last_lr(self) -> list[float]:
        """Return each group's learning rate, as this scheduler last set it."""
        if current.tracer:
            current.tracer.state.add_attribute(self, "_last_lr")
        return list(self._last_lr)

    def __init_subclass__(cls) -> None:
        cls.step = at_every_call(cls.step)  # type: ignore[method-assign]

    def step(self) -> None:
        """Advance the schedule by one epoch, or by one batch if it counts batches."""
        self.last_epoch += 1
        self._set_lrs(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the progress. The learning rate is in the optimizer's state."""
        return copy.deepcopy(
            {k: v for k, v in vars(self).items() if k not in self._unsaved_attributes}
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a saved state. Also load the optimizer's, after creating the scheduler."""
        for name in vars(self):
            self._check(
                name in state_dict or name in self._unsaved_attributes or name.startswith("_"),
                f"the saved state has no '{name}'. "
                "Load it into the type of scheduler that saved it.",
            )
        state = {k: v for k, v in state_dict.items() if k not in self._unsaved_attributes}
        vars(self).update(copy.deepcopy(state))


# The name that PyTorch had for this class before 2.0, which many schedulers still derive from.
_LRScheduler = LRScheduler


class LambdaLR(LRScheduler):
    """Sets the learning rate to its initial value times `lr_lambda(epoch)`.

    `state_dict` does not save a function. It does save the attributes of a callable object.
    """

    _unsaved_attributes = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._set_optimizer(optimizer)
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
    """Multiplies the learning rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._check_positive("step_size", step_size)
        self.step_size = step_size
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled_lrs(self.gamma if is_due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the learning rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = Counter(milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled_lrs(self.gamma ** self.milestones.get(self.last_epoch, 0))


class ExponentialLR(LRScheduler):
    """Multiplies the learning rate by `gamma` every epoch."""

    _resumes_from_current_lr = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled_lrs(self.gamma if self.last_epoch else 1)


class ConstantLR(LRScheduler):
    """Scales the learning rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._check(0 < factor <= 1, f"factor is {factor}. Use a number in (0, 1].")
        self.factor = factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        # Apply the factor at the first epoch, and undo it at epoch `total_iters`.
        power = (self.last_epoch == 0) - (self.last_epoch == self.total_iters)
        return self._scaled_lrs(self.factor**power)


class LinearLR(LRScheduler):
    """Scales the learning rate by a factor that changes linearly over `total_iters` epochs.

    The factor goes from `start_factor` to `end_factor`, and then stays there.
    """

    _resumes_from_current_lr = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._check(
            0 < start_factor <= 1 and 0 <= end_factor <= 1,
            f"start_factor is {start_factor} and end_factor is {end_factor}. "
            "Use a start_factor in (0, 1] and an end_factor in [0, 1].",
        )
        self.start_factor = start_factor
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return _linear(self.start_factor, self.end_factor, epoch / self.total_iters)

    def get_lr(self) -> list[float]:
        epoch = self.last_epoch
        if epoch == 0:
            return self._scaled_lrs(self.start_factor)
        if epoch > self.total_iters:
            return self._scaled_lrs()
        return self._scaled_lrs(self._factor(epoch) / self._factor(epoch - 1))


class CosineAnnealingLR(LRScheduler):
    """Lowers the learning rate to `eta_min` along half a cosine period of `T_max` epochs.

    After `T_max` epochs the cosine continues, so the learning rate rises again.
    """

    _resumes_from_current_lr = True

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._check_positive("T_max", T_max)
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled_lrs()
        previous_height = _cosine(1, 0, (self.last_epoch - 1) / self.T_max)
        height = _cosine(1, 0, self.last_epoch / self.T_max)
        if previous_height == 0:
            # At the bottom of the curve there is nothing to scale, so use the base learning rates.
            return [_linear(self.eta_min, lr, height) for lr in self.base_lrs]
        return [_linear(self.eta_min, lr, height / previous_height) for lr in self._scaled_lrs()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the learning rate to `eta_min` along half a cosine period, and then restarts.

    The first cycle lasts `T_0` epochs, and each later cycle is `T_mult` times as long as the last.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._check_positive("T_0", T_0)
        self._check(T_mult >= 1, f"T_mult is {T_mult}. Use at least 1.")
        self.T_0 = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Advance by one epoch, or jump to `epoch`, which may be fractional."""
        epoch = self.last_epoch + 1 if epoch is None else epoch
        self._check(epoch >= 0, f"epoch is {epoch}. Use 0 or more.")
        # `T_cur` is the position within the current cycle, and `T_i` is that cycle's length.
        self.T_cur = epoch % self.T_0 if self.T_mult == 1 else epoch
        self.T_i = self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur = self.T_cur - self.T_i
            self.T_i = self.T_i * self.T_mult
        self.last_epoch = math.floor(epoch)
        self._set_lrs(self.get_lr())

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Raises the learning rate to `max_lr`, then lowers it far below its starting value.

    Call `step` after every batch. The momentum, or Adam's first beta, moves in the opposite
    direction unless `cycle_momentum` is False.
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
        self._set_optimizer(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._check(
            total > 0,
            f"the schedule has {total} steps. Pass total_steps, or epochs and steps_per_epoch.",
        )
        self._check(0 <= pct_start <= 1, f"pct_start is {pct_start}. Use a number in [0, 1].")
        self._check(
            anneal_strategy in ("cos", "linear"),
            f"anneal_strategy is {anneal_strategy!r}. Use 'cos' or 'linear'.",
        )
        self._check(
            not cycle_momentum or "momentum" in optimizer.defaults or "betas" in optimizer.defaults,
            "the optimizer has no momentum. Pass cycle_momentum=False.",
        )
        self.total_steps = total
        self.cycle_momentum = cycle_momentum
        self._anneal_strategy = anneal_strategy
        # The turning points of the schedule. Each holds its step, and the keys under which a
        # parameter group stores the learning rate and the momentum at that step.
        peak_step = pct_start * total - 1
        self._turns = [(0.0, "initial_lr", "max_momentum"), (peak_step, "max_lr", "base_momentum")]
        if three_phase:
            self._turns.append((2 * peak_step, "initial_lr", "max_momentum"))
        self._turns.append((total - 1, "min_lr", "max_momentum"))
        if last_epoch == -1:
            for group, peak_lr, low, high in zip(
                optimizer.param_groups,
                self._per_group("max_lr", max_lr),
                self._per_group("base_momentum", base_momentum),
                self._per_group("max_momentum", max_momentum),
                strict=True,
            ):
                initial_lr = peak_lr / div_factor
                group |= {
                    "initial_lr": initial_lr,
                    "max_lr": peak_lr,
                    "min_lr": initial_lr / final_div_factor,
                }
                if cycle_momentum:
                    group |= {"base_momentum": low, "max_momentum": high}
        super().__init__(optimizer, last_epoch)

    def _interpolate(self, option: Literal["lr", "momentum"]) -> list[float]:
        """Each group's value of `option`, between the turning points around the current step."""
        step = self.last_epoch
        turns = self._turns
        index = next((i for i in range(1, len(turns)) if step <= turns[i][0]), len(turns) - 1)
        start_step, *start_keys = turns[index - 1]
        end_step, *end_keys = turns[index]
        progress = (step - start_step) / (end_step - start_step) if end_step != start_step else 1
        anneal = _cosine if self._anneal_strategy == "cos" else _linear
        key_index = 0 if option == "lr" else 1
        return [
            anneal(group[start_keys[key_index]], group[end_keys[key_index]], progress)
            for group in self.optimizer.param_groups
        ]

    def get_lr(self) -> list[float]:
        return self._interpolate("lr")

    def step(self) -> None:
        self._check(
            self.last_epoch < self.total_steps,
            f"all {self.total_steps} steps are taken. Pass a total_steps that covers the run.",
        )
        super().step()
        if self.cycle_momentum:
            momenta = self._interpolate("momentum")
            for group, momentum in zip(self.optimizer.param_groups, momenta, strict=True):
                if "betas" in group:
                    group["betas"] = (momentum, *group["betas"][1:])
                else:
                    group["momentum"] = momentum


class SequentialLR(LRScheduler):
    """Runs `schedulers` one after another, switching at the epochs in `milestones`.

    Each scheduler starts from its own base learning rates.
    """

    _unsaved_attributes = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._set_optimizer(optimizer)
        self._check(
            len(milestones) == len(schedulers) - 1 and list(milestones) == sorted(milestones),
            f"{len(schedulers)} schedulers have the milestones {list(milestones)}. "
            "Pass one milestone for each switch between schedulers, in increasing order.",
        )
        for scheduler in schedulers:
            self._check(
                scheduler.optimizer is optimizer,
                "one of the schedulers has a different optimizer. Build them all on this one.",
            )
            self._check(
                not isinstance(scheduler, ReduceLROnPlateau),
                "ReduceLROnPlateau needs a metric at each step. Call its step() directly.",
            )
        self._schedulers = list(schedulers)
        self._milestones = list(milestones)
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def _restart(self) -> None:
        self.last_epoch = -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        milestones_passed = sum(epoch <= self.last_epoch for epoch in self._milestones)
        scheduler = self._schedulers[milestones_passed]
        if self.last_epoch in (0, *self._milestones):
            scheduler._restart()
        else:
            scheduler.step()
        self._last_lr = self._scaled_lrs()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        states = state_dict.get("_schedulers", ())
        self._check(
            len(states) == len(self._schedulers),
            f"the saved state has {len(states)} schedulers, but this sequence has "
            f"{len(self._schedulers)}. Build the sequence as it was when the state was saved.",
        )
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the learning rate by `factor` when a metric stops improving.

    That is when more than `patience` epochs in a row have failed to beat the best value by
    `threshold`. After a reduction, it waits `cooldown` epochs before it counts again.
    """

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
        self._set_optimizer(optimizer)
        self._check(mode in ("min", "max"), f"mode is {mode!r}. Use 'min' or 'max'.")
        self._check(0 <= factor < 1, f"factor is {factor}. Use a number in [0, 1).")
        self._check(
            threshold_mode in ("rel", "abs"),
            f"threshold_mode is {threshold_mode!r}. Use 'rel' or 'abs'.",
        )
        self.mode = mode
        self.factor = factor
        self.patience = patience
        self.cooldown = cooldown
        self.threshold = threshold
        self.threshold_mode = threshold_mode
        self.eps = eps
        self.min_lrs: list[float] = self._per_group("min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _is_improvement(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        target = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < target if self.mode == "min" else value > target

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Record the metric of the epoch that has ended, such as its validation loss."""
        self.last_epoch += 1
        improved = self._is_improvement(float(metrics))
        if improved:
            self.best = float(metrics)
        self.num_bad_epochs = 0 if improved or self.cooldown_counter else self.num_bad_epochs + 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self.num_bad_epochs > self.patience:
            self.num_bad_epochs = 0
            self.cooldown_counter = self.cooldown
            for index, group in enumerate(self.optimizer.param_groups):
                # A group that was added later uses the last of the `min_lrs`.
                min_lr = self.min_lrs[min(index, len(self.min_lrs) - 1)]
                lowered = max(group["lr"] * self.factor, min_lr)
                if group["lr"] - lowered > self.eps:
                    group["lr"] = lowered
        self._last_lr = self._scaled_lrs()
