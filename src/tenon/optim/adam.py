"""Adam, and Adam with decoupled weight decay."""

import operator
from collections.abc import Mapping
from typing import Any

from tenon.core.conversion import tensor
from tenon.core.dtypes import float32
from tenon.core.tensor import Tensor
from tenon.ops.optimizer_updates import _adam_update
from tenon.optim.fused import FusedOptimizer, hyperparameter_tensor, new_accumulator
from tenon.optim.optimizer import ParamGroup, Params


class Adam(FusedOptimizer):
    """Adam (Kingma and Ba, 2015), which scales each element's step by its gradient's history.

    A step subtracts `lr * m / (sqrt(v) + eps)`, where `m` and `v` are bias-corrected running
    averages of the gradient and of its square, with the decay rates `betas`. `foreach` and `fused`
    have no effect, since a step is always one fused kernel.
    """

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
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(capturable=capturable, differentiable=differentiable)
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

    def _check_options(self, group: ParamGroup) -> None:
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        self._check_betas(group)

    def _restore_state_item(self, x: Tensor, index: int, name: str, value: Any) -> Any:
        # Checkpoints from before PyTorch 1.12 hold the step as a Python number.
        if name == "step" and not isinstance(value, Tensor):
            return tensor(float(value), float32)
        return super()._restore_state_item(x, index, name, value)

    def _update(self, group: ParamGroup, params: list[Tensor]) -> None:
        average_names = self._elementwise_state[: 3 if group["amsgrad"] else 2]
        get_state_tensors = operator.itemgetter(*average_names, "step")
        operands: list[Any] = []
        for x in params:
            state = self.state[x]
            if average_names[-1] not in state:
                state.setdefault("step", tensor(0, float32))
                state |= {name: new_accumulator(x) for name in average_names if name not in state}
            operands += x._grad, x, *get_state_tensors(state)
        _adam_update.run(
            hyperparameter_tensor(
                lambda: [group["lr"], *group["betas"], group["eps"], group["weight_decay"]]
            ),
            operands,
            amsgrad=bool(group["amsgrad"]),
            decoupled=bool(group["decoupled_weight_decay"]),
            maximize=bool(group["maximize"]),
        )


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Each step multiplies the parameters by `1 - lr * weight_decay`, so the decay does not enter the
    running averages.
    """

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
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(capturable=capturable, differentiable=differentiable)
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load a copy of a saved state. The weight decay stays decoupled, even if Adam saved it."""
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
