"""Adam, and Adam with decoupled weight decay."""

import operator
from typing import Any

from tenon.core.conversion import tensor
from tenon.core.dtypes import float32
from tenon.core.tensor import Tensor
from tenon.ops.updates import _adam_update
from tenon.optim.fused import FusedOptimizer, new_average, settings
from tenon.optim.optimizer import Group, Params


class Adam(FusedOptimizer):
    """Steps scaled by running averages of the gradient. `foreach` and `fused` change nothing."""

    _elementwise_state = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        betas = group["betas"]
        if not isinstance(betas, tuple | list) or [0 <= beta < 1 for beta in betas] != [True, True]:
            raise self._misuse(f"betas is {betas}. Use two numbers, each in [0, 1).")

    def _update(self, group: Group, params: list[Tensor]) -> None:
        averages = self._elementwise_state[: 3 if group["amsgrad"] else 2]
        row_of = operator.itemgetter(*averages, "step")
        operands: list[Any] = []
        for x in params:
            state = self.state[x]
            if averages[-1] not in state:
                state.setdefault("step", tensor(0, float32))
                state |= {name: new_average(x) for name in averages if name not in state}
            operands += x._grad, x, *row_of(state)
        _adam_update.run(
            settings(lambda: [group["lr"], *group["betas"], group["eps"], group["weight_decay"]]),
            operands,
            amsgrad=bool(group["amsgrad"]),
            decoupled=bool(group["decoupled_weight_decay"]),
            maximize=bool(group["maximize"]),
        )


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, outside the averages."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)
