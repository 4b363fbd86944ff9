"""Adagrad, Adadelta, RMSprop and RAdam, which scale each element's step by its past gradients.

They are written in ordinary ops, and their `step` cannot run inside a compiled function.
`foreach` and `fused` choose among PyTorch's implementations, and have no effect.
"""

import math
from collections.abc import Callable
from typing import Any

from tenon.autograd import enable_grad, no_grad
from tenon.core.conversion import tensor
from tenon.core.dtypes import compute_dtype, float32
from tenon.core.tensor import Tensor
from tenon.optim.fused import new_accumulator
from tenon.optim.optimizer import Optimizer, ParamGroup, Params


class _UnfusedOptimizer(Optimizer):
    """Updates one parameter at a time. A subclass defines `_direction`."""

    def _check_options(self, group: ParamGroup) -> None:
        numeric_options = (
            name for name, value in self.defaults.items() if not isinstance(value, bool)
        )
        self._check_not_negative(group, *numeric_options)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in self.param_groups:
                for x in group["params"]:
                    if x.grad is not None:
                        self._update(group, x, x.grad.to(compute_dtype(x.dtype)))
        return loss

    def _update(self, group: ParamGroup, x: Tensor, grad: Tensor) -> None:
        state = self.state[x]
        state["step"] = state.get("step", tensor(0, float32)) + 1
        grad = -grad if group["maximize"] else grad
        if group.get("decoupled_weight_decay"):
            x.mul_(1 - group["lr"] * group["weight_decay"])
        elif group["weight_decay"]:
            grad = grad.add(x, alpha=group["weight_decay"])
        x.sub_(self._direction(group, x, grad), alpha=group["lr"])

    def _direction(self, group: ParamGroup, x: Tensor, grad: Tensor) -> Tensor:
        """Update the state of `x`, and return the step to subtract at a learning rate of 1."""
        raise NotImplementedError

    def _get_accumulator(self, x: Tensor, name: str, initial_value: float = 0) -> Tensor:
        """Return the state tensor `name` of `x`, creating it on first use."""
        if name not in self.state[x]:
            self.state[x][name] = new_accumulator(x).fill_(initial_value)
        value: Tensor = self.state[x][name]
        return value


class Adagrad(_UnfusedOptimizer):
    """Divides each element's step by the square root of the sum of its squared gradients so far."""

    _elementwise_state = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(capturable=capturable, differentiable=differentiable)
        specific_defaults = {
            "lr_decay": lr_decay,
            "initial_accumulator_value": initial_accumulator_value,
        }
        super().__init__(
            params, _common_defaults(lr, eps, weight_decay, maximize) | specific_defaults
        )

    def _direction(self, group: ParamGroup, x: Tensor, grad: Tensor) -> Tensor:
        squares = self._get_accumulator(x, "sum", group["initial_accumulator_value"]).addcmul_(
            grad, grad
        )
        decay = 1 + (float(self.state[x]["step"]) - 1) * group["lr_decay"]
        return grad.div(squares.sqrt() + group["eps"]).div_(decay)


class Adadelta(_UnfusedOptimizer):
    """Scales each element's step by the RMS of its recent steps over the RMS of its gradients.

    `rho` is the decay rate of both running averages.
    """

    _elementwise_state = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(capturable=capturable, differentiable=differentiable)
        super().__init__(params, _common_defaults(lr, eps, weight_decay, maximize) | {"rho": rho})

    def _check_options(self, group: ParamGroup) -> None:
        super()._check_options(group)
        if group["rho"] > 1:
            raise self._argument_error(f"rho is {group['rho']}. Use a number from 0 to 1.")

    def _direction(self, group: ParamGroup, x: Tensor, grad: Tensor) -> Tensor:
        squares = self._get_accumulator(x, "square_avg").lerp_(grad.square(), 1 - group["rho"])
        squared_deltas = self._get_accumulator(x, "acc_delta")
        delta = squared_deltas.add(group["eps"]).div_(squares + group["eps"]).sqrt_().mul_(grad)
        squared_deltas.lerp_(delta.square(), 1 - group["rho"])
        return delta


class RMSprop(_UnfusedOptimizer):
    """Divides each element's step by the root of a running average of its squared gradient.

    `alpha` is the average's decay rate. With `centered`, the gradient's variance is used instead.
    """

    _elementwise_state = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(capturable=capturable, differentiable=differentiable)
        specific_defaults = {"alpha": alpha, "momentum": momentum, "centered": centered}
        super().__init__(
            params, _common_defaults(lr, eps, weight_decay, maximize) | specific_defaults
        )

    def _direction(self, group: ParamGroup, x: Tensor, grad: Tensor) -> Tensor:
        squares = self._get_accumulator(x, "square_avg").lerp_(grad.square(), 1 - group["alpha"])
        if group["centered"]:
            mean = self._get_accumulator(x, "grad_avg").lerp_(grad, 1 - group["alpha"])
            squares = squares - mean.square()
        direction = grad.div(squares.sqrt() + group["eps"])
        if not group["momentum"]:
            return direction
        return self._get_accumulator(x, "momentum_buffer").mul_(group["momentum"]).add_(direction)


class RAdam(_UnfusedOptimizer):
    """Rectified Adam (Liu et al., 2020), which needs no warm-up.

    It scales Adam's step down while the average of the squared gradient is still noisy, and takes
    plain momentum steps at the very start.
    """

    _elementwise_state = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        self._refuse_modes(capturable=capturable, differentiable=differentiable)
        specific_defaults = {"betas": betas, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(
            params, _common_defaults(lr, eps, weight_decay, maximize) | specific_defaults
        )

    def _check_options(self, group: ParamGroup) -> None:
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        self._check_betas(group)

    def _direction(self, group: ParamGroup, x: Tensor, grad: Tensor) -> Tensor:
        beta1, beta2 = group["betas"]
        step = float(self.state[x]["step"])
        mean = self._get_accumulator(x, "exp_avg").lerp_(grad, 1 - beta1).div(1 - beta1**step)
        squares = self._get_accumulator(x, "exp_avg_sq").lerp_(grad.square(), 1 - beta2)
        # The number of gradients that `squares` effectively averages: in the limit, and by now.
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / (1 - beta2**step)
        if length <= 5:
            return mean
        rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        scale = math.sqrt(rectifier * (1 - beta2**step))
        return mean.div_(squares.sqrt() + group["eps"]).mul_(scale)


def _common_defaults(lr: float, eps: float, weight_decay: float, maximize: bool) -> ParamGroup:
    return {"lr": lr, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
