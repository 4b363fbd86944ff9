"""Stochastic gradient descent."""

import functools
from typing import Any

from tenon.core.tensor import Tensor
from tenon.ops.optimizer_updates import _sgd_update
from tenon.optim.fused import FusedOptimizer, hyperparameter_tensor, new_accumulator
from tenon.optim.optimizer import ParamGroup, Params


class SGD(FusedOptimizer):
    """Stochastic gradient descent, which subtracts `lr` times the gradient at each step.

    With `momentum`, it subtracts a velocity `v = momentum * v + (1 - dampening) * grad` instead.
    `foreach` and `fused` have no effect, since a step is always fused.
    """

    _elementwise_state = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(differentiable=differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: ParamGroup) -> None:
        self._check_not_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise self._argument_error(
                "nesterov needs momentum above 0 and no dampening, got "
                f"momentum={group['momentum']} and dampening={group['dampening']}. "
                "Change those, or pass nesterov=False."
            )

    def _update(self, group: ParamGroup, params: list[Tensor]) -> None:
        has_velocity = bool(group["momentum"])
        # A parameter's first gradient is not damped, so new parameters need a separate op call.
        operands_by_damping: dict[bool, list[Any]] = {False: [], True: []}
        for x in params:
            if not has_velocity:
                operands_by_damping[False] += x._grad, x
            elif (velocity := self.state[x].get("momentum_buffer")) is None:
                velocity = self.state[x]["momentum_buffer"] = new_accumulator(x)
                operands_by_damping[False] += x._grad, x, velocity
            else:
                operands_by_damping[bool(group["dampening"])] += x._grad, x, velocity
        for is_damped, operands in operands_by_damping.items():
            if operands:
                _sgd_update.run(
                    hyperparameter_tensor(functools.partial(_hyperparameters, group, is_damped)),
                    operands,
                    has_velocity=has_velocity,
                    nesterov=bool(group["nesterov"]),
                    maximize=bool(group["maximize"]),
                )


def _hyperparameters(group: ParamGroup, is_damped: bool) -> list[float]:
    return [group["lr"], group["momentum"], group["dampening"] * is_damped, group["weight_decay"]]
