"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from collections.abc import Mapping
from typing import Any

from tenon.autograd.grad_mode import no_grad
from tenon.compat.autocast import is_for_absent_gpu
from tenon.core.dtypes import compute_dtype
from tenon.core.errors import ArgumentError, AutogradError
from tenon.core.tensor import Tensor
from tenon.optim.optimizer import Optimizer


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before each step.

    A step whose gradients overflowed is skipped, and the scale is multiplied by `backoff_factor`.
    After `growth_interval` steps without overflow it is multiplied by `growth_factor`. A scaler for
    "cuda" is disabled without a GPU, and then only passes calls on.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled) and not is_for_absent_gpu("GradScaler", str(device))
        if self._enabled and not (init_scale > 0 and 0 < backoff_factor < 1 < growth_factor):
            raise ArgumentError(
                "GradScaler: expected init_scale > 0 and 0 < backoff_factor < 1 < growth_factor, "
                f"got {init_scale}, {backoff_factor} and {growth_factor}."
            )
        # These are the keys of PyTorch's `state_dict`.
        self._state: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        # For each optimizer that was unscaled since the last update, whether it overflowed.
        self._overflowed: dict[Optimizer, bool] = {}
        self._stepped: set[Optimizer] = set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return float(self._state["scale"]) if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """Multiply a tensor, or each one of a list or tuple, by the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs.to(compute_dtype(outputs.dtype)) * self.get_scale()
        return type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale, so that they can be clipped or read."""
        if not self._enabled:
            return
        if optimizer in self._overflowed:
            raise AutogradError(
                "GradScaler: this optimizer's gradients are unscaled already. Call update() first."
            )
        grads = [x.grad for x in optimizer._parameters() if x.grad is not None]
        with no_grad():
            for grad in grads:
                grad.copy_(grad.to(compute_dtype(grad.dtype)) / self.get_scale())
        self._overflowed[optimizer] = not all(grad.isfinite().all() for grad in grads)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that is still to do, and step unless they overflowed."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if args or "closure" in kwargs:
            raise ArgumentError(
                "GradScaler: a closure would compute gradients that are not unscaled. "
                "Call backward() before step()."
            )
        if optimizer in self._stepped:
            raise AutogradError("GradScaler: this optimizer has stepped. Call update() first.")
        if optimizer not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        return None if self._overflowed[optimizer] else optimizer.step(**kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale after the optimizers have stepped, or set it to `new_scale`."""
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._overflowed:
            raise AutogradError("GradScaler: no gradients were checked. Call step() first.")
        elif any(self._overflowed.values()):
            state["scale"] *= state["backoff_factor"]
            state["_growth_tracker"] = 0
        else:
            state["_growth_tracker"] += 1
            if state["_growth_tracker"] >= state["growth_interval"]:
                state["scale"] *= state["growth_factor"]
                state["_growth_tracker"] = 0
        self._overflowed.clear()
        self._stepped.clear()

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if not self._enabled:
            return
        if missing := [name for name in self._state if name not in state_dict]:
            raise ArgumentError(
                f"GradScaler: the saved state has no {missing}. A disabled scaler saves an empty "
                "state, so do not load that one."
            )
        self._state = {name: state_dict[name] for name in self._state}
