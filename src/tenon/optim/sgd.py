"""Stochastic gradient descent."""

import functools
from typing import Any

from tenon.core.tensor import Tensor
from tenon.ops.updates import _sgd_update
from tenon.optim.fused import FusedOptimizer, new_average, settings
from tenon.optim.optimizer import Group, Params


class SGD(FusedOptimizer):
    """Gradient descent, with optional momentum. `foreach` and `fused` change nothing."""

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
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        self._check_not_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise self._misuse("nesterov needs momentum and no dampening. Set those, or drop it.")

    def _update(self, group: Group, params: list[Tensor]) -> None:
        has_velocity = bool(group["momentum"])
        # The operands, by whether they are damped. The first gradient is not.
        batches: dict[bool, list[Any]] = {False: [], True: []}
        for x in params:
            if not has_velocity:
                batches[False] += x._grad, x
            elif (velocity := self.state[x].get("momentum_buffer")) is None:
                velocity = self.state[x]["momentum_buffer"] = new_average(x)
                batches[False] += x._grad, x, velocity
            else:
                batches[bool(group["dampening"])] += x._grad, x, velocity
        for is_damped, operands in batches.items():
            if operands:
                _sgd_update.run(
                    settings(functools.partial(_numbers, group, is_damped)),
                    operands,
                    has_velocity=has_velocity,
                    nesterov=bool(group["nesterov"]),
                    maximize=bool(group["maximize"]),
                )


def _numbers(group: Group, is_damped: bool) -> list[float]:
    return [group["lr"], group["momentum"], group["dampening"] * is_damped, group["weight_decay"]]
