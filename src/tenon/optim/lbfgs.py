"""Limited-memory BFGS, which treats all the parameters as one vector."""

from collections.abc import Callable
from typing import Any

from tenon import ops
from tenon.autograd import enable_grad, no_grad
from tenon.core.dtypes import compute_dtype
from tenon.core.tensor import Tensor
from tenon.optim.line_search import StrongWolfeSearch, Trial
from tenon.optim.optimizer import Optimizer, ParamGroup, Params

# A step whose curvature is no more than this would make the Hessian's estimate indefinite.
_MIN_CURVATURE = 1e-10


class _Objective:
    """The closure as a function of the flattened parameters."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any]) -> None:
        self._params = params
        self._closure = closure
        self.evaluations = 0
        self.first_result: Any = None

    def evaluate(self) -> tuple[float, Tensor]:
        """Return the loss and the flattened gradient at the present parameters."""
        with enable_grad():
            loss = self._closure()
        if not self.evaluations:
            self.first_result = loss
        self.evaluations += 1
        grads = [ops.zeros_like(x) if x.grad is None else x.grad for x in self._params]
        flat_grad = ops.cat([grad.reshape(-1) for grad in grads])
        return float(loss), flat_grad.to(compute_dtype(flat_grad.dtype))

    def move(self, direction: Tensor, step: float) -> None:
        parts = direction.split([x.numel() for x in self._params])
        for x, part in zip(self._params, parts, strict=True):
            x.add_(part.reshape(x.shape), alpha=step)

    def search(self, direction: Tensor, start: Trial, first_step: float, max_eval: int) -> Trial:
        """Find a step length along `direction`, and leave the parameters as they were."""
        origin = [x.clone() for x in self._params]

        def evaluate_at(step: float) -> Trial:
            self.move(direction, step)
            try:
                loss, grad = self.evaluate()
            finally:
                for x, values in zip(self._params, origin, strict=True):
                    x.copy_(values)
            return Trial(step, loss, grad.dot(direction).item(), grad)

        trials = max_eval - self.evaluations
        return StrongWolfeSearch(evaluate_at, start, _max_abs(direction), trials).run(first_step)


def _max_abs(x: Tensor) -> float:
    return float(x.abs().amax())


class LBFGS(Optimizer):
    """Limited-memory BFGS (Liu and Nocedal, 1989), a quasi-Newton method for full-batch problems.

    One `step(closure)` runs up to `max_iter` iterations. The closure must clear the gradients,
    compute the loss, call `backward` and return the loss. Each iteration moves by `lr` times the
    quasi-Newton direction, unless `line_search_fn` is "strong_wolfe".
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: ParamGroup) -> None:
        if self.param_groups:
            raise self._argument_error("there can be only one parameter group. Pass one list.")
        self._check_not_negative(group, "lr", "max_iter", "max_eval", "history_size")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise self._argument_error(
                f"line_search_fn is {group['line_search_fn']!r}. Use 'strong_wolfe' or None."
            )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run the iterations, and return the loss from before them."""
        if closure is None:
            raise self._argument_error(
                "step() evaluates the loss several times. Pass a function that computes it."
            )
        (group,) = self.param_groups
        objective = _Objective(group["params"], closure)
        # The state has PyTorch's keys, and is kept under the first parameter as there.
        state = self.state[group["params"][0]]
        with no_grad():
            _iterate(objective, group, state)
        state["func_evals"] = state.get("func_evals", 0) + objective.evaluations
        return objective.first_result


def _iterate(objective: _Objective, group: ParamGroup, state: dict[str, Any]) -> None:
    loss, grad = objective.evaluate()
    for iteration in range(1, group["max_iter"] + 1):
        if _max_abs(grad) <= group["tolerance_grad"]:
            return
        if state.get("n_iter"):
            _remember_step(state, grad, group["history_size"])
            step = group["lr"]
        else:
            state |= {"n_iter": 0, "old_dirs": [], "old_stps": [], "ro": [], "H_diag": 1.0}
            step = group["lr"] * min(1.0, 1 / float(grad.abs().sum()))
        direction = _quasi_newton_direction(state, grad)
        state |= {"d": direction, "t": step, "prev_flat_grad": grad, "prev_loss": loss}
        state["n_iter"] += 1
        slope = grad.dot(direction).item()
        if slope > -group["tolerance_change"]:
            return
        if group["line_search_fn"]:
            start = Trial(0.0, loss, slope, grad)
            state["t"], loss, _, grad = objective.search(direction, start, step, group["max_eval"])
        objective.move(direction, state["t"])
        if iteration == group["max_iter"]:
            return
        if not group["line_search_fn"]:
            loss, grad = objective.evaluate()
        if (
            objective.evaluations >= group["max_eval"]
            or _max_abs(direction) * state["t"] <= group["tolerance_change"]
            or abs(loss - state["prev_loss"]) < group["tolerance_change"]
        ):
            return


def _remember_step(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
    """Add the last step, and the change of the gradient over it, to the history."""
    grad_change = grad - state["prev_flat_grad"]
    step = state["d"] * state["t"]
    curvature = grad_change.dot(step).item()
    if curvature > _MIN_CURVATURE:
        for name, value in (("old_dirs", grad_change), ("old_stps", step), ("ro", 1 / curvature)):
            history = [*state[name], value]
            state[name] = history[max(0, len(history) - history_size) :]
        state["H_diag"] = curvature / grad_change.dot(grad_change).item()


def _quasi_newton_direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Multiply `-grad` by the estimate of the inverse Hessian, with the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction = -grad
    weights = []
    for grad_change, step, inverse_curvature in reversed(history):
        weights.append(step.dot(direction) * inverse_curvature)
        direction.addcmul_(grad_change, weights[-1], value=-1)
    direction.mul_(state["H_diag"])
    for grad_change, step, inverse_curvature in history:
        direction.addcmul_(step, weights.pop() - grad_change.dot(direction) * inverse_curvature)
    return direction
