"""Optimizers whose step is one op for each group of parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.autograd import enable_grad
from tenon.core.arrays import tensor_from
from tenon.core.dtypes import float64, widened
from tenon.core.errors import TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import zeros_like
from tenon.optim.optimizer import Group, Optimizer


class FusedOptimizer(Optimizer):
    _is_traceable = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        try:
            for group in self.param_groups:
                active = [x for x in group["params"] if x.grad is not None and x._layout.numel]
                # Parameters on one storage may overlap, and must then be updated in turn.
                if len({x._storage_id for x in active}) < len(active):
                    for x in active:
                        self._update(group, [x])
                elif active:
                    self._update(group, active)
        except TenonError as error:
            error.op = error.op or type(self).__name__
            raise
        if current.tracer:
            current.tracer.watch(self._structure)
        return loss

    def _structure(self) -> list[Any]:
        """What a traced step depends on, besides the values of its settings."""
        parts: list[Any] = [self.state, len(self.state)]
        for group in self.param_groups:
            switches = (value for value in group.values() if isinstance(value, bool))
            parts += group, len(group["params"]), *switches
            parts += bool(group.get("momentum")), bool(group.get("dampening"))
        return parts

    def _update(self, group: Group, params: list[Tensor]) -> None:
        raise NotImplementedError


def settings(values: Callable[[], Sequence[float]]) -> Tensor:
    """The operand that holds a step's numbers. A compiled step asks for them again at each call."""

    def fetch() -> Tensor:
        return tensor_from(np.array([float(value) for value in values()]), float64)

    return current.tracer.fetched(fetch, "settings") if current.tracer else fetch()


def new_average(x: Tensor) -> Tensor:
    """Zeros for a running average. A half type would round its small increments away."""
    return zeros_like(x, dtype=widened(x.dtype))
